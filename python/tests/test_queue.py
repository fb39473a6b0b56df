import multiprocessing
import os
import pickle
import queue
import time

import cushare
import numpy as np
import pytest
from cushare._array_copies import array_from
from support import PATIENCE, eventually, need_cuda_torch, on_host, program
from support import run as run_program

METHODS = [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()]
spawn = multiprocessing.get_context("spawn")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def run(context, target, *arguments):
    process = context.Process(target=target, args=arguments)
    process.start()
    return process


def produce(items, producer, count):
    for step in range(count):
        items.put((producer, step, np.full(1 + step * 50, step)))


def consume(items, results):
    for producer, step, array in iter(items.get, None):
        results.put((producer, step, bool((array == step).all())))


@pytest.mark.parametrize("method", METHODS)
def test_many_producers_and_consumers(method):
    context = multiprocessing.get_context(method)
    items, results = cushare.Queue(8), cushare.Queue()
    producers = [run(context, produce, items, number, 300) for number in range(2)]
    consumers = [run(context, consume, items, results) for _ in range(2)]
    got = [results.get(timeout=PATIENCE) for _ in range(600)]
    assert sorted(got) == [(number, step, True) for number in range(2) for step in range(300)]
    for _ in consumers:
        items.put(None)
    for process in producers + consumers:
        process.join(PATIENCE)
        assert process.exitcode == 0


def put_and_go(items, device, is_killed):
    for step in range(5):
        buffer = cushare.Buffer.from_value(
            np.full(100_000, step), device=device, coherent=True, allow_mapped=True
        )
        items.put({"array": buffer.value, "host": np.full(100_000, step)})
    if is_killed:
        os._exit(1)


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_item_outlives_its_producer_and_is_the_callers_own(device, is_killed):
    items = cushare.Queue()
    producer = run(spawn, put_and_go, items, device, is_killed)
    producer.join(PATIENCE)
    assert producer.exitcode == is_killed
    got = [items.get(timeout=PATIENCE) for _ in range(5)]
    del items
    for step, item in enumerate(got):
        assert item["array"].device == device
        assert (on_host(item["array"]) == step).all()
        item["host"] += 1
        assert (item["host"] == step + 1).all()


@pytest.mark.parametrize("count", [1, 3, 600])
def test_arrays_of_many_sizes_share_an_item(device, count):
    items = cushare.Queue()
    sent = [np.full(1 + 100 * step % 700, step % 251, np.uint8) for step in range(count)]
    arrays = [array_from(bytes(array), "uint8", array.shape, device) for array in sent]
    items.put((arrays, sent))
    arrays, plain = items.get(timeout=PATIENCE)
    for array, other, expected in zip(arrays, plain, sent, strict=True):
        assert on_host(array).tolist() == other.tolist() == expected.tolist()


def test_the_interface_of_multiprocessing():
    items = cushare.Queue(2)
    assert (items.empty(), items.full(), items.qsize()) == (True, False, 0)
    for attempt in (items.get_nowait, lambda: items.get(timeout=0.01)):
        with pytest.raises(queue.Empty):
            attempt()
    array = np.arange(1000)
    items.put(array)
    array[:] = 0
    items.put_nowait("x" * 100_000)
    eventually(lambda: not items.empty())
    assert (items.full(), items.qsize()) == (True, 2)
    for attempt in (lambda: items.put_nowait(1), lambda: items.put(array, timeout=0.01)):
        with pytest.raises(queue.Full):
            attempt()
    assert items.get(timeout=PATIENCE).tolist() == list(range(1000))
    assert items.get(timeout=PATIENCE) == "x" * 100_000
    with pytest.raises((AttributeError, pickle.PicklingError)):
        items.put(lambda: None)
    assert items.qsize() == 0
    with pytest.raises(RuntimeError, match="inheritance"):
        pickle.dumps(items)
    items.close()
    items.join_thread()
    with pytest.raises(ValueError, match="closed"):
        items.put(1)


def test_an_unbounded_queue_never_blocks_and_keeps_its_order():
    items = cushare.Queue()
    for step in range(3000):
        items.put(np.full(200, step))
    assert [items.get(timeout=PATIENCE)[0] for _ in range(3000)] == list(range(3000))


def wait_for_an_item(items, ready):
    ready.put(None)
    items.get()


def test_a_consumer_that_is_killed_while_it_waits_blocks_nobody():
    items, ready = cushare.Queue(), cushare.Queue()
    consumer = run(spawn, wait_for_an_item, items, ready)
    ready.get(timeout=PATIENCE)
    time.sleep(0.1)
    consumer.kill()
    consumer.join()
    items.put("next")
    assert items.get(timeout=PATIENCE) == "next"


@pytest.mark.parametrize("count", [4, 4000])
def test_a_read_only_array_arrives_writable(count):
    items = cushare.Queue()
    items.put(np.frombuffer(bytes(count), np.uint8))
    assert items.get(timeout=PATIENCE).flags.writeable


def test_tensors_arrive_equal():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    items = cushare.Queue()
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        grid = torch.arange(6000.0, device=device).reshape(20, 300)
        sent = [
            grid.T,
            grid[:0],
            grid[3, 4],
            grid.bfloat16(),
            grid > 9,
            torch.complex(grid, grid).conj(),
            torch.nn.Parameter(grid),
            grid.to_sparse(),
            grid.clone().requires_grad_(),
        ]
        items.put(sent)
        for got, tensor in zip(items.get(timeout=PATIENCE), sent, strict=True):
            assert (type(got), got.requires_grad) == (type(tensor), tensor.requires_grad)
            torch.testing.assert_close(got, tensor, rtol=0, atol=0)


def put_behind_slow_work(items, is_killed):
    import torch

    # The first item waits for its stream, and the first use of a kernel may too.
    items.put(torch.zeros(1 << 20, device="cuda").fill_(1))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(20_000_000_000 if is_killed else 2_000_000_000)
        items.put(tensor.fill_(7))
        assert not torch.cuda.current_stream().query()
        tensor.fill_(8)
    if is_killed:
        os._exit(0)


@pytest.mark.parametrize("is_killed", [False, True])
def test_tensors_follow_their_stream_and_put_does_not_wait_for_it(is_killed):
    need_cuda_torch()
    items = cushare.Queue()
    producer = run(spawn, put_behind_slow_work, items, is_killed)
    assert items.get(timeout=PATIENCE).unique().tolist() == [1]
    if is_killed:
        with pytest.raises(cushare.IncompleteError, match="killed"):
            items.get(timeout=PATIENCE)
    else:
        assert items.get(timeout=PATIENCE).unique().tolist() == [7]
    producer.join(PATIENCE)
    assert producer.exitcode == 0


def test_a_frozen_program_starts_no_interpreter():
    source = """
        import multiprocessing
        # This starts multiprocessing's own helper, which a frozen program can do.
        multiprocessing.get_context("spawn").Lock()
        sys.frozen = True
        items = cushare.Queue()
        multiprocessing.set_executable("no-such-program")
        items.put(np.ones(100_000))
        print(items.get().sum())
    """
    assert run_program(*program(source)) == "100000.0\n"
