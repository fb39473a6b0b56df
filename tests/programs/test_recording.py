"""cushare recv and send with --format frames."""

import shutil
import struct
import time
from pathlib import Path

import pytest

FIXTURE = Path(__file__).parents[1] / "formats" / "recording-1.frames"


def records_in(data):
    """Each frame's time, description and data, and whether the end follows."""
    assert data[:16] == b"cushare-frames1\n"
    found, at = [], 16
    while at < len(data):
        kind, described, count, time_ns = struct.unpack_from("<IIQQ", data, at)
        if kind == 2:
            return found, True
        middle = at + 32 + described
        at = middle + count
        found.append((time_ns, data[middle - described : middle], data[middle:at]))
    return found, False


def play(sh, options="", status=0):
    receiving = sh.start("cushare recv a out --format frames")
    errors = sh(f"cushare send a --format frames {options}", status)
    sh.finish(receiving, status)
    return errors, *records_in(Path("out").read_bytes())


def test_version_1_plays_with_its_descriptions_and_times(sh):
    stored, _ = records_in(FIXTURE.read_bytes())
    began = time.monotonic()
    _, played, has_end = play(sh, f"--pace < '{FIXTURE}'")
    assert has_end
    assert [record[1:] for record in played] == [record[1:] for record in stored]
    assert [len(record[2]) for record in played] == [24, 0, 70]
    assert time.monotonic() - began > (stored[-1][0] - stored[0][0]) / 1e9 > 0.2


def test_pictures_are_recorded_and_played(sh):
    Path("in.raw").write_bytes(bytes(range(240)))
    recording = sh.start("cushare recv a video.frames --format frames --frames 3")
    sh("cushare send a in.raw --video 8x5:gray16@25")
    sh.finish(recording)
    viewer = sh.start("cushare recv a --video y4m")
    sh("cushare send a video.frames --format frames")
    header, *pictures = sh.finish(viewer).split(b"FRAME\n")
    assert header.startswith(b"YUV4MPEG2 W8 H5 F25:1")
    assert b"".join(pictures) == bytes(range(240))


@pytest.mark.parametrize(("lost", "whole"), [(1, 3), (32, 3), (33, 2), (110, 2)])
def test_a_truncated_file_gives_its_whole_frames_and_then_an_error(sh, lost, whole):
    Path("cut").write_bytes(FIXTURE.read_bytes()[:-lost])
    errors, played, has_end = play(sh, "cut", 1)
    assert f"truncated, after {whole} whole frames" in errors
    assert (len(played), has_end) == (whole, False)


@pytest.mark.parametrize(
    ("at", "words"), [(0, "no recording"), (14, "later version"), (30, "damaged")]
)
def test_a_wrong_byte_is_named(sh, at, words):
    with open(shutil.copy(FIXTURE, "bad"), "r+b") as file:
        file.seek(at)
        file.write(b"9")
    assert words in sh("cushare send a bad --format frames --readers 0", 1)
