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
