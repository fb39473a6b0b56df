"""cushare.torch.install() keeps PyTorch's meaning. CUSHARE_SIM=error-71 makes it use `mapped`."""

import contextlib
import gc
import multiprocessing
import os
import threading
from multiprocessing.reduction import ForkingPickler

import pytest
from support import PATIENCE, eventually, exports_fail, need_cuda_torch

torch = need_cuda_torch()

import cushare.torch  # noqa: E402
from cushare.torch import _arena, _storage  # noqa: E402

spawn = multiprocessing.get_context("spawn")
kept = {}


@pytest.fixture(scope="module")
def pool():
    """One other process, which never calls install()."""
    cushare.torch.install()
    with spawn.Pool(1) as pool:
        yield pool


@pytest.fixture
def there(pool):
    return lambda function, *args: pool.apply_async(function, args).get(PATIENCE)


def cuda(*values):
    return torch.tensor(values).cuda()


def arena_of(tensor):
    return _storage.range_of(tensor.untyped_storage()).arena


def same(value):
    return value


def listed(tensor):
    return tensor.tolist()


def overwrite(tensor, *values):
    tensor.detach().copy_(torch.tensor(values))
    torch.cuda.synchronize()


def keep(tensor):
    kept["tensor"] = tensor


def read_kept():
    return kept.pop("tensor").tolist()


def arena_count():
    gc.collect()
    return len(_arena._state.arenas)


def test_both_sides_and_old_views_see_one_storage(there):
    tensor = cuda(1, 2, 3, 4)
    view = tensor[2:]
    there(overwrite, tensor[1:3], 8, 9)
    assert (tensor.tolist(), view.tolist()) == ([1, 8, 9, 4], [9, 4])
    assert arena_of(view).buffer.connection.transport == ("mapped" if exports_fail() else "vmm")
    there(keep, tensor)
    overwrite(view, 5, 6)
    assert there(read_kept) == [1, 8, 5, 6]


def test_a_tensor_that_comes_back_is_on_the_same_storage(there):
    tensor = cuda(1.0)
    assert there(same, tensor).untyped_storage() is tensor.untyped_storage()
    assert there(same, tensor.untyped_storage()) is tensor.untyped_storage()


def test_a_child_sends_its_own_tensors(there):
    tensor = there(cuda, 1, 2)
    assert (tensor.tolist(), tensor.is_cuda, there(listed, tensor)) == ([1, 2], True, [1, 2])


def facts(tensor):
    flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
    return type(tensor), tensor.dtype, tensor.device, tensor.shape, tensor.stride(), flags


def test_properties_survive(there):
    matrix = torch.arange(12.0).reshape(3, 4)
    for tensor in (
        matrix.cuda().T[1:],
        matrix.bfloat16().cuda(),
        (matrix > 4).cuda(),
        matrix.cuda()[0, 0].expand(5),
        torch.empty(0, 3).cuda(),
        (matrix * 1j).cuda().conj(),
        (matrix * 1j).cuda().conj().imag,
        matrix.cuda().requires_grad_(),
        torch.nn.Parameter(matrix.cuda()),
        torch.nn.Parameter(cuda(1, 2), requires_grad=False),
        matrix,
    ):
        assert there(facts, tensor) == facts(tensor)


def ties(model):
    first, second = model
    return (
        first.weight is second.weight,
        first.bias.untyped_storage() is second.bias.untyped_storage(),
    )


def tied_model():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).cuda()
    model[1].weight = model[0].weight
    model[1].bias = torch.nn.Parameter(model[0].bias.detach()[:])
    return model


def test_tied_weights_survive(there):
    assert there(ties, tied_model()) == (True, True)


def densify(tensor):
    return tensor.to_dense().tolist()


def test_sparse_tensors(there):
    assert there(densify, torch.eye(2).to_sparse().cuda()) == [[1, 0], [0, 1]]


def test_a_non_leaf_is_refused(pool):
    with pytest.raises(RuntimeError, match="non-leaf"):
        ForkingPickler.dumps(cuda(1.0).requires_grad_()[:])


def test_a_resized_tensor_is_shared_anew(there):
    tensor = cuda(1, 2)
    there(keep, tensor)
    tensor.resize_(1000)
    there(overwrite, tensor[:2], 3, 4)
    assert (tensor[:2].tolist(), there(read_kept)) == ([3, 4], [1, 2])


