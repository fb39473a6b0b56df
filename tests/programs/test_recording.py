"""cushare recv and send with --format frames."""

import array
import fcntl
import shutil
import signal
import struct
import termios
import time
from itertools import pairwise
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
    ("at", "words"), [(0, "no recording"), (14, "later version"), (30, "damaged at byte 16")]
)
def test_a_wrong_byte_is_named(sh, at, words):
    with open(shutil.copy(FIXTURE, "bad"), "r+b") as file:
        file.seek(at)
        file.write(b"9")
    assert words in sh("cushare send a bad --format frames --readers 0", 1)


def recording_of(*times):
    def record(*fields):
        head, checksum = struct.pack("<IIQQ", *fields), 0xCBF29CE484222325
        for byte in head:
            checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
        return head + struct.pack("<Q", checksum)

    frames = b"".join(record(1, 0, 1, time_ns) + b"x" for time_ns in times)
    return b"cushare-frames1\n" + frames + record(2, 0, 0, 0)


def steps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def captures_in(records):
    """A description ends with its image."""
    return [
        struct.unpack_from("<Q", described, len(described) - 144)[0] for _, described, _ in records
    ]


def record_pictures(sh, sender, options=""):
    recording = sh.start(f"cushare recv a day --format frames {options}")
    sh(sender)
    sh.finish(recording)
    records, has_end = records_in(Path("day").read_bytes())
    assert has_end
    return records


