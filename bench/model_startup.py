"""Times how soon a model is ready, and how that grows, as a report: model_startup.py BUILD_DIR.

Each from_pretrained() is the first in a new process, which has its imports and its CUDA context
before the clock starts, and the files in the page cache. The clock stops when the GPU is idle.
Without a GPU the model is small, and its rows have no goals.
"""

import importlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cushare.torch
import torch
import transformers
from rows import Row, empty_report, make_row

ON_GPU = torch.cuda.is_available()
DEVICE, TRANSPORT = ("cuda", "vmm") if ON_GPU else ("cpu", "host")
WIDTH = 3072 if ON_GPU else 384
ROUNDS, STEPS = 3, 41
# A large mixture of experts has about this many of each.
USUAL_TENSORS, USUAL_SHARDS = 100_000, 160
LINEAR = 12

# A new interpreter starts the command, so that its peak memory is not this process's.
MEASURE_COMMAND = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print((time.perf_counter() - start) * 1000, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def save_llama(folder: str) -> int:
    config = transformers.LlamaConfig(
        vocab_size=36_000,
        hidden_size=WIDTH,
        intermediate_size=WIDTH * 8 // 3,
        num_hidden_layers=36,
        num_attention_heads=24,
    )
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder, max_shard_size="5GB")
    return sum(tensor.nbytes for tensor in model.parameters())


def residents(folder: str) -> list[str]:
    return [e["name"] for e in cushare.list_names()["entries"] if Path(folder).name in e["name"]]


class Start(NamedTuple):
    ready_ms: float
    step_ms: float
    """The median of forward passes over a few tokens, which Python's launches pace."""
    logits: list[float]


def prepare() -> None:
    transformers.utils.logging.disable_progress_bar()
    importlib.import_module("transformers.models.llama.modeling_llama")
    torch.arange(8, device=DEVICE).sum().item()


def time_start(folder: str, is_ours: bool) -> Start:
    loader = transformers.LlamaForCausalLM
    options = {"device_map": DEVICE} if ON_GPU else {}
    tokens = torch.arange(8, device=DEVICE)[None]
    start = time.perf_counter()
    if is_ours:
        model = cushare.torch.from_pretrained(loader, folder, **options)
    else:
        model = loader.from_pretrained(folder, **options)
    if ON_GPU:
        torch.cuda.synchronize()
    elapsed = (time.perf_counter() - start) * 1000
    if is_ours:
        (name,) = residents(folder)
        with cushare.Buffer.open(name, 0, device=DEVICE) as buffer:
            if buffer.connection.transport != TRANSPORT:
                raise RuntimeError(f"the model came through {buffer.connection.transport}")
    steps = []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.no_grad():
            logits = model(tokens).logits[0, -1].cpu()
        steps.append((time.perf_counter() - start) * 1000)
    return Start(elapsed, statistics.median(steps), logits.tolist())


def start_rows(folder: str) -> list[Row]:
    # The processes all import at once, which takes far longer than what is timed.
    spawn = multiprocessing.get_context("spawn")
    pools = [ProcessPoolExecutor(1, spawn) for _ in range(1 + 2 * ROUNDS)]
    prepared = [pool.submit(prepare) for pool in pools]
    nbytes = save_llama(folder)
    for future in prepared:
        future.result()

    def time_in_new_process(is_ours: bool) -> Start:
        with pools.pop() as pool:
            start = pool.submit(time_start, folder, is_ours).result()
        who = "cushare" if is_ours else "Transformers"
        print(f"{who}: {start.ready_ms:.1f} ms, then {start.step_ms:.2f} a step", file=sys.stderr)
        return start

    try:
        first = time_in_new_process(True)
        rounds = [[time_in_new_process(way) for way in (True, False)] for _ in range(ROUNDS)]
    finally:
        for name in residents(folder):
            cushare.remove_buffer(name)
    if any(start.logits != first.logits for both in rounds for start in both):
        sys.exit("the two ways gave different logits")
    ours, theirs = (statistics.median(both[side].ready_ms for both in rounds) for side in (0, 1))
    our_step, step = (statistics.median(both[side].step_ms for both in rounds) for side in (0, 1))
    row = TRANSPORT, nbytes, "ms"
    own = "Transformers' own, from the page cache"
    return [
        make_row("weights_pretrained", *row, (ours, theirs), own, at_most=0.1 if ON_GPU else None),
        make_row("weights_pretrained_first", *row, (first.ready_ms, theirs), own),
        make_row("weights_pretrained_step", *row, (our_step, step), "Transformers' own model"),
    ]


def write_shards(folder: Path, tensor_count: int, shard_count: int) -> None:
    folder.mkdir()
    weight_map: dict[str, str] = {}
    for shard in range(shard_count):
        name = f"model-{shard + 1:05}-of-{shard_count:05}.safetensors"
        header = {
            f"model.layers.{shard}.mlp.experts.{n}.down_proj.weight_scale_inv": {
                "dtype": "F32",
                "shape": [8, 8],
                "data_offsets": [256 * n, 256 * n + 256],
            }
            for n in range(tensor_count // shard_count)
        }
        text = json.dumps(header).encode()
        (folder / name).write_bytes(
            len(text).to_bytes(8, "little") + text + bytes(256 * len(header))
        )
        weight_map |= dict.fromkeys(header, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def time_load(folder: Path) -> tuple[float, float]:
    """The milliseconds and the peak MiB of `cushare load`."""
    name, runs = f"bench-startup-{os.getpid()}", []
    command = [str(Path(sys.argv[1]) / "bin" / "cushare"), "load", str(folder), name]
    for _ in range(ROUNDS):
        output = subprocess.check_output(
            [sys.executable, "-c", MEASURE_COMMAND, *command, "--device", "host"]
        )
        cushare.remove_buffer(name)
        runs.append([float(word) for word in output.split()])
    milliseconds, kib = map(statistics.median, zip(*runs, strict=True))
    return milliseconds, kib / 1024


def growth_rows(folder: Path) -> list[Row]:
    write_shards(folder / "usual", USUAL_TENSORS, USUAL_SHARDS)
    write_shards(folder / "tenfold", 10 * USUAL_TENSORS, 10 * USUAL_SHARDS)
    figures = zip(time_load(folder / "tenfold"), time_load(folder / "usual"), strict=True)
    return [
        make_row(
            f"weights_tenfold_{what}",
            "host",
            2560 * USUAL_TENSORS,
            unit,
            pair,
            "a tenth of the tensors and shards",
            at_most=LINEAR,
        )
        for (what, unit), pair in zip((("time", "ms"), ("memory", "MiB")), figures, strict=True)
    ]


def main() -> None:
    report = empty_report()
    with tempfile.TemporaryDirectory() as folder:
        report["results"] += start_rows(folder)
    if sys.platform == "linux":
        with tempfile.TemporaryDirectory() as folder:
            report["results"] += growth_rows(Path(folder))
    print(json.dumps(report))


if __name__ == "__main__":
    main()
