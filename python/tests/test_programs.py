"""The PyTorch examples, run as a user would. CUSHARE_SIM=error-71 makes them use `mapped`."""

import importlib.util
import re
import threading

import pytest
from support import EXAMPLES, exports_fail, finish, shared_host_bytes, started

pytestmark = [
    pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch"),
    pytest.mark.usefixtures("gpu"),
]
LIMIT_SECONDS = 80


def run_example(name):
    """Also gives how the first process's shared host memory went, in MiB."""
    host_mib, done = [], threading.Event()

    def watch(pid):
        while not done.wait(0.1):
            host_mib.append(shared_host_bytes(pid) >> 20)

    with started(EXAMPLES / name) as process:
        threading.Thread(target=watch, args=(process.pid,)).start()
        try:
            output, errors = finish(process, LIMIT_SECONDS)
        finally:
            done.set()
    print(output, errors, "most shared host memory:", max(host_mib), "MiB")
    return output, errors.count("FallbackWarning"), host_mib


def gpu_mib(output):
    return [int(figure) for figure in re.findall(r"(\d+) MiB in use", output)]


def test_worker_exits():
    output, warnings, _ = run_example("worker_exits.py")
    assert output == "Queue: [1.0, 2.0, 3.0] cuda:0\nManager: [1.0, 2.0, 3.0] cuda:0\n"
    assert warnings == exports_fail()


def test_pool_rounds():
    """Zero-copy, this reads the whole card's memory, so nothing else may use the card."""
    output, warnings, host_mib = run_example("pool_rounds.py")
    assert "round 2000" in output
    assert warnings == exports_fail()
    # Leaking every round would take 7,629 MiB.
    assert max(host_mib) < 512
    if not exports_fail():
        # The first figure can come before the second worker has its CUDA context.
        assert max(gpu_mib(output)[1:]) - min(gpu_mib(output)[1:]) < 256


def test_hogwild():
    output, warnings, _ = run_example("hogwild.py")
    assert output == "exit codes: [0, 0, 0]\nweights: [1.0, 2.0, 3.0, 4.0]\n"
    assert warnings == exports_fail()


def test_killed_receiver():
    """Zero-copy, this reads the whole card's memory, so nothing else may use the card."""
    output, _, host_mib = run_example("killed_receiver.py")
    assert "the receiver sees 7" in output
    if exports_fail():
        peak = host_mib.index(max(host_mib))
        assert host_mib[peak] >= 1024
        assert sum(figure < 64 for figure in host_mib[peak:]) >= 10
    else:
        before, held, after = gpu_mib(output)
        assert held >= before + 1024
        assert after < before + 128
