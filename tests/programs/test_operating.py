"""cushare ls, top, evict and metrics, the log, and the ranges for Nsight."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import time
from datetime import datetime, timezone
from pathlib import Path

import pytest
from conftest import BUILD, PATIENCE

CAMERA = "cushare send {} /dev/zero --video 64x48:gray8@100 --pace --readers 0 --device host"


def entry(sh, name="cam"):
    entries = json.loads(sh("cushare ls --json"))["entries"]
    return next((found for found in entries if found["name"] == name), {"peers": []})


def record(sh, count, name="cam"):
    sh.environment["NAME"] = name
    recorders = [
        sh.start('exec cushare recv "$NAME" /dev/null --device host') for _ in range(count)
    ]
    sh.eventually(lambda: len(entry(sh, name)["peers"]) == count)
    return recorders


def test_top_on_a_terminal_names_a_stopped_reader(sh):
    sh.start(CAMERA.format("cam"))
    healthy, stopped = record(sh, 2)
    screen, terminal = pty.openpty()
    environment = sh.environment | {"TERM": "xterm"}
    environment.pop("NO_COLOR", None)
    top = subprocess.Popen(["cushare", "top"], env=environment, stdout=terminal, stderr=terminal)

    def next_screen():
        assert select.select([screen], [], [], PATIENCE)[0]
        text = b""
        while select.select([screen], [], [], 0.2)[0]:
            text += os.read(screen, 65536)
        return text.decode()

    try:
        assert next_screen().startswith("\033[H\033[J")
        stopped.send_signal(signal.SIGSTOP)
        # It counts updates, which are a second apart, so that a slow machine does not fail it.
        shown = next_screen() + next_screen()
    finally:
        top.kill()
        top.wait()
        os.close(screen)
        os.close(terminal)
    assert re.search(rf"^\* +{stopped.pid} ", shown, re.MULTILINE), shown
    assert re.search(rf'"cam" has waited .* for process {stopped.pid} \(cushare', shown)
    assert not re.search(rf"^\* +{healthy.pid} ", shown, re.MULTILINE)


def test_evict_frees_the_camera_and_the_log_tells_of_it_once(sh):
    sh.start(f"CUSHARE_LOG=warning {CAMERA.format('cam')} 2>log")
    _, stopped = record(sh, 2)
    stopped.send_signal(signal.SIGSTOP)
    sh.eventually(lambda: "stalled" in Path("log").read_text())
    assert f"process {stopped.pid}" in sh("cushare-probe --connect cam --device host").decode()
    assert "no reader to evict in process 1;" in sh("cushare evict cam 1", 1)
    assert "PID" in sh("cushare evict cam", 2)
    published = entry(sh)["published"]
    sh(f"cushare evict cam {stopped.pid}")
    sh.eventually(lambda: entry(sh)["published"] > published + 10)
    stopped.send_signal(signal.SIGCONT)
    assert "evicted" in sh.finish(stopped, 1)

    stall, eviction = Path("log").read_text().splitlines()
    assert re.search(
        rf'warning: "cam": stalled by reader \d \(process {stopped.pid}, cushare', stall
    )
    assert re.search(rf'warning: "cam": evicted reader \d \(process {stopped.pid}, ', eviction)
    logged = datetime.strptime(stall.split()[0], "%Y-%m-%dT%H:%M:%S.%fZ")
    assert abs(logged.replace(tzinfo=timezone.utc).timestamp() - time.time()) < 10 * PATIENCE


SINK = (
    "gst-launch-1.0 -q videotestsrc is-live=true ! video/x-raw,width=64,height=48"
    " ! cusharesink channel=cam readers=0 evict-after-ms=300"
)


@pytest.mark.parametrize("camera", [CAMERA.format("cam") + " --evict-after 0.3", SINK])
def test_a_camera_evicts_by_itself(sh, camera):
    sh.start(camera)
    (stopped,) = record(sh, 1)
    stopped.send_signal(signal.SIGSTOP)
    sh.eventually(lambda: entry(sh)["peers"][0]["state"] == "evicted")
    sh("cushare recv cam /dev/null --frames 10")


@pytest.mark.parametrize("timeout", ["", "--timeout 50"])
def test_send_evicts_at_the_end_too_and_does_not_call_that_success(sh, timeout):
    Path("in").write_bytes(bytes(300_000))
    sending = sh.start(
        f"cushare send cam in --frame-bytes 100k --slots 8 --evict-after 0.2 {timeout}"
    )
    sh.start("cushare recv cam | sleep 100")
    assert "evicted" in sh.finish(sending, 1)


def test_another_pid_namespaces_numbers_are_not_taken_for_ours(sh):
    unshare = "unshare --user --map-current-user --pid --fork"
    if subprocess.run(f"{unshare} true", shell=True, check=False).returncode:
        pytest.skip("this needs to make a PID namespace")
    sh.start(f"{unshare} sh -c '{CAMERA.format('cam')} & cushare recv cam /dev/null; wait'")
    sh.eventually(lambda: entry(sh)["peers"])
    assert [(peer["id"], peer["pid"]) for peer in entry(sh)["peers"]] == [(1, 0)]
    assert b" id 1 " in sh("cushare ls")
    assert "another PID namespace" in sh("cushare evict cam 3", 1)
    sh("cushare evict cam --id 1")
    assert entry(sh)["readers"] == 0


def test_a_stopped_owner_is_listed_by_name(sh):
    owner = sh.start("exec " + CAMERA.format("cam"))
    sh.eventually(lambda: "pid" in entry(sh))
    owner.send_signal(signal.SIGSTOP)
    assert re.search(
        rf"{owner.pid} +cushare.* cam +\(unresponsive\)", sh("cushare ls --timeout 0").decode()
    )
    assert (
        f'cushare_owner_up{{name="cam",owner_pid="{owner.pid}"}} 0'
        in sh("cushare metrics --timeout 0").decode()
    )


@pytest.mark.parametrize(
    ("arguments", "program"),
    [
        ("./detect.py secret", "detect.py"),
        ("-u -X dev -Werror detect.py secret", "detect.py"),
        ("-Bm detect secret", "detect"),
        ("-mdetect secret", "detect"),
        ("-c 'import detect' secret", "python"),
        ("- secret <detect.py", "python"),
    ],
)
def test_python_is_named_for_its_script(sh, arguments, program):
    Path("detect.py").write_text(f"""
