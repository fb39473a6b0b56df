"""Tensor names: what a C reader finds in a description, and what the release's recordings give."""

import collections
import struct
import subprocess
from pathlib import Path

import cushare
import numpy as np
import pytest
from support import PACKAGE, PATIENCE, channel

FORMATS = Path(__file__).resolve().parents[2] / "tests" / "formats"
TOOL = str(Path(PACKAGE) / "bin" / "cushare")
ODD_NAME = 'naïve "名前"\n'
ONES = np.ones(2, "u1")


def described(loan):
    arrays, names, metadata = loan.contents()
    return names, [array.address - arrays[0].address for array in arrays], metadata


def test_a_dict_of_arrays_is_named_tensors_with_no_outline():
    sent = {ODD_NAME: ONES, "": np.zeros((0, 3)), "x" * 100_000: np.zeros((0, 3))}
    with channel(arrays="numpy") as (writer, reader):
        writer.send(sent, metadata=b"own")
        with writer.acquire({"filled": cushare.Spec(2)}) as frame:
            np.asarray(frame.value["filled"])[:] = 5
        with reader.receive_frame(PATIENCE) as frame:
            assert described(frame._loan()) == (tuple(sent), [0, 256, 256], b"own")
            assert [(k, v.tolist()) for k, v in frame.value.items()] == [
                (k, v.tolist()) for k, v in sent.items()
            ]
        with reader.receive_frame(PATIENCE) as frame:
            assert described(frame._loan()) == (("filled",), [0], b"")
            assert frame.value["filled"].tolist() == [5, 5]


@pytest.mark.parametrize(
    ("sent", "names"),
    [
        ({"step": 3, "x": ONES}, ("x",)),
        (collections.OrderedDict(b=ONES, a=ONES), ("b", "a")),
        ({"a\0b": ONES}, ()),
        ({"\ud800": ONES}, ()),
        ({1: ONES, "1": ONES}, ()),
        ({"a": ONES, "b": {"c": ONES}}, ()),
        ({}, ()),
    ],
    ids=range(7),
)
def test_what_names_cannot_say_arrives_whole(sent, names):
    with channel(arrays=lambda array: np.array(array)) as (writer, reader):
        writer.send(sent)
        with reader.receive_frame(PATIENCE) as frame:
            assert described(frame._loan())[0] == names
            assert repr(frame.value) == repr(sent)


def test_metadata_that_looks_like_an_outline_stays_the_callers_own():
    with channel() as (writer, reader):
        writer.send({"x": ONES}, metadata=b"cushare.outline\0[\0")
        with reader.receive_frame(PATIENCE) as frame:
            assert (frame.metadata, list(frame.value)) == (b"cushare.outline\0[\0", ["x"])


@pytest.mark.parametrize(
    ("kind", "names", "offsets"),
    [(dict, ("a", "b", "c"), [0, 0, 256]), (collections.OrderedDict, ("a", "c", "b"), [0, 256, 0])],
)
def test_a_tied_array_has_each_of_its_names_and_is_stored_once(kind, names, offsets):
    sent = kind(a=ONES, b=ONES, c=ONES * 2)
    with cushare.Buffer.from_value(sent, arrays="numpy") as buffer, buffer.read() as value:
        assert described(buffer._loan())[:2] == (names, offsets)
        assert list(value) == ["a", "b", "c"]
        assert value["a"] is value["b"]
        assert (value["b"].tolist(), value["c"].tolist()) == ([1, 1], [2, 2])


def play(name, recording):
    """Gives the metadata and the value of each frame."""
    command = [TOOL, "send", name, recording, "--format", "frames", "--device", "host"]
    with subprocess.Popen(command), cushare.Reader(name, PATIENCE, arrays="numpy") as reader:
        return [(frame.metadata, repr(frame.value)) for frame in reader.frames()]


def test_a_recording_of_release_1_1_gives_its_names(name):
    first = {"weight": np.arange(6, dtype="f4").reshape(2, 3), ODD_NAME: np.array([7], "i8")}
    second = {"layer": {"bias": np.array([1, 2], "u1")}, "step": 3}
    played = play(name, FORMATS / "names-1.1.frames")
    assert played == [(b"own", repr(first)), (b"", repr(second))]


def record(name, path, value):
    command = [TOOL, "recv", name, path, "--format", "frames", "--device", "host"]
    with subprocess.Popen(command), cushare.Writer(name, device="host") as writer:
        writer.wait_readers(1, PATIENCE)
        writer.send(value)
        writer.drain(PATIENCE)


def test_names_are_recorded_and_played(name, tmp_path):
    path, sent = tmp_path / "recording", {"a": ONES, "b": ONES}
    record(name, path, sent)
    assert play(name, path) == [(b"", repr(sent))]

    section = struct.pack("<II", 2, 4) + b"a\0b\0"
    assert section in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(section, section.replace(b"b", b"a")))
    with pytest.raises(cushare.ProtocolError, match="two tensors 'a'"):
        play(name, path)
