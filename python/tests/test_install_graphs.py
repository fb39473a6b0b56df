"""install() beside CUDA graphs, other streams and large tensors."""

import concurrent.futures
import contextlib
import gc
import pickle
import time

import cushare
import pytest
from support import PATIENCE
from support_torch import MOVES, filled, needs_gpu, refused_if_it_moves, spawn, torch

# isort: split
import cushare.torch

pytestmark = needs_gpu
HAS_ACCELERATOR_GRAPH = hasattr(getattr(torch, "accelerator", None), "Graph")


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


def through_a_queue(tensor):
    queue = spawn.Queue()
    queue.put(tensor)
    return queue.get(timeout=PATIENCE)


def work_beside_a_capture(pipe, mode, is_on_its_thread):
    """In a new process, so that cushare also starts during the capture."""
    total, own, side = filled(4, 0), filled(1 << 20, 5), torch.cuda.Stream()
    total.add_(0)
    if MOVES or is_on_its_thread:
        cushare.torch.share(own)

    def work():
        kept, dropped = pipe.recv(), [pipe.recv()]
        dropped.append(dropped)
        pipe.send(own)
        pipe.send(kept)
        with contextlib.nullcontext() if is_on_its_thread else torch.cuda.stream(side):
            through_a_queue(own)
        del dropped
        gc.collect()
        # Long enough for the spares to be made, and for the dropped tensor to be unmapped.
        time.sleep(1.5)
        return kept

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        total.add_(1)
        with concurrent.futures.ThreadPoolExecutor() as threads:
            kept = work() if is_on_its_thread else threads.submit(work).result()
        total.add_(1)
    graph.replay()
    pipe.send((first(total), first(kept)))
    pipe.recv()


@pytest.mark.parametrize(
    ("mode", "is_on_its_thread"), [("global", False), ("global", True), ("thread_local", True)]
)
def test_sending_receiving_and_collecting_end_no_capture(there, mode, is_on_its_thread):
    near, far = spawn.Pipe()
    child = spawn.Process(target=work_beside_a_capture, args=(far, mode, is_on_its_thread))
    child.start()
    far.close()
    try:
        near.send(filled(1 << 20, 7))
        near.send(filled(20 << 20, 8))
        messages = [near.recv_bytes(), near.recv_bytes()]
        assert near.recv() == (2, 7)
        assert [first(pickle.loads(message)) for message in messages] == [5, 7]
    finally:
        child.kill()
        child.join()


def test_a_move_or_a_copy_ends_no_capture_that_cushare_cannot_see(there):
    total, moved, (near, far) = filled(4, 0), filled(1 << 20, 5), spawn.Pipe()
    total.add_(0)
    graph = torch.cuda.CUDAGraph()

    def work():
        near.send(moved)
        cushare.torch.install(copy=True)
        try:
            near.send(moved)
        finally:
            cushare.torch.install()
        return far.recv(), far.recv()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), concurrent.futures.ThreadPoolExecutor() as threads:
        torch.cuda.CUDAGraph.capture_begin.__wrapped__(graph)
        total.add_(1)
        received = threads.submit(work).result()
        graph.capture_end()
    graph.replay()
    assert [first(tensor) for tensor in (total, *received)] == [1, 5, 5]


@pytest.mark.parametrize("kind", ["capture_end_pre", "accelerator"])
def test_newer_kinds_of_capture_keep_addresses(there, kind):
    counter, is_split = filled(1 << 20, 0).add_(0), kind == "capture_end_pre"
    if not (hasattr(torch.cuda.CUDAGraph, kind) if is_split else HAS_ACCELERATOR_GRAPH):
        pytest.skip("needs a later PyTorch")
    graph = torch.cuda.CUDAGraph(keep_graph=True) if is_split else torch.accelerator.Graph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        counter.add_(1)
        for end in ("capture_end_pre", "capture_end_post") if is_split else ("capture_end",):
            getattr(graph, end)()
    with refused_if_it_moves("CUDA graph"):
        there(first, counter)
    graph.replay()
    assert first(counter) == 1


def overwrite_freed_memory():
    """Twice, so that memory that was freed too early has had time to come back."""
    for _ in range(2):
        time.sleep(0.2)
        tensors = cushare.torch.share([filled(1 << 20, -1) for _ in range(4)])
        torch.cuda.current_stream().synchronize()
        del tensors


def copy_slowly(side, tensor):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        seen = torch.empty_like(tensor)
        torch.cuda._sleep(4_000_000_000)
        return seen.copy_(tensor)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_received_tensor_is_kept_for_work_on_another_stream(there, is_recorded):
    side, (near, far) = torch.cuda.Stream(), spawn.Pipe()
    there(overwrite_freed_memory)
    there(send_filled, far, 7)
    with contextlib.nullcontext() if is_recorded else torch.cuda.stream(side):
        tensor = near.recv()
    seen = copy_slowly(side, tensor)
    if is_recorded:
        tensor.record_stream(side)
    del tensor
    there(overwrite_freed_memory)
    side.synchronize()
    assert seen.unique().tolist() == [7]


@pytest.mark.skipif(MOVES, reason="a move waits for the device")
def test_a_sent_tensor_is_kept_for_a_recorded_stream(there):
    side, tensor = torch.cuda.Stream(), cushare.torch.share(filled(1 << 20, 7))
    seen = copy_slowly(side, tensor)
    tensor.record_stream(side)
    del tensor
    others = [filled(1 << 20, -1) for _ in range(50)]
    side.synchronize()
    assert (seen.unique().tolist(), first(others[0])) == ([7], -1)


def send_filled(pipe, value):
    pipe.send(filled(1 << 20, value))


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
