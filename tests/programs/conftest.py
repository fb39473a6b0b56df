"""Tests of the tools and integrations beside real programs. CUSHARE_TEST_BUILD names the build."""

import contextlib
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest
from machines import two_machines

PATIENCE = 60
BUILD = Path(os.environ.get("CUSHARE_TEST_BUILD", "build/native")).resolve()


class Shell:
    """Runs bash lines in the test's folder, and ends what they leave running."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {
            "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}",
            "CUSHARE_DIR": str(folder / "names"),
            "CUSHARE_DRIVER": str(BUILD / "tests" / "libcuda_sim.so"),
            "CUSHARE_SIM": "linux",
            "CUSHARE_SIM_MACHINE": uuid.uuid4().hex,
            "GST_PLUGIN_PATH": str(BUILD / "lib" / "gstreamer-1.0"),
            "GST_REGISTRY": str(BUILD / "gstreamer-registry"),
        }
        self.started = []

    def start(self, line):
        process = subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    @staticmethod
    def finish(process, status=0):
        """Gives its output, or if it is to fail, its errors."""
        output, errors = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, (process.args[-1], output[-500:], errors.decode())
        return errors.decode() if status else output

    def __call__(self, line, status=0):
        return self.finish(self.start(line), status)

    @staticmethod
    def kill(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    @staticmethod
    def eventually(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.02)


@pytest.fixture
def sh(tmp_path_factory, monkeypatch):
    shell = Shell(tmp_path_factory.mktemp("t"))
    monkeypatch.chdir(shell.folder)
    yield shell
    for process in shell.started:
        if process.returncode is None:
            shell.kill(process)


@pytest.fixture
def net(sh, request):
    with two_machines(sh, getattr(request, "param", "")) as machines:
        yield machines
