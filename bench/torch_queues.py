"""Times multiprocessing under cushare.torch.install() against stock PyTorch.

A child makes new tensors and puts them in a queue; its parent takes each and drops it. Neither runs
a kernel for them, so the figure is the hand-off's alone, and a last tensor's bytes are checked.
The loader's workers fill their batches, and its consumer checks each. A state dict's time runs from
the child's put() until the parent has it. The transport of each row's tensors is checked.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from typing import Any

from python_peers import torch_version

TURNS = 1
STRETCHES = 5
SECONDS = 0.4
STATE_TENSORS = 4000
KIB, MIB = 1 << 10, 1 << 20

spawn = multiprocessing.get_context("spawn")


def produce(orders: Any, queue: Any) -> None:
    import torch

    torch.zeros(1, device="cuda")
    while order := orders.recv():
        kind, size = order
        if kind == "empty cache":
            torch.cuda.empty_cache()
            orders.send(None)
            continue
        numbers = list(range(size)) if kind == "numbers" else None
        end = time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            if numbers is not None:
                queue.put(numbers)
            else:
                tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
                queue.put(tensor.cpu() if kind == "through host" else tensor)
                del tensor
        # It is kept, so that it stays shared and shows the transport.
        last = torch.full((4,), 7, device="cuda" if kind == "tensor" else "cpu")
        queue.put((last,))


def check_transport(tensor: Any, job: str) -> None:
    """A fallback must not pass for sharing in place, nor PyTorch's own means for cushare's."""
    if job != "stock":
        from cushare.torch._blocks import block_of

        block = block_of(tensor.untyped_storage())
        # A tensor that was restored from a spare copy is on no range of its sender's.
        memory = block.range if block and block.range and block.range.segment else None
        found = memory.handle.connection()["transport"] if memory else "a copy"
        expected = ("mapped",) if job == "failing" else ("ipc", "vmm")
        if found not in expected:
            raise RuntimeError(f"a tensor arrived through {found}, and not {' or '.join(expected)}")


def rate(orders: Any, queue: Any, kind: str, size: int, job: str) -> float:
    """Messages a second, as the median of several stretches after one that warms up."""
    rates = []
    for _ in range(1 + STRETCHES):
        orders.send((kind, size))
        count, start = 0, time.perf_counter()
        while not isinstance(message := queue.get(timeout=60), tuple):
            if kind == "through host":
                message.cuda()
            del message
            count += 1
        rates.append(count / (time.perf_counter() - start))
        if message[0].tolist() != [7] * 4:
            raise RuntimeError("a wrong payload arrived")
        if kind == "tensor":
            check_transport(message[0], job)
    return statistics.median(rates[1:])


def send_state_dicts(orders: Any, queue: Any) -> None:
    """Sends one twice, and then one of new tensors."""
    import torch

    def make() -> dict[str, Any]:
        sizes = [256, 16_384] * (STATE_TENSORS // 2)
        return {f"layer{n}": torch.full((size,), n, device="cuda") for n, size in enumerate(sizes)}

    first = make()
    for state in (first, first, make()):
        torch.cuda.synchronize()
        orders.send(None)
        orders.recv()
        queue.put(state)
    orders.send(None)
    orders.recv()


def state_dict_times(job: str) -> dict[str, float]:
    queue, (orders, theirs) = spawn.Queue(), spawn.Pipe()
    child = spawn.Process(target=send_state_dicts, args=(theirs, queue), daemon=True)
    child.start()
    figures = {}
    orders.recv()
    for turn in ("first", "again", "new"):
        start = time.perf_counter()
        orders.send(None)
        state = queue.get(timeout=60)
        figures[f"state {turn}"] = (time.perf_counter() - start) * 1000
        if [tensor[-1].item() for tensor in state.values()] != list(range(STATE_TENSORS)):
            raise RuntimeError("a wrong state dict arrived")
        for name in state:
            check_transport(state[name], job)
        del state
        orders.recv()
    orders.send(None)
    child.join()
    return figures


class Batches:
    """Of 1.5 to 19 MB."""

    def __len__(self) -> int:
        return 1200

    def __getitem__(self, index: int) -> Any:
        import torch

        return torch.full((375_000 * (1 + index * 7 % 13),), float(index), device="cuda")


def loader_rate(job: str) -> float:
    import torch

    loader = torch.utils.data.DataLoader(
        Batches(), batch_size=None, num_workers=2, multiprocessing_context=spawn
    )
    for index, batch in enumerate(loader):
        if batch.max().item() != index:
            raise RuntimeError("a wrong batch arrived")
        if index == 200:
            check_transport(batch, job)
            start = time.perf_counter()
        end = time.perf_counter()
    return (len(loader) - 201) / (end - start)


def measure(job: str) -> dict[str, float]:
    import torch

    if job != "stock":
        import cushare.torch

        cushare.torch.install()
    torch.zeros(1, device="cuda")
    queue, (orders, theirs) = spawn.Queue(8), spawn.Pipe()
    child = spawn.Process(target=produce, args=(theirs, queue), daemon=True)
    child.start()
    sizes = [64 * MIB] if job == "failing" else [KIB, 4 * MIB, 64 * MIB]
    figures = {f"tensor {size}": rate(orders, queue, "tensor", size, job) for size in sizes}
    if job != "failing":
        time.sleep(2)
        free, total = torch.cuda.mem_get_info()
        figures["memory"] = (total - free) / MIB
        orders.send(("empty cache", 0))
        orders.recv()
        figures["uncached"] = (total - torch.cuda.mem_get_info()[0]) / MIB
        figures["descriptors"] = max(
            len(os.listdir(f"/proc/{pid}/fd")) for pid in (os.getpid(), child.pid)
        )
        for size in (1, 64_000):
            figures[f"numbers {size}"] = rate(orders, queue, "numbers", size, job)
    if job == "stock":
        figures["through host"] = rate(orders, queue, "through host", 64 * MIB, job)
    orders.send(None)
    child.join()
    if job != "failing":
        figures["loader"] = loader_rate(job)
        figures |= state_dict_times(job)
    return figures


def in_new_process(job: str, simulator: str) -> dict[str, float]:
    """install() cannot be undone."""
    failing = {"CUSHARE_DRIVER": simulator, "CUSHARE_SIM_FRONT": "1", "CUSHARE_SIM": "error-71"}
    environment = os.environ | (failing if job == "failing" else {})
    command = [sys.executable, __file__, "--only", job]
    figures: dict[str, float] = json.loads(subprocess.check_output(command, env=environment))
    return figures


# A name, its bytes, the job and figure, the baseline's figure, the unit, and the goal.
ROWS = (
    ("torch_queue", KIB, "install", f"tensor {KIB}", "", "messages/s", 1.3),
    ("torch_queue", 4 * MIB, "install", f"tensor {4 * MIB}", "", "messages/s", 1.3),
    ("torch_queue", 64 * MIB, "install", f"tensor {64 * MIB}", "", "messages/s", 1.3),
    ("torch_loader", 0, "install", "loader", "", "batches/s", 1.0),
    ("torch_state_dict_first", 0, "install", "state first", "", "ms", 0),
    ("torch_state_dict_again", 0, "install", "state again", "", "ms", 0),
    ("torch_state_dict_new", 0, "install", "state new", "", "ms", 0),
    ("torch_no_tensor_short", 0, "install", "numbers 1", "", "messages/s", 0.95),
    ("torch_no_tensor_long", 0, "install", "numbers 64000", "", "messages/s", 0.95),
    ("torch_memory_at_rest", 0, "install", "memory", "", "MiB", 64),
    ("torch_memory_after_empty_cache", 0, "install", "uncached", "", "MiB", 64),
    ("torch_descriptors_at_rest", 0, "install", "descriptors", "", "descriptors", 32),
    (
        "torch_exports_fail",
        64 * MIB,
        "failing",
        f"tensor {64 * MIB}",
        "through host",
        "messages/s",
        20,
    ),
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--simulator", default="", help="libcuda_sim, to make exports fail")
    parser.add_argument("--turns", type=int, default=TURNS)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(measure(arguments.only)))
        return 0
    version = torch_version()
    turns: dict[str, list[dict[str, float]]] = {"install": [], "stock": []}
    if arguments.simulator:
        turns["failing"] = []
    for _ in range(arguments.turns):
        for job, figures in turns.items():
            figures.append(in_new_process(job, arguments.simulator))
    report: dict[str, list[Any]] = {"results": [], "skipped": [], "failed": []}
    for name, nbytes, job, figure, stock_figure, unit, goal in ROWS:
        if job not in turns:
            report["skipped"].append({"name": name, "reason": "it needs --simulator"})
            continue
        value = statistics.median(turn[figure] for turn in turns[job])
        baseline = statistics.median(turn[stock_figure or figure] for turn in turns["stock"])
        is_rate = unit.endswith("/s")
        report["results"].append(
            {
                "name": name,
                "transport": "mapped" if job == "failing" else "in place",
                "bytes": nbytes,
                "unit": unit,
                "value": round(value, 1),
                "baseline": round(baseline, 1),
                "baseline_name": f"PyTorch {version}" + ", through .cpu()" * bool(stock_figure),
                "ratio": round(value / baseline, 4),
                "goal": f"at least {goal:g}x" if is_rate else f"at most {goal} more",
                "met": value >= goal * baseline if is_rate else value <= baseline + goal,
            }
        )
        line = "{name}, {bytes} bytes: {value} {unit}; {baseline_name}: {baseline}"
        print(line.format(**report["results"][-1]), file=sys.stderr if arguments.json else None)
    if arguments.json:
        print(json.dumps(report))
    return 0


if __name__ == "__main__":
    sys.exit(main())
