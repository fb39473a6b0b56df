"""Times a server and cushare.Queue beside stock PyTorch's queues. It prints a report.

Four clients each send a 4 KiB tensor and wait for the reply, which the server makes with one
kernel: for each request, or for each batch of those that are ready. The queues carry new tensors
of 4 MiB. Without a GPU the tensors are on the CPU.
"""

import contextlib
import json
import os
import queue
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import cushare
import torch
from rows import empty_report, make_row

CLIENTS = 4
STRETCHES = 5
SECONDS = 0.5
FLOATS = 1024
ITEM_BYTES = 4 << 20
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WHERE = "cuda" if DEVICE == "cuda" else "host"

spawn = torch.multiprocessing.get_context("spawn")
torch.set_num_threads(1)


@contextlib.contextmanager
def running(target: Callable[..., None], *argument_lists: tuple[Any, ...]) -> Iterator[None]:
    processes = [spawn.Process(target=target, args=each, daemon=True) for each in argument_lists]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def rate(step: Callable[[], int], is_warm: Callable[[], bool]) -> float:
    while not is_warm():
        step()
    rates = []
    for _ in range(1 + STRETCHES):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SECONDS:
            count += step()
        rates.append(count / elapsed)
    return statistics.median(rates[1:])


def keep_calling(call: Callable[[Any], Any], ready: Any) -> None:
    request = torch.ones(FLOATS, device=DEVICE)
    if call(request).sum().item() != 2 * FLOATS:
        raise RuntimeError("a wrong reply came")
    ready.release()
    while True:
        call(request)


def cushare_client(name: str, ready: Any) -> None:
    keep_calling(cushare.Client(name, device=WHERE, arrays="torch", copy=False).call, ready)


def stock_client(number: int, requests: Any, replies: Any, ready: Any) -> None:
    def call(tensor: Any) -> Any:
        requests.put((number, tensor))
        return replies.get()

    keep_calling(call, ready)


def infer(inputs: list[Any]) -> Any:
    return [inputs[0] * 2] if len(inputs) == 1 else torch.stack(inputs).mul_(2)


def cushare_rate(most: int) -> tuple[float, str]:
    name, ready = f"bench-{os.getpid()}-{most}", spawn.Semaphore(0)
    with cushare.Server(name, device=WHERE, arrays="torch", copy=False) as server:

        def step() -> int:
            batch = server.receive_batch(most, 60)
            for request, reply in zip(batch, infer([one.value for one in batch]), strict=True):
                request.reply(reply)
            return len(batch)

        with running(cushare_client, *[(name, ready)] * CLIENTS):
            return rate(step, lambda: ready.get_value() == CLIENTS), server.connection.transport


def stock_rate(most: int) -> float:
    requests, ready = spawn.Queue(), spawn.Semaphore(0)
    replies = [spawn.Queue() for _ in range(CLIENTS)]

    def step() -> int:
        batch = [requests.get(timeout=60)]
        with contextlib.suppress(queue.Empty):
            while len(batch) < most:
                batch.append(requests.get_nowait())
        numbers, inputs = zip(*batch, strict=True)
        for number, reply in zip(numbers, infer(list(inputs)), strict=True):
            replies[number].put(reply)
        return len(batch)

    with running(stock_client, *[(n, requests, replies[n], ready) for n in range(CLIENTS)]):
        return rate(step, lambda: ready.get_value() == CLIENTS)


def produce(items: Any) -> None:
    while True:
        items.put(torch.full((ITEM_BYTES,), 7, dtype=torch.uint8, device=DEVICE))


def queue_rate(items: Any) -> float:
    def step() -> int:
        items.get(timeout=60)
        return 1

    with running(produce, (items,)):
        if not items.get(timeout=60).eq(7).all():
            raise RuntimeError("a wrong item came")
        return rate(step, lambda: True)


def main() -> None:
    report, peer = empty_report(), f"PyTorch {torch.__version__.rsplit('.', 1)[0]} queues"
    # The goals are for tensors on a GPU.
    has_goals = DEVICE == "cuda"
    for name, most, goal in (("torch_server", 1, 4.5), ("torch_server_batched", CLIENTS, 10)):
        ours, transport = cushare_rate(most)
        figures, least = (ours, stock_rate(most)), goal if has_goals else None
        report["results"].append(
            make_row(name, transport, 4 * FLOATS, "requests/s", figures, peer, at_least=least)
        )
    figures, least = (
        (queue_rate(cushare.Queue(8)), queue_rate(spawn.Queue(8))),
        has_goals * 2.5 or None,
    )
    peer += ", which copy nothing; ours copies twice"
    report["results"].append(
        make_row("torch_own_queue", transport, ITEM_BYTES, "items/s", figures, peer, at_least=least)
    )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
