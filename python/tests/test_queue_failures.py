"""cushare.Queue when a producer or a consumer is killed, stopped or interrupted."""

import contextlib
import gc
import itertools
import multiprocessing
import os
import queue
import random
import signal
import sys
import threading
import time
from pathlib import Path

import cushare
import numpy as np
import pytest
from cushare._queue import items as queue_items
from support import (
    PATIENCE,
    eventually,
    interrupt_at,
    on_host,
    posix_only,
    program,
    run,
    simulated,
    started,
)

spawn = multiprocessing.get_context("spawn")
quickest = multiprocessing.get_context("spawn" if sys.platform == "win32" else "fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# In a range, and not in the message.
LONG = 1 << 14
kept = []


@contextlib.contextmanager
def running(target, *arguments, context=quickest):
    process = context.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def array_of(value, count=LONG):
    return np.full(count, value, np.int32)


def drain(items):
    return [int(items.get_nowait()[-1]) for _ in range(items.qsize())]


def put_and_wait(items, count, done):
    for value in range(count):
        items.put(array_of(value, LONG if value % 2 else 1))
    done.release()
    time.sleep(PATIENCE)


def test_a_killed_producer_leaves_every_item_and_all_the_room():
    items, done = cushare.Queue(1000), spawn.Semaphore(0)
    for _ in range(2):
        with running(put_and_wait, items, 1000, done):
            assert done.acquire(timeout=PATIENCE)
        assert items.full()
        assert drain(items) == list(range(1000))
        assert (items.empty(), items.qsize()) == (True, 0)


@posix_only
def test_a_stopped_producers_items_are_delivered():
    items, done = cushare.Queue(), spawn.Semaphore(0)
    with running(put_and_wait, items, 4, done) as producer:
        assert done.acquire(timeout=PATIENCE)
        os.kill(producer.pid, signal.SIGSTOP)
        os.waitpid(producer.pid, os.WUNTRACED)
        assert drain(items) == [0, 1, 2, 3]


@posix_only
@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
def test_the_queue_works_without_the_process_that_made_it(fate):
    source = """
        import os, signal
        items = cushare.Queue()
        items.put(np.full(100_000, 1))
        creator = os.getpid()
        if os.fork():
            os.kill(creator, getattr(signal, sys.argv[1]))
        while os.getppid() == creator and ") T " not in open(f"/proc/{creator}/stat").read():
            time.sleep(0.01)
        items.put(np.full(100_000, 2))
        print([int(items.get_nowait().sum()) for _ in range(2)])
    """
    with started("-W", "ignore", *program(source), fate) as process:
        assert process.stdout.readline() == "[100000, 200000]\n"


def churn(items, is_producer):
    while True:
        if is_producer:
            items.put(array_of(1, random.choice([1, 1000, LONG])))
        else:
            assert items.get().all()


@pytest.mark.parametrize("fate", ["SIGKILL", pytest.param("SIGSTOP", marks=posix_only)])
def test_processes_that_end_under_load_take_no_room(fate):
    items = cushare.Queue(4)
    with contextlib.ExitStack() as stack:
        for _ in range(2 if sys.platform == "win32" else 12):
            processes = [stack.enter_context(running(churn, items, n % 2)) for n in range(4)]
            eventually(lambda: not items.empty())
            time.sleep(random.uniform(0.02, 0.06))
            for process in processes:
                assert process.is_alive()
                if fate == "SIGSTOP":
                    os.kill(process.pid, signal.SIGSTOP)
                    os.waitpid(process.pid, os.WUNTRACED)
                else:
                    process.kill()
                    process.join()
            assert set(drain(items)) <= {1}
            for value in range(4):
                items.put_nowait(array_of(value))
            assert items.full()
            assert drain(items) == [0, 1, 2, 3]


@posix_only
def test_64_producers_fit_1024_descriptors(device):
    source = """
        import multiprocessing, random, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        device = sys.argv[1]

        def produce(number):
            for step in range(8):
                array = np.full(int(10 ** random.uniform(4, 6.3)), number, np.uint8)
                if device != "host":
                    array = cushare._array_copies.array_from(bytes(array), "uint8", array.shape, 0)
                items.put((number, step, array))
            time.sleep(60)

        items, fork = cushare.Queue(32), multiprocessing.get_context("fork")
        for number in range(64):
            fork.Process(target=produce, args=(number,), daemon=True).start()
        seen = set()
        for _ in range(64 * 8):
            number, step, array = items.get(timeout=50)
            if (np.asarray(array if device == "host" else array.to_host()) == number).all():
                seen.add((number, step))
        print(len(seen))
    """
    if device != "host" and "CUSHARE_SIM" not in os.environ:
        pytest.skip("64 CUDA contexts take too much of a real GPU")
    assert run(*program(source), device) == "512\n"


def keeper_of(items):
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if items._keeper._name in (entry / "cmdline").read_text():
                return entry
    return None


def kept_bytes(keeper):
    total = 0
    with contextlib.suppress(OSError):
        for entry in (keeper / "fd").iterdir():
            if "memfd:cushare" in os.readlink(entry):
                total += entry.stat().st_size
    return total


def put_large(items):
    items.put(np.ones(32 << 20, np.uint8))


@linux_only
@pytest.mark.parametrize("is_received", [False, True])
def test_memory_goes_with_the_items_or_with_the_queue(is_received):
    items = cushare.Queue()
    with running(put_large, items, context=spawn) as producer:
        producer.join(PATIENCE)
    keeper = keeper_of(items)
    assert kept_bytes(keeper) >= 32 << 20
    if is_received:
        assert items.get(timeout=PATIENCE).all()
    else:
        del items
        gc.collect()
    eventually(lambda: kept_bytes(keeper) == 0)


@linux_only
def test_the_keeper_ends_when_every_process_has_been_killed():
    source = """
        items = cushare.Queue()
        items.put(np.ones(1 << 20))
        print(items._keeper._name)
        time.sleep(60)
    """
    with started(*program(source)) as process:
        name = process.stdout.readline().strip()
        assert name in str(cushare.list_names())
    eventually(lambda: name not in str(cushare.list_names()))


@contextlib.contextmanager
def stopped_keeper(items):
    keeper = keeper_of(items)
    os.kill(int(keeper.name), signal.SIGSTOP)
    try:
        eventually(lambda: ") T " in (keeper / "stat").read_text())
        yield
    finally:
        os.kill(int(keeper.name), signal.SIGCONT)


def get_nothing(items):
    with pytest.raises(queue.Empty):
        items.get_nowait()


def put_nothing(items):
    with pytest.raises(queue.Full):
        items.put(array_of(9), timeout=0.3)


@linux_only
def test_timeouts_hold_and_nothing_is_lost_while_the_keeper_is_stopped():
    items = cushare.Queue()
    for value in range(4):
        items.put(array_of(value))
    items.get()
    # This process has a link to the keeper already, and the others have none.
    with (
        stopped_keeper(items),
        running(get_nothing, items) as consumer,
        running(put_nothing, items) as producer,
    ):
        get_nothing(items)
        put_nothing(items)
        for process in (consumer, producer):
            process.join(PATIENCE)
            assert process.exitcode == 0
    assert sorted(items.get(timeout=PATIENCE)[-1] for _ in range(3)) == [1, 2, 3]
    assert items.empty()


def kill_keeper(items):
    os.kill(int(keeper_of(items).name), signal.SIGKILL)
    eventually(lambda: items._keeper._name not in str(cushare.list_names()))


@linux_only
def test_a_killed_keeper_loses_only_its_items_and_get_says_so():
    items = cushare.Queue()
    for value, count in enumerate([LONG, LONG, 1]):
        items.put(array_of(value, count))
    kill_keeper(items)
    # The second get() meets the new keeper that the first put() has started.
    for value in (3, 4):
        with pytest.raises(cushare.PeerLostError, match=r"item was lost.*helper process.*killed"):
            items.get(timeout=PATIENCE)
        items.put(array_of(value))
    assert drain(items) == [2, 3, 4]


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (3,)


def put_fatal(items):
    items.put((np.ones(32 << 20, np.uint8), Fatal()))


@linux_only
def test_a_consumer_that_dies_in_get_keeps_no_memory():
    items = cushare.Queue(1)
    for target, status in ((put_fatal, 0), (cushare.Queue.get, 3)):
        with running(target, items) as process:
            process.join(PATIENCE)
            assert process.exitcode == status
    assert not items.full()
    eventually(lambda: kept_bytes(keeper_of(items)) == 0)


class Interrupting:
    """Presses Ctrl-C the first time that a child process unpickles it."""

    has_pressed = False

    def __reduce__(self):
        return press_once, ()


def press_once():
    if multiprocessing.parent_process() and not Interrupting.has_pressed:
        Interrupting.has_pressed = True
        raise KeyboardInterrupt
    return "whole"


def get_until_interrupted(items):
    with pytest.raises(KeyboardInterrupt):
        items.get()


def test_a_consumer_that_exits_after_ctrl_c_hands_its_item_back():
    items = cushare.Queue()
    items.put((array_of(7), Interrupting()))
    with running(get_until_interrupted, items) as consumer:
        consumer.join(PATIENCE)
        assert consumer.exitcode == 0
    array, word = items.get_nowait()
    assert (array.sum(), word) == (7 * LONG, "whole")


def test_no_interrupt_loses_a_long_item_or_sends_one_twice():
    items = cushare.Queue()
    items.put(array_of(0))
    items.get()
    for point in itertools.count():
        is_put, got = False, []
        with contextlib.suppress(KeyboardInterrupt):
            try:
                count = interrupt_at(point)
                items.put(array_of(point))
                is_put = True
                got.append(items.get(timeout=PATIENCE))
            finally:
                sys.setprofile(None)
        while not items.empty():
            got.append(items.get_nowait())
        assert [array.sum() for array in got] in ([point * LONG], *[[]] * (not is_put))
        if next(count) <= point:
            break
    assert point > 50


def test_threads_and_a_growing_list_lose_and_repeat_nothing():
    items, got = cushare.Queue(), []

    def consume():
        got.extend(iter(items.get, None))

    consumers = [threading.Thread(target=consume) for _ in range(2)]
    with contextlib.ExitStack() as stack:
        producers = [stack.enter_context(running(put_texts, items, n)) for n in range(3)]
        for consumer in consumers:
            consumer.start()
        for producer in producers:
            producer.join(PATIENCE)
    for _ in consumers:
        items.put(None)
    for consumer in consumers:
        consumer.join(PATIENCE)
    assert sorted(got) == sorted(text for n in range(3) for text in texts(n))


def texts(number):
    return [f"{number} {step}," * (1 + step % 200) for step in range(4000)]


def put_texts(items, number):
    for text in texts(number):
        items.put(text)


def put_without_waiting(items, fate):
    """As put() treats PyTorch's tensors, which the simulated driver cannot have."""
    queue_items._STREAM_ORDERED = "cushare"
    kept.append(cushare.Buffer.from_value(array_of(7), coherent=True).value)
    if fate == "keeper killed":
        # This item stays in the queue, so that no range that already holds 7s is reused.
        items.put(kept[0])
        kill_keeper(items)
    items.put(kept[0])
    if fate == "killed":
        os._exit(1)
    if fate in ("stopped", "keeper killed"):
        # The simulated GPU stops with its process.
        os.kill(os.getpid(), signal.SIGSTOP)


def get_unfinished_item(fate):
    items = cushare.Queue()
    with running(put_without_waiting, items, fate, context=spawn) as producer:
        if fate == "stopped":
            os.waitpid(producer.pid, os.WUNTRACED)
            with pytest.raises(queue.Empty):
                items.get(timeout=0.5)
            assert items.qsize() == 1
            os.kill(producer.pid, signal.SIGCONT)
        elif fate == "keeper killed":
            os.waitpid(producer.pid, os.WUNTRACED)
            with pytest.raises(cushare.PeerLostError):
                items.get(timeout=PATIENCE)
        else:
            producer.join(PATIENCE)
        try:
            print(on_host(items.get(timeout=PATIENCE)).mean())
        except cushare.IncompleteError as error:
            print(error)
    assert items.empty()


@pytest.mark.parametrize(
    ("fate", "outcome"),
    [
        ("exits", "7.0"),
        ("killed", "killed before the GPU had finished"),
        pytest.param("stopped", "7.0", marks=posix_only),
        pytest.param("keeper killed", "7.0", marks=linux_only),
    ],
)
def test_an_item_that_the_gpu_has_not_finished(fate, outcome):
    source = f"sys.path[:0] = {sys.path!r}; import {__name__} as t; t.get_unfinished_item({fate!r})"
    assert outcome in run(*program(source), env=simulated("linux", CUSHARE_SIM_DELAY_US="150000"))