@pytest.mark.parametrize("way", ["pool", "pipe"])
def test_the_senders_stream_comes_first(there, way):
    tensor, final = cuda(0), cuda(7)
    there(same, tensor)
    near, far = spawn.Pipe()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        tensor.copy_(final)
        if way == "pipe":
            near.send(tensor)
        else:
            assert there(listed, tensor) == [7]
    if way == "pipe":
        assert there(receive_listed, far) == [7]


def receive_listed(pipe):
    return pipe.recv().tolist()


def test_work_right_after_put_is_not_lost(pool):
    queue = spawn.Queue()
    tensor = torch.zeros(1000).cuda()
    queue.put(tensor)
    for _ in range(500):
        tensor += 1
    assert set(queue.get(timeout=PATIENCE).tolist()) == {500}


def checksums(model):
    return [parameter.detach()[-1:].tolist() for parameter in model.parameters()]


def test_300_parameters_take_few_arenas_and_little_padding(there):
    sizes = [768, 3, 100_003] * 100
    model = torch.nn.ParameterList(torch.full((n,), float(i)) for i, n in enumerate(sizes)).cuda()
    assert there(checksums, model) == [[i] for i in range(300)]
    arenas = {arena_of(parameter) for parameter in model.parameters()}
    assert len(arenas) <= 3
    assert sum(arena.nbytes for arena in arenas) < 4 * sum(sizes) + (3 << 20)


def test_memory_goes_when_both_sides_let_go(there):
    for value in range(30):
        assert there(listed, torch.full((1 << 18,), value).cuda()[:1]) == [value]
        assert there(cuda, value).tolist() == [value]
    eventually(lambda: arena_count() == 0 and there(arena_count) == 0)


def test_a_message_that_fails_to_pickle_holds_nothing(pool):
    tensor = torch.zeros(1 << 20).cuda()
    with pytest.raises(TypeError, match="pickle"):
        ForkingPickler.dumps([tensor, threading.Lock()])
    arena_of(tensor).buffer.wait_unshared(PATIENCE)


def test_a_range_is_not_reused_while_the_receiver_has_it(there):
    there(keep, cuda(1, 2, 3))
    for value in range(20):
        there(same, cuda(value, value, value))
    assert there(read_kept) == [1, 2, 3]


def test_threads_may_send_one_tensor_at_once(pool):
    tensor, messages = cuda(1, 2), []
    threads = [
        threading.Thread(target=lambda: messages.append(ForkingPickler.dumps(tensor)))
        for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert {ForkingPickler.loads(m).data_ptr() for m in messages} == {tensor.data_ptr()}


def test_a_manager_passes_tensors_on_without_the_gpu(there):
    with spawn.Manager() as manager:
        shelf = manager.dict()
        shelf["tensor"] = there(cuda, 1, 2)
        shelf["empty"] = torch.empty(0).cuda()
        there(overwrite, shelf["tensor"], 3, 4)
        assert (shelf["tensor"].tolist(), shelf["empty"].is_cuda) == ([3, 4], True)
        with contextlib.suppress(FileNotFoundError):
            assert "/dev/nvidia-uvm" not in open_files(manager._process.pid)


def open_files(pid):
    return [os.readlink(entry) for entry in os.scandir(f"/proc/{pid}/fd")]


class GpuSamples(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return cuda(index)


def test_a_spawned_data_loader(pool):
    loader = torch.utils.data.DataLoader(
        GpuSamples(), batch_size=None, num_workers=1, multiprocessing_context=spawn
    )
    assert [(sample.item(), sample.is_cuda) for sample in list(loader)] == [
        (index, True) for index in range(3)
    ]


def test_copy_sends_snapshots(there):
    tensor = cuda(1, 2)
    address = tensor.data_ptr()
    cushare.torch.install(copy=True)
    try:
        there(overwrite, tensor, 8, 9)
        assert (tensor.tolist(), tensor.data_ptr()) == ([1, 2], address)
        assert there(listed, tensor[1:]) == [2]
        assert there(facts, tensor) == facts(tensor)
        assert there(ties, tied_model()) == (True, True)
        with spawn.Manager() as manager:
            assert manager.list([tensor])[0].tolist() == [1, 2]
    finally:
        cushare.torch.install()
