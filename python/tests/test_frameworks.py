"""Round trips of PyTorch's, CuPy's and JAX's arrays."""

import cushare
import numpy as np
import pytest
from support import PATIENCE, channel, on_host


@pytest.fixture
def torch(device):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    if device != "host" and not torch.cuda.is_available():
        pytest.skip("needs a real GPU")
    return torch


def test_torch(torch, device):
    matrix = torch.arange(12.0).reshape(3, 4).to("cpu" if device == "host" else device)
    sent = {
        "plain": matrix,
        "transposed": matrix.T,
        "bfloat16": matrix.bfloat16()[:, 1],
        "bool": matrix > 4,
        "empty": matrix[:0],
        "scalar": matrix[1, 2],
        "parameter": torch.nn.Parameter(matrix),
        "conjugate": (matrix * 1j).conj(),
        "negated": (matrix * 1j).conj().imag,
        "from the host": torch.ones(2),
    }
    with channel(device, arrays="torch") as (writer, reader):
        writer.send(sent)
        for key, got in reader.receive(PATIENCE).items():
            assert (got.dtype, got.device) == (sent[key].dtype, matrix.device), key
            assert torch.equal(got.cpu(), sent[key].cpu()), key
        writer.send(matrix)
        frame = reader.receive_frame(PATIENCE)
        assert torch.from_dlpack(frame).data_ptr() == frame._array().address
        if device != "host":
            assert torch.as_tensor(frame, device="cuda").data_ptr() == frame._array().address
        with pytest.raises(TypeError, match="sparse"):
            writer.send(torch.eye(2).to_sparse())


def test_tensors_keep_channels_last(torch, device):
    images = torch.randn(2, 3, 4, 5, device="cpu" if device == "host" else device)
    sent = images.to(memory_format=torch.channels_last)
    queue = cushare.Queue()
    queue.put(sent)
    with channel(device, slots=4, arrays="torch") as (writer, reader):
        writer.send(sent)
        writer.send([images.shape, sent])
        own, (shape, borrowed) = reader.receive(PATIENCE), reader.receive_frame(PATIENCE).value
        for got in (own, borrowed, queue.get(timeout=PATIENCE)):
            assert got.stride() == sent.stride()
            assert torch.equal(got, images)
        assert (type(shape), shape) == (torch.Size, images.shape)


def test_tensors_that_only_wrap_others_are_refused_by_name():
    torch = pytest.importorskip("torch", reason="needs PyTorch")

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **keywords):
            raise NotImplementedError

    with channel() as (writer, _), pytest.raises(TypeError, match="Wrapper"):
        writer.send({"a": torch.Tensor._make_wrapper_subclass(Wrapper, (2,))})


def test_tensors_of_a_tokenizer_and_of_a_model_keep_their_classes():
    transformers = pytest.importorskip("transformers", reason="needs Transformers")
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    encoding = transformers.BatchEncoding(
        {"input_ids": torch.arange(4)}, encoding=[object()], n_sequences=1
    )
    output = transformers.modeling_outputs.CausalLMOutput(logits=torch.ones(2))
    with channel(arrays="torch") as (writer, reader):
        writer.send((encoding, output))
        got = reader.receive(PATIENCE)
    assert [*map(type, got)] == [type(encoding), type(output)]
    assert got[0].to("cpu").input_ids.tolist() == [0, 1, 2, 3]
    assert (got[1].loss, got[1].logits.tolist(), got[1][0] is got[1].logits) == (None, [1, 1], True)


def test_tensors_that_ask_no_guard_expire_too():
    torch = pytest.importorskip("torch", minversion="2.6", reason="needs PyTorch 2.6")
    with cushare.Buffer.from_value(torch.ones(1, 3), device="host", arrays="torch") as buffer:
        layer = torch.nn.Linear(3, 1)
        with buffer.read() as kept:
            layer.weight.data = kept
        for use in (lambda: torch.asarray(kept, copy=True), lambda: layer(torch.ones(3))):
            with pytest.raises(RuntimeError, match="given back"):
                use()


