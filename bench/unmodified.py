"""Times programs under `cushare run` beside the same ones alone: unmodified.py BUILD_DIR.

Each side has several processes, which all take turns, and each figure is the median of its turns.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rows import Row, empty_report, make_row

BASELINE = "the same program alone"
JOBS = ("run_training", "run_inference", "run_graph_capture", "run_graph_replay")
WORKERS, MODEL_TURNS, DRIVER_TURNS = 4, 4, 5
LOGGING = os.environ | {"CUSHARE_LOG": "info"}


def make_jobs() -> dict[str, Callable[[], object]]:
    import torch
    import torchvision

    model = torchvision.models.resnet50().cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    images = torch.rand(64, 3, 224, 224, device="cuda")

    def train() -> None:
        optimizer.zero_grad()
        model.train()(images).square().mean().backward()
        optimizer.step()

    def infer() -> None:
        with torch.no_grad():
            model.eval()(images)

    def capture() -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            infer()
        return graph

    infer()
    return dict(zip(JOBS, (train, infer, capture, capture().replay), strict=True))


def serve() -> None:
    """Runs each job that is named on its input four times, and prints the milliseconds of one."""
    import torch

    jobs = make_jobs()
    for name in sys.stdin:
        job = jobs[name.strip()]
        job()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(4):
            job()
        torch.cuda.synchronize()
        print((time.perf_counter() - start) * 250, flush=True)


def check_transport(log: str) -> None:
    if "cushare_ipc_malloc: vmm" not in log:
        sys.exit(f"error: the program's memory was not mended with vmm: {log}")


def ask(worker: subprocess.Popen[str], job: str) -> float:
    assert worker.stdin
    assert worker.stdout
    print(job, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def time_model(run: list[str]) -> list[Row]:
    command = [sys.executable, __file__, "--serve"]
    pipe = subprocess.PIPE
    rows = []
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(
                subprocess.Popen(line, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=LOGGING)
            )
            for line in (run + command, command) * WORKERS
        ]
        for job in JOBS:
            times = [ask(worker, job) for worker in workers * MODEL_TURNS]
            ours, alone = statistics.median(times[::2]), statistics.median(times[1::2])
            rows.append(make_row(job, "vmm", 0, "ms", (ours, alone), BASELINE, at_most=1.01))
        check_transport(workers[0].communicate()[1])
    return rows


def time_driver(run: list[str], program: str) -> list[Row]:
    ours, alone = [], []
    for _ in range(DRIVER_TURNS):
        mended = subprocess.run(
            [*run, program], capture_output=True, text=True, env=LOGGING, check=True
        )
        check_transport(mended.stderr)
        ours.append(json.loads(mended.stdout))
        alone.append(json.loads(subprocess.check_output([program])))
    goals = {"run_event": 0.1, "run_malloc": 1, "run_malloc_many": 1}
    rows = []
    for key in ours[0]:
        name, size = key.split()
        value, baseline = (statistics.median(turn[key] for turn in side) for side in (ours, alone))
        figures = (value, baseline)
        rows.append(
            make_row(name, "vmm", int(size), "us", figures, BASELINE, at_most=goals.get(name))
        )
    return rows


def main() -> None:
    if sys.argv[1] == "--serve":
        serve()
        return
    programs = Path(sys.argv[1]) / "bin"
    run = [str(programs / "cushare"), "run", "--"]
    rows = time_driver(run, str(programs / "bench_cuda_ipc")) + time_model(run)
    print(json.dumps(empty_report() | {"results": rows}))


if __name__ == "__main__":
    main()
