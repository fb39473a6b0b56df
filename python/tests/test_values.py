"""What is sent is what arrives."""

import array
import collections
import dataclasses
import enum
import functools
import signal
import sys
import types
import typing

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, on_host

CUBE = np.arange(120, dtype=np.int32).reshape(4, 5, 6)
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
LAYOUTS = {
    "transposed": CUBE.T,
    "sliced": CUBE[1:, ::2, 1:4],
    "reversed": CUBE[::-1, :, ::-2],
    "broadcast": np.broadcast_to(np.int32(7), (3, 4)),
    "empty": np.zeros((3, 0, 2), np.float32),
    "rank 0": np.array(2.5),
    "scalar": np.float32(1.5),
    "big-endian": CUBE.astype(">i4"),
    "field": np.array([(1, 2), (3, 4)], dtype="i1,<i4")["f1"],
    "grown": np.arange(1 << 20),
}


def assert_same(got, sent):
    assert (got.shape, got.dtype) == (sent.shape, sent.dtype.name)
    np.testing.assert_array_equal(on_host(got), sent)


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__
        self.__dlpack_device__ = source.__dlpack_device__


class OnlyOldDLPack(OnlyDLPack):
    def __init__(self, source):
        super().__init__(source)
        self.__dlpack__ = lambda stream=None: source.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, source, **changes):
        self.source = source
        self.__cuda_array_interface__ = source.__cuda_array_interface__ | changes


class Step(typing.NamedTuple):
    state: object
    reward: float


@dataclasses.dataclass
class Sample:
    image: object
    name: object

    def __post_init__(self):
        self.checked = True


@dataclasses.dataclass(frozen=True, slots=True)
class Size:
    width: int


class Colour(enum.Enum):
    RED = "red"


class Encoding(collections.UserDict):
    def __init__(self, data, epoch):
        super().__init__(data)
        self.epoch, self._tokenizer = epoch, object()


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Table(collections.abc.Mapping):
    def __init__(self, **columns):
        self._columns = columns

    def __getitem__(self, key):
        return self._columns[key]

    def __iter__(self):
        return iter(self._columns)

    def __len__(self):
        return len(self._columns)


ENDLESS = []
ENDLESS.append(ENDLESS)


def round_trip(value, device="host"):
    with channel(device, arrays=lambda array: on_host(array).tolist()) as (writer, reader):
        writer.send(value)
        return reader.receive(PATIENCE)


@pytest.mark.parametrize(
    "make",
    [
        lambda row: [b"", b"\0\xff" * 9000, bytearray(b"abc"), row],
        lambda row: b"alone",
        lambda row: Step(Step(row, 1.5), float("inf")),
        lambda row: Sample(row, {"size": Size(3), "colour": Colour.RED}),
        lambda row: collections.OrderedDict(b=row, a=collections.Counter("aab")),
        lambda row: Encoding({"ids": row}, epoch=3),
        lambda row: Attributes(ids=row),
        lambda row: Table(ids=row),
    ],
    ids=lambda make: type(make(None)).__name__,
)
def test_a_value_arrives_equal_and_of_its_class(device, make):
    got, expected = round_trip(make(np.arange(3)), device), make([0, 1, 2])
    assert (got, type(got)) == (expected, type(expected))
    if isinstance(got, list):
        assert [*map(type, got)] == [*map(type, expected)]
    for name in ("checked", "epoch", "ids"):
        assert getattr(got, name, None) == getattr(expected, name, None)


def test_a_class_that_the_reader_lacks_is_not_imported(monkeypatch, tmp_path):
    (tmp_path / "only_the_senders.py").write_text("raise SystemExit('it was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    module = types.ModuleType("only_the_senders")
    module.Point = dataclasses.make_dataclass("Point", ["x"])
    module.Pair = collections.namedtuple("Pair", "left right")
    module.Batch = type("Batch", (dict,), {})
    for kind in (module.Point, module.Pair, module.Batch):
        kind.__module__ = module.__name__
    with channel(slots=4) as (writer, reader):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, module.__name__, module)
            for value in (module.Point(1), module.Pair(1, 2), module.Batch(a=1)):
                writer.send(value)
        with pytest.raises(cushare.NotFoundError, match=r"only_the_senders:Point.*import it"):
            reader.receive(PATIENCE)
        pair = reader.receive(PATIENCE)
        assert (pair, pair.right, reader.receive(PATIENCE)) == ((1, 2), 2, {"a": 1})


