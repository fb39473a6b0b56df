"""What a writer and its readers learn of each other through cushare-bridge."""

import contextlib
import os
import signal
import sys
import time
from pathlib import Path

import cushare
import numpy as np
import pytest
from conftest import PATIENCE
from machines import BOTH_MODES, PULLING, SERVING, await_line

BRIEF = 0.5
ONE_FRAME = "import cushare, time; r = cushare.Reader('a', 60, device='host'); r.receive(60)"


@pytest.fixture
def here(net):
    """Options that put an endpoint of this process on the serving machine."""
    return {"device": cushare.Context("host", directory=net.names(SERVING)), "arrays": "numpy"}


@pytest.fixture
def there(net):
    return {"device": cushare.Context("host", directory=net.names(PULLING)), "arrays": "numpy"}


def start_reader_that_stops_after_one_frame(sh, net):
    code = f"{ONE_FRAME}; print(flush=True); time.sleep(600)"
    return sh.start(net.pulling(f'{sys.executable} -c "{code}"'))


@BOTH_MODES
def test_a_drain_waits_for_the_far_reader(sh, net, here, there):
    net.serve()
    puller = net.pull()
    with cushare.Writer("a", **here) as writer, cushare.Reader("a", PATIENCE, **there) as reader:
        writer.wait_readers(1, PATIENCE)
        for size in (0, 3, 0, 3_000_000):
            writer.send(np.ones(size), PATIENCE)
            with pytest.raises(cushare.TimedOutError):
                writer.drain(BRIEF / 2)
            assert np.array_equal(reader.receive(PATIENCE), np.ones(size))
            writer.drain(PATIENCE)
        reader.close()
        writer.drain(PATIENCE)
        assert writer.info.readers_lost == 0
    sh.finish(puller)


@BOTH_MODES
def test_a_far_reader_may_hold_more_frames_than_the_bridge(net, here, there):
    net.serve()
    net.pull()
    with (
        cushare.Writer("a", **here) as writer,
        cushare.Reader("a", PATIENCE, max_held=21, **there) as reader,
    ):
        writer.wait_readers(1, PATIENCE)
        held = []
        for number in range(20):
            writer.send(np.array([number]), PATIENCE)
            held.append(reader.receive_frame(PATIENCE))
        with pytest.raises(cushare.TimedOutError):
            reader.receive(0)
        writer.drain(PATIENCE)
        assert [frame.value[0] for frame in held] == list(range(20))


@BOTH_MODES
@pytest.mark.parametrize("readers", [0, 1, 2])
def test_the_sender_learns_of_a_far_reader_that_dies_with_frames_unread(sh, net, readers):
    """With two, the other one gets everything."""
    Path("in").write_bytes(os.urandom(6 << 20))
    net.serve()
    puller = net.pull(f"a --readers {readers}")
    doomed = start_reader_that_stops_after_one_frame(sh, net)
    other = sh.start(net.pulling("cushare recv a out") if readers == 2 else "cp in out")
    listing = net.pulling("cushare ls --json")
    feed = f"""until {listing} | grep -Eq '"readers":\\s*[12]'; do sleep 0.05; done; cat in"""
    sender = sh.start(f"({feed}) | " + net.serving("cushare send a"))
    doomed.stdout.readline()
    time.sleep(BRIEF)
    assert sender.poll() is None
    sh.kill(doomed)
    assert "reader died" in sh.finish(sender, 1)
    sh.finish(other)
    assert sh("cmp in out") == b""
    errors = sh.finish(puller, 1 if readers else 0)
    assert not readers or "frames unread" in errors


@BOTH_MODES
def test_a_far_reader_that_dies_after_the_last_frame_has_lost_only_later_ones(sh, net, here):
    net.serve()
    puller = net.pull()
    reader = start_reader_that_stops_after_one_frame(sh, net)
    with cushare.Writer("a", **here) as writer:
        writer.wait_readers(1, PATIENCE)
        writer.send(np.ones(3))
        reader.stdout.readline()
        sh.kill(reader)
        writer.drain(PATIENCE)
        assert "died" in sh.finish(puller, 1)
        sh.eventually(lambda: writer.info.readers_lost == 1)


@BOTH_MODES
def test_a_far_reader_that_has_had_enough_is_no_loss(sh, net, here):
    net.serve()
    puller = net.pull()
    reader = sh.start(net.pulling("cushare recv a --frames 1"))
    with cushare.Writer("a", **here) as writer:
        writer.wait_readers(1, PATIENCE)
        writer.send(b"enough")
        assert sh.finish(reader) == b"enough"
        sh.finish(puller)
        writer.send(b"more")
        writer.drain(PATIENCE)
        assert (writer.info.readers, writer.info.readers_lost) == (0, 0)