def test_neither_haste_nor_a_stall_moves_a_capture_time(sh):
    stalling = "(printf abc; sleep 0.2; printf def) | cushare send a --video 1x1:gray@30000/1001"
    due = [number * 1001 * 10**9 // 30000 for number in range(6)]
    records = record_pictures(sh, stalling)
    assert steps(captures_in(records)) == steps(time_ns for time_ns, _, _ in records) == steps(due)
    _, played, _ = play(sh, "day")
    assert steps(captures_in(played)) == steps(due)


def test_a_video_that_comes_too_fast_is_recorded_at_its_own_rate(sh):
    minutes = "printf abc | cushare send a --video 1x1:gray@1/600"
    records = record_pictures(sh, f"{minutes}; {minutes}", "--follow --frames 6")
    assert steps(time_ns for time_ns, _, _ in records) == [600 * 10**9] * 5


def test_pace_keeps_the_length_of_merged_sources(sh):
    """One source is an hour behind, so a player that added up the steps would never end."""
    times = [3600 * 10**9 * is_ahead + n * 10**8 for n in range(3) for is_ahead in (1, 0)]
    Path("merged").write_bytes(recording_of(*times))
    began = time.monotonic()
    _, played, _ = play(sh, "merged --pace")
    assert len(played) == 6
    assert time.monotonic() - began > 0.2


def test_recordings_that_were_joined_play_in_turn(sh):
    Path("joined").write_bytes(recording_of(5, 6) + recording_of() + recording_of(10**15))
    _, played, has_end = play(sh, "joined --pace")
    assert (len(played), has_end) == (3, True)


@pytest.mark.parametrize(("lost", "whole"), [(0, 3), (1, 3), (32, 3), (33, 2), (110, 2)])
def test_recording_again_adds_to_the_whole_frames(sh, lost, whole):
    old = FIXTURE.read_bytes()
    Path("day").write_bytes(old[: len(old) - lost])
    records = record_pictures(sh, "printf ab | cushare send a --video 1x1:gray@25")
    assert records[:whole] == records_in(old)[0][:whole]
    assert [data for _, _, data in records[whole:]] == [b"a", b"b"]
    assert records[whole][0] - records[whole - 1][0] == 40_000_000
    assert captures_in(records[whole:]) == [time_ns for time_ns, _, _ in records[whole:]]
    assert len(play(sh, "day")[1]) == whole + 2


def test_recording_again_adds_to_the_last_of_joined_recordings(sh):
    Path("day").write_bytes(recording_of(1) + recording_of(2))
    recording = sh.start("cushare recv a day --format frames")
    sh("printf a | cushare send a")
    sh.finish(recording)
    assert [data for _, _, data in play(sh, "day")[1]] == [b"x", b"x", b"a"]


@pytest.mark.parametrize("output", ["day", ">> day"])
@pytest.mark.parametrize(
    "old", [b"c", bytes(5000), b"cusXare" + recording_of(1)[7:]], ids=["short", "zeros", "start"]
)
def test_a_file_that_is_no_recording_is_left_alone(sh, old, output):
    Path("day").write_bytes(old)
    assert "name another file" in sh(f"cushare recv a --format frames {output}", 1)
    assert Path("day").read_bytes() == old


@pytest.mark.parametrize("form", ["", "--format bytes", "--video raw", "--video y4m"])
def test_no_other_format_replaces_a_recording(sh, form):
    shutil.copy(FIXTURE, "day")
    assert "--format frames" in sh(f"cushare recv a day {form}", 1)
    assert Path("day").read_bytes() == FIXTURE.read_bytes()


def pictures(sh, text="aaaa" * 16 + "bbbb" * 16, rate=25):
    """A recording with 64 letters in each picture."""
    record_pictures(sh, f"printf {text} | cushare send a --video 8x8:gray@{rate}")
    recording = Path("day").read_bytes()
    Path("day").unlink()
    return recording


def played_bytes(sh, status=0, sender="cushare send a day --format frames"):
    receiving = sh.start("cushare recv a got")
    errors = sh(sender, status)
    sh.finish(receiving, status)
    return Path("got").read_bytes(), errors


@pytest.mark.parametrize("sender", ["cushare send a day", "cat day | cushare send a"])
def test_a_frame_that_another_recording_fills_up_is_never_played(sh, sender):
    whole = pictures(sh)
    frame_bytes = (len(whole) - 48) // 2
    for lost in (1, 15, 16, 17, 48, 64, 70, 200, frame_bytes - 8):
        cut = whole[: -32 - lost]
        Path("day").write_bytes(cut + whole)
        got, errors = played_bytes(sh, 1, f"{sender} --format frames")
        assert got == b"a" * 64, lost
        assert f"tail -c +{len(cut) + 1}`" in errors, lost


def test_a_cut_between_frames_plays_on_into_the_next_recording(sh):
    Path("day").write_bytes(recording_of(1, 2)[:-32] + recording_of()[:-32] + recording_of(3))
    assert played_bytes(sh)[0] == b"xxx"
    through = sh.start("cushare recv a day --format frames")
    sh("printf a | cushare send a")
    sh.finish(through)
    assert played_bytes(sh)[0] == b"xxxa"


@pytest.mark.parametrize("size", [16, 100, 4096])
def test_a_recording_may_be_the_data_of_another(sh, size):
    record_pictures(sh, f"cushare send a '{FIXTURE}' --frame-bytes {size}")
    assert played_bytes(sh)[0] == FIXTURE.read_bytes()


def test_a_short_recording_inside_a_cut_frame_is_not_erased(sh):
    old = pictures(sh)[:-232] + recording_of(1)
    Path("day").write_bytes(old)
    assert "name another file" in sh("cushare recv a day --format frames", 1)
    assert Path("day").read_bytes() == old


@pytest.mark.parametrize(
    ("lost", "zeros", "output", "kept"),
    [
        (0, 0, ">> day", b"ab"),
        (32, 0, ">> day", b"ab"),
        (40, 0, ">> day", b"a"),
        (0, 4096, "day", b"ab"),
        (20, 4096, "day", b"ab"),
        (32, 100_000, ">> day", b"ab"),
        (40, 4096, "day", b"a"),
        (196, 164, "day", b"a"),
    ],
)
def test_a_restart_keeps_the_whole_frames_before_a_cut_or_zeros(sh, lost, zeros, output, kept):
    whole = pictures(sh)
    Path("day").write_bytes(whole[: len(whole) - lost] + bytes(zeros))
    expected = b"".join(bytes([letter]) * 64 for letter in kept)
    assert played_bytes(sh, int(lost > 0))[0] == expected
    recording = sh.start(f"cushare recv a --format frames {output}")
    sh("printf new | cushare send a")
    sh.finish(recording)
    assert played_bytes(sh)[0] == expected + b"new"


def test_the_gap_before_new_frames_is_the_last_old_frames_duration(sh):
    Path("day").write_bytes(pictures(sh, rate=1))
    fast, slow = (f"printf ab | cushare send a --video 1x1:gray@{rate}" for rate in (25, "1/600"))
    record_pictures(sh, fast)
    records = record_pictures(sh, f"{slow}; {fast}", "--follow --frames 4")
    milliseconds = [step // 10**6 for step in steps(time_ns for time_ns, _, _ in records)]
    assert milliseconds == [1000, 1000, 40, 40, 600_000, 600_000, 40]


def test_a_follower_that_is_stopped_names_its_last_transport(sh):
    follower = sh.start("exec cushare recv a out --follow --device host")
    sh("printf a | cushare send a --device host")
    follower.terminate()
    assert " over host" in sh.finish(follower, -signal.SIGTERM)


@pytest.mark.parametrize("at", [14, 30, FIXTURE.stat().st_size])
def test_a_recording_that_cannot_be_added_to_is_left_alone(sh, at):
    old = FIXTURE.read_bytes()
    old = old[:at] + b"9" + old[at + 1 :]
    Path("day").write_bytes(old)
    assert "name another file" in sh("cushare recv a day --format frames", 1)
    assert Path("day").read_bytes() == old


def start_recorder(sh, operands):
    sh.start("cushare send a /dev/zero --video 3000x2000:gray@25 --pace")
    return sh.start(f"exec env --default-signal=INT cushare recv a {operands}")


def has_data(path):
    return lambda: Path(path).exists() and Path(path).stat().st_size > 0


def unread_bytes(pipe):
    count = array.array("i", [0])
    fcntl.ioctl(pipe, termios.FIONREAD, count)
    return count[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_recording_cleanly_and_a_second_recorder_is_refused(sh, number):
    recorder = start_recorder(sh, "day --format frames")
    sh.eventually(has_data("day"))
    assert "another process is recording" in sh("cushare recv b day --format frames", 1)
    assert "another process is recording" in sh("cushare recv b --format frames >> day", 1)
    recorder.send_signal(number)
    sh.finish(recorder, -number)
    records, has_end = records_in(Path("day").read_bytes())
    assert has_end
    assert {len(data) for _, _, data in records} == {6_000_000}


@pytest.mark.parametrize(
    "form", ["--format frames", "--format frames --device host", "--video raw"]
)
def test_a_signal_in_the_middle_of_a_frame_lets_it_be_finished(sh, form):
    recorder = start_recorder(sh, form)
    sh.eventually(lambda: unread_bytes(recorder.stdout) > 4096)
    recorder.terminate()
    output, _ = recorder.communicate()
    assert recorder.returncode == -signal.SIGTERM
    if "frames" in form:
        ((_, _, output),), has_end = records_in(output)
        assert has_end
    assert len(output) == 6_000_000


def test_a_pipe_that_nobody_reads_does_not_keep_a_recorder_from_ending(sh):
    recorder = start_recorder(sh, "--format frames")
    sh.eventually(lambda: unread_bytes(recorder.stdout) > 4096)
    recorder.terminate()
    assert recorder.wait(60) == -signal.SIGTERM
    recorder.communicate()
