"""An interrupt loses nothing, and a failure does not look like success."""

import asyncio
import contextlib
import itertools
import os
import platform
import signal
import sys
import threading
import time

import cushare
import numpy as np
import pytest
from support import (
    PATIENCE,
    channel,
    finish,
    interrupt_at,
    posix_only,
    program,
    run,
    simulated,
    started,
)


def interrupt_then(act):
    """Both fall inside one slice of the main thread's wait, unless this thread is held up."""

    def run():
        time.sleep(0.11)
        os.kill(os.getpid(), signal.SIGINT)
        act()

    thread = threading.Thread(target=run)
    thread.start()
    return thread


@posix_only
def test_ctrl_c_loses_no_frame():
    with channel(arrays="numpy") as (writer, reader):
        for value in range(5):
            thread = interrupt_then(lambda value=value: writer.send(value))
            with pytest.raises(KeyboardInterrupt):
                reader.receive(PATIENCE)
            thread.join()
            assert cushare.wait_any([reader], 1) is reader
            assert reader.receive(0) == value


@posix_only
def test_ctrl_c_leaves_no_buffer_locked():
    def write():
        with made.write(PATIENCE):
            pass

    made = cushare.Buffer(8, device="host")
    opened = cushare.Buffer.open_ticket(made.ticket(), device=cushare.Context("host"))
    for version in range(1, 6):
        thread = interrupt_then(write)
        with pytest.raises(KeyboardInterrupt), opened.read(version, PATIENCE):
            pass
        thread.join()
        with opened.read(version, 1):
            assert opened.info.version == version


PRODUCER = """
    import multiprocessing, threading

    def send_one(writer):
        writer.wait_readers(1)
        writer.send(1)

    def produce(fails):
        writer = cushare.Writer(sys.argv[1], device="host")
        send_one(writer)
        if fails:
            raise RuntimeError("the disk failed")

    def stay_in_block():
        with cushare.Writer(sys.argv[1], device="host") as writer:
            send_one(writer)
            sent.set()
            time.sleep(600)

    def generate():
        with cushare.Writer(sys.argv[1], device="host") as writer:
            send_one(writer)
            yield

    if sys.argv[2] == "exit":
        writer = cushare.Writer(sys.argv[1], device="host")
        send_one(writer)
        sys.exit("fatal" if sys.argv[3] == "True" else 0)
    elif sys.argv[2] == "generator":
        for _ in generate():
            raise RuntimeError("the disk failed")
    elif sys.argv[2] == "daemon":
        sent = threading.Event()
        threading.Thread(target=stay_in_block, daemon=True).start()
        sent.wait()
    else:
        is_thread = sys.argv[2] == "thread"
        kind = threading.Thread if is_thread else multiprocessing.get_context("fork").Process
        kind(target=produce, args=(sys.argv[3] == "True",)).start()
"""


@posix_only
@pytest.mark.parametrize(
    ("where", "fails"),
    [
        *((where, fails) for where in ("thread", "process", "exit") for fails in (True, False)),
        ("daemon", True),
        ("generator", True),
    ],
)
def test_a_failed_producer_does_not_look_complete(name, where, fails):
    if where == "exit" and platform.libc_ver()[0] != "glibc":
        pytest.skip("only glibc tells an exit handler the status")
    with (
        started(*program(PRODUCER), name, where, fails),
        cushare.Reader(name, PATIENCE, device="host") as reader,
    ):
        assert reader.receive(PATIENCE) == 1
        with pytest.raises(cushare.PeerLostError if fails else cushare.EndOfStreamError):
            reader.receive(PATIENCE)


@pytest.mark.parametrize("value", [np.datetime64("2026-01-01"), np.timedelta64(3, "s")])
def test_a_time_is_refused_and_not_sent_as_bytes(value):
    with channel() as (writer, _), pytest.raises(TypeError, match="cannot share elements"):
        writer.send(value)


def test_an_unclosed_writer_warns(name):
    with pytest.warns(ResourceWarning, match="never closed"):
        cushare.Writer(name, device="host")
    source = "writer = cushare.Writer(sys.argv[1], device='host')"
    with started("-W", "always", *program(source), name) as process:
        assert "ResourceWarning" in finish(process)[1]


OWNER = """
    writer = cushare.Writer(sys.argv[1], device="host")
    buffer = cushare.Buffer(8, device="host")
    buffer.share(sys.argv[1] + "-buffer")
    print(buffer.ticket())
    sys.stdin.read()
"""


class AlarmError(Exception):
    pass


