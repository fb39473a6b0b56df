"""Helpers for the tests. CUSHARE_TEST_BUILD names the build folder with the simulated driver."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import cushare
import numpy as np
import pytest

PATIENCE = 60
PACKAGE = os.path.dirname(cushare.__file__)
EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "python"

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork or POSIX signals")


def built(path):
    found = sorted(Path(os.environ.get("CUSHARE_TEST_BUILD", "build")).glob(path))
    if not found:
        pytest.skip(f"CUSHARE_TEST_BUILD holds no {path}")
    return str(found[0].resolve())


def simulated(profile, **more):
    """The environment of a machine with the simulated driver."""
    environment = {key: value for key, value in os.environ.items() if key != "CUSHARE_SIM_FRONT"}
    return environment | {
        "CUSHARE_DRIVER": built("tests/libcuda_sim.[sd][ol]*"),
        "CUSHARE_SIM": profile,
        "CUSHARE_SIM_MACHINE": uuid.uuid4().hex,
        **more,
    }


def exports_fail():
    return os.environ.get("CUSHARE_SIM") == "error-71"


def need_cuda_torch():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU", allow_module_level=True)
    return torch


@contextlib.contextmanager
def started(*arguments, env=None):
    """A Python process, which ends with the block, as do its children."""
    with subprocess.Popen(
        [sys.executable, "-u", *map(str, arguments)],
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if sys.platform == "win32":
                process.kill()
            elif process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def program(source):
    return "-c", "import sys, time, numpy as np, cushare\n" + textwrap.dedent(source)


def finish(process, timeout=PATIENCE):
    try:
        output, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        pytest.fail(f"not done in {timeout} s:\n{error.stdout}\n{error.stderr}")
    assert process.returncode == 0, output + errors
    assert "Traceback" not in errors, output + errors
    return output, errors


def run(*arguments, env=None):
    with started(*arguments, env=env) as process:
        return finish(process)[0]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE / 2
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


def interrupt_at(place):
    """Python runs a signal's handler as a function begins, and as a built-in one returns."""
    count = itertools.count()

    def profile(frame, event, argument):
        is_ours = frame.f_code.co_filename.startswith(PACKAGE)
        is_atomic = getattr(argument, "__name__", "") in ("__enter__", "set_eval_frame")
        if is_ours and event in ("call", "c_return") and not is_atomic and next(count) == place:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    return count


def on_host(array):
    return np.asarray(array.to_host())


@contextlib.contextmanager
def channel(device="host", *, slots=0, transports=None, **reader_options):
    name = uuid.uuid4().hex
    reader_options.setdefault("device", device)
    with (
        cushare.Writer(name, device=device, slots=slots, transports=transports) as writer,
        cushare.Reader(name, PATIENCE, **reader_options) as reader,
    ):
        writer.wait_readers(1, PATIENCE)
        yield writer, reader


def shared_host_bytes(pid="self"):
    """The size of the library's host memory that a Linux process has mapped."""
    total = 0
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if "memfd:cushare" in line:
                start, end = line.split()[0].split("-")
                total += int(end, 16) - int(start, 16)
    return total
