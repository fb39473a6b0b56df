"""Many writers, work queues, relays, and structures that are filled in place."""

import contextlib
import os

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, finish, on_host, program, started

WORKER = """
with cushare.Reader(sys.argv[1], arrays="numpy") as jobs:
    print("ready")
    for job in jobs:
        if job[0] == 13:
            {fate}
        print(job[0])
"""


def test_many_writers_keep_their_order_and_a_death_is_told(name, device):
    writer = program("""
        writer = cushare.Writer.open(sys.argv[1], device="host")
        for step in range(5):
            writer.send(np.array([step]))
        sys.stdin.read()
        writer.close()
    """)
    with (
        cushare.Reader.create(name, device=device) as reader,
        started(*writer, name) as first,
        started(*writer, name) as second,
    ):
        steps = {first.pid: [], second.pid: []}
        for _ in range(10):
            with reader.receive_frame(PATIENCE) as frame:
                steps[frame.peer_pid].append(on_host(frame.value)[0])
        assert list(steps.values()) == [list(range(5))] * 2
        finish(first)
        second.kill()
        with pytest.raises(cushare.PeerLostError, match=f"process {second.pid}"):
            reader.receive(PATIENCE)
        assert reader.connection.peer_pid == second.pid
        with pytest.raises(cushare.TimedOutError):
            reader.receive(0.01)


def test_a_batch_is_what_is_ready(name):
    with (
        cushare.Reader.create(name, arrays="numpy", max_held=4) as reader,
        cushare.Writer.open(name, PATIENCE, device="host") as writer,
    ):
        for step in range(3):
            writer.send(np.array([step]))
        assert [frame.value[0] for frame in reader.receive_batch(2, PATIENCE)] == [0, 1]
        assert [frame.value[0] for frame in reader.receive_batch(8, PATIENCE)] == [2]
        with pytest.raises(cushare.InvalidArgumentError):
            reader.receive_batch(0)


@contextlib.contextmanager
def workers(name, count, fate="pass"):
    with contextlib.ExitStack() as stack:
        source = program(WORKER.format(fate=fate))
        processes = [stack.enter_context(started(*source, name)) for _ in range(count)]
        for process in processes:
            assert process.stdout.readline() == "ready\n"
        yield processes


def test_each_job_is_done_once_and_a_drain_needs_no_release(name):
    with cushare.Writer(name, device="host", queue=True) as jobs, workers(name, 6) as pool:
        for job in range(300):
            jobs.send(np.array([job]), PATIENCE)
        jobs.drain(PATIENCE)
        jobs.close()
        done = [int(line) for process in pool for line in finish(process)[0].split()]
    assert sorted(done) == list(range(300))


@pytest.mark.parametrize("fate", ["raise ValueError", "import os; os._exit(1)"])
def test_a_job_that_kills_its_workers_is_sent_again_and_then_named(name, fate):
    with (
        cushare.Writer(name, device="host", queue=True, redeliveries=1) as jobs,
        workers(name, 3, fate) as pool,
    ):
        for job in range(20):
            jobs.send(np.array([job]), PATIENCE)
        with pytest.raises(cushare.PeerLostError, match="frame 14"):
            jobs.drain(PATIENCE)
        (lost,) = jobs.take_lost()
        assert (lost.sequence, lost.redeliveries) == (14, 1)
        jobs.close()
        done = [int(line) for process in pool for line in process.communicate()[0].split()]
        assert lost.peer_pid in [process.pid for process in pool if process.returncode]
    assert sorted(done) == [job for job in range(20) if job != 13]


def test_closing_a_queue_reports_a_job_that_failed(name):
    jobs = cushare.Writer(name, device="host", queue=True)
    with cushare.Reader(name, PATIENCE, device="host") as worker:
        jobs.send(np.zeros(1))
        jobs.send(np.zeros(1))
        with worker.receive_frame(PATIENCE) as frame:
            assert (frame.redeliveries, frame.peer_pid) == (0, os.getpid())
        with pytest.raises(KeyError), worker.receive_frame(PATIENCE):
            raise KeyError
        with pytest.raises(cushare.PeerLostError, match=r"1 frames \(2\)"):
            jobs.close()


def test_a_relay_keeps_the_value_the_metadata_and_the_time(device):
    with channel(device) as (source, middle), channel(device) as (onward, end):
        source.send({"a": np.arange(5), "b": "text"}, metadata=b"kept")
        with middle.receive_frame(PATIENCE) as frame:
            onward.relay(frame)
            with pytest.raises(TypeError, match="receive_frame"):
                onward.relay(frame.value)
        with end.receive_frame(PATIENCE) as copy:
            assert (copy.time_ns, copy.metadata) == (frame.time_ns, b"kept")
            assert on_host(copy.value["a"]).tolist() == [0, 1, 2, 3, 4]


def test_a_structure_is_filled_in_place():
    outline = {"image": cushare.Spec((2, 3), "float32"), "rest": [cushare.Spec(4), "name", 7]}
    with channel("host") as (writer, reader):
        with writer.acquire(outline, metadata=b"m") as frame:
            np.asarray(frame.value["image"])[:] = 1.5
            np.asarray(frame.value["rest"][0])[:] = 9
        value = reader.receive(PATIENCE)
        assert np.asarray(value["image"]).tolist() == [[1.5] * 3] * 2
        assert (np.asarray(value["rest"][0]).tolist(), value["rest"][1:]) == ([9] * 4, ["name", 7])
        with pytest.raises(TypeError, match="Spec"):
            writer.acquire({"image": np.zeros(3)})


@pytest.mark.parametrize("labels", [np.arange(6).reshape(2, 3).T, np.zeros((0, 2)), np.float32(2)])
def test_a_marked_field_stays_on_the_host(device, labels):
    with channel(device) as (writer, reader):
        writer.send({"image": np.ones(4), "labels": cushare.OnHost(labels)})
        value = reader.receive(PATIENCE)
        assert (value["image"].device, value["labels"].device) == (device, "host")
        np.testing.assert_array_equal(np.asarray(value["labels"]), labels, strict=True)
