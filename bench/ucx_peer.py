"""Times UCX's ucx_perftest at the frame sizes that `cushare bench` measured."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from children import neighbour
from rows import Report, Row, empty_report, microseconds, select, size_text

LOCAL_PREFIX = Path(__file__).resolve().parent.parent / ".gpu-deps" / "ucx"
TIME_LIMIT_S = 40


@dataclass(frozen=True)
class Comparison:
    name: str
    measure: str
    transport: str
    memory: str
    ucx_transports: str
    label: str
    is_busy: bool = False


# UCX always copies, so it does the same work only beside `staged`, and beside a send.
COMPARISONS = (
    Comparison("ucx_staged", "staged", "staged", "cuda", "sm,cuda_copy", "staged"),
    Comparison("ucx_busy", "busy_send", "vmm", "cuda", "sm,cuda_copy,cuda_ipc", "CUDA IPC", True),
)


def find_program() -> str | None:
    return shutil.which("ucx_perftest") or shutil.which("ucx_perftest", path=LOCAL_PREFIX / "bin")


def version(program: str) -> str:
    info = shutil.which("ucx_info", path=Path(program).parent)
    if info is None:
        return "UCX"
    lines = subprocess.run([info, "-v"], capture_output=True, text=True).stdout.splitlines()
    return f"UCX {lines[0].split()[-1]}" if lines else "UCX"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def batch_line(size: int, comparison: Comparison) -> str:
    rounds = max(6, min(100 if comparison.is_busy else 1000, (1 << 30) // size))
    counts = f"-n {rounds} -w {max(2, rounds // 10)}"
    return f"{size} -t tag_lat -m {comparison.memory} -s {size} {counts}\n"


def run_pair(command: list[str], environment: dict[str, str], folder: Path) -> tuple[str, str]:
    """Runs a server and its client, and gives what each printed."""
    server_log, client_log = folder / "server.log", folder / "client.log"
    deadline = time.monotonic() + TIME_LIMIT_S
    with server_log.open("w") as server_out, client_log.open("w") as client_out:
        server = subprocess.Popen(command, env=environment, stdout=server_out, stderr=server_out)
        try:
            while server.poll() is None and time.monotonic() < deadline:
                if "Waiting for connection" in server_log.read_text(errors="replace"):
                    subprocess.run(
                        [*command, "127.0.0.1"],
                        env=environment,
                        stdout=client_out,
                        stderr=client_out,
                        timeout=deadline - time.monotonic(),
                    )
                    break
                time.sleep(0.02)
        except subprocess.TimeoutExpired:
            print(f"no end after {TIME_LIMIT_S} s", file=client_out)
        finally:
            server.kill()
            server.wait()
    return server_log.read_text(errors="replace"), client_log.read_text(errors="replace")


def measure(
    program: str, comparison: Comparison, sizes: list[int], device: int | None
) -> tuple[dict[int, float], str]:
    """Gives the median one-way microseconds by size, and the end of the output."""
    environment = {**os.environ, "UCX_TLS": comparison.ucx_transports}
    if device:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        environment["CUDA_VISIBLE_DEVICES"] = visible.split(",")[device] if visible else str(device)
    with tempfile.TemporaryDirectory() as folder:
        batch = Path(folder) / "batch"
        batch.write_text("".join(batch_line(size, comparison) for size in sizes))
        # Line buffering shows when the server listens, and keeps the rows before a hang.
        command = ["stdbuf", "-oL", program, "-p", str(free_port()), "-b", str(batch), "-f", "-v"]
        server, client = run_pair(command, environment, Path(folder))
    medians = {}
    for line in client.splitlines():
        fields = line.split(",")
        if len(fields) > 2 and fields[0].isdigit() and float(fields[2]) > 0:
            medians[int(fields[0])] = float(fields[2])
    return medians, " | ".join([*server.splitlines()[-2:], *client.splitlines()[-2:]])


def compare(comparison: Comparison, ours: Row, theirs: float, peer: str) -> Row:
    value = microseconds(ours)
    judged = ours["met"] is not None
    most = (0.1 if ours["bytes"] >= 1 << 20 else 0.01) if comparison.is_busy else 1
    return {
        "name": comparison.name,
        "transport": comparison.transport,
        "bytes": ours["bytes"],
        "unit": "us",
        "value": round(value, 3),
        "p99": round(microseconds(ours, "p99"), 3),
        "baseline": theirs,
        "baseline_name": f"{peer}, {comparison.label}",
        "ratio": round(value / theirs, 5),
        "goal": f"below {most:g}x",
        "met": value < most * theirs if judged else None,
    }


def run(measured: Report, build: Path) -> Report:
    report = empty_report()
    program = find_program()
    if program is None:
        reason = "ucx_perftest is not on PATH, nor in .gpu-deps/ucx/bin"
        report["skipped"].append({"name": "ucx", "reason": reason})
        return report
    machine = measured["machine"]
    peer = version(program)
    for comparison in COMPARISONS:
        ours = select(measured, comparison.measure, comparison.transport)
        if not ours or (comparison.memory == "cuda" and machine["driver_override"]):
            reason = "UCX needs the real driver" if ours else "cushare has no such row in this run"
            report["skipped"].append({"name": comparison.name, "reason": reason})
            continue
        sizes = [row["bytes"] for row in ours]
        device = machine["device"]
        with neighbour(build, device) if comparison.is_busy else contextlib.nullcontext():
            medians, output = measure(program, comparison, sizes, device)
        for row in ours:
            if row["bytes"] in medians:
                report["results"].append(compare(comparison, row, medians[row["bytes"]], peer))
            else:
                reason = f"no figure for {size_text(row['bytes'])}: {output}"
                report["failed"].append({"name": comparison.name, "reason": reason})
    return report
