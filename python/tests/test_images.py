import dataclasses

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, on_host


def test_planes_and_every_field_arrive(device):
    luma, chroma = np.arange(15, dtype=np.uint8).reshape(3, 5), np.full((2, 3, 2), 7, np.uint8)
    image = cushare.Image(
        "nv12",
        5,
        3,
        color=cushare.Color(1, 2, 13, 9, 1),
        capture_ns=2**40,
        duration_ns=5,
        rate=(30000, 1001),
        aspect=(4, 3),
        bottom_up=True,
        first_field="bottom",
        interlacing="mixed",
    )
    with channel(device) as (writer, reader):
        for value in ([luma, chroma], np.concatenate([luma.ravel(), chroma.ravel()])):
            writer.send(value, image=image, metadata=b"mine")
            with reader.receive_frame(PATIENCE) as frame:
                assert dataclasses.replace(frame.image, planes=()) == image
                assert [on_host(plane).tolist() for plane in frame.value] == [
                    luma.tolist(),
                    chroma.tolist(),
                ]
                assert frame.metadata == b"mine"
        writer.send(luma)
        assert reader.receive_frame(PATIENCE).image is None


def test_ffmpegs_full_range_names_keep_their_range():
    image = cushare.Image("yuvj422p", 4, 2, interlacing="unknown")
    with channel() as (writer, reader):
        writer.send(np.zeros(16, np.uint8), image=image)
        got = reader.receive_frame(PATIENCE).image
    assert (got.format, got.color, got.interlacing) == ("i422", cushare.Color(range=2), "unknown")


def test_a_padded_picture_is_filled_in_place():
    image = cushare.Image("rgb24", 3, 2).layout(64)
    assert (image.format, image.planes, image.nbytes) == ("rgb", (cushare.Plane(0, 64, 9, 2),), 128)
    with channel(arrays="numpy") as (writer, reader):
        with writer.acquire(image) as frame:
            np.asarray(frame)[:] = [1, 2, 3]
        pixels = reader.receive_frame(PATIENCE).value
        assert (pixels.strides, pixels.tolist()) == ((64, 3, 1), [[[1, 2, 3]] * 3] * 2)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (cushare.Image("i420", 5, 3), "27 bytes"),
        (cushare.Image("gray8", 5, 3, (cushare.Plane(0, 16),)), "needs 37 bytes"),
        (cushare.Image("gray8", 5, 3, (cushare.Plane(0, 4),)), "pitch"),
        (cushare.Image("nv13", 4, 4), "not a pixel format"),
        (cushare.Image("nv12", -4, 4), "out of range"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(image, words):
    with channel(slots=1) as (writer, _):
        with pytest.raises(cushare.InvalidArgumentError, match=words):
            writer.send(np.zeros(22, np.uint8), image=image)
        writer.send(np.zeros(1), 0)


FORMATS = [
    *("nv12", "nv21", "p010", "p016", "i420", "i422", "i444", "i411", "i440", "a444"),
    *("yuy2", "uyvy", "rgb", "bgr", "rgba", "bgra", "rgbx", "bgrx"),
    *(f"gray{bits}" for bits in (8, 9, 10, 12, 16)),
    *(f"i{kind}_{bits}" for kind in (420, 422, 444) for bits in (9, 10, 12, 14, 16)),
]


def samples_in(frame):
    value = frame.value
    return [on_host(plane).tolist() for plane in (value if isinstance(value, list) else [value])]


@pytest.mark.parametrize("alignment", [0, 64])
def test_a_received_picture_of_any_format_is_sent_on(device, alignment):
    with channel(device) as (first, relay), channel(device) as (second, reader):
        for name in FORMATS:
            for size in ((5, 3), (1, 1)):
                image = cushare.Image(name, *size, rate=(25, 1)).layout(alignment)
                data = (np.arange(image.nbytes) % 251).astype(np.uint8)
                first.send(data, image=image, metadata=b"mine")
                with relay.receive_frame(PATIENCE) as frame:
                    assert frame.image == image
                    second.send(frame.value, image=frame.image, metadata=frame.metadata)
                    with reader.receive_frame(PATIENCE) as got:
                        assert samples_in(got) == samples_in(frame), name
                        assert (got.image.layout(alignment), got.metadata) == (image, b"mine")


@pytest.mark.parametrize(
    ("name", "shapes", "dtype", "words"),
    [
        ("rgb", [(3, 4, 6)], "uint8", r"\[\(4, 6, 3\)\].*has \(3, 4, 6\)"),
        ("rgb", [(6, 4, 3)], "uint8", "transpose"),
        ("rgb", [(4, 3, 6)], "uint8", "transpose"),
        ("gray8", [(6, 4)], "uint8", "transpose"),
        ("i420", [(6, 4), (3, 2), (3, 2)], "uint8", "transpose"),
        ("nv12", [(4, 6), (2, 2, 3)], "uint8", "transpose"),
        ("i444", [(4, 6, 3)], "uint8", "transpose"),
        ("rgba", [(4, 6)], "float32", "uint8 samples.*float32"),
        ("gray16", [(4, 6)], "float16", "uint16 samples.*float16"),
        ("gray16", [(24,)], "float16", "float16"),
        ("gray8", [(4, 6)], "bool", "bool"),
        ("gray8", [(3,)], "int64", "int64"),
    ],
)
def test_an_array_of_the_right_size_but_the_wrong_kind_is_refused(name, shapes, dtype, words):
    image = cushare.Image(name, 6, 4)
    with channel() as (writer, _):
        for described in (image, image.layout()):
            with pytest.raises(cushare.InvalidArgumentError, match=words):
                writer.send([np.zeros(shape, dtype) for shape in shapes], image=described)


@pytest.mark.parametrize(
    ("name", "alignment", "shape", "dtype"),
    [
        ("rgb", 0, (4, 18), "uint8"),
        ("rgb", 0, (1, 4, 6, 3), "uint8"),
        ("rgb", 32, (4, 32), "uint8"),
        ("rgba", 32, (4, 8, 4), "uint8"),
        ("rgba", 0, (4, 6), "uint32"),
        ("gray8", 0, (4, 6, 1), "uint8"),
        ("gray16", 0, (4, 6), "int16"),
        ("gray16", 0, (4, 6, 2), "uint8"),
        ("yuy2", 0, (4, 3, 4), "uint8"),
        ("nv12", 0, (6, 6), "uint8"),
        ("nv12", 8, (6, 8), "uint8"),
        ("p010", 0, (36,), "uint16"),
        ("i444", 0, (3, 4, 6), "uint8"),
    ],
)
def test_an_array_whose_bytes_are_in_order_is_taken(name, alignment, shape, dtype):
    image = cushare.Image(name, 6, 4).layout(alignment)
    data = np.arange(image.nbytes, dtype=np.uint8)
    with channel() as (writer, reader):
        got = []
        for value in (data.tobytes(), data.view(dtype).reshape(shape)):
            writer.send(value, image=image)
            with reader.receive_frame(PATIENCE) as frame:
                got.append(samples_in(frame))
    assert got[0] == got[1]
