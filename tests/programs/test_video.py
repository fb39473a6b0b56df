"""Video through the command line and the GStreamer elements, beside FFmpeg and gst-launch-1.0."""

import hashlib
import json
from pathlib import Path

import pytest

FFMPEG = "ffmpeg -v error -nostdin"
GST = "gst-launch-1.0 -q"
# FFmpeg's name, and GStreamer's.
FORMATS = {
    "nv12": "NV12", "nv21": "NV21", "p010le": "P010_10LE", "p016le": "P016_LE", "yuv420p": "I420",
    "yuv420p10le": "I420_10LE", "yuv422p": "Y42B", "yuv444p": "Y444", "yuyv422": "YUY2",
    "uyvy422": "UYVY", "gray": "GRAY8", "gray16le": "GRAY16_LE", "rgb24": "RGB", "bgr24": "BGR",
    "rgba": "RGBA", "bgra": "BGRA",
    "rgb0": "RGBx", "bgr0": "BGRx",
}  # fmt: skip


def source(size, pixels, count=5):
    return f"{FFMPEG} -f lavfi -i testsrc=size={size}:rate=30 -frames:v {count} -pix_fmt {pixels}"


def through(sh, sender, receiver):
    receiving = sh.start(receiver)
    sh(sender)
    return sh.finish(receiving)


@pytest.mark.parametrize("pixels", FORMATS)
def test_every_format_passes_both_tools_at_an_odd_size(sh, pixels):
    sh(f"{source('67x45', pixels)} -f rawvideo in.raw")
    relay = sh.start(
        f"{GST} cusharesrc channel=a "
        f"! video/x-raw,format={FORMATS[pixels]},width=67,framerate=30/1 "
        "! queue ! cusharesink channel=b sync=false"
    )
    got = through(
        sh, f"cushare send a in.raw --video 67x45:{pixels}@30", "cushare recv b --video raw"
    )
    sh.finish(relay)
    assert got == Path("in.raw").read_bytes()


@pytest.mark.parametrize("pixels", FORMATS)
def test_gstreamer_and_ffmpeg_agree_on_each_layout(sh, pixels):
    caps = f"video/x-raw,format={FORMATS[pixels]},width=64,height=48"
    made = f"{GST} videotestsrc num-buffers=5 pattern=ball ! {caps}"
    sh(f"{made} ! filesink location=in.raw")
    got = through(
        sh, f"{made} ! cusharesink channel=a sync=false", "cushare recv a --video raw --device host"
    )
    assert got == Path("in.raw").read_bytes()


@pytest.mark.parametrize(
    "pixels", ["yuv420p", "yuv420p10le", "yuv422p", "yuv444p", "gray", "gray16le"]
)
def test_y4m_from_ffmpeg_comes_back_equal(sh, pixels):
    size = "66x45" if "10" in pixels else "67x45"
    sh(f"{source(size, pixels)} -strict -1 -vf setsar=4/3,setfield=tff in.y4m")
    Path("out.y4m").write_bytes(
        through(sh, "cushare send a --video y4m < in.y4m", "cushare recv a --video y4m")
    )
    before, after = (sh(f"{FFMPEG} -i {name}.y4m -f framemd5 -") for name in ("in", "out"))
    assert after == before


@pytest.mark.parametrize(
    ("pixels", "planar"),
    [
        ("nv12", "yuv420p"),
        ("nv21", "yuv420p"),
        ("yuyv422", "yuv422p"),
        ("uyvy422", "yuv422p"),
        ("p010le", "yuv420p10le"),
    ],
)
def test_y4m_output_makes_other_layouts_planar(sh, pixels, planar):
    sh(f"{source('64x48', pixels)} -f rawvideo in.raw")
    viewer = f"cushare recv a --video y4m | {FFMPEG} -i - -f rawvideo -"
    expected = sh(
        f"{FFMPEG} -f rawvideo -pix_fmt {pixels} -s 64x48 -i in.raw -pix_fmt {planar} -f rawvideo -"
    )
    assert through(sh, f"cushare send a in.raw --video 64x48:{pixels}@29.97", viewer) == expected


def test_y4m_from_gstreamer_is_read(sh):
    made = f"{GST} videotestsrc num-buffers=5 ! video/x-raw,format=I420,width=64,height=48"
    got = through(
        sh, f"{made} ! y4menc ! fdsink | cushare send a --video y4m", "cushare recv a --video raw"
    )
    assert got == sh(f"{made} ! fdsink")


