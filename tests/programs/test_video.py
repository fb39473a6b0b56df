"""Video through the command line and the GStreamer elements, beside FFmpeg and gst-launch-1.0."""

import hashlib
import json
import re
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
    "rgb0": "RGBx", "bgr0": "BGRx", "yuv420p12le": "I420_12LE", "yuv422p10le": "I422_10LE",
    "yuv422p12le": "I422_12LE", "yuv444p10le": "Y444_10LE", "yuv444p12le": "Y444_12LE",
    "yuv444p16le": "Y444_16LE", "yuv411p": "Y41B",
}  # fmt: skip
# All that FFmpeg writes as y4m.
Y4M_FORMATS = [
    *(f"yuv{kind}p{bits}le" for kind in (420, 422, 444) for bits in (9, 10, 12, 14, 16)),
    *(f"yuv{full}{kind}p" for kind in (420, 422, 444) for full in ("", "j")),
    *(f"gray{bits}le" for bits in (9, 10, 12, 16)),
    *("gray", "yuv411p", "yuva444p"),
]
STORED = Path(__file__).parents[1] / "formats" / "tags-1.2.frames"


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


def as_y4m(sh, sender):
    return through(sh, sender, "cushare recv a --video y4m --device host")


def y4m_until_change(sh, sender):
    """Gives what was written, and the error. The sender may be done before the reader fails."""
    receiving = sh.start("cushare recv a out.y4m --video y4m --follow --device host")
    sending = sh.start(sender)
    errors = sh.finish(receiving, 1)
    sh.kill(sending)
    return Path("out.y4m").read_bytes(), errors


def two_y4ms(first, second, line="FRAME"):
    Path("1.y4m").write_text(f"YUV4MPEG2 W2 H2 {first}\nFRAME\nabcdef")
    Path("2.y4m").write_text(f"YUV4MPEG2 W2 H2 {second}\n{line}\nghijkl")
    return "cushare send a 1.y4m --video y4m; cushare send a 2.y4m --video y4m"


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ("F25:1", "F30:1", "rate"),
        ("F25:1", "F0:0", "rate"),
        ("A1:1", "A2:1", "pixel aspect"),
        ("Ip", "It", "field order"),
        ("It", "Ib", "field order"),
        ("Im", "I?", "field order"),
        ("C420jpeg", "C420mpeg2", "chroma siting"),
        ("XCOLORRANGE=LIMITED", "XCOLORRANGE=FULL", "range"),
        ("Ip", "Ip XCOLORRANGE=FULL", "range"),
    ],
)
def test_a_y4m_ends_where_its_header_would_be_wrong(sh, first, second, words):
    got, errors = y4m_until_change(sh, two_y4ms(first, second))
    assert f"changed their {words}" in errors
    assert got == Path("1.y4m").read_bytes()


def test_a_y4m_ends_where_the_matrix_changes(sh):
    sender = "; ".join(
        f"{GST} videotestsrc num-buffers=1 ! video/x-raw,format=I420,width=8,height=8,"
        f"colorimetry={color} ! cusharesink channel=a"
        for color in ("bt601", "bt709")
    )
    got, errors = y4m_until_change(sh, sender)
    assert "changed their colour" in errors
    assert got.count(b"FRAME") == 1


@pytest.mark.parametrize(
    ("first", "second", "given", "written"),
    [
        ("F25:1 A1:1 Xa", "F50:2 A2:2 Xb", "FRAME Xc", "FRAME Xc"),
        ("F0:0", "F25:1 A2:1 It", "FRAME", "FRAME"),
        ("Im", "Ib", "FRAME", "FRAME Ibii"),
        ("It", "Im", "FRAME Itii", "FRAME"),
    ],
)
def test_a_y4m_goes_on_while_its_header_is_true(sh, first, second, given, written):
    receiver = "cushare recv a --video y4m --follow --frames 2"
    got = through(sh, two_y4ms(first, second, given), receiver)
    assert got == Path("1.y4m").read_bytes() + f"{written}\nghijkl".encode()


def test_a_followed_writer_starts_when_the_last_picture_is_over(sh):
    sender = "printf ab | cushare send a --video 1x1:gray@1/600"
    viewer = "cusharesrc channel=a follow=true num-buffers=4 ! fakesink silent=false"
    log = through(sh, f"{sender}; {sender}", f"gst-launch-1.0 -v {viewer}").decode()
    assert re.findall(r"pts: 0:(\d)", log) == ["0", "1", "2", "3"]


def caps_from(sh, sender):
    log = through(sh, sender, "gst-launch-1.0 -v cusharesrc channel=a ! fakesink").decode()
    return [line for line in log.splitlines() if "GstPad:src: caps" in line]


def has_short_rows(pixels):
    return pixels.startswith(("yuv420p", "yuv422p")) and pixels.endswith("le")


