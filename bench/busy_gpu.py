"""Times tensors from PyTorch to PyTorch beside a busy neighbour: busy_gpu.py BUILD_DIR.

It prints a report. The receiver gets a copy of its own, and the clock stops once that is complete.
The baseline is PyTorch's queue and clone(). A value is sent every 10 ms, and is ready by then.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cushare
import torch
from children import neighbour
from rows import empty_report, make_row

ROUNDS = 40
WARM_UP = 10
PAUSE_S = 0.01
PATIENCE_S = 60
# Each value's tensors, and the bytes in each.
VALUES = (1, 4 << 10), (1, 4 << 20), (128, 4 << 10)


def make_value(count: int, nbytes: int, fill: int) -> Any:
    tensors = [torch.full((nbytes,), fill, dtype=torch.uint8, device="cuda") for _ in range(count)]
    return tensors[0] if count == 1 else {str(key): each for key, each in enumerate(tensors)}


def cloned(value: Any) -> Any:
    return value.clone() if torch.is_tensor(value) else {k: v.clone() for k, v in value.items()}


def write(name: str, queues: list[Any], parent: Connection) -> None:
    with cushare.Writer(name, device=0) as writer:
        writer.wait_readers(1, PATIENCE_S)
        while order := parent.recv():
            way, count, nbytes = order
            send = [writer.send, *(queue.put for queue in queues)][way]
            values = [make_value(count, nbytes, fill) for fill in range(2)]
            torch.cuda.synchronize()
            for number in range(ROUNDS):
                time.sleep(PAUSE_S)
                start = time.perf_counter()
                send(values[number % 2])
                parent.send(start)
                parent.recv()


def time_way(receive: Callable[[], Any], child: Connection) -> Iterator[float]:
    for number in range(ROUNDS):
        value = receive()
        torch.cuda.current_stream().synchronize()
        end = time.perf_counter()
        last = value if torch.is_tensor(value) else [*value.values()][-1]
        if not (last.cpu() == number % 2).all():
            sys.exit("a value arrived with the wrong bytes")
        yield (end - child.recv()) * 1e6
        child.send(None)


def main() -> None:
    report, name = empty_report(), f"bench-{os.getpid()}"
    spawn = torch.multiprocessing.get_context("spawn")
    ours, theirs = cushare.Queue(), spawn.SimpleQueue()
    child, parent = spawn.Pipe()
    writer = spawn.Process(target=write, args=(name, [ours, theirs], parent), daemon=True)
    writer.start()
    parent.close()
    with (
        cushare.Reader(name, PATIENCE_S, device=0, arrays="torch") as reader,
        neighbour(Path(sys.argv[1]), 0),
    ):
        if reader.connection.transport != "vmm":
            sys.exit(f"the transport is {reader.connection.transport}, not vmm")
        values = iter(reader)
        ways = (
            lambda: next(values),
            lambda: ours.get(timeout=PATIENCE_S),
            lambda: cloned(theirs.get()),
        )
        for count, nbytes in VALUES:
            medians = []
            for way, receive in enumerate(ways):
                child.send((way, count, nbytes))
                medians.append(statistics.median([*time_way(receive, child)][WARM_UP:]))
            peer = f"PyTorch {torch.__version__.split('+')[0]} queue, and clone()"
            for kind, median in zip(("channel", "queue"), medians, strict=False):
                row = f"python_busy_{kind}" + (f"_{count}_tensors" if count > 1 else "")
                report["results"].append(
                    make_row(row, "vmm", count * nbytes, "us", (median, medians[-1]), peer)
                )
        child.send(None)
    writer.join()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