import ctypes, time
library = ctypes.CDLL("{BUILD}/lib/libcushare.so")
context, writer = ctypes.c_void_p(), ctypes.c_void_p()
library.cushare_context_create(None, ctypes.byref(context))
library.cushare_writer_create(context, b"cam", None, ctypes.byref(writer))
time.sleep({PATIENCE})
""")
    sh.start(f"python3 {arguments}")
    sh.eventually(lambda: "pid" in entry(sh))
    assert re.fullmatch(program + r"[\d.]*", entry(sh)["program"])


def test_metrics_pass_promtool_whatever_the_names(sh):
    if not shutil.which("promtool"):
        pytest.skip("this needs promtool, from Prometheus")
    name = sh.environment["NAME"] = 'a"b\\c\nd\033[31m é{x="y"}'
    sh.start(CAMERA.format('"$NAME"'))
    _, stopped = record(sh, 2, name)
    ticket = sh("echo x | cushare put - --device host").decode().strip()
    stopped.send_signal(signal.SIGSTOP)
    sh.eventually(lambda: any(peer["stalled_ms"] > 0 for peer in entry(sh, name)["peers"]))
    text = sh("cushare metrics | tee metrics").decode()
    assert b"\033" not in text.encode() + sh("cushare ls") + sh(
        "cushare top --count 1 --interval 1ms"
    )
    sh(f"cushare rm {ticket}")
    assert sh("promtool check metrics <metrics 2>&1") == b""
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#"]
    assert len(dict(samples)) == len(samples)
    stalled = [key for key, value in samples if "stalled_seconds" in key and float(value) > 0]
    assert len(stalled) == 1
    assert f',pid="{stopped.pid}"' in stalled[0]
    assert [value for key, value in samples if "keeper_buffers" in key] == ["1"]


def test_a_profiler_sees_each_frames_ranges(sh):
    injection = BUILD / "tests" / "libnvtx_injection.so"
    if not injection.exists():
        pytest.skip("the library was built without the CUDA toolkit's NVTX header")
    sh.environment["NVTX_INJECTION64_PATH"] = str(injection)
    Path("in").write_bytes(bytes(3000))
    receiving = sh.start("CUSHARE_SIM=import-fails cushare recv cam out 2>reader")
    sh("cushare send cam in --frame-bytes 1000 2>writer")
    sh.finish(receiving)
    expected = {
        "writer": ["acquire cam", "publish cam", "download"],
        "reader": ["wait cam", "upload", "receive cam", "release cam"],
    }
    for side, labels in expected.items():
        lines = Path(side).read_text().splitlines()
        for number in 1, 2, 3:
            assert {f"push|cushare|{label} #{number}|{number}" for label in labels} <= set(lines)
        assert "push|cushare|copy|0" in lines
        assert sum(line.startswith("push|") for line in lines) == lines.count("pop|cushare")
