"""Child processes that end with the measurement that started them."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def running(*command: str | Path, errors: bool = False) -> Iterator[subprocess.Popen[str]]:
    """Its output, with its errors if they are asked for, is in `stdout`."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT if errors else None, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def neighbour(build: Path, device: int) -> Iterator[None]:
    """Runs the process that keeps the GPU busy in `cushare bench`. It ends with its input."""
    command = [str(build / "bin" / "cushare-bench"), "--worker"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None
        assert process.stdout is not None
        process.stdin.write(json.dumps({"neighbour": True, "device": device}).encode() + b"\n{}\n")
        process.stdin.flush()
        if not any(b'"kernels"' in line for line in process.stdout):
            raise RuntimeError("the process that was to keep the GPU busy has failed")
        yield
        if process.poll() is not None:
            raise RuntimeError("the process that kept the GPU busy ended early")