def test_tensors_saved_for_a_backward_pass_expire_with_their_block():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    with cushare.Buffer.from_value(torch.ones(3), device="host", arrays="torch") as buffer:
        scale = torch.ones(3, requires_grad=True)
        with buffer.read():
            loss = (scale * buffer.value).sum()
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
@pytest.mark.parametrize("copy", [True, False])
def test_a_slot_is_not_reused_under_a_slow_stream(torch, device, copy):
    side, sums = torch.cuda.Stream(), []
    sources = [torch.full((1 << 16,), step, device="cuda") for step in range(8)]
    sending = torch.cuda.Stream()
    torch.cuda.synchronize()
    with channel(device, slots=2, arrays="torch", copy=copy) as (writer, reader):
        for source in sources:
            with torch.cuda.stream(sending):
                writer.send(source, PATIENCE)
            with torch.cuda.stream(side):
                torch.cuda._sleep(20_000_000)
            tensor = reader.receive(PATIENCE, stream=side if copy else None)
            with torch.cuda.stream(side):
                sums.append(tensor.max())
            del tensor
    torch.cuda.synchronize()
    assert [*map(int, sums)] == list(range(8))


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_torch_streams(torch, device):
    side = torch.cuda.Stream()
    with channel(device, arrays="torch") as (writer, reader):
        for value, stream in enumerate((None, torch.cuda.default_stream()), start=1):
            with torch.cuda.stream(side):
                torch.cuda._sleep(100_000_000)
                writer.send(torch.full((9,), value, device="cuda"), stream=stream)
            assert reader.receive(PATIENCE).tolist() == [value] * 9
        with writer.acquire(9, torch.float32) as frame, torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
            torch.from_dlpack(frame).fill_(3)
        assert reader.receive(PATIENCE, stream=torch.cuda.current_stream()).tolist() == [3] * 9


@pytest.mark.parametrize("device", ["gpu"], indirect=True)
def test_a_frames_tensor_may_be_taken_on_another_stream(torch, device, name):
    seven = torch.tensor([7]).cuda()
    with (
        cushare.Writer(name, device=device, arrays="torch") as writer,
        cushare.Reader(name, device=device, arrays="torch") as reader,
    ):
        with writer.acquire(1, torch.int64) as frame, torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            frame.value.copy_(seven)
        assert reader.receive(PATIENCE).tolist() == [7]


def test_cupy(gpu):
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    with channel(gpu, arrays="cupy") as (writer, reader), cupy.cuda.Stream(non_blocking=True):
        matrix = cupy.arange(12, dtype="float32").reshape(3, 4)
        sent = [matrix, matrix[::-1, ::2], matrix > 4, matrix[:0]]
        writer.send(sent)
        for got, original in zip(reader.receive(PATIENCE), sent, strict=True):
            np.testing.assert_array_equal(got.get(), original.get(), strict=True)
        with writer.acquire((3, 4), "float32") as frame:
            cupy.from_dlpack(frame)[:] = matrix
        frame = reader.receive_frame(PATIENCE)
        for got in (cupy.from_dlpack(frame), cupy.asarray(frame)):
            assert got.data.ptr == frame._array().address
            np.testing.assert_array_equal(got.get(), matrix.get())


def test_jax():
    jax = pytest.importorskip("jax", reason="needs JAX")
    device = 0 if jax.default_backend() == "gpu" else "host"
    print("JAX runs on", jax.default_backend())
    matrix = jax.numpy.arange(12.0).reshape(3, 4)
    sent = (matrix, matrix.T.astype("bfloat16"), matrix > 4, matrix[:0])
    with channel(device, arrays="jax") as (writer, reader):
        writer.send(sent)
        for got, original in zip(reader.receive(PATIENCE), sent, strict=True):
            assert got.devices() == original.devices()
            np.testing.assert_array_equal(got, original, strict=True)
    with cushare.Buffer.from_value(matrix, device=device) as buffer, buffer.read(1) as array:
        assert jax.numpy.from_dlpack(buffer).unsafe_buffer_pointer() == array.address
        np.testing.assert_array_equal(on_host(array), matrix)


def test_a_cupy_stream_may_go_before_its_frame_is_published(gpu):
    cupy = pytest.importorskip("cupy", reason="needs CuPy")
    with channel(gpu) as (writer, reader):
        with writer.acquire(4, "int32") as frame, cupy.cuda.Stream():
            cupy.from_dlpack(frame)[:] = 7
        assert on_host(reader.receive(PATIENCE)).tolist() == [7] * 4
