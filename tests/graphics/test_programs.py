"""The examples and the probe."""

import json
import struct
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RED, GREEN, BLUE, WHITE = b"\xff\0\0", b"\0\xff\0", b"\0\0\xff", b"\xff\xff\xff"


def test_python_reads_the_renderers_frames(machine):
    renderer = machine.start("example-renderer", "scene")
    lines = machine.start(sys.executable, ROOT / "examples/python/pictures.py", "scene").output()
    assert lines.splitlines() == [f"{i} [{i}, 0, 0, 255]" for i in range(1, 61)]
    renderer.output()


def screenshot(path):
    """The screen's pixels as RGB, from the XWD file in which Xvfb keeps them as BGRX."""
    data = path.read_bytes()
    header = struct.unpack(">25I", data[:100])
    screen = data[header[0] + 12 * header[19] :]
    rgb = bytearray(len(screen) // 4 * 3)
    rgb[0::3], rgb[1::3], rgb[2::3] = screen[2::4], screen[1::4], screen[0::4]
    return bytes(rgb)


def quarters(colors, width, height):
    rows = (colors[i] * (width // 2) + colors[i + 1] * (width // 2) for i in (0, 2))
    return b"".join(row * (height // 2) for row in rows)


def test_the_viewer_shows_each_writers_picture(machine, simulated, tmp_path):
    server = machine.start(
        "Xvfb", "-displayfd", 1, "-nolisten", "tcp", "-screen", 0, "640x480x24", "-fbdir", tmp_path
    )
    machine.environment["DISPLAY"] = f":{int(server.stdout.readline())}"
    viewer = machine.start("example-viewer", "camera")
    for colors, width, height in (
        ((RED, GREEN, BLUE, WHITE), 64, 48),
        ((BLUE, RED, WHITE, GREEN), 320, 240),
    ):
        picture = tmp_path / "picture.rgb"
        picture.write_bytes(quarters(colors, width, height))
        machine.start(
            "cushare", "send", "camera", picture, "--video", f"{width}x{height}:rgb"
        ).output()
        deadline = time.monotonic() + 60
        while screenshot(tmp_path / "Xvfb_screen0") != quarters(colors, 640, 480):
            assert viewer.poll() is None, viewer.stderr.read()
            assert time.monotonic() < deadline, "the window never showed the picture"
            time.sleep(0.05)
    server.terminate()
    server.wait()


@pytest.mark.parametrize("name", ["Vulkan", "OpenGL"])
def test_the_probe_says_whether_an_api_gets_device_memory(machine, name):
    report = json.loads(machine.start("cushare-probe", "--json").output())
    (entry,) = (each for each in report["graphics"] if each["api"] == name.lower())
    assert entry["device_memory"] == machine.on_gpu
    assert entry["device"]
    assert machine.on_gpu or f"{name} runs on another GPU, llvmpipe" in entry["reason"]
    assert name in machine.start("cushare-probe").output()
