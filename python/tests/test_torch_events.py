"""PyTorch's interprocess events under install(), on a GPU or on the simulated driver."""

import contextlib
import ctypes
import functools
import inspect
import os
import signal
import threading
from multiprocessing.reduction import ForkingPickler

import cushare
import pytest
from support import PATIENCE, eventually, posix_only, program, run
from support_torch import HAS_GPU, cuda, descriptor_count, needs_gpu, spawn, torch

# isort: split
import cushare.torch
from cushare.torch import _gpu, _internals
from torch.cuda import Event

kept = {}


@functools.cache
def driver():
    library = ctypes.CDLL("libcuda.so.1" if HAS_GPU else os.environ["CUSHARE_DRIVER"])
    if not HAS_GPU:
        context = ctypes.c_void_p()
        assert library.cuInit(0) == library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert library.cuCtxPushCurrent_v2(context) == 0
    return library


class SimulatedStream:
    device_index = 0
    wait_event = torch.cuda.Stream.wait_event
    record_event = torch.cuda.Stream.record_event

    def __init__(self):
        self._as_parameter_ = ctypes.c_void_p()
        assert driver().cuStreamCreate(ctypes.byref(self._as_parameter_), 1) == 0
        self.cuda_stream = self._as_parameter_.value

    def query(self):
        return driver().cuStreamQuery(self) == 0


Stream = torch.cuda.Stream if HAS_GPU else SimulatedStream

if not torch.backends.cuda.is_built():
    # This build's base class of events refuses to make any.
    torch._C._CudaEventBase.__init__ = lambda *_, **__: None
    _internals.new_event = lambda kind, *_, **__: object.__new__(kind)
if not HAS_GPU:
    vars(_gpu).update(current=contextlib.nullcontext, current_ordinal=lambda: 0)
    _internals.current_raw_stream = lambda ordinal: 0

gate = threading.Event()
await_gate = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: gate.wait(PATIENCE / 6) and None)


def busy_stream():
    """A stream whose work is not done before this process calls finish_work()."""
    gate.clear()
    stream = kept["busy"] = Stream()
    assert driver().cuLaunchHostFunc(stream, await_gate, None) == 0
    return stream


def finish_work():
    gate.set()
    if stream := kept.pop("busy", None):
        eventually(stream.query)


@pytest.fixture(scope="module", autouse=True)
def installed(gpu):
    cushare.torch.install()


@pytest.fixture(scope="module")
def pool(installed):
    with spawn.Pool(1) as pool:
        # A gate opens by itself after a while, and importing PyTorch there can take longer.
        pool.apply(finish_work)
        yield pool


@pytest.fixture
def there(pool):
    yield lambda function, *args: pool.apply_async(function, args).get(PATIENCE)
    finish_work()
    pool.apply(finish_work)


def keep(event):
    kept["event"] = event


def open_and_keep(handle, device=0):
    keep(Event.from_ipc_handle(device, handle))


def query():
    return kept["event"].query()


def record_behind_work():
    kept["event"].record(busy_stream())


def test_a_new_event_behaves_as_pytorchs_does():
    event = Event(interprocess=True)
    assert isinstance(event, Event)
    assert (event.device, event.query(), event.synchronize()) == (None, True, None)
    event.wait()
    handle = event.ipc_handle()
    assert (type(handle), len(handle), event.ipc_handle()) == (bytes, 64, handle)
    assert (event.device, event.query()) == (torch.device("cuda", 0), True)
    assert "cuda:0" in repr(event)
    with pytest.raises(RuntimeError, match=r"no cudaEvent_t.*--mend ipc"):
        ctypes.c_void_p(event.cuda_event)


def test_programs_can_still_read_the_signatures():
    assert "interprocess" in inspect.signature(Event.__new__).parameters
    assert list(inspect.signature(Event.from_ipc_handle).parameters) == ["device", "handle"]


def test_an_ordinary_event_is_pytorchs_own():
    assert type(Event()) is type(Event(True, True)) is type(Event(enable_timing=True)) is Event
    assert Event.record.__module__ == "torch.cuda.streams"


@pytest.mark.parametrize(
    "device", [0, "cuda:0", torch.device("cuda", 0), pytest.param("cuda", marks=needs_gpu)]
)
def test_a_record_before_the_handle_was_taken_counts(there, device):
    event = Event(interprocess=True)
    event.record(busy_stream())
    there(open_and_keep, event.ipc_handle(), device)
    assert (there(query), event.query()) == (False, False)
    finish_work()
    assert (there(query), event.query()) == (True, True)


def test_either_side_records_again_and_again(there):
    event = Event(False, False, True)
    there(open_and_keep, event.ipc_handle())
    for _ in range(20):
        there(record_behind_work)
        assert not event.query()
        there(finish_work)
        event.synchronize()
        assert busy_stream().record_event(event) is event
        assert not there(query)
        finish_work()
        assert there(query)


@pytest.mark.parametrize("way", ["wait", "wait_event"])
def test_a_stream_waits_for_the_record_that_was_the_latest(there, way):
    event, stream = Event(interprocess=True), Stream()
    there(keep, event)
    there(record_behind_work)
    event.wait(stream) if way == "wait" else stream.wait_event(event)
    event.record()
    assert not stream.query()
    there(finish_work)
    eventually(stream.query)


