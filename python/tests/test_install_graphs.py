"""install() beside CUDA graphs, other streams and large tensors."""

import contextlib
import time

import cushare
import pytest
from support import PATIENCE
from support_torch import MOVES, filled, needs_gpu, spawn, torch

# isort: split
import cushare.torch

pytestmark = needs_gpu


@pytest.fixture(scope="module")
def there():
    cushare.torch.install()
    with spawn.Pool(1) as pool:
        yield lambda function, *args: pool.apply_async(function, args).get(PATIENCE)


def first(tensor):
    return tensor[0].item()


def counter_graph(counter):
    counter.add_(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter.add_(1)
    return graph


def refused_if_it_moves(match):
    return (
        pytest.raises(cushare.NotShareableError, match=match) if MOVES else contextlib.nullcontext()
    )


def test_a_captured_tensor_keeps_its_address(there):
    counter = filled(1 << 20, 0)
    graph = counter_graph(counter)
    graph.replay()
    with refused_if_it_moves(r"CUDA graph.*cushare\.torch\.share"):
        assert there(first, counter) == 1
    bystander = filled(1 << 20, 0)
    for _ in range(5):
        graph.replay()
    assert (first(counter), first(bystander)) == (6, 0)


@pytest.mark.parametrize("cure", ["share", "pool"])
def test_the_cures_let_a_captured_tensor_be_sent(there, cure):
    if cure == "share":
        counter = cushare.torch.share(filled(1 << 20, 0))
    elif torch.cuda.get_allocator_backend() != "native":
        with pytest.raises(cushare.NotShareableError, match="share"), cushare.torch.pool():
            pass
        return
    else:
        with cushare.torch.pool():
            counter = filled(1 << 20, 0)
    graph, address = counter_graph(counter), counter.data_ptr()
    for step in range(1, 4):
        graph.replay()
        assert (there(first, counter), counter.data_ptr()) == (step, address)


def test_the_output_of_a_compiled_graph(there):
    if torch.cuda.get_allocator_backend() != "native":
        pytest.skip("PyTorch's graph trees need its own allocator")
    double = torch.compile(lambda x: x * 2, backend="cudagraphs")
    with torch.no_grad():
        for _ in range(3):
            double(filled(1024, 0))
        for value in range(1, 7):
            with refused_if_it_moves("CUDA graph"):
                assert there(first, double(filled(1024, value))) == 2 * value
        assert first(double(filled(1024, 100))) == 200


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return filled(5 << 20, index)


def test_dropped_batches_end_no_capture(there):
    batches = iter(
        torch.utils.data.DataLoader(
            Batches(), batch_size=None, num_workers=1, multiprocessing_context=spawn
        )
    )
    total = filled(5 << 20, 0)
    for trial in range(3):
        total.copy_(next(batches))
        last = next(batches)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            total.add_(1)
            del last
            # Long enough for the batches' segments to be unmapped.
            time.sleep(0.8)
            total.add_(1)
        graph.replay()
        assert first(total) == 2 * trial + 2


@pytest.mark.skipif(MOVES, reason="a move waits for the device")
def test_sending_waits_for_no_other_stream(there):
    tensor, other = filled(4, 1), torch.cuda.Stream()
    there(first, tensor)
    fresh = tensor.clone()
    with torch.cuda.stream(other):
        torch.cuda._sleep(4_000_000_000)
    near, far = spawn.Pipe()
    near.send(fresh)
    assert not other.query()
    assert first(far.recv()) == 1
    other.synchronize()


def test_one_row_of_a_tensor_that_fills_most_of_the_card(there):
    free, _ = torch.cuda.mem_get_info()
    table = torch.ones(int(free * 0.55) // 4096, 1024, device="cuda")
    try:
        assert there(first, table[-1]) == 1
    except (cushare.NoTransportError, cushare.OutOfMemoryError) as error:
        assert MOVES
        assert "view.clone()" in str(error)
        assert there(first, table[-1].clone()) == 1
