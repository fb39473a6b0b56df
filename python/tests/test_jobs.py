"""A work queue's job is done only when its worker has finished it."""

import asyncio
import concurrent.futures
import contextlib
import signal
import sys
import threading

import cushare
import numpy as np
import pytest
from support import PATIENCE, posix_only

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")


def on_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def ask_again(reader):
    with contextlib.suppress(cushare.TimedOutError):
        reader.receive(0)


def one_job(reader, work):
    work(reader.receive(PATIENCE))


def closes_in_a_finally(reader, work):
    try:
        work(reader.receive(PATIENCE))
    finally:
        reader.close()


def leaves_its_block(reader, work):
    with reader:
        work(reader.receive(PATIENCE))


def leaves_its_loop(reader, work):
    with contextlib.suppress(KeyError):
        for job in reader:
            work(job)
            break
    ask_again(reader)


def calls_a_function(reader, work):
    with contextlib.suppress(KeyError):
        one_job(reader, work)
    ask_again(reader)


def loops_over_a_generator(reader, work):
    def jobs():
        with reader:
            for job in reader:
                yield job.tolist()

    for job in jobs():
        work(job)
        break


def ends_its_thread(reader, work):
    on_a_thread(one_job, reader, work)


def runs_in_an_executor(reader, work):
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        executor.submit(one_job, reader, work)
        executor.submit(ask_again, reader)


def ends_its_task(reader, work):
    async def worker():
        job = await asyncio.wait_for(reader.receive_async(), PATIENCE)
        # Another task's receive says nothing about this job.
        with contextlib.suppress(cushare.TimedOutError):
            await asyncio.create_task(other())
        work(job)

    async def other():
        await reader.receive_async(0.01)

    asyncio.run(worker())


def leaves_an_async_loop(reader, work):
    async def worker():
        with contextlib.suppress(KeyError):
            async for job in reader:
                work(job)
                break

    asyncio.run(worker())


def loops_over_frames(reader, work):
    with contextlib.suppress(KeyError):
        for _, frame in enumerate(reader.frames()):
            work(frame.value)
            break
    del frame
    ask_again(reader)


def hands_a_frame_to_a_thread(reader, work):
    has_asked = threading.Event()

    def finish(frame):
        has_asked.wait()
        with frame:
            work(frame.value)

    for frame in reader.frames():
        assert len(frame.value) == 4
        thread = threading.Thread(target=finish, args=(frame,))
        thread.start()
        break
    ask_again(reader)
    has_asked.set()
    thread.join()


WORKERS = [closes_in_a_finally, leaves_its_block, leaves_its_loop, calls_a_function]
WORKERS += [ends_its_thread, runs_in_an_executor, ends_its_task, leaves_an_async_loop]
WORKERS += [loops_over_frames, hands_a_frame_to_a_thread, loops_over_a_generator]


def is_done_after(name, worker, work):
    with (
        cushare.Writer(name, device="host", queue=True) as jobs,
        cushare.Reader(name, PATIENCE, arrays="numpy") as reader,
    ):
        jobs.send(np.arange(4))
        with contextlib.suppress(KeyError, SystemExit):
            worker(reader, work)
        with contextlib.suppress(cushare.PeerLostError):
            jobs.drain(PATIENCE)
        return not jobs.take_lost()


def fail(job):
    raise KeyError


@pytest.mark.parametrize("worker", WORKERS)
def test_a_job_is_done_unless_its_work_raises(name, worker):
    assert is_done_after(name, worker, len)
    assert not is_done_after(name, worker, fail)


def test_a_failed_job_is_sent_again_though_its_arrays_are_kept(name):
    with (
        cushare.Writer(name, device="host", queue=True, redeliveries=1) as jobs,
        cushare.Reader(name, PATIENCE, arrays="numpy") as reader,
    ):
        jobs.send(np.arange(4))
        with pytest.raises(KeyError), reader.receive_frame(PATIENCE) as frame:
            guarded, raw = frame.value, memoryview(frame)
            raise KeyError
        with reader.receive_frame(PATIENCE) as retry:
            assert retry.redeliveries == 1
    del retry
    with pytest.raises(cushare.ClosedError, match="job has failed"):
        guarded.sum()
    assert raw.tolist() == [0, 1, 2, 3]


def test_a_receive_in_an_except_clause_finishes_the_job(name):
    def worker(reader, work):
        reader.receive(PATIENCE)
        try:
            fail(None)
        except KeyError:
            ask_again(reader)

    assert is_done_after(name, worker, None)


def test_an_exit_in_the_middle_of_a_job_fails_it(name):
    assert not is_done_after(name, leaves_its_block, lambda job: sys.exit(0))


@posix_only
def test_a_signal_handler_that_closes_the_reader_fails_the_job(name):
    def worker(reader, work):
        previous = signal.signal(signal.SIGUSR1, lambda *_: reader.close())
        reader.receive(PATIENCE)
        signal.raise_signal(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, previous)

    assert not is_done_after(name, worker, None)


def test_a_loop_that_only_looks_at_stamps_finishes_its_jobs(name):
    def work():
        with cushare.Reader(name, PATIENCE, device="host") as reader:
            seen.extend([frame.sequence for frame in reader.frames()])

    seen, thread = [], threading.Thread(target=work)
    with cushare.Writer(name, device="host", queue=True) as jobs:
        thread.start()
        for _ in range(5):
            jobs.send(np.arange(4), PATIENCE)
        jobs.drain(PATIENCE)
    thread.join()
    assert seen == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("is_queue", [False, True])
def test_more_threads_and_tasks_than_max_held_share_a_reader(name, is_queue):
    async def task():
        async for job in reader:
            await asyncio.sleep(0)
            done.append(int(job[0]))

    async def tasks():
        await asyncio.gather(*(task() for _ in range(4)))

    def loop():
        done.extend([int(job[0]) for job in reader])

    done = []
    writer = cushare.Writer(name, device="host", queue=is_queue)
    with (
        cushare.Reader(name, PATIENCE, arrays="numpy") as reader,
        concurrent.futures.ThreadPoolExecutor(5) as executor,
    ):
        workers = [executor.submit(loop) for _ in range(4)]
        workers.append(executor.submit(asyncio.run, tasks()))
        with writer:
            for job in range(200):
                writer.send(np.full(1 << 15, job), PATIENCE)
        for worker in workers:
            worker.result(PATIENCE)
    assert sorted(done) == list(range(200))