@contextlib.contextmanager
def alarm_after(seconds):
    def ring(*_):
        raise AlarmError

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        with pytest.raises(AlarmError):
            yield
    finally:
        signal.signal(signal.SIGALRM, before)


@posix_only
def test_waits_for_a_stopped_owner_have_no_limit_and_answer_signals(name):
    with started(*program(OWNER), name) as owner:
        ticket = owner.stdout.readline()
        owner.send_signal(signal.SIGSTOP)
        os.waitpid(owner.pid, os.WUNTRACED)
        # None of these ends by itself, so only a handler that runs inside it can end it.
        with alarm_after(5.3):
            cushare.Reader(name, device="host")
        with alarm_after(0.1):
            cushare.Buffer.open(name + "-buffer", device="host")
        with alarm_after(0.1):
            cushare.Buffer.open_ticket(ticket, None, device="host")
        with alarm_after(0.1):
            cushare.list_names(1000)
        owner.send_signal(signal.SIGCONT)
        cushare.Buffer.open(name + "-buffer", PATIENCE, device="host")
        assert cushare.Buffer.open_ticket(ticket, device="host").info.nbytes == 8


def test_an_overwritten_read_raises():
    made = cushare.Buffer(8, device="host")
    opened = cushare.Buffer.open_ticket(made.ticket(), device=cushare.Context("host"))
    with pytest.raises(cushare.IncompleteError), opened.read():
        made.evict(made.holders[0])
        with made.write(PATIENCE):
            pass


DRIVER = """
    import ctypes, os
    cuda = ctypes.CDLL(os.environ["CUSHARE_DRIVER"])
    cuda.cuda_sim_calls.restype = ctypes.c_uint64
    writer = cushare.Writer(sys.argv[1], device=0)
    context, stream = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert cuda.cuCtxPushCurrent_v2(context) == 0
    assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
    reader = cushare.Reader(sys.argv[1], device=0)
"""


def test_a_failed_release_is_reported(name):
    source = """
    writer.send(b"1")
    writer.send(b"2")
    frames = [reader.receive_frame(stream=stream.value) for _ in range(2)]
    cuda.cuda_sim_raise_sticky(700)
    try:
        frames[0].release()
    except cushare.CudaError:
        print("raised")
    sys.unraisablehook = lambda event: print(event.exc_type.__name__)
    del frames
    """
    assert run(*program(DRIVER + source), name, env=simulated("linux")) == "raised\nCudaError\n"


def test_a_consumers_stream_may_go_before_the_publish(name):
    source = """
    with writer.acquire(4, "int32") as frame:
        capsule = frame.__dlpack__(stream=stream.value)
        assert cuda.cuStreamDestroy_v2(stream) == 0
    print(reader.receive().shape)
    """
    assert run(*program(DRIVER + source), name, env=simulated("linux")) == "(4,)\n"


@posix_only
def test_receiving_does_not_synchronise_the_context(name):
    source = """
    for _ in range(100):
        writer.send(b"1")
        reader.receive()
    writer.drain()
    print(cuda.cuda_sim_calls(b"cuCtxSynchronize"))
    """
    assert run(*program(DRIVER + source), name, env=simulated("linux")) == "0\n"


def test_an_event_loop_waits_for_opens_readers_and_drains(name):
    async def read():
        with await cushare.Reader.open_async(name, PATIENCE, device="host") as reader:
            return [value async for value in reader]

    async def main():
        with pytest.raises(cushare.NotFoundError):
            await cushare.Reader.open_async(name, 0.01, device="host")
        reading = asyncio.create_task(read())
        await asyncio.sleep(0.02)
        with cushare.Writer(name, device="host") as writer:
            await writer.wait_readers_async(1, PATIENCE)
            await writer.send_async(7)
            await writer.drain_async(PATIENCE)
        return await reading

    assert asyncio.run(main()) == [7]


@pytest.mark.parametrize("is_queue", [False, True])
def test_no_place_of_an_interrupt_loses_a_value(is_queue):
    items = cushare.Queue()
    with channel(arrays="numpy") as (writer, reader):
        put, get = (items.put, items.get) if is_queue else (writer.send, reader.receive)
        for place in itertools.count():
            put(np.full(1000, place))
            try:
                count = interrupt_at(place)
                got = get(timeout=PATIENCE)
            except KeyboardInterrupt:
                got = get(timeout=PATIENCE)
            finally:
                sys.setprofile(None)
            assert got[0] == place
            if next(count) <= place:
                break
    assert place > 10