def test_dtypes(device):
    with channel(device) as (writer, reader):
        for dtype in [*DTYPES.split(), "complex64", "complex128"]:
            writer.send(CUBE.astype(dtype))
            assert_same(reader.receive(PATIENCE), CUBE.astype(dtype))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(device, layout):
    with channel(device) as (writer, reader):
        writer.send(LAYOUTS[layout])
        assert_same(reader.receive(PATIENCE), LAYOUTS[layout])


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_types_that_numpy_lacks(dtype):
    sent = np.array([1.5, -2, 96], getattr(pytest.importorskip("ml_dtypes"), dtype))[::-1]
    with channel(arrays="numpy") as (writer, reader):
        writer.send(sent)
        got = reader.receive(PATIENCE)
        assert (got.dtype, got.tolist()) == (sent.dtype, [96, -2, 1.5])


@pytest.mark.parametrize("transport", ["vmm", "ipc", "mapped", "staged"])
def test_structure_on_every_transport(gpu, transport):
    sent = {"a": [CUBE, (CUBE.T, LAYOUTS["empty"])], 3: None, '\0é"': "text\0", "n": [1, 2.5, True]}
    with channel(gpu, transports=transport) as (writer, reader):
        writer.send(sent)
        got = reader.receive(PATIENCE)
        assert reader.connection.transport == transport
        cube, pair = got.pop("a")
        assert got == {key: value for key, value in sent.items() if key != "a"}
        assert type(pair) is tuple
        for arrived, original in zip((cube, *pair), (CUBE, *sent["a"][1]), strict=True):
            assert_same(arrived, original)
            assert (arrived.device, arrived.address % 256) == (gpu, 0)


@pytest.mark.parametrize("sent", [{}, [], (), None, "text", 1 << 70, [[], {"a": ()}]])
def test_values_without_arrays(device, sent):
    with channel(device) as (writer, reader):
        writer.send(sent)
        assert reader.receive(PATIENCE) == sent


EDGES = [0, 1, -1, 127, 128, -128, -129, 2**63 - 1, -(2**63), True, False, None, [], ()]
EDGES += [0.0, -0.0, 1.0, 5e-324, 1e308, float("inf"), float("-inf"), float("nan")]
LONG = list(range(100))
Shape = collections.namedtuple("Shape", "rank sizes")


@pytest.mark.parametrize(
    "sent",
    [
        EDGES * 4,
        tuple(EDGES * 4),
        [(index, index / 3) for index in range(50)],
        {"ids": LONG, "short": [1], "more": ([LONG, "text"], LONG[::-1])},
        [*LONG, 2**63],
        [*LONG, -(2**63) - 1],
        [*LONG, "text"],
        [*LONG, signal.SIGINT],
        [*LONG, Shape(1, LONG)],
        functools.reduce(lambda inner, _: [inner], range(31), LONG),
        functools.reduce(lambda inner, _: [inner], range(40), LONG),
    ],
    ids=range(11),
)
def test_long_lists_of_numbers_keep_every_type_and_bit(sent):
    with channel() as (writer, reader):
        writer.send(sent, metadata=b"\x1e\0own")
        with reader.receive_frame(PATIENCE) as frame:
            assert (repr(frame.value), frame.metadata) == (repr(sent), b"\x1e\0own")


def test_a_list_beside_arrays_is_packed_as_the_manual_says():
    with channel() as (writer, reader):
        writer.send({"x": CUBE, "ids": [300, -1, 2.0, True, None, (0,)] + [0] * 58})
        with reader.receive_frame(PATIENCE) as frame:
            assert frame._loan().metadata == (
                b'cushare.outline\0["dict",[["x",0],["ids",["numbers",0]]]]\x1e'
                b"[\xc0+\xac\x82-f" + b"\x80" * 8 + b"\xc0b\x81n(\x81+" + b"+" * 58 + b"\0"
            )
            assert_same(frame.value["x"], CUBE)


def test_containers_keep_their_order_and_length():
    with channel(arrays=lambda array: on_host(array).tolist()) as (writer, reader):
        writer.send(collections.OrderedDict(z=np.ones(1), a=[np.zeros(1)]))
        assert list(reader.receive(PATIENCE).items()) == [("z", [1]), ("a", [[0]])]
        writer.send([np.ones(1)])
        assert reader.receive(PATIENCE) == [[1]]


@pytest.mark.parametrize("metadata", [b"", b"\0\xff", b"cushare.outline\0[\0"])
def test_metadata_is_the_callers_own(metadata):
    with channel() as (writer, reader):
        for sent in (CUBE, [CUBE]):
            writer.send(sent, metadata=metadata)
            with reader.receive_frame(PATIENCE) as frame:
                assert frame.metadata == metadata
                assert isinstance(frame.value, list) == isinstance(sent, list)