@pytest.mark.parametrize("is_element", [False, True])
def test_fifty_late_viewers_get_whole_pictures_and_a_stalled_one_delays_nobody(sh, is_element):
    picture_bytes = 320 * 180 * 3 // 2
    sh(f"{source('320x180', 'nv12', 100)} -f rawvideo in.raw")
    data = Path("in.raw").read_bytes()
    numbers = {
        hashlib.md5(data[n * picture_bytes :][:picture_bytes]).digest(): n for n in range(100)
    }
    sender = (
        f"{GST} fdsrc blocksize=100000 ! rawvideoparse format=nv12 width=320 height=180 "
        "framerate=200/1 ! cusharesink channel=live readers=0"
        if is_element
        else "cushare send live --video 320x180:nv12@200 --pace --readers 0"
    )
    live = sh.start(f"while cat in.raw; do :; done | {sender}")
    sh.start("cushare recv live --latest --video y4m | sleep 600")
    for viewer in range(50):
        is_latest = viewer % 2
        got = sh(
            f"{GST} cusharesrc channel=live num-buffers=3 latest={is_latest} ! fdsink sync=false"
            if viewer % 5 == 0
            else "cushare recv live --frames 3 --video raw" + " --latest" * is_latest
        )
        first, *rest = (
            numbers[hashlib.md5(got[n * picture_bytes :][:picture_bytes]).digest()]
            for n in range(3)
        )
        assert is_latest or rest == [(first + 1) % 100, (first + 2) % 100]
    assert json.loads(sh("cushare ls --json"))["entries"][0]["image"] == "320x180:nv12"
    assert live.poll() is None


@pytest.mark.parametrize(
    "downstream",
    [
        "fakesink",
        "videoconvert ! fakesink",
        "queue ! fakesink sync=true",
        "videorate ! video/x-raw,framerate=50/1 ! fakesink",
        "queue min-threshold-buffers=8 ! fakesink async=false",
        "tee name=t ! queue ! fakesink async=false t. ! queue ! fakesink async=false",
    ],
)
@pytest.mark.parametrize("limit", ["", "--timeout 1000"])
def test_send_ends_into_a_pipeline_that_keeps_its_last_pictures(sh, downstream, limit):
    Path("in.raw").write_bytes(bytes(64 * 48 * 3 // 2 * 5))
    through(
        sh,
        f"cushare send a in.raw --video 64x48:i420@25 --device host {limit}",
        f"{GST} cusharesrc channel=a ! {downstream}",
    )


def test_a_partial_picture_fails_both_sides_after_the_whole_ones(sh):
    receiving = sh.start("cushare recv a out.raw --video raw")
    assert "partial" in sh("head -c 250 /dev/zero | cushare send a --video 10x10:gray8", 1)
    assert "incomplete" in sh.finish(receiving, 1)
    assert Path("out.raw").stat().st_size == 200


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cushare send a --video 10x10", 2, "1920x1080:nv12"),
        ("cushare send a --video 10x10:nv13", 2, "pixel format"),
        ("cushare send a --video 10x10:rgb --format frames", 2, "not both"),
        ("cushare send a --pace", 2, "--video"),
        ("cushare recv a --video mp4", 2, "raw or y4m"),
        ("echo RIFF | cushare send a --video y4m --readers 0", 1, "not y4m"),
        ("echo YUV4MPEG2 W8 H8 C411 | cushare send a --video y4m --readers 0", 1, "C411"),
        ("echo YUV4MPEG2 W8 | cushare send a --video y4m --readers 0", 1, "8x0"),
    ],
)
def test_wrong_input_is_named(sh, line, status, words):
    assert words in " ".join(sh(line, status).split())


def test_a_killed_writer_is_an_error_on_the_bus_unless_it_is_followed(sh):
    writer = (
        f"{GST} videotestsrc is-live=true ! video/x-raw,width=64,height=48 ! cusharesink channel=a"
    )
    first = sh.start(f"{writer} readers=3")
    plain = sh.start(f"{GST} cusharesrc channel=a ! fakesink")
    followers = {
        "one": f"{GST} cusharesrc channel=a follow=true "
        "! filesink location=one buffer-mode=unbuffered",
        "two": "cushare recv a two --follow --video raw",
    }
    for line in followers.values():
        sh.start(line)

    def await_more_than(sizes):
        sh.eventually(
            lambda: all(Path(n).exists() and Path(n).stat().st_size > sizes[n] for n in followers)
        )

    await_more_than(dict.fromkeys(followers, 0))
    sh.kill(first)
    assert "PEER_LOST" in sh.finish(plain, 1)
    sizes = {name: Path(name).stat().st_size + 200_000 for name in followers}
    sh.start(writer)
    await_more_than(sizes)
