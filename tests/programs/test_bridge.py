"""cushare-bridge between the tools: what arrives, and what a broken link does."""

import json
import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
from machines import BOTH_MODES, await_line, port_of


@BOTH_MODES
@pytest.mark.parametrize(
    ("frame_bytes", "device"), [("8M", "host"), ("1000", "host"), ("1M", "0"), ("5000001", "0")]
)
def test_every_byte_arrives(sh, net, frame_bytes, device):
    Path("in").write_bytes(os.urandom(1_000_003 if frame_bytes == "1000" else 50_000_003))
    net.serve("other a")
    puller = net.pull(f"a --as here --device {device}")
    send = f"cushare send a in --frame-bytes {frame_bytes} --device {device} --json"
    sender = sh.start(net.serving(send) + " 2>&1")
    receive = net.pulling(f"cushare recv here --device {device}")
    assert sh(receive + " | (sleep 0.3; cmp - in)") == b""
    is_staged = device == "0" and bool(net.mode)
    transport = "host" if device == "host" else "staged" if is_staged else "vmm"
    assert json.loads(sh.finish(sender))["transport"] == transport
    errors = puller.communicate(timeout=60)[1].decode()
    assert puller.returncode == 0
    way = "UCX tcp/(wire|lo)" if net.mode else "TLS 1.3, TLS_AES_128_GCM_SHA256"
    assert re.search(f"over {way}\n.*MB/s", errors, re.DOTALL)
    assert ("staged through the host" in errors) == is_staged


def test_a_reader_that_pauses_past_the_timeout_loses_nothing(sh, net):
    """The pause comes as the first GiB ends, where the sender changes its key."""
    net.serve()
    puller = net.pull("a --device host")
    sender = sh.start("head -c 1200M /dev/zero | " + net.serving("cushare send a --device host"))
    pause = "(head -c 990M >/dev/null; sleep 3; wc -c)"
    assert int(sh(net.pulling("cushare recv a --device host") + f" | {pause}")) == 210 << 20
    sh.finish(sender)
    sh.finish(puller)


@BOTH_MODES
def test_descriptions_arrive_and_latest_drops_at_the_source(sh, net):
    net.serve()
    sh.start(net.serving("cushare send a /dev/zero --video 640x480:nv12@30 --readers 0"))
    net.pull("a --latest")
    assert sh(net.pulling("cushare recv a --video y4m --frames 2")).startswith(
        b"YUV4MPEG2 W640 H480 F30:1"
    )
    listing = net.serving("cushare ls --json")
    sh.eventually(lambda: json.loads(sh(listing))["entries"][0]["dropped"] > 0)


@pytest.mark.parametrize(
    ("net", "device"), [("", "host"), ("", "0"), ("--trusted-network", "host")], indirect=["net"]
)
def test_a_buffer_arrives_and_stays_through_a_reconnection(sh, net, device):
    net.serve()
    net.pull("a --follow")
    for version in range(3):
        array = np.arange(1_000_000 + (version == 2)) * (version + 1)
        np.save("in.npy", array)
        sh(net.serving(f"cushare load in.npy a --device {device}"))
        try:
            sh.eventually(
                lambda array=array: (
                    not sh(net.pulling("cushare save a out.npy 2>&1 || true"))
                    and np.array_equal(np.load("out.npy"), array)
                )
            )
        finally:
            sh(net.serving("cushare rm a"))


@BOTH_MODES
@pytest.mark.parametrize("fault", ["partition", "server", "puller", "writer"])
def test_a_failure_is_never_a_clean_end_or_a_torn_frame(sh, net, fault):
    net.serve()
    writer, puller = net.send_for_ever(), net.pull()
    reader = net.start_reading()
    began = time.monotonic()
    if fault == "partition":
        net.cut(True)
    elif fault == "writer":
        sh.kill(writer)
    else:
        (net.server if fault == "server" else puller).kill()
    assert "incomplete" in sh.finish(reader, 1)
    print(f"the reader knew after {time.monotonic() - began:.2f} s")
    data = Path("out").read_bytes()
    assert data == Path("block").read_bytes() * (len(data) >> 20)
    if fault != "puller":
        assert "PEER_LOST" in sh.finish(puller, 1)
    if fault == "partition":
        net.cut(False)
    if fault != "writer":
        assert "reader died" in sh.finish(writer, 1)


@BOTH_MODES
def test_follow_reconnects_after_a_partition_and_a_restart(sh, net):
    net.serve()
    net.send_for_ever("--readers 0")
    puller = net.pull("a --follow")
    net.start_reading("--follow")
    for is_partition in (True, False):
        if is_partition:
            net.cut(True)
        else:
            sh.kill(net.server)
        await_line(puller, b"trying again")
        size = Path("out").stat().st_size
        if is_partition:
            net.cut(False)
        else:
            net.serve(port=net.port)
        await_line(puller, b"pulling from")
        sh.eventually(lambda size=size: Path("out").stat().st_size > size + (10 << 20))


def test_it_works_when_built_without_ucx(sh):
    bridge = os.environ.get("CUSHARE_TEST_BRIDGE_WITHOUT_UCX")
    if not bridge:
        pytest.skip("needs the second build that `scripts/test programs` makes")
    assert not re.search(rb"libuc[pst]|sodium", sh(f"ldd {bridge}"))
    assert "built without UCX" in sh(f"{bridge} serve --trusted-network a", 1)
    sh.start(f"{bridge} pull {port_of(sh.start(f'{bridge} serve --listen 0 a'))} a --as b")
    sh.start("echo hello | cushare send a")
    assert sh("cushare recv b") == b"hello\n"
