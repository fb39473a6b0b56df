"""cushare.torch.install() keeps PyTorch's meaning. CUSHARE_SIM=error-71 makes it use `mapped`."""

import collections
import contextlib
import copy
import dataclasses
import gc
import io
import multiprocessing
import os
import pickle
import sys
import threading
from multiprocessing.reduction import ForkingPickler

import cushare
import pytest
from support import PATIENCE, eventually, program, run
from support_torch import (
    DEVICE,
    HAS_GPU,
    MOVES,
    block_count,
    cuda,
    filled,
    needs_gpu,
    refused_if_it_moves,
    spawn,
    synchronize,
    torch,
)

# isort: split
import cushare.torch
from cushare.torch import _move
from torch.multiprocessing import reductions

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


def same(value):
    return value


def listed(tensor):
    return tensor.tolist()


def overwrite(tensor, *values):
    tensor.detach().copy_(torch.tensor(values))
    synchronize()


def keep(tensor):
    kept["tensor"] = tensor


def read_kept():
    return kept.pop("tensor").tolist()


def test_both_sides_and_old_views_see_one_storage(there):
    tensor = cuda(1, 2, 3, 4)
    view, address = tensor[2:], tensor.data_ptr()
    there(overwrite, tensor[1:3], 8, 9)
    assert (tensor.tolist(), view.tolist()) == ([1, 8, 9, 4], [9, 4])
    assert (tensor.data_ptr() != address) == MOVES
    there(keep, tensor)
    overwrite(view, 5, 6)
    assert there(read_kept) == [1, 8, 5, 6]


def test_a_tensor_that_comes_back_is_on_the_same_storage(there):
    tensor = cuda(1.0)
    assert there(same, tensor).untyped_storage() is tensor.untyped_storage()
    assert there(same, tensor.untyped_storage()) is tensor.untyped_storage()


def test_a_child_sends_its_own_tensors(there):
    tensor = there(cuda, 1, 2)
    assert (tensor.tolist(), tensor.is_cuda, there(listed, tensor)) == ([1, 2], HAS_GPU, [1, 2])


def facts(tensor):
    flags = tensor.requires_grad, tensor.is_conj(), tensor.is_neg()
    return type(tensor), tensor.dtype, tensor.device, tensor.shape, tensor.stride(), flags


def test_properties_survive(there):
    matrix = torch.arange(12.0).reshape(3, 4)
    for tensor in (
        matrix.to(DEVICE).T[1:],
        matrix.bfloat16().to(DEVICE),
        (matrix > 4).to(DEVICE),
        matrix.to(DEVICE)[0, 0].expand(5),
        torch.empty(0, 3).to(DEVICE),
        (matrix * 1j).to(DEVICE).conj(),
        (matrix * 1j).to(DEVICE).conj().imag,
        matrix.to(DEVICE).requires_grad_(),
        torch.nn.Parameter(matrix.to(DEVICE)),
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
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)).to(DEVICE)
    model[1].weight = model[0].weight
    model[1].bias = torch.nn.Parameter(model[0].bias.detach()[:])
    return model


def test_tied_weights_survive(there):
    assert there(ties, tied_model()) == (True, True)


def densify(tensor):
    return tensor.to_dense().tolist()


def test_sparse_tensors(there):
    assert there(densify, torch.eye(2).to_sparse().to(DEVICE)) == [[1, 0], [0, 1]]


def test_a_non_leaf_is_refused(pool):
    with pytest.raises(RuntimeError, match="non-leaf"):
        ForkingPickler.dumps(cuda(1.0).requires_grad_()[:])


def test_a_resized_tensor_is_shared_anew(there):
    tensor = cuda(1, 2)
    there(keep, tensor)
    tensor.resize_(1000)
    there(overwrite, tensor[:2], 3, 4)
    others = [cuda(7, 7) for _ in range(20)]
    assert (tensor[:2].tolist(), there(read_kept), others[0][0]) == ([3, 4], [1, 2], 7)


@needs_gpu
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
    tensor = torch.zeros(1000).to(DEVICE)
    queue.put(tensor)
    for _ in range(500):
        tensor += 1
    assert set(queue.get(timeout=PATIENCE).tolist()) == {500}


class Subclass(torch.Tensor):
    pass


@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    tensor: torch.Tensor


class Hiding:
    """Nothing but the pickler can find its tensor."""

    def __init__(self, tensor):
        self.reveal = lambda: tensor

    def __reduce__(self):
        return Slotted, (self.reveal(),)


