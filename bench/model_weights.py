"""Times shared weights beside safetensors and a copy, as a report: model_weights.py BUILD_DIR.

The model has 8 GiB on a GPU. Without one it has 256 MiB, and the rows have no goals, since
safetensors then only maps its file. Every process has its CUDA context before the clock starts,
apart from `cushare load`, which is timed as a whole command.
"""

import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import cushare.torch
import safetensors.torch
import torch
from rows import empty_report, make_row

ON_GPU = torch.cuda.is_available()
DEVICE, WHERE = ("cuda", "cuda") if ON_GPU else ("cpu", "host")
WIDTH, LAYERS = (4096, 128) if ON_GPU else (1024, 64)
BYTES = LAYERS * WIDTH * WIDTH * 4
ROUNDS = 5
CALLS = 500


def make_model(device: str) -> torch.nn.Sequential:
    return torch.nn.Sequential(
        *(torch.nn.Linear(WIDTH, WIDTH, bias=False, device=device) for _ in range(LAYERS))
    )


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000


def median_milliseconds(work: Callable[[], object]) -> float:
    return statistics.median(milliseconds(work) for _ in range(ROUNDS))


def read(name: str, parent: Connection) -> None:
    """Attaches, and then holds each version for a second, as a long forward pass does."""
    model = make_model("meta")
    torch.zeros(1, device=DEVICE).item()
    attached: list[cushare.torch.Weights] = []
    parent.send(milliseconds(lambda: attached.append(cushare.torch.attach(model, name, 60))))
    while version := parent.recv():
        start = time.perf_counter()
        with attached[0].current(min_version=version, timeout=60):
            switch = (time.perf_counter() - start) * 1000
            parent.send((switch, next(model.parameters())[0, 0].item()))
            time.sleep(1)


def time_updates(model: torch.nn.Module, name: str) -> tuple[float, float, float]:
    """The milliseconds of an attach, an update and a reader's change of version."""
    spawn = torch.multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    updates, switches = [], []
    with cushare.torch.publish(model, name) as publisher:
        reader = spawn.Process(target=read, args=(name, theirs), daemon=True)
        reader.start()
        theirs.close()
        attach = ours.recv()
        for version in range(2, 4 + ROUNDS):
            torch.nn.init.constant_(next(model.parameters()), version).sum().item()
            updates.append(milliseconds(publisher.update))
            ours.send(version)
            switch, value = ours.recv()
            if value != version:
                sys.exit(f"the reader saw {value} in version {version}")
            switches.append(switch)
        ours.send(0)
        reader.join()
    return attach, statistics.median(updates[2:]), statistics.median(switches[2:])


def time_loads(model: torch.nn.Module, name: str) -> tuple[float, float]:
    """The milliseconds of `cushare load` and of safetensors, from the page cache."""
    command = str(Path(sys.argv[1]) / "bin" / "cushare")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.safetensors"
        safetensors.torch.save_file(model.state_dict(), path)
        empty = make_model("meta")
        theirs = median_milliseconds(
            lambda: empty.load_state_dict(safetensors.torch.load_file(path, DEVICE), assign=True)
        )
        ours = milliseconds(
            lambda: subprocess.run([command, "load", path, name], check=True, capture_output=True)
        )
        cushare.remove_buffer(name)
    return ours, theirs


def time_calls(name: str) -> tuple[str, int, tuple[float, float]]:
    """A small policy's transport and bytes, and a call's microseconds, attached and not."""
    own = torch.nn.Sequential(
        torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 8)
    ).to(DEVICE)
    attached, observations = copy.deepcopy(own), torch.ones(4, 64, device=DEVICE)
    expected = "vmm" if ON_GPU else "host"

    def microseconds(policy: torch.nn.Module) -> float:
        return milliseconds(lambda: [policy(observations) for _ in range(CALLS)]) * 1000 / CALLS

    with (
        cushare.torch.publish(own, name),
        cushare.torch.attach(attached, name) as weights,
        torch.no_grad(),
    ):
        transport = weights.buffer.connection.transport
        if transport != expected:
            sys.exit(f"the policy was attached through {transport}, and not {expected}")
        if not torch.equal(attached(observations), own(observations)):
            sys.exit("the attached policy gave another result")
        ours, theirs = zip(
            *((microseconds(attached), microseconds(own)) for _ in range(41)), strict=True
        )
        nbytes = weights.buffer.info.nbytes
    return transport, nbytes, (statistics.median(ours), statistics.median(theirs))


def main() -> None:
    name = f"bench-weights-{os.getpid()}"
    model = make_model(DEVICE)
    source, target = (torch.zeros(BYTES, dtype=torch.uint8, device=DEVICE) for _ in range(2))
    bare_copy = median_milliseconds(lambda: target.copy_(source))
    attach, update, switch = time_updates(model, name)
    load, from_file = time_loads(model, f"{name}-loaded")
    report = empty_report()
    for measure, figures, baseline, goal in (
        ("attach", (attach, from_file), "safetensors, from the page cache", 0.02),
        ("load", (load, from_file), "safetensors, from the page cache", 1),
        ("update", (update, bare_copy), "one bare copy", 1.2),
        ("switch", (switch, 2), "the goal", 1),
    ):
        report["results"].append(
            make_row(
                f"weights_{measure}",
                WHERE,
                BYTES,
                "ms",
                figures,
                baseline,
                at_most=goal if ON_GPU else None,
            )
        )
    transport, nbytes, calls = time_calls(f"{name}-policy")
    report["results"].append(
        make_row(
            "weights_call",
            transport,
            nbytes,
            "us",
            calls,
            "the same module, not attached",
            at_most=1.2 if ON_GPU else None,
        )
    )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