def test_every_y4m_format_from_ffmpeg_comes_back_equal(sh):
    outputs = (
        f"-frames:v 2 -strict -1 -pix_fmt {pixels} -s {66 if has_short_rows(pixels) else 67}x45 "
        f"{pixels}.y4m"
        for pixels in Y4M_FORMATS
    )
    sh(f"{FFMPEG} -f lavfi -i testsrc=size=67x45,setfield=tff {' '.join(outputs)}")
    assert len(Y4M_FORMATS) == 28
    for pixels in Y4M_FORMATS:
        got = as_y4m(sh, f"cushare send a {pixels}.y4m --video y4m --device host")
        assert got == Path(f"{pixels}.y4m").read_bytes(), pixels


@pytest.mark.parametrize(("pixels", "count"), [("yuv420p10le", 1), ("yuv422p16le", 3)])
def test_rows_that_ffmpeg_cuts_short_are_named_and_the_remedy_works(sh, pixels, count):
    sh(f"{source('67x45', pixels, count)} -f rawvideo in.raw")
    raw = Path("in.raw").read_bytes()
    # This is what FFmpeg 5.1 writes, and cannot read itself.
    lost = 2 * (23 if "420" in pixels else 45)
    Path("short.y4m").write_bytes(
        f"YUV4MPEG2 W67 H45 F30:1 C{pixels[3:-2]}\n".encode()
        + (b"FRAME\n" + raw[: len(raw) // count - lost]) * count
    )
    errors = sh("cushare send a short.y4m --video y4m --readers 0", 1)
    assert "Sent 0 frames" in errors
    remedy = errors[errors.index("--video") :].strip()
    Path("whole.y4m").write_bytes(as_y4m(sh, f"cushare send a in.raw {remedy}"))
    assert sh(f"{FFMPEG} -i whole.y4m -f rawvideo -") == raw
    assert as_y4m(sh, "cushare send a whole.y4m --video y4m") == Path("whole.y4m").read_bytes()


@pytest.mark.parametrize(
    ("tags", "frames"),
    [
        ("", ["", ""]),
        (" F0:0 I? A0:0 C420", ["", " Xnote=b"]),
        (" F30000:1001 Im A128:117 C420paldv XCOLORRANGE=FULL", [" Itii", " I1pp", " IBii Xa"]),
        (" C420mpeg2 Ib F50:2 XLENGTH=2 X" + "é" * 1000, ["", ""]),
    ],
    ids=["none", "unknown", "mixed", "long"],
)
def test_y4m_tags_come_back_as_they_were_even_from_a_recording(sh, tags, frames):
    video = f"YUV4MPEG2 W2 H2{tags}\n" + "".join(f"FRAME{own}\nabcdef" for own in frames)
    Path("in.y4m").write_bytes(video.encode())
    through(sh, "cushare send a in.y4m --video y4m", "cushare recv a kept --format frames")
    assert as_y4m(sh, "cushare send a kept --format frames") == video.encode()


def test_stored_tags_and_caps_are_read(sh):
    """The recording has a picture from a y4m, and then one from cusharesink."""
    player = f"cushare send a '{STORED}' --format frames"
    assert y4m_until_change(sh, player)[0] == (
        b"YUV4MPEG2 W2 H2 F25:1 Im A0:0 C420paldv Xmine\nFRAME Itii\nabcdef"
    )
    first, second = caps_from(sh, player)
    assert "interlace-mode=(string)mixed" in first
    assert "content-light-level=(string)1000:400" in second


def test_tags_and_caps_that_no_longer_fit_their_picture_give_way(sh):
    stale = STORED.read_bytes().replace(b"W2 H2", b"W4 H4").replace(b"h=(int)2", b"h=(int)4")
    Path("stale").write_bytes(stale)
    player = "cushare send a stale --format frames"
    got, _ = y4m_until_change(sh, player)
    assert got == b"YUV4MPEG2 W2 H2 F25:1 A0:0 C420paldv\nFRAME\nabcdef"
    last = caps_from(sh, player)[-1]
    assert "width=(int)2," in last
    assert "content-light-level=(string)1000:400" in last


@pytest.mark.parametrize(
    ("changes", "kept"),
    [
        ({b"width=(int)8": b"width=(int)4", b"height=(int)8": b"height=(int)4"}, "light views own"),
        ({b"width=(int)8": b"width=(int)4"}, "light own"),
        ({b"bt2100-pq": b"smpte240m"}, "views own"),
    ],
    ids=["scaled", "cropped", "recoloured"],
)
def test_a_changed_picture_keeps_the_caps_fields_that_are_still_true(sh, changes, kept):
    caps = (
        "video/x-raw,format=I420,width=8,height=8,framerate=25/1,colorimetry=bt2100-pq,own=1,"
        "content-light-level='(string)1000:400',multiview-mode=side-by-side"
    )
    sender = f"head -c 96 /dev/zero | {GST} fdsrc ! {caps} ! cusharesink channel=a"
    through(sh, sender, "cushare recv a kept --format frames")
    recording = Path("kept").read_bytes()
    for old, new in changes.items():
        recording = recording.replace(old, new)
    Path("kept").write_bytes(recording)
    (got,) = caps_from(sh, "cushare send a kept --format frames")
    assert "width=(int)8, height=(int)8" in got
    assert "bt2100-pq" in got
    fields = {"light": "1000:400", "views": "side-by-side", "own": "own=(int)1"}
    assert [name for name, text in fields.items() if text in got] == kept.split()


@pytest.mark.parametrize(
    ("spec", "count", "tags"),
    [
        ("nv12", 6, "F0:0 A0:0"),
        ("yuvj420p@25", 6, "F25:1 A0:0 XCOLORRANGE=FULL"),
        ("YUVJ411P", 8, "F0:0 A0:0 C411 XCOLORRANGE=FULL"),
        ("p016", 12, "F0:0 A0:0 C420p16"),
    ],
)
def test_raw_video_gets_no_tag_that_it_did_not_have(sh, spec, count, tags):
    got = as_y4m(sh, f"head -c {count} /dev/zero | cushare send a --video 2x2:{spec}")
    assert got == f"YUV4MPEG2 W2 H2 {tags}\nFRAME\n".encode() + bytes(count)


def test_an_old_y4m_names_its_format_in_an_x_tag(sh):
    sender = r"printf 'YUV4MPEG2 W2 H2 XYSCSS=422\nFRAME\nabcdefgh' | cushare send a --video y4m"
    assert through(sh, sender, "cushare recv a --video raw") == b"abcdefgh"


@pytest.mark.parametrize(
    ("tags", "present", "absent"),
    [
        ("Ip", ["progressive"], ["colorimetry", "chroma-site"]),
        ("Im C420mpeg2 XCOLORRANGE=FULL", ["mixed", ")mpeg2", "colorimetry=(string)1:4:0:0"], []),
    ],
)
def test_caps_say_what_the_y4m_said_and_do_not_change(sh, tags, present, absent):
    video = f"YUV4MPEG2 W2 H2 {tags}\nFRAME Itii\nabcdefFRAME I1pp\nabcdefFRAME Ibii\nabcdef"
    Path("in.y4m").write_text(video)
    (caps,) = caps_from(sh, "cushare send a in.y4m --video y4m")
    assert [word for word in present + absent if word in caps] == present


@pytest.mark.parametrize(
    ("caps", "tags"),
    [
        ("interlace-mode=mixed", "A0:0"),
        ("chroma-site=dv,colorimetry=bt601", "Ip A0:0 C420paldv XCOLORRANGE=LIMITED"),
    ],
)
def test_y4m_says_what_the_caps_said(sh, caps, tags):
    sender = (
        f"head -c 96 /dev/zero | {GST} fdsrc "
        f"! video/x-raw,format=I420,width=8,height=8,framerate=25/1,{caps} ! cusharesink channel=a"
    )
    assert as_y4m(sh, sender).startswith(f"YUV4MPEG2 W8 H8 F25:1 {tags}\n".encode())


def test_a_format_that_gstreamer_lacks_is_named(sh):
    receiving = sh.start(f"{GST} cusharesrc channel=a ! fakesink")
    sh.start("cushare send a /dev/zero --video 2x2:yuv420p9le")
    assert "cannot hold the 2x2:i420_9 pictures" in sh.finish(receiving, 1)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_file_that_is_sent_at_full_speed_keeps_its_length(sh, is_recorded):
    sh(f"{source('64x48', 'yuv420p', 60)} in.y4m")
    sender = "cushare send a in.y4m --video y4m"
    if is_recorded:
        through(sh, sender, "cushare recv a kept --format frames")
        sender = "cushare send a kept --format frames"
    muxer = "jpegenc ! matroskamux ! filesink location=out.mkv"
    through(sh, sender, f"{GST} cusharesrc channel=a ! {muxer}")
    seconds = sh("ffprobe -v error -show_entries format=duration -of csv=p=0 out.mkv")
    assert float(seconds) == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("upstream", ["videotestsrc num-buffers=0", "filesrc location=/dev/null"])
def test_a_sink_that_had_no_pictures_ends_its_source(sh, upstream):
    sender = sh.start(f"{GST} {upstream} ! cusharesink channel=a")
    assert sh(f"{GST} cusharesrc channel=a ! fdsink") == b""
    sh.finish(sender)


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
        ("cushare send a /dev/null --video y4m --readers 0", 1, "is empty"),
        ("cushare send a /dev/null --format frames --readers 0", 1, "is empty"),
        ("echo cushare-frames1 | cushare send a --video y4m --readers 0", 1, "--format frames"),
        ("echo YUV4MPEG2 W8 H8 | cushare send a --format frames --readers 0", 1, "--video y4m"),
        (
            r"printf 'YUV4MPEG2 W1 H1\nFRAME\n%s' abc def | cushare send a --video y4m --readers 0",
            1,
            "a second y4m starts after picture 1",
        ),
        ("echo RIFF | cushare send a --video y4m --readers 0", 1, "not y4m"),
        ("echo YUV4MPEG2 W8 H8 C410 | cushare send a --video y4m --readers 0", 1, "C410"),
        ("printf 'YUV4MPEG2 W8 H8 X%05000d' | cushare send a --video y4m --readers 0", 1, "X tags"),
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