def test_sources_of_every_protocol(device):
    with channel(device) as (writer, reader):
        for source, expected in (
            (memoryview(b"abc"), np.frombuffer(b"abc", np.uint8)),
            (array.array("d", [1, 2]), np.array([1.0, 2.0])),
            (OnlyDLPack(CUBE.T), CUBE.T),
            (OnlyOldDLPack(CUBE), CUBE),
        ):
            writer.send(source)
            assert_same(reader.receive(PATIENCE), expected)


def test_sources_on_the_gpu(gpu):
    with (
        cushare.Buffer.from_value(CUBE, device=gpu, coherent=True) as buffer,
        channel(gpu) as (writer, reader),
    ):
        last_row = (buffer.value.address + CUBE[0, 0].nbytes * 19, False)
        for source, expected in (
            (buffer, CUBE),
            (OnlyInterface(buffer), CUBE),
            (OnlyInterface(buffer, shape=CUBE.T.shape, strides=CUBE.T.strides), CUBE.T),
            (OnlyInterface(buffer, shape=(20,), strides=(-24,), data=last_row), CUBE.flat[114::-6]),
        ):
            writer.send(source)
            assert_same(reader.receive(PATIENCE), expected)
        with channel("host") as (host_writer, _), pytest.raises(ValueError, match="device=0"):
            host_writer.send(buffer)


def test_the_source_may_change_once_send_returns(device):
    source = np.zeros(1 << 16)
    with channel(device, slots=4) as (writer, reader):
        for step in range(3):
            source[:] = step
            writer.send(source)
        for step in range(3):
            assert set(on_host(reader.receive(PATIENCE))) == {step}


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (object(), TypeError, "cannot send a object"),
        ([CUBE, {1, 2}], TypeError, "cannot send a set"),
        ({(1, 2): CUBE}, TypeError, "dict key"),
        (Sample(CUBE, {1}), TypeError, "in Sample.name: cannot send a set"),
        (dataclasses.make_dataclass("Local", ["a"])(1), TypeError, "top of a module"),
        (ENDLESS, TypeError, "contains itself"),
        (np.array(["text"]), TypeError, "number type"),
        (np.array([None]), TypeError, "number type"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "masked"),
        (np.zeros((1,) * 17), ValueError, "at most 16 dimensions"),
        (["x" * (17 << 20)], cushare.TooLargeError, "description"),
        ([[[0.1] * 10_000] * 10_000] * 10_000, cushare.TooLargeError, "list as an array"),
        ([0.1] * 1_700_000, cushare.TooLargeError, "list as an array"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_refused_value_loses_nothing(value, error, words):
    with channel(slots=2) as (writer, reader):
        for _ in range(3):
            with pytest.raises(error, match=words):
                writer.send(value, PATIENCE)
        writer.send(CUBE, PATIENCE)
        assert reader.receive_frame(PATIENCE).sequence == 1


@pytest.mark.parametrize(
    "outline",
    [
        b"",
        b"5",
        b"-1",
        b'["dict",[[[],0]]]',
        b"[" * 9999,
        b"\xff",
        b'["bytes",1]',
        b'["list",[],5]',
        b'["numbers",0]',
        b'["numbers",-1]\x1e[',
        b'["numbers",0]\x1e+',
        b'["numbers",0]\x1e[\x82+\x81',
        b'["numbers",0]\x1e[\x81?',
        b'["numbers",0]\x1e(' + b"\xff" * 9,
        b'["numbers",0]\x1e[\x82+' + b"\xff" * 11,
        b'["numbers",0]\x1e' + b"[\x81" * 9999,
    ],
    ids=range(16),
)
def test_a_malformed_outline_is_a_protocol_error(outline):
    with channel() as (writer, reader):
        blank = cushare._arrays.blank(1, "uint8")
        loan = cushare._native.acquire(
            writer._handle, (blank,), b"cushare.outline\0" + outline, None, PATIENCE
        )
        loan.publish(None)
        with pytest.raises(cushare.ProtocolError, match="malformed"):
            reader.receive(PATIENCE)


def test_an_outline_cannot_make_any_class_that_it_likes():
    with channel() as (writer, reader):
        outline = b'cushare.outline\0["object",null,"subprocess:Popen",[],[]]'
        cushare._native.acquire(writer._handle, (), outline, None, PATIENCE).publish(None)
        with pytest.raises(cushare.NotFoundError, match="Popen"):
            reader.receive(PATIENCE)
