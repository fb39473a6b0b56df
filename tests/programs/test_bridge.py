"""cushare-bridge between two network namespaces of the test's own, or else on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest


class Machines:
    """`near` and `far` start a command on each. They have different names, in any case."""

    def __init__(self, sh, spaces):
        self.sh, self.spaces = sh, spaces
        self.host = "10.77.0.1" if spaces else "127.0.0.1"
        Path("key").write_bytes(os.urandom(32))

    def on(self, side):
        space = f"ip netns exec {self.spaces[side]} " if self.spaces else ""
        return f"{space}env CUSHARE_DIR={self.sh.folder}/names{side} "

    def far(self, line):
        return self.on(0) + line

    def near(self, line):
        return self.on(1) + line

    def serve(self, names="a", port=0):
        self.server = self.sh.start(
            "exec "
            + self.far(
                f"cushare-bridge serve --listen {self.host}:{port} --key key --timeout 2 {names}"
            )
        )
        self.port = int(re.search(rb":(\d+),", self.server.stderr.readline())[1])

    def pull(self, options="a", key="--key key"):
        return self.sh.start(
            "exec "
            + self.near(f"cushare-bridge pull {self.host}:{self.port} {key} --timeout 2 {options}")
        )

    def cut(self, is_cut):
        if self.spaces:
            self.sh(f"ip -n {self.spaces[0]} link set wire {'down' if is_cut else 'up'}")
        else:
            os.killpg(self.server.pid, signal.SIGSTOP if is_cut else signal.SIGCONT)


@pytest.fixture
def net(sh):
    far, near = spaces = [f"cushare-test-{os.getpid()}-{side}" for side in range(2)]
    steps = f"""
        ip netns add {far}; ip netns add {near}
        ip link add wire netns {far} type veth peer name wire netns {near}
        ip -n {far} addr add 10.77.0.1/24 dev wire; ip -n {near} addr add 10.77.0.2/24 dev wire
        for s in {far} {near}; do ip -n $s link set lo up; ip -n $s link set wire up; done
    """
    works = subprocess.run(["bash", "-ec", steps], capture_output=True).returncode == 0
    # UCX passes over a link until the kernel has noticed its carrier.
    sh.eventually(
        lambda: not works or all(b"state UP" in sh(f"ip -n {s} link show wire") for s in spaces)
    )
    yield Machines(sh, spaces if works else None)
    for space in spaces:
        subprocess.run(["bash", "-c", f"ip netns delete {space}"], capture_output=True)


def endless(sh, net, options=""):
    """Frames that are each one random block, so that a torn one shows."""
    Path("block").write_bytes(os.urandom(1 << 20))
    return sh.start(
        "while cat block; do :; done | "
        + net.far(f"cushare send a --video 1024x1024:gray8@100 --pace {options}")
    )


def start_reading(sh, net, options=""):
    reader = sh.start(net.near(f"cushare recv a out {options}"))
    sh.eventually(lambda: Path("out").exists() and Path("out").stat().st_size > 4 << 20)
    return reader


def check_whole_frames():
    data, block = Path("out").read_bytes(), Path("block").read_bytes()
    assert data == block * (len(data) >> 20)


@pytest.mark.parametrize(("frame_bytes", "device"), [("8M", "host"), ("1000", "host"), ("1M", "0")])
def test_every_byte_arrives(sh, net, frame_bytes, device):
    Path("in").write_bytes(os.urandom(1_000_003 if frame_bytes == "1000" else 50_000_003))
    net.serve("other a")
    puller = net.pull(f"a --as here --device {device}")
    sender = sh.start(net.far(f"cushare send a in --frame-bytes {frame_bytes} --device {device}"))
    assert sh(net.near(f"cushare recv here --device {device}") + " | (sleep 0.3; cmp - in)") == b""
    sh.finish(sender)
    errors = puller.communicate(timeout=60)[1].decode()
    assert puller.returncode == 0
    assert re.search(r"over tcp/(wire|lo)\n.*MB/s", errors, re.DOTALL)
    assert ("staged through the host" in errors) == (device == "0")


def test_descriptions_arrive_and_latest_drops_at_the_source(sh, net):
    net.serve()
    sh.start(net.far("cushare send a /dev/zero --video 640x480:nv12@30 --readers 0"))
    net.pull("a --latest")
    assert sh(net.near("cushare recv a --video y4m --frames 2")).startswith(
        b"YUV4MPEG2 W640 H480 F30:1"
    )
    sh.eventually(lambda: json.loads(sh(net.far("cushare ls --json")))["entries"][0]["dropped"] > 0)


def test_a_buffer_arrives_and_stays_through_a_reconnection(sh, net):
    net.serve()
    net.pull("a --follow")
    for version in range(3):
        array = np.arange(1_000_000 + (version == 2)) * (version + 1)
        np.save("in.npy", array)
        sh(net.far("cushare load in.npy a --device host"))
        try:
            sh.eventually(
                lambda array=array: (
                    not sh(net.near("cushare save a out.npy 2>&1 || true"))
                    and np.array_equal(np.load("out.npy"), array)
                )
            )
        finally:
            sh(net.far("cushare rm a"))


@pytest.mark.parametrize("fault", ["partition", "server", "puller", "writer"])
def test_a_failure_is_never_a_clean_end_or_a_torn_frame(sh, net, fault):
    net.serve()
    writer, puller = endless(sh, net), net.pull()
    reader = start_reading(sh, net)
    began = time.monotonic()
    if fault == "partition":
        net.cut(True)
    elif fault == "writer":
        sh.kill(writer)
    else:
        (net.server if fault == "server" else puller).kill()
    assert "incomplete" in sh.finish(reader, 1)
    print(f"the reader knew after {time.monotonic() - began:.2f} s")
    check_whole_frames()
    if fault != "puller":
        assert "PEER_LOST" in sh.finish(puller, 1)
    if fault == "partition":
        net.cut(False)
    if fault != "writer":
        assert "reader died" in sh.finish(writer, 1)


def test_follow_reconnects_after_a_partition_and_a_restart(sh, net):
    net.serve()
    endless(sh, net, "--readers 0")
    puller = net.pull("a --follow")
    start_reading(sh, net, "--follow")
    for is_partition in (True, False):
        if is_partition:
            net.cut(True)
        else:
            sh.kill(net.server)
        assert any(b"trying again" in line for line in puller.stderr)
        size = Path("out").stat().st_size
        if is_partition:
            net.cut(False)
        else:
            net.serve(port=net.port)
        assert any(b"pulling from" in line for line in puller.stderr)
        sh.eventually(lambda size=size: Path("out").stat().st_size > size + (10 << 20))


def test_strangers_get_nothing(sh, net):
    Path("wrong").write_bytes(os.urandom(32))
    net.serve()
    endless(sh, net, "--readers 0")
    assert "different keys" in sh.finish(net.pull(key="--key wrong"), 1)
    assert "--key" in sh.finish(net.pull(key=""), 1)
    assert "not among the names" in sh.finish(net.pull("b"), 1)
    assert "--max-bytes" in sh.finish(net.pull("a --readers 0 --max-bytes 1000"), 1)
    assert "needs --key" in sh(net.far("cushare-bridge serve --listen 0.0.0.0:0 a"), 1)
    assert "16 to 4096 bytes" in sh("cushare-bridge serve --key /dev/null a", 1)


def test_nothing_listens_beyond_the_chosen_interface(sh, net):
    if not net.spaces:
        pytest.skip("needs network namespaces")
    server = sh.start(net.far("cushare-bridge serve a"))
    assert b"127.0.0.1:7471" in server.stderr.readline()
    endless(sh, net)
    sh.start(net.far("cushare-bridge pull 7471 a --as b"))
    sh.start(net.far("cushare recv b /dev/null"))
    assert any(b"tcp/lo" in line for line in server.stderr)
    addresses = [line.split()[3] for line in sh(net.far("ss -Htln")).splitlines()]
    assert len(addresses) > 1
    assert all(address.startswith(b"127.0.0.1:") for address in addresses)


def test_nonsense_does_not_stop_the_server(sh):
    server = sh.start("cushare-bridge serve --listen 0 --timeout 1 a")
    port = int(re.search(rb":(\d+),", server.stderr.readline())[1])
    for sent, words in ((os.urandom(200), b"no cushare-bridge"), (b"cushare-b", b"fell silent")):
        with socket.create_connection(("127.0.0.1", port)) as stranger:
            stranger.sendall(sent)
            assert words in server.stderr.readline()
    assert server.poll() is None