def test_a_far_reader_learns_that_it_joined_late(sh, net):
    net.serve()
    sh.start(net.serving("cushare recv a early"))
    sh.start("while sleep 0.05; do echo line; done | " + net.serving("cushare send a"))
    sh.eventually(lambda: Path("early").exists() and Path("early").stat().st_size)
    net.pull()
    assert "joined too late" in sh(net.pulling("cushare recv a late --frames 2"), 1)


def test_stamps_cross_and_a_backlog_neither_grows_long_nor_moves_them(net, here, there):
    net.serve()
    net.pull()
    with (
        cushare.Writer("a", slots=2, **here) as writer,
        cushare.Reader("a", PATIENCE, **there) as reader,
    ):
        writer.wait_readers(1, PATIENCE)
        sent = []
        with contextlib.suppress(cushare.TimedOutError):
            while len(sent) < 100:
                before = time.monotonic_ns()
                writer.send(b"x", BRIEF)
                sent.append((before, time.monotonic_ns()))
                time.sleep(0.1)
        assert len(sent) < 20
        for number, (before, after) in enumerate(sent, 1):
            with reader.receive_frame(PATIENCE) as frame:
                assert frame.sequence == number
                assert before <= frame.time_ns < after + BRIEF * 1e9


def test_a_latest_reader_learns_what_was_never_sent(net, here, there):
    net.serve()
    puller = net.pull("a --latest", timeout=60)
    with (
        cushare.Writer("a", **here) as writer,
        cushare.Reader("a", PATIENCE, delivery="latest", **there) as reader,
    ):
        writer.send(b"first")
        assert reader.receive(PATIENCE) == b"first"
        puller.send_signal(signal.SIGSTOP)
        for _ in range(99):
            writer.send(b"later")
        puller.send_signal(signal.SIGCONT)
        accounted_for = 1
        while accounted_for < 100:
            with reader.receive_frame(PATIENCE) as frame:
                accounted_for += 1 + frame.dropped
                assert frame.sequence == accounted_for


@BOTH_MODES
def test_a_job_is_done_only_when_the_far_worker_has_done_it(sh, net, here, there):
    net.serve()
    net.pull()
    with (
        cushare.Writer("a", queue=True, redeliveries=1, **here) as writer,
        cushare.Reader("a", PATIENCE, **there) as worker,
    ):
        for job, failures in enumerate([0, 1, 2]):
            writer.send(np.array([job]), PATIENCE)
            for attempt in range(failures):
                with pytest.raises(KeyError), worker.receive_frame(PATIENCE) as frame:
                    assert (frame.sequence, frame.redeliveries) == (job + 1, attempt)
                    raise KeyError
            if failures < 2:
                with worker.receive_frame(PATIENCE) as frame:
                    assert frame.value[0] == job
                    with pytest.raises(cushare.TimedOutError):
                        writer.drain(BRIEF)
                writer.drain(PATIENCE)
        with pytest.raises(cushare.PeerLostError):
            writer.drain(PATIENCE)
        assert [lost.sequence for lost in writer.take_lost()] == [3]


def test_the_job_of_a_far_worker_that_dies_is_tried_once_more_and_no_other(sh, net, here):
    net.serve()
    puller = net.pull()
    doomed = start_reader_that_stops_after_one_frame(sh, net)
    with cushare.Writer("a", queue=True, redeliveries=1, **here) as writer:
        for job in range(3):
            writer.send(np.array([job]), PATIENCE)
        doomed.stdout.readline()
        sh.kill(doomed)
        puller.wait(PATIENCE)
        with cushare.Reader("a", PATIENCE, **here) as worker:
            for job in range(3):
                with worker.receive_frame(PATIENCE) as frame:
                    assert (frame.value[0], frame.redeliveries) == (job, job == 0)
        writer.drain(PATIENCE)


@pytest.mark.parametrize("readers", [0, 1])
def test_a_pull_takes_no_job_that_no_worker_has_asked_for(sh, net, here, there, readers):
    net.serve()
    puller = net.pull(f"a --readers {readers}")
    with cushare.Writer("a", queue=True, **here) as writer:
        for job in range(3):
            writer.send(np.array([job]), PATIENCE)
        with cushare.Reader("a", PATIENCE, **there) as far:
            far.receive_frame(PATIENCE).release()
            time.sleep(BRIEF)
            with cushare.Reader("a", PATIENCE, **here) as near:
                assert {near.receive(PATIENCE)[0] for _ in range(2)} == {1, 2}
        if readers:
            sh.finish(puller)
        writer.drain(PATIENCE)


