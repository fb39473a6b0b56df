"""Times what a reader pays for a value of its own, beside a borrowed one and a bare copy of that.

A second process fills the ring. The reader then takes all of its frames, lets each go, and waits
for its stream. The bare copy is the array library's own, of arrays like the frames.
"""

import contextlib
import importlib
import importlib.util
import itertools
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import cushare
import numpy as np
from rows import Row, empty_report, make_row

SIZES = (4 << 10, 8 << 20)
FRAMES = 16
TURNS = 101
PATIENCE = 60


def write(name: str, device: Any, nbytes: int, orders: Any) -> None:
    with cushare.Writer(name, device=device, slots=2 * FRAMES, frame_bytes=nbytes) as writer:
        while number := orders.recv():
            frame = np.full(nbytes, number, np.uint8)
            for _ in range(FRAMES):
                writer.send(frame, PATIENCE)
            writer.flush(PATIENCE)
            orders.send(None)


@contextlib.contextmanager
def channel(
    arrays: Any, device: Any, transport: str, nbytes: int, *, copy: bool
) -> Iterator[tuple[cushare.Reader, Any]]:
    """Gives a reader, and the pipe that tells its writer to fill the ring."""
    spawn, name = multiprocessing.get_context("spawn"), f"bench-{os.getpid()}-values-{copy}"
    orders, far = spawn.Pipe()
    writer = spawn.Process(target=write, args=(name, device, nbytes, far), daemon=True)
    writer.start()
    with cushare.Reader(name, PATIENCE, device=device, arrays=arrays, copy=copy) as reader:
        if reader.connection.transport != transport:
            raise RuntimeError(f"the channel is not on {transport}: {reader.connection}")
        yield reader, orders
    orders.send(0)
    writer.join()


def microseconds(step: Callable[[], Any], finish: Callable[[], None], number: int) -> float:
    start = time.perf_counter()
    for _ in range(FRAMES - 1):
        step()
    last = step()
    finish()
    seconds = time.perf_counter() - start
    if int(last[-1]) != number:
        raise RuntimeError("a wrong frame came")
    return seconds / FRAMES * 1e6


def measure(arrays: str, device: Any, transport: str, nbytes: int) -> Row:
    library, on_gpu = importlib.import_module(arrays), device != "host"
    options = {"device": device} if on_gpu else {}
    # As many as the ring has slots, so that no cache holds them either.
    ring = [library.ones(nbytes, dtype=library.uint8, **options) for _ in range(2 * FRAMES)]
    copies = itertools.cycle([array.clone if on_gpu else array.copy for array in ring])
    finish = library.cuda.current_stream().synchronize if on_gpu else lambda: None
    times: dict[str, list[float]] = {"own": [], "borrowed": [], "copy": []}
    with (
        channel(arrays, device, transport, nbytes, copy=True) as owning,
        channel(arrays, device, transport, nbytes, copy=False) as borrowing,
    ):
        for turn in range(1, TURNS + 1):
            for way, (reader, orders) in (("own", owning), ("borrowed", borrowing)):
                orders.send(turn)
                orders.recv()
                times[way].append(microseconds(reader.receive, finish, turn))
            times["copy"].append(microseconds(lambda: next(copies)(), finish, 1))
    own, borrowed, bare = map(statistics.median, times.values())
    baseline = f"borrowed, {borrowed:.1f} us, plus a copy by {arrays}"
    return make_row(
        "python_own", transport, nbytes, "us", (own, borrowed + bare), baseline, at_most=1.2
    )


def main() -> None:
    report = empty_report()
    report["results"] += [measure("numpy", "host", "host", nbytes) for nbytes in SIZES]
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        report["results"] += [measure("torch", 0, "vmm", nbytes) for nbytes in SIZES]
    else:
        report["skipped"].append({"name": "python_own", "reason": "vmm needs PyTorch and a GPU"})
    print(json.dumps(report))


if __name__ == "__main__":
    main()
