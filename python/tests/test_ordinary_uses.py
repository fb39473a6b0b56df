"""Every way to get an array, against every ordinary use: the right value, or an exception.

An array that is the caller's own must give the right value.
"""

import concurrent.futures
import copy
import ctypes
import gc
import itertools
import os
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import cushare
import pytest
from support import PACKAGE, interrupt_at, posix_only
from support_ways import SHAPE, WAYS, BufferWrite, Draft, Installed, Library, number_in

LIBRARIES = {
    "numpy": ("numpy", "host"),
    "torch-cpu": ("torch", "host"),
    "torch-gpu": ("torch", 0),
    "cupy": ("cupy", 0),
    "array-gpu": (None, 0),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    name, device = LIBRARIES[request.param]
    return Library(name, "host" if device == "host" else request.getfixturevalue("gpu"))


@pytest.fixture(params=WAYS)
def way(request, library):
    with request.param(library) as made:
        made.open()
        yield made


@pytest.fixture
def has_operations(library):
    if not library.name:
        pytest.skip("a cushare.Array has no operations")


def test_keep(way):
    kept = []
    for number in range(way.most_kept):
        with way.take(number) as array:
            kept.append((array, array[:] if way.library.name else array))
    for number in range(100, 102 if way.kind == "borrowed" else 110):
        with way.take(number) as array:
            assert number_in(array) == number
        del array
    for number, arrays in enumerate(kept):
        for array in arrays:
            if way.kind == "block":
                with pytest.raises(cushare.ClosedError, match="copy the array"):
                    number_in(array)
            else:
                assert number_in(array) == (109 if way.kind == "follows" else number)


def add_in_place(array):
    array += 1


def assign(array):
    array[...] = 8


def assign_through_a_view(array):
    array.reshape(-1)[:] = 8


@pytest.mark.parametrize("change", [add_in_place, assign, assign_through_a_view])
def test_change(has_operations, way, change):
    is_for_others = way.kind == "shared" or isinstance(way, Draft | BufferWrite)
    with way.take(7) as array:
        if way.kind == "own" or is_for_others:
            change(array)
            assert number_in(array) == 8
        else:
            with pytest.raises(
                (cushare.InvalidStateError, ValueError), match=r"read-only|borrowed"
            ):
                change(array)
            assert number_in(array) == 7
    if way.kind == "block":
        with pytest.raises(cushare.ClosedError):
            add_in_place(array)
    assert way.as_others_see() == 7 + is_for_others


def test_pass_to_a_thread(way):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        for number in range(6):
            with way.take(number) as array:
                assert thread.submit(number_in, array).result() == number
            # The last reference goes on that thread.
            box, array = [array], None
            thread.submit(box.clear).result()


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_fork(way):
    if isinstance(way, Installed) and way.library.device == "host":
        pytest.skip("the CPU tensor stands in for one that cannot pass through a fork")
    later, go = os.pipe()
    with way.take(7) as array:
        child = os.fork()
        if child == 0:
            code = 1
            try:
                os.read(later, 1)
                code = 0 if number_in(array) in (7, *[9] * (way.kind == "follows")) else 2
            except Exception:
                code = 3
            finally:
                os._exit(code)
    del array
    for _ in range(8):
        with way.take(9):
            pass
    os.write(go, b"1")
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(later)
    os.close(go)
    # CUDA itself does not pass through a fork.
    assert code == (0 if way.library.device == "host" else 3)


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x, 4)), copy.deepcopy])
def test_pickle(way, duplicate):
    with way.take(7) as array:
        duplicated = duplicate(array)
    del array
    for _ in range(5):
        with way.take(9):
            pass
    assert number_in(duplicated) == 7
    if way.library.name:
        assert type(duplicated) is type(way.library.full(0))
        add_in_place(duplicated)


def test_send_with_multiprocessing(has_operations, way):
    if way.library.device != "host":
        pytest.skip("a CUDA handle does not open in the process that made it")
    if way.kind == "own":
        pytest.skip("it is a plain array")
    with way.take(7) as array:
        address = getattr(array, "data_ptr", lambda: 0)()
        assert number_in(pickle.loads(ForkingPickler.dumps(array))) == 7
        assert getattr(array, "data_ptr", lambda: 0)() == address


def test_cast(has_operations, way):
    with way.take(7) as array:
        cast = array.double() if way.library.name == "torch" else array.astype("float64")
    del array
    for _ in range(5):
        with way.take(9):
            pass
    add_in_place(cast)
    assert number_in(cast) == 8


def doubled(tensor):
    return tensor * 2


def doubled_in_place(tensor):
    return tensor.view(-1).mul_(2).view(SHAPE) + 0


def test_compile(way):
    torch = way.library.module
    if way.library.name != "torch":
        pytest.skip("only PyTorch compiles")
    backend = "aot_eager" if way.library.device == "host" else "inductor"
    try:
        torch.compiler.reset()
        reading, writing = (torch.compile(f, backend=backend) for f in (doubled, doubled_in_place))
    except RuntimeError as error:
        pytest.skip(str(error))
    for number in range(3):
        with way.take(number) as array:
            assert number_in(reading(array)) == 2 * number
    if way.kind == "block":
        with pytest.raises(Exception, match="copy the array"):
            reading(array)
    with way.take(7) as array:
        if way.kind in ("own", "shared") or isinstance(way, Draft | BufferWrite):
            assert number_in(writing(array)) == 14
        else:
            with pytest.raises(Exception, match=r"read-only|borrowed"):
                writing(array)


def test_capture_a_graph_beside_it(way):
    if way.library.device == "host":
        pytest.skip("needs a GPU")
    is_real = "CUSHARE_SIM_FRONT" in os.environ or "CUSHARE_DRIVER" not in os.environ
    cuda = ctypes.CDLL("libcuda.so.1" if is_real else os.environ["CUSHARE_DRIVER"])
    context, stream, graph = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    for number in range(20):
        way.library.full(number)
    with way.take(0):
        pass

    def use_and_close():
        for number in range(1, 20):
            with way.take(number):
                pass
        way.close()
        gc.collect()

    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
    # The global mode is the default of PyTorch, and the easiest to end.
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            thread.submit(use_and_close).result()
    finally:
        status = cuda.cuStreamEndCapture(stream, ctypes.byref(graph))
        cuda.cuStreamDestroy_v2(stream)
        cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    assert status == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_every_place(way):
    # A notebook keeps a traceback, and with it every local variable.
    tracebacks = []
    for place in itertools.count():
        try:
            count = interrupt_at(place)
            with way.take(1):
                pass
        except KeyboardInterrupt as error:
            tracebacks.append(error)
            # Only the variables of these tests' own helpers go.
            step = error.__traceback__.tb_next
            while step:
                if not step.tb_frame.f_code.co_filename.startswith(PACKAGE):
                    step.tb_frame.clear()
                    _ = step.tb_frame.f_locals
                step = step.tb_next
        finally:
            sys.setprofile(None)
        way.recover()
        with way.take(2) as array:
            assert number_in(array) == 2, place
        del array
        way.recover()
        assert way.held() == 0, place
        if next(count) <= place:
            break
    assert tracebacks or isinstance(way, Installed)