@BOTH_MODES
@pytest.mark.parametrize("leaves", [False, True])
def test_a_job_for_a_worker_that_gave_up_asking_goes_back(sh, net, here, there, leaves):
    net.serve()
    puller = net.pull()
    with (
        cushare.Writer("a", queue=True, **here) as writer,
        cushare.Reader("a", PATIENCE, **there) as far,
    ):
        with pytest.raises(cushare.TimedOutError):
            far.receive(BRIEF)
        writer.send(b"job", PATIENCE)
        writer.flush(PATIENCE)
        if leaves:
            far.close()
            sh.finish(puller)
        with cushare.Reader("a", PATIENCE, **here) as near, near.receive_frame(PATIENCE) as job:
            assert (job.value, job.redeliveries) == (b"job", 0)
        writer.drain(PATIENCE)


def test_workers_that_come_and_go_do_each_job_once(net, here, there):
    net.serve()
    net.pull("a --follow")
    with cushare.Writer("a", queue=True, slots=32, **here) as writer:
        for job in range(30):
            writer.send(np.array([job]), PATIENCE)
        done = []
        while len(done) < 30:
            with (
                cushare.Reader("a", PATIENCE, **there) as worker,
                contextlib.suppress(cushare.TimedOutError),
            ):
                done.append(worker.receive(PATIENCE)[0])
                done.append(worker.receive(0)[0])
        writer.drain(PATIENCE)
        assert sorted(done) == list(range(30))


def test_what_cannot_be_pulled_and_what_is_awaited_are_named(sh, net, here):
    net.serve("a requests")
    with cushare.Server("requests", **here):
        assert "belongs to a reader or a server" in sh.finish(net.pull("requests"), 1)
    puller = net.pull()
    await_line(puller, b"waiting for it to appear")
    with cushare.Writer("a", **here):
        await_line(puller, b"waiting for readers")
        assert "--as" in sh.finish(net.pull(), 1)


def write(buffer, value):
    with buffer.write(PATIENCE) as array:
        array[:] = value


def give_up_a_write(buffer):
    with pytest.raises(KeyError), buffer.write(PATIENCE) as array:
        array[:500] = 8
        raise KeyError


def check_newest(buffer, version, value):
    with buffer.read(version, PATIENCE) as array:
        assert (array == value).all()
    with pytest.raises(cushare.TimedOutError), buffer.read(version + 1, BRIEF):
        pass


@BOTH_MODES
@pytest.mark.parametrize("max_copies", [0, 3])
def test_a_buffer_has_only_versions_that_were_written(sh, net, here, there, max_copies):
    net.serve()
    puller = net.pull("a --follow")
    with cushare.Buffer(1000, "int32", max_copies=max_copies, **here) as buffer:
        buffer.share("a")
        await_line(puller, b"pulling from")
        with pytest.raises(cushare.NotFoundError):
            cushare.Buffer.open("a", BRIEF, **there)
        write(buffer, 7)
        with cushare.Buffer.open("a", PATIENCE, **there) as far:
            check_newest(far, 1, 7)

            sh.kill(net.server)
            net.serve(port=net.port)
            await_line(puller, b"pulling from")
            check_newest(far, 1, 7)
            write(buffer, 8)
            check_newest(far, 2, 8)


def test_a_write_that_was_given_up_is_passed_over(net, here, there):
    net.serve()
    with cushare.Buffer(1000, "int32", **here) as buffer:
        buffer.share("a")
        write(buffer, 7)
        give_up_a_write(buffer)
        await_line(net.pull(), b"pulling from")
        with pytest.raises(cushare.NotFoundError):
            cushare.Buffer.open("a", BRIEF, **there)
        write(buffer, 9)
        with cushare.Buffer.open("a", PATIENCE, **there) as far:
            check_newest(far, 1, 9)
            give_up_a_write(buffer)
            check_newest(far, 1, 9)
            write(buffer, 10)
            check_newest(far, 2, 10)


def test_a_version_that_a_write_overlapped_is_never_published(sh, net, here, there):
    net.serve(timeout=60)
    puller = net.pull("a --device host", timeout=60)
    with cushare.Buffer(64 << 20, "uint8", **here) as buffer:
        buffer.share("a")
        write(buffer, 1)
        with cushare.Buffer.open("a", PATIENCE, **there) as far:
            puller.send_signal(signal.SIGSTOP)
            write(buffer, 2)
            time.sleep(BRIEF)
            sh.eventually(lambda: buffer.holders[0].held)
            buffer.evict(buffer.holders[0])
            write(buffer, 3)
            puller.send_signal(signal.SIGCONT)
            assert "wrote during the read" in sh.finish(puller, 1)
            with far.read(1, PATIENCE) as array:
                assert (array == 1).all()
