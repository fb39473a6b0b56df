"""Child processes that end with the measurement that started them."""

import contextlib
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
