"""Each failure has a name, and none hangs or leaks."""

import os
import random
import time

import pytest

ENDLESS = 10**9


def test_misuse(machine, api):
    machine.peer("plain", "write")
    report = machine.peer(api, "misuse", *machine.same_gpu).report()
    assert (report["status"], report["closed"]) == ("CUSHARE_OK", "CUSHARE_OK")


def test_a_format_that_vulkan_cannot_copy(machine):
    machine.peer("plain", "write", format="rgb")
    report = machine.peer("vulkan", "read", *machine.same_gpu).report()
    assert report["status"] == "CUSHARE_INVALID_ARGUMENT"
    assert "send rgba" in report["error"] or "align" in report["error"]


def test_a_wrong_gpu_where_only_device_memory_will_do(machine, simulated, api):
    machine.peer("plain", "write")
    report = machine.peer(api, "read", transports="device").report()
    assert report["status"] == "CUSHARE_NO_TRANSPORT"
    assert "on another GPU" in report["error"]


def test_a_writer_that_may_not_copy(machine, simulated, api):
    report = machine.peer(api, "write", "gives_zeros", transports="device", readers=0).report()
    assert report["status"] == "CUSHARE_NO_TRANSPORT"
    assert "zeros" in report["error"]


def test_a_frame_larger_than_any_vulkan_buffer(machine, simulated):
    machine.peer("plain", "write")
    report = machine.peer("vulkan", "read", max_buffer_bytes=4096).report()
    assert report["status"] == "CUSHARE_TOO_LARGE"
    assert "maxBufferSize" in report["error"]


def test_a_reader_that_loses_its_device(machine, api):
    machine.peer("plain", "write", frames=ENDLESS)
    report = machine.peer(api, "read", *machine.same_gpu, lose_at=3).report()
    assert report["status"] == "CUSHARE_NO_DEVICE"
    assert "lost" in report["error"]


def test_a_writer_that_loses_its_device_does_not_look_complete(machine, api):
    writer = machine.peer(api, "write", *machine.same_gpu, lose_at=3)
    read = machine.peer("plain", "read").report()
    assert writer.report()["closed"] == "CUSHARE_NO_DEVICE"
    assert (read["status"], read["frames"]) == ("CUSHARE_PEER_LOST", "2")


def test_a_dead_writer(machine, api):
    writer = machine.peer("plain", "write", frames=ENDLESS)
    reader = machine.peer(api, "read", *machine.same_gpu)
    reader.expect("copied")
    writer.kill()
    assert reader.report()["status"] == "CUSHARE_PEER_LOST"


@pytest.mark.parametrize("frames", [1, ENDLESS])
def test_a_paused_viewer_does_not_hold_up_a_growing_ring(machine, api, frames):
    writer = machine.peer("plain", "write", frames=60, grow=100, readers=2)
    viewer = machine.peer(api, "read", *machine.same_gpu, "latest", pause_at=1, frames=frames)
    pacer = machine.peer("plain", "read", pause_at=1)
    viewer.expect("paused")
    assert pacer.report()["frames"] == "60"
    assert writer.report()["closed"] == "CUSHARE_OK"
    report = viewer.report()
    assert report["status"] == ("CUSHARE_OK" if frames == 1 else "CUSHARE_END")


def descriptors(program):
    return len(os.listdir(f"/proc/{program.pid}/fd"))


@pytest.mark.parametrize(("lasting", "victim"), [("read", "write"), ("write", "read")])
@pytest.mark.parametrize("graphics", ["lasting", "victim"])
def test_kills(machine, api, lasting, victim, graphics):
    """25 for each case, which makes 100 for each API."""
    apis = (api, "plain") if graphics == "lasting" else ("plain", api)
    flags = (*machine.same_gpu, "follow", f"frames={ENDLESS}", "readers=0")
    # On a busy GPU, one writer after another can be killed before its first frame is received.
    survivor = machine.peer(apis[0], lasting, *flags, timeout=10**7)
    counts = []
    for kill in range(25):
        with machine.peer(apis[1], victim, *flags) as killed:
            killed.expect("copied")
            if kill == 0:
                survivor.expect("copied")
            time.sleep(random.uniform(0, 0.05))
            counts.append(descriptors(survivor))
            assert killed.poll() is None
            killed.kill()
        assert survivor.poll() is None, survivor.communicate()
    assert min(counts[-10:]) <= max(counts[:10])
    report = machine.peer(apis[1], victim, *machine.same_gpu, frames=20).report()
    assert (report["frames"], report["closed"]) == ("20", "CUSHARE_OK")
    assert survivor.poll() is None, survivor.communicate()