def test_synchronize_waits_and_lets_other_threads_run(there):
    event = Event(interprocess=True)
    event.record(busy_stream())
    threading.Timer(0.2, gate.set).start()
    event.synchronize()
    assert gate.is_set()


@posix_only
def test_ctrl_c_ends_synchronize(there):
    event = Event(interprocess=True)
    there(keep, event)
    there(record_behind_work)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            event.synchronize()
    finally:
        signal.signal(signal.SIGALRM, before)
    assert not event.query()
    there(finish_work)
    event.synchronize()


def recorded_and_dropped():
    return busy_stream().record_event(Event(interprocess=True))


def test_an_event_arrives_although_its_sender_has_dropped_it(there):
    event = there(recorded_and_dropped)
    assert (isinstance(event, Event), event.query()) == (True, False)
    there(finish_work)
    assert event.query()


def test_an_event_opens_in_its_own_process_and_passes_through_a_manager(there):
    event = Event(interprocess=True)
    with spawn.Manager() as manager:
        there(keep, manager.list([ForkingPickler.loads(ForkingPickler.dumps(event))])[0])
    there(record_behind_work)
    assert not event.query()


class Counting(Event):
    records = 0

    def record(self, stream=None):
        self.records += 1
        super().record(stream)


def test_a_subclass_keeps_its_own_methods(there):
    event = Counting(interprocess=True)
    opened = Counting.from_ipc_handle(0, event.ipc_handle())
    opened.record(busy_stream())
    assert (isinstance(event, Counting), opened.records, event.query()) == (True, 1, False)


def record_and_stay(event, pipe):
    event.record(busy_stream())
    pipe.send("recorded")
    pipe.recv()


def test_a_killed_recorder_leaves_no_stream_stuck():
    event, stream, (near, far) = Event(interprocess=True), Stream(), spawn.Pipe()
    process = spawn.Process(target=record_and_stay, args=(event, far))
    process.start()
    try:
        assert near.poll(PATIENCE)
        stream.wait_event(event)
        assert not stream.query()
    finally:
        process.kill()
        process.join()
    eventually(stream.query)
    with pytest.raises(RuntimeError, match="died"):
        event.synchronize()
    event.record()
    assert event.query()


def test_events_that_are_dropped_keep_no_descriptors(there):
    there(keep, Event(interprocess=True))
    before = descriptor_count(), there(descriptor_count)
    for _ in range(300):
        there(keep, Event(interprocess=True))
    assert descriptor_count() < before[0] + 10
    assert there(descriptor_count) < before[1] + 10


def test_a_bad_handle_or_device_is_refused():
    handle = Event(interprocess=True).ipc_handle()
    with pytest.raises(ValueError, match="cuda device"):
        Event.from_ipc_handle("cpu", handle)
    with pytest.raises(RuntimeError, match=r"altered|no longer exists|has exited"):
        Event.from_ipc_handle(0, handle[:32] + bytes(each ^ 1 for each in handle[32:]))
    # PyTorch gets what is not cushare's. Its CPU build has nothing to open that with.
    with pytest.raises((RuntimeError, AttributeError), match=r"size 64|from_ipc_handle"):
        Event.from_ipc_handle(0, handle[:63])


def keep_tensor(tensor):
    kept["tensor"] = tensor


def read_kept_after(event):
    with torch.cuda.stream(torch.cuda.Stream()):
        event.wait()
        return kept["tensor"].tolist()


@needs_gpu
@pytest.mark.parametrize("is_generic", [False, True])
def test_the_waiters_kernels_see_what_the_recorders_wrote(there, is_generic):
    tensor, event = cuda(0), Event(interprocess=True)
    there(keep_tensor, tensor)
    there(read_kept_after, event)
    stream = torch.Stream("cuda") if is_generic else torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.ExternalStream(_gpu.handle_of(stream))):
        for value in range(1, 4):
            torch.cuda._sleep(200_000_000)
            tensor.fill_(value)
            event.record(stream if is_generic else None)
            assert there(read_kept_after, event) == [value]


@needs_gpu
def test_a_thread_that_has_not_used_cuda_can_use_an_event(there):
    results = []

    def use():
        event = Event(interprocess=True)
        event.record()
        event.synchronize()
        results.append(Event.from_ipc_handle(0, event.ipc_handle()).query())

    thread = threading.Thread(target=use)
    thread.start()
    thread.join()
    assert results == [True]


@needs_gpu
def test_ordinary_events_still_measure_time():
    start, end = Event(enable_timing=True), Event(True)
    start.record()
    torch.cuda._sleep(1_000_000)
    end.record()
    end.synchronize()
    assert start.elapsed_time(end) > 0


@needs_gpu
def test_a_process_without_install_can_unpickle_an_event():
    source = "import pickle; print(pickle.loads(bytes.fromhex(sys.argv[1])).query())"
    event = Event(interprocess=True)
    assert run(*program(source), ForkingPickler.dumps(event).hex()) == "True\n"
