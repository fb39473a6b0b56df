"""Two machines for the bridge: network namespaces of the test's own, or else loopback."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

SERVING, PULLING = 0, 1
BOTH_MODES = pytest.mark.parametrize(
    "net", ["", "--trusted-network"], indirect=True, ids=["tls", "ucx"]
)


class Machines:
    """The two have different cushare names, in any case. Each side of the bridge gets `mode`."""

    def __init__(self, sh, spaces, mode):
        self.sh, self.spaces, self.mode = sh, spaces, mode
        self.host = "10.77.0.1" if spaces else "127.0.0.1"
        sh("cushare-bridge key key")

    def need_namespaces(self):
        if not self.spaces:
            pytest.skip("needs network namespaces")

    def names(self, side):
        return f"{self.sh.folder}/names{side}"

    def on(self, side):
        space = f"ip netns exec {self.spaces[side]} " if self.spaces else ""
        return f"{space}env CUSHARE_DIR={self.names(side)} "

    def serving(self, line):
        return self.on(SERVING) + line

    def pulling(self, line):
        return self.on(PULLING) + line

    @contextlib.contextmanager
    def inside(self, side):
        """Sockets that this thread makes in the block are on that machine."""
        if not self.spaces:
            yield
            return
        setns = ctypes.CDLL(None).setns
        with open("/proc/thread-self/ns/net") as own, open(f"/run/netns/{self.spaces[side]}") as to:
            assert setns(to.fileno(), 0) == 0
            try:
                yield
            finally:
                assert setns(own.fileno(), 0) == 0

    def serve(self, names="a", port=0, timeout=2):
        options = f"--listen {self.host}:{port} --key key --timeout {timeout} {self.mode}"
        self.server = self.sh.start(
            "exec " + self.serving(f"cushare-bridge serve {options} {names}")
        )
        self.port = port_of(self.server)

    def pull(self, options="a", key="--key key", address=None, timeout=2):
        address = address or f"{self.host}:{self.port}"
        line = f"cushare-bridge pull {address} {key} --timeout {timeout} {self.mode} {options}"
        return self.sh.start("exec " + self.pulling(line))

    def cut(self, is_cut):
        if self.spaces:
            self.sh(f"ip -n {self.spaces[SERVING]} link set wire {'down' if is_cut else 'up'}")
        else:
            os.killpg(self.server.pid, signal.SIGSTOP if is_cut else signal.SIGCONT)

    def send_for_ever(self, options=""):
        """Frames that are each one random block, so that a torn one shows."""
        Path("block").write_bytes(os.urandom(1 << 20))
        return self.sh.start(
            "while cat block; do :; done | "
            + self.serving(f"cushare send a --video 1024x1024:gray8@100 --pace {options}")
        )

    def start_reading(self, options=""):
        reader = self.sh.start(self.pulling(f"cushare recv a out {options}"))
        self.sh.eventually(lambda: Path("out").exists() and Path("out").stat().st_size > 4 << 20)
        return reader


def port_of(server):
    return int(re.search(rb":(\d+),", server.stderr.readline())[1])


def await_line(process, words):
    assert any(words in line for line in process.stderr)


@contextlib.contextmanager
def two_machines(sh, mode):
    one, other = spaces = [f"cushare-test-{os.getpid()}-{side}" for side in (SERVING, PULLING)]
    steps = f"""
        ip netns add {one}; ip netns add {other}
        ip link add wire netns {one} type veth peer name wire netns {other}
        ip -n {one} addr add 10.77.0.1/24 dev wire; ip -n {other} addr add 10.77.0.2/24 dev wire
        for s in {one} {other}; do ip -n $s link set lo up; ip -n $s link set wire up; done
    """
    works = subprocess.run(["bash", "-ec", steps], capture_output=True).returncode == 0
    try:
        if works and mode:
            # UCX passes over a link until the kernel has noticed its carrier.
            sh.eventually(
                lambda: all(b"state UP" in sh(f"ip -n {s} link show wire") for s in spaces)
            )
        yield Machines(sh, spaces if works else None, mode)
    finally:
        for space in spaces:
            subprocess.run(["bash", "-c", f"ip netns delete {space}"], capture_output=True)
