"""Arrays lend their memory without a copy, and keep it valid."""

import ctypes
import gc
import hashlib

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, on_host, program, run, simulated

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_host_frames_need_no_copy():
    with channel() as (writer, reader):
        writer.send(MATRIX)
        frame = reader.receive_frame(PATIENCE)
        for source in (frame, frame.value):
            for view in (
                np.from_dlpack(source),
                np.asarray(source),
                np.asarray(memoryview(source)),
            ):
                assert view.ctypes.data == frame.value.address
                assert not view.flags.writeable
                np.testing.assert_array_equal(view, MATRIX)
            assert hashlib.sha1(source).digest() == hashlib.sha1(MATRIX).digest()
            assert bytes(source) == MATRIX.tobytes()
            assert source.__dlpack_device__() == (1, 0)
            assert not hasattr(source, "__cuda_array_interface__")
        with pytest.raises(TypeError, match="not writable"):
            ctypes.c_char.from_buffer(frame)
        copy = np.from_dlpack(frame, copy=True)
        assert copy.flags.writeable
        assert copy.ctypes.data != frame.value.address


def test_gpu_frames_describe_themselves(gpu):
    with channel(gpu) as (writer, reader):
        writer.send(MATRIX)
        frame = reader.receive_frame(PATIENCE)
        assert frame.__dlpack_device__() == (2, gpu)
        assert frame.__cuda_array_interface__ == {
            "version": 3,
            "shape": (2, 3),
            "typestr": "<f4",
            "data": (frame.value.address, False),
            "strides": None,
            "stream": 1,
        }
        assert '"dltensor"' in repr(frame.__dlpack__(stream=1))
        assert '"dltensor_versioned"' in repr(frame.__dlpack__(stream=-1, max_version=(1, 0)))
        np.testing.assert_array_equal(np.from_dlpack(frame, device="cpu"), MATRIX)
        for impossible in (np.asarray, memoryview):
            with pytest.raises(BufferError, match="on a GPU"):
                impossible(frame)
        with pytest.raises(BufferError, match="in place"):
            frame.__dlpack__(dl_device=(1, 0), copy=False)


def test_a_frame_of_several_arrays_is_not_one():
    with channel() as (writer, reader):
        writer.send([MATRIX, MATRIX])
        with pytest.raises(BufferError, match="holds a list"):
            np.from_dlpack(reader.receive_frame(PATIENCE))


@pytest.mark.parametrize("view", [np.from_dlpack, np.asarray, lambda frame: frame.__dlpack__()])
def test_an_array_keeps_its_frame(view):
    with channel() as (writer, reader):
        writer.send(MATRIX)
        with reader.receive_frame(PATIENCE) as frame:
            kept = view(frame)
        with pytest.raises(cushare.ClosedError):
            view(frame)
        with pytest.raises(cushare.TimedOutError):
            writer.drain(0.05)
        del kept
        writer.drain(PATIENCE)


def test_arrays_outlive_everything_else(name, device):
    context = cushare.Context(device)
    with cushare.Writer(name, device=context) as writer:
        with cushare.Reader(name, device=context, copy=False) as reader:
            writer.send(MATRIX)
            received = reader.receive(PATIENCE)
        with writer.acquire(1 << 20) as frame:
            published = frame.value
    with cushare.Buffer.from_value(MATRIX, device=context, coherent=True) as buffer:
        buffered = buffer.value
    del context, writer, reader, frame, buffer
    gc.collect()
    with pytest.raises(cushare.NotFoundError):
        cushare.Reader(name, 0.2, device="host")
    np.testing.assert_array_equal(on_host(received), MATRIX)
    np.testing.assert_array_equal(on_host(buffered), MATRIX)
    with pytest.raises(cushare.ClosedError, match="published"):
        on_host(published)


def test_filling_in_place():
    with channel(arrays="numpy") as (writer, reader):
        with pytest.raises(ZeroDivisionError), writer.acquire(4) as frame:
            np.asarray(frame)[:] = 1 // 0
        with writer.acquire((2, 3), np.float32, metadata=b"m") as frame:
            np.from_dlpack(frame)[:] = MATRIX
        with pytest.raises(cushare.ClosedError):
            frame.publish()
        got = reader.receive_frame(PATIENCE)
        assert (got.sequence, got.metadata, got.nbytes) == (1, b"m", MATRIX.nbytes)
        np.testing.assert_array_equal(got.value, MATRIX)


def test_a_dropped_frame_is_discarded(device):
    with channel(device, slots=2) as (writer, _):
        for _ in range(6):
            writer.acquire(16, timeout=PATIENCE)
        assert writer.info.published == 0


def test_publishing_waits_for_a_consumers_stream(name):
    source = """
        import ctypes, os
        cuda = ctypes.CDLL(os.environ["CUSHARE_DRIVER"])
        writer = cushare.Writer(sys.argv[1], device=0)
        reader = cushare.Reader(sys.argv[1], device=0)
        context, stream = ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        assert cuda.cuCtxSetCurrent(context) == 0
        assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
        with writer.acquire(1) as frame:
            frame.__dlpack__(stream=stream.value)
            for value in range(50):
                address, size = ctypes.c_uint64(frame.value.address), ctypes.c_size_t(1)
                assert cuda.cuMemsetD8Async(address, value, size, stream) == 0
        print(bytes(reader.receive().to_host())[0])
    """
    slow = simulated("linux", CUSHARE_SIM_DELAY_US="5000")
    assert run(*program(source), name, env=slow) == "49\n"
