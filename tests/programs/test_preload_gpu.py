"""Unmodified programs under `cushare run` on a real GPU. They run only with CUSHARE_TEST_GPU=1."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from test_preload import WAYS, program

pytestmark = pytest.mark.skipif(os.environ.get("CUSHARE_TEST_GPU") != "1", reason="needs a GPU")

# Each side is process 1 of its own PID, IPC and mount namespaces, as in two containers.
CONTAINER = "unshare --pid --fork --ipc --mount-proc --kill-child"
USERS = f"{sys.executable} {Path(__file__).with_name('cuda_ipc_users.py')}"
EXPANDABLE = "env PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"


@pytest.fixture(autouse=True)
def real_driver(sh):
    del sh.environment["CUSHARE_DRIVER"], sh.environment["CUSHARE_SIM"]


def need_containers():
    if subprocess.run([*CONTAINER.split(), "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces")


def between_containers(sh, line):
    """Gives all that both sides print. The giver's input ends when the taker does."""
    need_containers()
    side = f"{CONTAINER} sh -c 'mount -t tmpfs tmpfs /dev/shm && exec \"$@\"' sh {line}"
    both = f"({side} give <done | {side} take 3>done) 2>&1 || true"
    return sh(f"rm -f done; mkfifo done; {both}").decode()


@pytest.mark.parametrize(
    ("options", "line", "needs"),
    [
        pytest.param("", "unmodified-runtime", "", id="runtime"),
        pytest.param("", "unmodified-per-thread", "", id="per-thread"),
        pytest.param("", f"{USERS} cupy", "cupy", id="cupy"),
        pytest.param("", f"{USERS} numba", "numba", id="numba"),
        pytest.param("--mend ipc", f"{USERS} torch", "torch", id="stock-torch"),
        pytest.param("", f"{USERS} torch", "torch", id="torch"),
        pytest.param("", f"{EXPANDABLE} {USERS} legacy", "torch cupy cuda", id="expandable"),
    ],
)
def test_between_containers(sh, options, line, needs):
    if not all(map(importlib.util.find_spec, needs.split())):
        pytest.skip(f"needs {needs}")
    mended = between_containers(sh, f"cushare run {options} -- {line}")
    assert "right" in mended.splitlines(), mended
    assert "cushare run:" not in mended
    alone = between_containers(sh, line)
    print("without it:", alone[-600:])
    assert "right" not in alone.splitlines()


@pytest.mark.parametrize("transport", ["vmm", "mapped"])
def test_the_ported_example(sh, transport):
    line = f"env CUSHARE_TRANSPORT={transport} example-ipc"
    assert between_containers(sh, line) == "right\n"


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("scenario", ["share", "vmm", "kill"])
def test_driver_programs(sh, way, scenario):
    assert sh(f"cushare run -- {program(way, scenario)}") == b"right\n"


@pytest.mark.parametrize(("profile", "code"), [("error-71", 71), ("vmm-only", 801)])
def test_simulated_faults_reach_the_runtime(sh, profile, code):
    line = "unmodified lookup-v2 share"
    simulate = f"cushare run --simulate {profile}"
    assert sh(f"{simulate} --mend none -- {line} || true") == b"cuIpcGetMemHandle gave %d\n" % code
    assert "error" in sh(f"{simulate} --mend none -- unmodified-runtime give", status=1)
    assert (sh(f"{simulate} -- {line} || true") == b"right\n") == (profile == "vmm-only")


RELEASES_BESIDE_THE_RUNTIME = """
import ctypes, cupy
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
numbers = cupy.arange(1 << 20)
cupy.cuda.runtime.ipcGetMemHandle(numbers.data.ptr)
assert driver.cuDevicePrimaryCtxRelease_v2(0) == 0
print(numbers.sum())
"""


def test_a_release_frees_nothing_that_the_runtime_holds(sh):
    pytest.importorskip("cupy")
    Path("program.py").write_text(RELEASES_BESIDE_THE_RUNTIME)
    assert int(sh(f"cushare run -- {sys.executable} program.py")) == sum(range(1 << 20))


def test_alone_the_driver_answers_as_before(sh):
    """This and the next read the whole card's memory."""
    line = "unmodified lookup-v2 answers"
    assert sh(f"cushare run -- {line}").decode() == sh(line).decode()


def test_alone_200_kills_leave_nothing(sh):
    need_containers()
    process = sh.start(f"{CONTAINER} cushare run -- unmodified-kills 200 {CONTAINER}")
    output, errors = process.communicate(timeout=600)
    print(output.decode())
    assert process.returncode == 0, (output, errors[-1000:])