WRAPPERS = {
    "subclass": (lambda tensor: tensor.as_subclass(Subclass), same),
    "slots": (Slotted, lambda message: message.tensor),
    "deque": (lambda tensor: collections.deque([tensor]), lambda message: message[0]),
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_work_after_put_is_not_lost_in_any_container(pool, kind):
    wrap, unwrap = WRAPPERS[kind]
    queue = spawn.Queue()
    for _ in range(30):
        tensor, steps = filled(1 << 20, 0), 0
        queue.put(wrap(tensor))
        while queue.empty() or steps < 3:
            tensor += 1
            steps += 1
        assert (tensor == steps).all()
        assert (unwrap(queue.get(timeout=PATIENCE)) == steps).all()


@needs_gpu
@pytest.mark.parametrize("kind", [*WRAPPERS, "hiding"])
def test_the_senders_stream_comes_first_in_any_container(there, kind):
    wrap = Hiding if kind == "hiding" else WRAPPERS[kind][0]
    tensor = cushare.torch.share(cuda(0))
    tensor.fill_(0)
    there(first_value, wrap(tensor), kind)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        tensor.fill_(7)
        assert there(first_value, wrap(tensor), kind) == 7


def first_value(message, kind):
    return WRAPPERS["slots" if kind == "hiding" else kind][1](message)[0].item()


@pytest.mark.skipif(not MOVES, reason="nothing moves here")
def test_a_move_that_would_be_unsafe_is_refused_by_name(there):
    tensor, queue = cuda(1, 2), spawn.Queue()
    queue.put(Hiding(tensor))
    with pytest.raises(cushare.NotShareableError, match=r"after put.*cushare\.torch\.share"):
        queue.get(timeout=PATIENCE)
    with pytest.raises(cushare.NotShareableError, match="after put"):
        there(same, Hiding(tensor))
    assert there(same, Hiding(cushare.torch.share(tensor))).tensor.tolist() == [1, 2]
    with pytest.raises(cushare.NotShareableError, match=r"another library.*clone"):
        queue.put(torch.from_dlpack(cuda(1, 2)))


@pytest.mark.parametrize("export", ["__dlpack__", "to_dlpack"])
def test_a_tensor_stays_under_another_librarys_array(there, export):
    tensor = cuda(1, 2, 3)
    capsule = getattr(torch.Tensor if export == "__dlpack__" else torch, export)(tensor[1:])
    theirs = torch.from_dlpack(capsule)
    with refused_if_it_moves(r"another library.*cushare\.torch\.share"):
        there(same, tensor)
    overwrite(theirs, 8, 9)
    del capsule, theirs
    assert there(listed, tensor) == [1, 8, 9]


@needs_gpu
def test_a_tensor_stays_under_the_cuda_array_interface(there):
    tensor = cuda(1, 2)
    address = tensor.__cuda_array_interface__["data"][0]
    with refused_if_it_moves("another library"):
        there(same, tensor)
    assert tensor.data_ptr() == address


class StandInGraph:
    def capture_begin(self): ...
    def capture_end(self): ...
    def capture_end_pre(self): ...
    def reset(self): ...


@pytest.mark.skipif(not MOVES, reason="nothing moves here")
@pytest.mark.parametrize("end", ["capture_end", "capture_end_pre"])
def test_nothing_moves_that_a_capture_may_have_seen(there, monkeypatch, end):
    graphs, graph, old, freed = cushare.torch._graphs, StandInGraph(), cuda(1), cuda(3)
    addresses = old.data_ptr(), freed.data_ptr()
    monkeypatch.setattr(graphs, "_allocations", lambda: addresses)
    graphs.watch(StandInGraph)
    graph.capture_begin()
    with refused_if_it_moves("CUDA graph"):
        there(same, cuda(2))
    getattr(graph, end)()
    assert there(listed, cuda(2)) == [2]
    with refused_if_it_moves("CUDA graph"):
        there(same, old)
    # A new tensor may be given that address.
    del freed
    assert [graphs.may_hold(address) for address in addresses] == [True, False]
    graph.reset()
    assert there(listed, old) == [1]


def test_the_old_block_is_given_to_no_other_tensor(there):
    tensor = filled(1000, 1)
    address = tensor.data_ptr()
    there(same, tensor)
    assert address not in {other.data_ptr() for other in [filled(1000, 2) for _ in range(50)]}


def rebuild_by_hand(pickled):
    rebuild, arguments = pickle.loads(pickled)
    return rebuild(*arguments[:6], 0 if HAS_GPU else -1, *arguments[7:]).tolist()


def load(pickled):
    return pickle.loads(pickled).tolist()


def test_reduce_tensor_keeps_its_shape_and_a_pickle_opens_again(there):
    tensor = cuda(1, 2, 3)
    rebuild, arguments = reductions.reduce_tensor(tensor[1:])
    assert (rebuild, len(arguments)) == (reductions.rebuild_cuda_tensor, 15)
    by_hand, stream = pickle.dumps((rebuild, arguments)), io.BytesIO()
    ForkingPickler(stream).dump(tensor)
    for _ in range(3):
        assert there(rebuild_by_hand, by_hand) == [2, 3]
        assert there(load, stream.getvalue()) == [1, 2, 3]
    del tensor
    eventually(lambda: block_count() == 0)

    def is_refused():
        try:
            assert there(load, stream.getvalue()) == [1, 2, 3]
        except cushare.TicketError as error:
            return "while its sender keeps the tensor" in str(error)
        return False

    # A thread revokes the ticket a moment later.
    eventually(is_refused)


def rebuild_with(class_name, fields):
    """Twice, since PyTorch calls another of the class's methods for a storage that it has."""
    kind = getattr(torch, class_name)
    shape = torch.Tensor, (2,), (1,), 1, kind, torch.int64
    count = 2 if hasattr(kind, "_release_ipc_counter") else 1
    tensors = [reductions.rebuild_cuda_tensor(*shape, *fields) for _ in range(count)]
    overwrite(tensors[0][:1], 9)
    return tensors[-1].tolist()


@pytest.mark.parametrize("class_name", ["TypedStorage", "UntypedStorage"])
def test_a_program_may_rebuild_with_its_own_storage_class(there, class_name):
    tensor = cuda(1, 2, 3)
    assert there(rebuild_with, class_name, reductions.reduce_tensor(tensor)[1][6:]) == [9, 3]
    assert tensor.tolist() == [1, 9, 3]


def test_the_handle_among_those_fields_is_never_unpickled(pool):
    handle = cushare.torch._manifest.MARK + pickle.dumps(("", 0))
    with pytest.raises(ValueError, match="decode"):
        torch.UntypedStorage._new_shared_cuda(0, handle, 1, 0, b"", 0, b"", False)


def saved_and_loaded(tensor):
    file = io.BytesIO()
    torch.save(tensor, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


COPIES = {
    "pickle": lambda tensor: pickle.loads(pickle.dumps(tensor)),
    "save": saved_and_loaded,
    "deepcopy": copy.deepcopy,
    "cast": torch.Tensor.double,
    "compile": lambda tensor: torch.compile(lambda x: x * 1, backend="eager")(tensor),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("use", COPIES)
def test_a_copy_of_a_received_tensor_is_right_and_its_own(there, use):
    if use == "compile" and torch.__version__ < "2.6" and sys.version_info >= (3, 13):
        pytest.skip("this PyTorch cannot compile on this Python")
    tensor = there(cuda, 1.0, 2.0)
    made = COPIES[use](tensor)
    tensor.zero_()
    del tensor
    eventually(lambda: block_count() == 0 and there(block_count) == 0)
    assert made.tolist() == [1, 2]


def kept_cuda(*values):
    kept["tensor"] = cuda(*values)
    return kept["tensor"]


def drop_kept():
    del kept["tensor"]


def use_after_fork(tensors, pipe):
    try:
        pipe.send(tensors[0].tolist() if HAS_GPU else "no CUDA to refuse it")
    except RuntimeError as error:
        pipe.send(str(error))
    tensors.clear()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gives_nothing_of_its_parents_back(there):
    tensors, (near, far) = [there(kept_cuda, 1, 2)], spawn.Pipe()
    there(drop_kept)
    in_flight = bytes(ForkingPickler.dumps(cuda(3, 4)))
    child = multiprocessing.get_context("fork").Process(target=use_after_fork, args=(tensors, far))
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0
    assert "CUDA" in near.recv()
    for value in range(20):
        there(cuda, value, value)
    assert (tensors[0].tolist(), there(block_count) > 0) == ([1, 2], True)
    assert there(load, in_flight) == [3, 4]


def checksums(model):
    return [parameter.detach()[-1:].tolist() for parameter in model.parameters()]


def test_300_parameters_take_little_padding(there):
    sizes = [768, 3, 100_003] * 100
    model = torch.nn.ParameterList(torch.full((n,), float(i)) for i, n in enumerate(sizes)).to(
        DEVICE
    )
    assert there(checksums, model) == [[i] for i in range(300)]
    if MOVES:
        ordinal = torch.cuda.current_device() if HAS_GPU else -1
        _, used = cushare._native.pool_info(cushare.torch._trial.pool_at(ordinal))
        assert used < 4 * sum(sizes) + (3 << 20)


def test_memory_goes_when_both_sides_let_go(there):
    for value in range(30):
        assert there(listed, torch.full((1 << 18,), value).to(DEVICE)[:1]) == [value]
        assert there(cuda, value).tolist() == [value]
    eventually(lambda: block_count() == 0 and there(block_count) == 0)


def test_a_message_that_fails_to_pickle_holds_nothing(pool):
    tensor = filled(1 << 20, 0)
    with pytest.raises(TypeError, match="pickle"):
        ForkingPickler.dumps([tensor, threading.Lock()])
    del tensor
    eventually(lambda: block_count() == 0)


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def send_unloadable(pipe):
    pipe.send([Unloadable(), filled(1 << 20, 0)])


def test_a_message_that_fails_to_unpickle_holds_nothing(there):
    near, far = spawn.Pipe()
    there(send_unloadable, far)
    with pytest.raises(ValueError, match="no number"):
        near.recv()
    eventually(lambda: there(block_count) == 0)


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
        shelf["empty"] = torch.empty(0).to(DEVICE)
        there(overwrite, shelf["tensor"], 3, 4)
        assert (shelf["tensor"].tolist(), shelf["empty"].is_cuda) == ([3, 4], HAS_GPU)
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
        (index, HAS_GPU) for index in range(3)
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


def manifest_of(pickled):
    manifests = cushare.torch._manifest
    (encoded,) = manifests.ENCODED.findall(pickled)
    return manifests.Manifest.decode(encoded)


def send_many(pipe):
    pipe.send(cushare.torch.share([filled(100 + n, n) for n in range(500)]))


def test_neighbours_in_one_message_share_a_ticket(there):
    near, far = spawn.Pipe()
    sending = threading.Thread(target=there, args=(send_many, far))
    sending.start()
    pickled = near.recv_bytes()
    sending.join()
    assert len(manifest_of(pickled).spans) < 50
    tensors = ForkingPickler.loads(pickled)
    assert [(len(each), *each.unique().tolist()) for each in tensors] == [
        (100 + n, n) for n in range(500)
    ]
    assert there(listed, tensors[499][-1:]) == [499]


def test_a_storage_is_sent_once_for_all_its_views(pool):
    tensor = cuda(1, 2, 3)
    pickled = ForkingPickler.dumps([tensor[1:], tensor.untyped_storage(), tensor, cuda(4)])
    assert sum(len(span.entries) for span in manifest_of(pickled).spans) == 2
    part, storage, whole, other = ForkingPickler.loads(pickled)
    assert part.untyped_storage() is storage is whole.untyped_storage()
    assert [each.tolist() for each in (part, whole, other)] == [[2, 3], [1, 2, 3], [4]]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_large_message_leaves_the_garbage_collector_as_it_was(is_enabled):
    tensors = cushare.torch.share([filled(4, n) for n in range(600)])
    try:
        (gc.enable if is_enabled else gc.disable)()
        assert ForkingPickler.loads(ForkingPickler.dumps(tensors))[599].tolist() == [599] * 4
        assert gc.isenabled() == is_enabled
        with pytest.raises(TypeError, match="pickle"):
            ForkingPickler.dumps([tensors, threading.Lock()])
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_a_missing_private_name_is_named():
    source = """
        import multiprocessing.pool, torch
        del torch._C._set_neg, multiprocessing.pool.Pool._handle_tasks
        import cushare.torch
        try:
            cushare.torch.install()
        except RuntimeError as error:
            print(error)
    """
    message = run(*program(source))
    assert "torch._C._set_neg, multiprocessing.pool.Pool._handle_tasks" in message


@pytest.mark.parametrize("expandable", [True, False])
def test_only_a_move_out_of_expandable_segments_warns(monkeypatch, recwarn, expandable):
    def refuse(*_):
        kind = "virtual memory that was not made exportable" if expandable else "pooled memory"
        raise cushare.NotShareableError(f"the pointer is {kind}, which cannot be shared in place")

    cushare.torch.install()
    tensor = cuda(1, 2)
    address = tensor.data_ptr()
    monkeypatch.setattr(_move, "export", refuse)
    cushare.torch.share(tensor)
    assert tensor.data_ptr() != address
    assert tensor.tolist() == [1, 2]
    assert any("expandable_segments:False" in str(each.message) for each in recwarn) == expandable
