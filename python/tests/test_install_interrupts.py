"""Under install(), Ctrl-C at any point leaves everything usable, and nothing held."""

import gc
import io
import itertools
import sys
import unittest.mock
from multiprocessing.reduction import ForkingPickler

import pytest
from support import PATIENCE, eventually, program, run
from support_torch import block_count, filled, spare_count, spawn, torch

# isort: split
import cushare.torch
from torch.multiprocessing import reductions

SMALL, LARGE = 4, 1 << 14


@pytest.fixture(autouse=True)
def ignore_finalisers(monkeypatch):
    """Python only reports an interrupt that lands in one, and pytest would keep its frames."""
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)
    yield
    gc.collect()


def interrupted(point, function, *arguments):
    """Raises where Python runs a signal handler: entering a function, or after a call of C.

    Returns the result or the interrupt, and whether the function got as far as the point.
    """
    caller, points = sys._getframe(), itertools.count()

    def interrupt(frame, event, _):
        is_inside = frame is not caller and (event != "call" or frame.f_back is not caller)
        if event in ("call", "c_return") and is_inside and next(points) == point:
            raise KeyboardInterrupt

    # A collection would run other objects' finalisers, and the interrupt could land in those.
    gc.disable()
    sys.setprofile(interrupt)
    try:
        result = function(*arguments)
    except KeyboardInterrupt as error:
        result = error
    finally:
        sys.setprofile(None)
        gc.enable()
    return result, next(points) > point


def at_every_point(attempt):
    """`attempt(point)` returns whether it got that far."""
    count = next(point for point in itertools.count() if not attempt(point))
    assert count > 0


def values(tensors):
    return [tensor.unique().tolist() for tensor in tensors]


def pair(value):
    return [filled(SMALL, value), filled(LARGE, value)]


@pytest.fixture(scope="module")
def pool():
    cushare.torch.install()
    with spawn.Pool(1) as pool:
        yield pool


@pytest.fixture
def there(pool):
    def call(function, *args):
        return pool.apply_async(function, args).get(4 * PATIENCE)

    yield call
    eventually(lambda: block_count() == 0 and call(block_count) == 0 and spare_count() == 0)


def dump_to_a_file(tensors):
    file = io.BytesIO()
    return ForkingPickler(file).dump, (tensors,), lambda _: ForkingPickler.loads(file.getvalue())


def rebuild_twice(reduced):
    return [reduced[0](*reduced[1]) for _ in range(2)]


SENDS = {
    "dumps": lambda tensors: (ForkingPickler.dumps, (tensors,), ForkingPickler.loads),
    "dump": dump_to_a_file,
    "reduce_tensor": lambda tensors: (reductions.reduce_tensor, tensors[:1], rebuild_twice),
    "share": lambda tensors: (cushare.torch.share, (tensors,), list),
}


def send_at_every_point(kind, copy):
    def attempt(point):
        tensors = pair(point)
        send, arguments, receive = SENDS[kind](tensors)
        sent, has_reached = interrupted(point, send, *arguments)
        # These would overwrite any memory that the interrupt had freed.
        others = pair(-1)
        if not isinstance(sent, KeyboardInterrupt):
            assert values(receive(sent)) == [[point]] * 2
        again = ForkingPickler.loads(ForkingPickler.dumps(tensors))
        assert values(tensors + again + others) == [[point]] * 4 + [[-1]] * 2
        return has_reached

    sys.unraisablehook = lambda _: None
    cushare.torch.install(copy=copy)
    try:
        at_every_point(attempt)
    finally:
        cushare.torch.install()


@pytest.mark.parametrize("kind", SENDS)
def test_sending(there, kind):
    """Only a child makes spares."""
    there(send_at_every_point, kind, False)


def interrupt_the_look_at_the_shape():
    class Interrupting(torch.Tensor):
        def storage_offset(self):
            raise KeyboardInterrupt

    cushare.torch.install()
    with pytest.raises(KeyboardInterrupt):
        reductions.reduce_tensor(filled(SMALL, 1).as_subclass(Interrupting))


def test_reduce_tensor_sends_nothing_before_its_last_call(there):
    """The count of points varies between attempts, so the sweep above can miss the last few."""
    there(interrupt_the_look_at_the_shape)


def test_sending_copies(there):
    there(send_at_every_point, "dumps", True)


def send_pairs(pipe):
    for value in iter(pipe.recv, None):
        tensors = pair(value)
        pipe.send(tensors)
        pipe.send(tensors)


def test_receiving_and_dropping(pool, there):
    near, far = spawn.Pipe()
    sending = pool.apply_async(send_pairs, (far,))

    def attempt(point):
        near.send(point)
        first, has_reached = interrupted(point, ForkingPickler.loads, near.recv_bytes())
        second = near.recv()
        assert values(second) == [[point]] * 2
        assert isinstance(first, KeyboardInterrupt) or values(first) == [[point]] * 2
        del first
        return interrupted(point, second.clear)[1] or has_reached

    try:
        at_every_point(attempt)
    finally:
        near.send(None)
    sending.get(PATIENCE)
    # The pipe is still open, so its end cannot be what frees them.
    eventually(lambda: block_count() == 0 and there(block_count) == 0)


def test_putting(there):
    queue = spawn.Queue()

    def attempt(point):
        tensors = pair(point)
        _, has_reached = interrupted(point, cushare.torch._hooks._prepare, tensors)
        queue.put(tensors)
        assert values(queue.get(timeout=PATIENCE) + tensors) == [[point]] * 4
        return has_reached

    at_every_point(attempt)


def install_bit_by_bit():
    # Otherwise every object of the process is a point, in the search for earlier graphs.
    with unittest.mock.patch("cushare.torch._gpu.is_started", bool):
        at_every_point(lambda point: interrupted(point, cushare.torch.install)[1])
    tensor, queue = filled(SMALL, 1), spawn.Queue()
    queue.put(tensor)
    assert queue.get(timeout=PATIENCE).untyped_storage() is tensor.untyped_storage()
    assert not hasattr(torch.Tensor.record_stream.__wrapped__, "__wrapped__")


def test_installing():
    source = f"import {__name__} as tests; tests.install_bit_by_bit()"
    run(*program(f"import sys; sys.path[:0] = {sys.path!r}; {source}"))
