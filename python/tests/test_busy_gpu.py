"""Values beside a process that keeps the GPU busy."""

import textwrap
import time

import cushare
import pytest
from support import PATIENCE, need_cuda_torch, run, simulated, started

NEIGHBOUR = """
import torch
x = torch.ones(4096, 4096, device="cuda", dtype=torch.float16)
print(flush=True)
while True:
    for _ in range(200):
        x @ x
    torch.cuda.synchronize()
"""


@pytest.mark.parametrize("profile", ["busy-12.0", "busy", "busy-13.1"])
def test_each_way_comes_to_take_no_turn(profile):
    program = """
        import ctypes, os, time, cushare, numpy as np
        count_turns = ctypes.CDLL(os.environ["CUSHARE_DRIVER"]).cuda_sim_turns
        count_turns.restype = ctypes.c_uint64
        name = f"turns-{os.getpid()}"
        writer, reader = cushare.Writer(name, device=0), cushare.Reader(name, device=0)
        server = cushare.Server(name + "-s", device=0)
        client = cushare.Client(name + "-s", 60, device=0)
        queue, values, sent = cushare.Queue(), iter(reader), np.arange(1000)
        writer.wait_readers(1, 60)
        writer.send(sent)
        on_gpu = next(values)

        def upload():
            writer.send(sent)
            return next(values)

        lender = cushare.Writer(name + "-m", device=0)
        borrower = cushare.Reader(name + "-m", device=0, copy=False)
        lender.wait_readers(1, 60)

        def many():
            lender.send({str(key): on_gpu for key in range(20)})
            return borrower.receive(60)["19"]

        def call():
            pending = client.submit(on_gpu)
            request = server.receive(60)
            request.reply(request.value)
            return pending.result(60)

        def put():
            queue.put(on_gpu)
            return queue.get(timeout=60)

        for way in upload, many, call, put:
            deadline, turns = time.monotonic() + 40, None
            while turns != count_turns():
                assert time.monotonic() < deadline, way.__name__
                turns = count_turns()
                assert (np.asarray(way().to_host()) == sent).all()
        """
    run("-c", textwrap.dedent(program), env=simulated(profile))


@pytest.fixture(scope="module")
def torch():
    module = need_cuda_torch()
    with started("-c", NEIGHBOUR) as neighbour:
        neighbour.stdout.readline()
        yield module


def tensors_of(torch, number):
    def make(*shape, dtype=torch.float32):
        return (
            (torch.arange(torch.Size(shape).numel(), device="cuda") + number).view(shape).to(dtype)
        )

    return {
        "scalar": make(),
        "byte": make(1, dtype=torch.uint8),
        "odd": make(1001, dtype=torch.bool),
        "empty": make(0, 3),
        "half": make(7, 1, 9, dtype=torch.bfloat16),
        "channels_last": make(2, 3, 5, 7).contiguous(memory_format=torch.channels_last),
        "transposed": make(5, 11).t(),
        "large": make(1_300_001),
        **{f"layer{index}": make(100 + index) for index in range(40)},
    }


def check_same(torch, got, expected):
    assert got.keys() == expected.keys()
    for key, tensor in expected.items():
        assert got[key].dtype == tensor.dtype, key
        assert torch.equal(got[key], tensor), key
    assert got["channels_last"].stride() == expected["channels_last"].stride()


def rounds(torch):
    """Pauses, so that streams are idle and the library has timed the neighbour."""
    for number in range(8):
        value = tensors_of(torch, number)
        torch.cuda.synchronize()
        time.sleep(0.05)
        yield value


@pytest.mark.parametrize("is_named", [False, True])
def test_a_channel_gives_whole_tensors(torch, name, is_named):
    stream = torch.cuda.Stream() if is_named else None
    with (
        cushare.Writer(name, device=0) as writer,
        cushare.Reader(name, device=0, arrays="torch", stream=stream) as reader,
    ):
        writer.wait_readers(1, PATIENCE)
        values = iter(reader)
        for value in rounds(torch):
            writer.send(value)
            check_same(torch, next(values), value)


def test_a_compiled_function_receives(torch, name):
    with (
        cushare.Writer(name, device=0) as writer,
        cushare.Reader(name, device=0, arrays="torch") as reader,
    ):
        writer.wait_readers(1, PATIENCE)
        compiled = torch.compile(
            lambda: reader.receive(PATIENCE)["transposed"] + 1, backend="eager"
        )
        for value in rounds(torch):
            writer.send(value)
            assert torch.equal(compiled(), value["transposed"] + 1)


def test_a_queue_gives_whole_tensors(torch):
    queue = cushare.Queue()
    for value in rounds(torch):
        queue.put(value)
        check_same(torch, queue.get(timeout=PATIENCE), value)


def test_cupy_gets_whole_arrays(torch, name):
    pytest.importorskip("cupy", reason="needs CuPy")
    with (
        cushare.Writer(name, device=0) as writer,
        cushare.Reader(name, device=0, arrays="cupy") as reader,
    ):
        writer.wait_readers(1, PATIENCE)
        values = iter(reader)
        for value in rounds(torch):
            del value["half"]
            writer.send(value)
            check_same(torch, {k: torch.from_dlpack(v) for k, v in next(values).items()}, value)


def test_an_update_is_whole(torch, name):
    cushare_torch = pytest.importorskip("cushare.torch")
    with (
        cushare_torch.publish(tensors_of(torch, 99), name) as publisher,
        cushare.Buffer.open(name, device=0, arrays="torch") as buffer,
    ):
        for value in rounds(torch):
            publisher.update(value | {"transposed": value["transposed"].contiguous()})
            with buffer.read() as got:
                check_same(torch, got, value)
