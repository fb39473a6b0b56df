"""An interrupt loses nothing, and a failure does not look like success."""

import os
import signal
import threading
import time

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, posix_only, program, started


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

    if sys.argv[2] == "daemon":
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
    [("thread", True), ("thread", False), ("process", True), ("process", False), ("daemon", True)],
)
def test_a_failed_producer_does_not_look_complete(name, where, fails):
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
