"""Times cushare's Python package against PyTorch's queue, in turns, between two processes.

Each figure is one way: from just before the sender's call until the receiver has a CUDA tensor
whose contents are ready, on the clock that both processes share. The receiver checks every
payload after it stops the clock, and then lets the tensor go.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

SKIP = 77
TURNS = 3
PATIENCE_SECONDS = 60
SMALL, LARGE = 4096, 256 << 20


@dataclass(frozen=True)
class Row:
    name: str
    way: str
    baseline_way: str
    nbytes: int
    samples_a_turn: int
    goal: float | None
    fresh: bool = False


ROWS = (
    Row("python_handoff", "channel", "queue", SMALL, 200, 0.1),
    Row("python_install", "install", "queue", SMALL, 200, 1.0),
    Row("python_install_first", "install", "queue", 4 << 20, 40, None, fresh=True),
    Row("python_staged", "staged", "host queue", LARGE, 2, 0.05),
)
BASELINE_NAMES = {"queue": "queue", "host queue": "queue, through .cpu()"}


def open_sender(way: str, link: Any, nbytes: int) -> Callable[[Any], None]:
    import cushare

    if way in ("channel", "staged"):
        transports = "staged" if way == "staged" else None
        writer = cushare.Writer(link, device=0, frame_bytes=nbytes, transports=transports)
        writer.wait_readers(1, PATIENCE_SECONDS)
        return writer.send
    return (lambda tensor: link.put(tensor.cpu())) if way == "host queue" else link.put


def open_receiver(way: str, link: Any) -> tuple[Callable[[], Any], str]:
    import cushare

    if way in ("channel", "staged"):
        reader = cushare.Reader(link, PATIENCE_SECONDS, device=0, arrays="torch", copy=False)
        return reader.receive, reader.connection.transport
    return (lambda: link.get().cuda()) if way == "host queue" else link.get, ""


def send(row: Row, way: str, link: Any, peer: Any, count: int, opened: dict[Any, Any]) -> Any:
    """Gives the microseconds that each sample took, and the transport."""
    import torch

    if (way, row.nbytes) not in opened:
        opened[way, row.nbytes] = open_sender(way, link, row.nbytes)
    put = opened[way, row.nbytes]
    samples, transport = [], ""
    tensor = None
    for _ in range(count):
        if tensor is None or row.fresh:
            # Copies, since a kernel would bring the GPU's turn-taking into the figure.
            payload = torch.randint(1 << 30, (row.nbytes // 4,), dtype=torch.int32)
            tensor, checksum = payload.cuda(), int(payload.sum())
        torch.cuda.synchronize()
        peer.recv()
        # Gives the receiver time to start waiting.
        ready = time.perf_counter_ns() + 30_000
        while time.perf_counter_ns() < ready:
            pass
        start = time.perf_counter_ns()
        put(tensor)
        end, received_checksum, transport = peer.recv()
        if received_checksum != checksum:
            raise RuntimeError(f"a wrong payload arrived by {way}")
        samples.append((end - start) / 1000)
    return samples, "in place" if way == "install" else transport


def receive(row: Row, way: str, link: Any, peer: Any, count: int, opened: dict[Any, Any]) -> None:
    if (way, row.nbytes) not in opened:
        opened[way, row.nbytes] = open_receiver(way, link)
    get, transport = opened[way, row.nbytes]
    for _ in range(count):
        peer.send(None)
        tensor = get()
        end = time.perf_counter_ns()
        checksum = int(tensor.cpu().sum())
        del tensor
        peer.send((end, checksum, transport))


def serve(side: Callable[..., Any], with_cushare: bool, orders: Any, peer: Any, queue: Any) -> None:
    import torch

    torch.set_num_threads(1)
    torch.zeros(1).cuda()
    if with_cushare:
        import cushare.torch

        cushare.torch.install()
    opened: dict[Any, Any] = {}
    while order := orders.recv():
        row, way, count = order
        link = f"bench-{os.getppid()}-{way}" if way in ("channel", "staged") else queue
        orders.send(side(row, way, link, peer, count, opened))


class Pair:
    """A sender and a receiver. install() cannot be undone, so stock PyTorch has a pair too."""

    def __init__(self, with_cushare: bool) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._queue = spawn.SimpleQueue()
        self._orders, self._processes = [], []
        for side, peer in zip((send, receive), spawn.Pipe(), strict=True):
            near, far = spawn.Pipe()
            process = spawn.Process(
                target=serve, args=(side, with_cushare, far, peer, self._queue), daemon=True
            )
            process.start()
            self._orders.append(near)
            self._processes.append(process)

    def measure(self, row: Row, way: str, count: int) -> Any:
        for orders in self._orders:
            orders.send((row, way, count))
        if not all(orders.poll(PATIENCE_SECONDS) for orders in self._orders):
            raise TimeoutError(f"no answer in {PATIENCE_SECONDS} s")
        return [orders.recv() for orders in self._orders][0]  # noqa: RUF015

    def end(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()


def p99(samples: list[float]) -> float:
    return sorted(samples)[len(samples) * 99 // 100]


def run_row(row: Row, ours: Pair, stock: Pair, version: str) -> dict[str, Any]:
    values: list[float] = []
    baselines: list[float] = []
    # The first samples of a turn pay for its start, and for the first send of its tensor.
    warm_up = 1 + row.samples_a_turn // 10
    for _ in range(TURNS):
        samples, transport = ours.measure(row, row.way, warm_up + row.samples_a_turn)
        values += samples[warm_up:]
        samples, _ = stock.measure(row, row.baseline_way, warm_up + row.samples_a_turn)
        baselines += samples[warm_up:]
    ratio = statistics.median(values) / statistics.median(baselines)
    return {
        "name": row.name,
        "transport": transport,
        "bytes": row.nbytes,
        "unit": "us",
        "value": round(statistics.median(values), 2),
        "p99": round(p99(values), 2),
        "baseline": round(statistics.median(baselines), 2),
        "baseline_p99": round(p99(baselines), 2),
        "baseline_name": f"PyTorch {version} {BASELINE_NAMES[row.baseline_way]}"
        + ("" if row.way == "install" else "; ours is a channel"),
        "ratio": round(ratio, 4),
        "goal": row.goal and f"at most {row.goal:g}x",
        "met": row.goal and ratio <= row.goal,
    }


def torch_version() -> str:
    """Exits with the reason if the benchmark cannot run."""
    try:
        import cushare  # noqa: F401
        import torch

        reason = "" if torch.cuda.is_available() else "PyTorch finds no GPU"
    except ImportError as error:
        reason = str(error)
    if reason:
        print(f"skipped: {reason}", file=sys.stderr)
        sys.exit(SKIP)
    return ".".join(torch.__version__.split(".")[:2])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    as_json = parser.parse_args().json
    version = torch_version()
    report: dict[str, list[Any]] = {"results": [], "skipped": [], "failed": []}
    pairs: list[Pair] = []
    for row in ROWS:
        pairs = pairs or [Pair(with_cushare=True), Pair(with_cushare=False)]
        try:
            result = run_row(row, pairs[0], pairs[1], version)
            report["results"].append(result)
            line = "{name}: {value} us on {transport}; {baseline_name}: {baseline} us".format(
                **result
            )
        except (OSError, EOFError) as error:
            report["failed"].append({"name": row.name, "reason": repr(error)})
            line = f"{row.name} failed: {error!r}"
            while pairs:
                pairs.pop().end()
        print(line, file=sys.stderr if as_json else sys.stdout, flush=True)
    for pair in pairs:
        pair.end()
    if as_json:
        print(json.dumps(report))
    return 1 if report["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
