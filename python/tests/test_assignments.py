"""An assignment to a value that is lent for writing raises, since no reader would see it."""

import dataclasses
import functools
import operator
import uuid

import cushare
import numpy as np
import pytest
from support import PATIENCE


@dataclasses.dataclass
class Layer:
    weight: object

    @functools.cached_property
    def width(self):
        return len(self.weight)


def structure(array):
    return {"a": array(), "step": 1, "ids": [0] * 100, "deep": (Layer(array()),)}


ASSIGNMENTS = {
    "array": lambda value: operator.setitem(value, "a", value["a"] + 1),
    "number": lambda value: operator.setitem(value, "step", 2),
    "equal number of another type": lambda value: operator.setitem(value, "step", True),
    "new key": lambda value: operator.setitem(value, "more", 0),
    "list item": lambda value: operator.setitem(value["ids"], 99, 1),
    "append": lambda value: value["ids"].append(0),
    "attribute": lambda value: setattr(value["deep"][0], "weight", np.ones(2)),
}
each_assignment = pytest.mark.parametrize("assign", ASSIGNMENTS.values(), ids=ASSIGNMENTS)


@each_assignment
@pytest.mark.parametrize("looks_again", [False, True])
def test_a_buffer_discards_the_write(assign, looks_again):
    value = structure(lambda: np.zeros(2))
    with cushare.Buffer.from_value(value, arrays="numpy", max_copies=2) as buffer:
        with (
            pytest.raises(cushare.InvalidStateError, match="was assigned"),
            buffer.write(PATIENCE) as first,
        ):
            assign(buffer.value if looks_again else first)
            for _ in range(3):
                assert buffer.value["step"] == 1
        assert buffer.info.version == 1
        with buffer.write(PATIENCE, overwrite=True) as value:
            value["a"][...] = 3
        with buffer.read() as value:
            assert value["a"].tolist() == [3, 3]


@each_assignment
def test_a_frame_is_not_published(assign):
    name = uuid.uuid4().hex
    specs = structure(lambda: cushare.Spec(2))
    with (
        cushare.Writer(name, arrays="numpy", slots=2) as writer,
        cushare.Reader(name, PATIENCE, arrays="numpy") as reader,
    ):
        for _ in range(3):
            with (
                pytest.raises(cushare.InvalidStateError, match="was assigned"),
                writer.acquire(specs, timeout=PATIENCE) as frame,
            ):
                assign(frame.value)
        writer.send("first", PATIENCE)
        assert reader.receive(PATIENCE) == "first"


@each_assignment
@pytest.mark.parametrize("notice", [operator.attrgetter("value"), operator.methodcaller("close")])
def test_a_coherent_buffer_raises_once(assign, notice):
    value = structure(lambda: np.zeros(2))
    with cushare.Buffer.from_value(value, arrays="numpy", coherent=True) as buffer:
        kept = buffer.value["a"]
        buffer.value["a"] += 1
        dict(buffer.value)["mine"] = 0
        assert buffer.value["deep"][0].width == 2
        assign(buffer.value)
        with pytest.raises(cushare.InvalidStateError, match="was assigned"):
            notice(buffer)
        assert kept.tolist() == [1, 1]


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_change_to_on_host_tensors_is_noticed(library, is_alone):
    module = pytest.importorskip(library, reason=f"needs {library}")
    marked = cushare.OnHost(module.asarray([1.0, float("nan")]))
    sent = marked if is_alone else {"lengths": marked}
    with cushare.Buffer.from_value(sent, arrays=library, device="host") as buffer:
        with buffer.write() as value:
            assert (value if is_alone else value["lengths"])[0] == 1
        with pytest.raises(cushare.InvalidStateError, match="OnHost"), buffer.write() as value:
            (value if is_alone else value["lengths"])[0] = 2


def test_a_changed_bytearray_is_noticed():
    with (
        cushare.Buffer.from_value({"raw": bytearray(2)}, device="host") as buffer,
        pytest.raises(cushare.InvalidStateError, match="raw"),
        buffer.write() as value,
    ):
        value["raw"][0] = 1


@pytest.mark.parametrize("library", ["numpy", "torch", "cupy"])
def test_arrays_and_tensors_can_be_changed_in_place_or_removed(library):
    module = pytest.importorskip(library, reason=f"needs {library}")
    sent = {"a": module.ones(2), "scalar": module.ones(()), "b": module.ones(2), "step": 1000}
    device = 0 if library == "cupy" else "host"
    with cushare.Buffer.from_value(sent, arrays=library, device=device) as buffer:
        with buffer.write() as value:
            for key in ("a", "scalar"):
                value[key] += 1
                value[key] *= 3
                value[key] -= 2
                value[key] /= 2
                value[key] **= 3
            value["step"] += 0
            value.pop("b")[...] = 5
        with buffer.read() as value:
            assert [value[key].tolist() for key in ("a", "scalar", "b")] == [[8, 8], 8, [5, 5]]
