"""Runs `cushare bench`, then the comparisons with UCX and PyTorch, and merges their reports."""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import ucx_peer
from rows import COLUMNS, Report, cells, empty_report, machine_text, size_text

HERE = Path(__file__).resolve().parent
SKIP_EXIT_CODE = 77
TIME_LIMIT_S = 360


def gap(verdict: str, name: str, reason: str) -> Report:
    return {**empty_report(), verdict: [{"name": name, "reason": reason}]}


def run_program(name: str, command: list[str], environment: dict[str, str] | None) -> Report:
    """Gives the JSON report that a program prints, or one that says why there is none."""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            return gap("failed", name, f"no end after {TIME_LIMIT_S} s")
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == SKIP_EXIT_CODE:
        return gap("skipped", name, "it cannot run here, for the reason printed above")
    try:
        return {**empty_report(), **json.loads(output)}
    except ValueError:
        return gap("failed", name, f"it printed no report, and exited with {process.returncode}")


def run_python(build: Path, script: str, *options: str, needs: str = "") -> Report:
    if not all(map(importlib.util.find_spec, needs.split())):
        return gap("skipped", script, f"it needs {needs}")
    paths = [str(build / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    return run_program(script, [sys.executable, "-B", str(HERE / script), *options], environment)


def run_torch_queues(build: Path) -> Report:
    simulator = (build / "tests" / "libcuda_sim.so").resolve()
    options = ["--simulator", str(simulator)] if simulator.exists() else []
    return run_python(build, "torch_queues.py", "--json", *options)


def run_built(build: Path, name: str) -> Report:
    program = build / "bin" / f"bench_{name}"
    if not program.exists():
        return gap("skipped", name, "it is built with the tests, on Linux")
    return run_program(name, [str(program)], None)


def driver_version() -> str | None:
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return answer.stdout.split()[0] if answer.returncode == 0 and answer.stdout.strip() else None


def print_part(title: str, part: Report, started: float) -> None:
    print(f"\n== {title} ({time.monotonic() - started:.0f} s)")
    if part["results"]:
        lines = [[*COLUMNS, ""]]
        for row in part["results"]:
            chunk = row.get("baseline_chunk_bytes")
            lines.append([*cells(row), f"({size_text(chunk)} chunks)" if chunk else ""])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        for line in lines:
            print(" ".join(map(str.ljust, line, widths)).rstrip())
    for verdict in ("skipped", "failed"):
        for row in part[verdict]:
            size = size_text(row["bytes"]) if row.get("bytes") else None
            label = " ".join(filter(None, [row["name"], row.get("transport"), size]))
            print(f"{verdict}: {label}: {row['reason']}")
    sys.stdout.flush()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("build", metavar="BUILD_DIR", type=Path)
    parser.add_argument(
        "out", metavar="OUT_DIR", type=Path, nargs="?", help="for bench.json (default: BUILD_DIR)"
    )
    parser.add_argument("--device", metavar="N|host|auto", default="auto")
    parser.add_argument("--only", metavar="NAME[,NAME]", help="as for cushare bench")
    parser.add_argument("--quick", action="store_true", help="as for cushare bench")
    parser.add_argument("--no-ucx", action="store_true", help="leave out the UCX comparison")
    parser.add_argument("--no-python", action="store_true", help="leave out the Python comparison")
    arguments = parser.parse_args()
    if not (arguments.build / "bin" / "cushare").is_file():
        parser.error(f"{arguments.build} has no bin/cushare; build the project there first")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    build = arguments.build.resolve()
    out = arguments.out or build
    out.mkdir(parents=True, exist_ok=True)
    command = [str(build / "bin" / "cushare"), "bench", "--json", "--device", arguments.device]
    command += ["--only", arguments.only] if arguments.only else []
    command += ["--quick"] if arguments.quick else []

    started = time.monotonic()
    report = run_program("cushare bench", command, None)
    if "machine" not in report:
        print_part("cushare bench", report, started)
        return 1
    machine = report["machine"]
    machine["driver"] = driver_version() if machine["gpu"] else None
    print(machine_text(machine))
    if machine["driver_override"]:
        print(f"These are not a GPU's figures: CUSHARE_DRIVER is {machine['driver_override']}.")
    print_part("cushare bench", report, started)

    path = out / "bench.json"
    path.write_text(json.dumps(report, indent=1) + "\n")
    no_python, is_partial = arguments.no_python, bool(arguments.only)
    no_gpu = not machine["gpu"]
    no_torch = no_python or no_gpu
    parts: tuple[tuple[str, bool, Callable[[], Report]], ...] = (
        ("beside UCX", arguments.no_ucx or no_gpu, lambda: ucx_peer.run(report, build)),
        ("beside PyTorch", no_torch, lambda: run_python(build, "python_peers.py", "--json")),
        ("beside PyTorch's queues", no_torch, lambda: run_torch_queues(build)),
        (
            "a busy GPU",
            no_torch,
            lambda: run_python(build, "busy_gpu.py", str(build), needs="torch"),
        ),
        ("ranges", is_partial, lambda: run_built(build, "ranges")),
        ("requests", is_partial, lambda: run_built(build, "requests")),
        ("idle peers", is_partial, lambda: run_built(build, "idle_peers")),
        (
            "many clients",
            no_python,
            lambda: run_python(build, "many_clients.py", needs="numpy iceoryx2"),
        ),
        ("round trips", no_python, lambda: run_python(build, "round_trips.py", needs="numpy")),
        ("values", no_python, lambda: run_python(build, "values.py", needs="numpy")),
        ("serving", no_python, lambda: run_python(build, "serving.py", needs="torch")),
        ("serving models", no_torch, lambda: run_python(build, "model_serving.py", needs="torch")),
        (
            "weights",
            no_torch,
            lambda: run_python(build, "model_weights.py", str(build), needs="torch safetensors"),
        ),
        (
            "starting a model",
            no_torch,
            lambda: run_python(build, "model_startup.py", str(build), needs="torch transformers"),
        ),
        ("the loader", no_torch, lambda: run_python(build, "loader.py", needs="torch torchvision")),
        (
            "models under error 71",
            no_torch,
            lambda: run_python(build, "mapped_models.py", str(build), needs="torch torchvision"),
        ),
        (
            "cushare run",
            no_torch,
            lambda: run_python(build, "unmodified.py", str(build), needs="torch torchvision"),
        ),
        ("video", is_partial, lambda: run_python(build, "video.py", str(build))),
        (
            "graphics",
            is_partial or no_gpu,
            lambda: run_python(build, "graphics.py", str(build)),
        ),
        (
            "the bridge",
            no_python,
            lambda: run_python(build, "bridge.py", str(build), *["--no-ucx"] * arguments.no_ucx),
        ),
    )
    for title, left_out, run in parts:
        if not left_out:
            started = time.monotonic()
            part = run()
            print_part(title, part, started)
            for key in empty_report():
                report[key] += part[key]
            path.write_text(json.dumps(report, indent=1) + "\n")

    missed = sum(row.get("met") is False for row in report["results"])
    counts = ", ".join(f"{len(report[key])} {key}" for key in empty_report())
    print(f"\n{counts}; {missed} missed the goal. The report is {path}.")
    return 1 if report["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
