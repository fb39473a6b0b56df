"""Under install(), programs that call a storage's sharing methods and carry the fields by hand."""

import base64
import gc
import json
import os
import pickle

import cushare
import pytest
from support import PATIENCE, eventually, exports_fail, program, run, started
from support_torch import (
    HAS_GPU,
    block_count,
    cuda,
    descriptor_count,
    filled,
    needs_gpu,
    spare_count,
    spawn,
    synchronize,
    torch,
)

# isort: split
import cushare.torch
from torch.multiprocessing import reductions

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")

kept = {}


def freeze():
    """Counting blocks collects garbage, which is slow among all of PyTorch's objects."""
    gc.freeze()


@pytest.fixture(scope="module")
def pools():
    cushare.torch.install()
    with spawn.Pool(1, freeze) as first, spawn.Pool(1, freeze) as second:
        yield first, second


def caller(pool):
    return lambda function, *args: pool.apply_async(function, args).get(PATIENCE)


@pytest.fixture
def there(pools):
    return caller(pools[0])


@pytest.fixture
def elsewhere(pools):
    return caller(pools[1])


def forget():
    kept.clear()


@pytest.fixture(autouse=True)
def nothing_is_left(there, elsewhere):
    yield
    there(forget)
    elsewhere(forget)
    eventually(lambda: block_count() == there(block_count) == elsewhere(block_count) == 0)
    eventually(lambda: spare_count() == 0)


def untyped_fields(tensor):
    return tensor.untyped_storage()._share_cuda_()


def typed_fields(tensor):
    return tensor._typed_storage()._share_cuda_()


def reduced_fields(tensor):
    arguments = reductions.reduce_tensor(tensor)[1]
    return *arguments[6:10], *arguments[11:]


MAKERS = [untyped_fields, typed_fields, reduced_fields]


def tensor_on(storage):
    return torch.empty(0, dtype=torch.int64, device=storage.device).set_(storage)


def open_untyped(fields):
    return tensor_on(torch.UntypedStorage._new_shared_cuda(*fields))


def open_typed(fields):
    return tensor_on(torch.TypedStorage._new_shared_cuda(*fields))


def rebuild(fields):
    geometry = torch.Tensor, (fields[2] // 8,), (1,), 0, torch.TypedStorage, torch.int64
    return reductions.rebuild_cuda_tensor(*geometry, *fields[:4], False, *fields[4:])


OPENERS = [open_untyped, open_typed, rebuild]


def to_json(fields):
    return json.dumps(fields, default=lambda field: base64.b64encode(field).decode())


def from_json(text):
    return [base64.b64decode(each) if isinstance(each, str) else each for each in json.loads(text)]


def keep(fields, opener=open_untyped):
    kept["tensor"] = opener(fields)


def keep_from_json(text, opener):
    keep(from_json(text), opener)


def read():
    return kept["tensor"].tolist()


def add(tensor, amount):
    tensor += amount
    synchronize()


def add_to_kept(amount):
    add(kept["tensor"], amount)


def release(fields):
    torch.UntypedStorage._release_ipc_counter_cuda(*fields[4:6])


@pytest.mark.parametrize("make", MAKERS)
def test_the_fields_have_pytorchs_types(make):
    fields = make(cuda(1, 2, 3))
    assert list(map(type, fields)) == [int, bytes, int, int, bytes, int, bytes, bool]
    assert (fields[2], len(fields[6])) == (24, 64)
    # msgpack carries no integer that is wider.
    assert all(abs(each) < 2**63 for each in fields if isinstance(each, int))
    assert open_untyped(pickle.loads(pickle.dumps(fields))).tolist() == [1, 2, 3]


def test_an_empty_storage_has_no_handle():
    assert untyped_fields(cuda())[1:] == (None, 0, 0, None, 0, None, None)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("make", MAKERS)
def test_both_sides_see_each_others_writes(there, make, opener):
    tensor = cuda(1, 2, 3)
    view = tensor[1:]
    there(keep_from_json, to_json(make(view)), opener)
    there(add_to_kept, 10)
    assert (tensor.tolist(), view.tolist()) == ([11, 12, 13], [12, 13])
    add(view, 100)
    assert there(read) == [11, 112, 113]


def make_and_keep(make):
    kept["tensor"] = cuda(1, 2)
    return make(kept["tensor"])


def open_twice(fields, opener):
    first, kept["tensor"] = opener(fields), opener(fields)
    add(first, 1)


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("make", MAKERS)
def test_fields_open_twice_and_in_several_processes(there, elsewhere, make, opener):
    fields = there(make_and_keep, make)
    for _ in range(2):
        elsewhere(open_twice, fields, opener)
        elsewhere(forget)
        add(opener(fields), 10)
    assert there(read) == [23, 24]


class SharesAsItIsPickled:
    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return tuple, (untyped_fields(self.tensor),)


def test_fields_that_were_made_during_a_send_open_again(there, elsewhere):
    tensor = cuda(1, 2)
    fields = there(tuple, SharesAsItIsPickled(cushare.torch.share(tensor)))
    there(open_twice, fields, open_untyped)
    elsewhere(open_twice, fields, open_untyped)
    assert tensor.tolist() == [3, 4]


@pytest.mark.parametrize("make", MAKERS)
def test_each_handle_holds_the_tensor_until_it_is_opened(there, make):
    tensor = cuda(1, 2)
    handles = [make(tensor) for _ in range(3)]
    del tensor
    for fields in handles:
        for _ in range(10):
            release(make(cuda(7, 7)))
        there(keep, fields)
        assert there(read) == [1, 2]
        there(forget)


def make_and_drop(make):
    return make(cuda(1, 2))


@pytest.mark.parametrize("make", MAKERS)
def test_a_release_frees_what_was_never_opened(there, make):
    fields = there(make_and_drop, make)
    assert there(block_count) == 1
    torch.TypedStorage._release_ipc_counter(*fields[4:6], device=fields[0])
    eventually(lambda: there(block_count) == 0)
    release(fields)


def test_a_release_takes_nothing_from_those_who_have_opened(there):
    fields = untyped_fields(cuda(1, 2))
    there(keep, fields)
    for _ in range(20):
        there(release, fields)
        release(untyped_fields(cuda(7, 7)))
    assert there(read) == [1, 2]


def test_handles_that_wait_to_be_opened_take_no_descriptors(there):
    tensor = cuda(1, 2)
    there(keep, untyped_fields(tensor))
    before = descriptor_count()
    handles = [untyped_fields(tensor) for _ in range(2000)]
    assert descriptor_count() < before + 10
    for fields in handles:
        release(fields)


def share_often(make, count):
    cushare.torch._handles._MOST_IN_FLIGHT, before = 10, cushare.torch._handles._MOST_IN_FLIGHT
    try:
        tensor = cuda(1, 2)
        return [make(tensor) for _ in range(count)]
    finally:
        cushare.torch._handles._MOST_IN_FLIGHT = before


def in_flight_count():
    return len(cushare._transfer.outbox.entries)


@pytest.mark.parametrize("make", MAKERS)
def test_handles_that_are_never_opened_do_not_pile_up(there, make):
    handles = there(share_often, make, 200)
    eventually(lambda: there(in_flight_count) < 20)
    for fields in handles:
        assert open_untyped(fields).tolist() == [1, 2]


def pass_on():
    return untyped_fields(kept["tensor"])


def test_an_opened_storage_can_be_shared_on(there, elsewhere):
    tensor = cuda(1, 2)
    there(keep, untyped_fields(tensor))
    elsewhere(open_twice, there(pass_on), rebuild)
    assert tensor.tolist() == [2, 3]


def test_a_changed_size_and_offset_open_that_part(there):
    tensor = cuda(1, 2, 3, 4)
    device, handle, _, offset, *rest = untyped_fields(tensor)
    there(open_twice, (device, handle, 16, offset + 8, *rest), open_untyped)
    assert (there(read), tensor.tolist()) == ([3, 4], [1, 3, 4, 4])
    with pytest.raises(cushare.InvalidArgumentError, match="32 bytes at offset 8"):
        open_untyped((device, handle, 32, offset + 8, *rest))


def keep_and_stay(fields, pipe):
    keep(fields)
    pipe.send(read())
    pipe.recv()


def share_and_stay(pipe):
    pipe.send([untyped_fields(tensor) for tensor in (cuda(1, 2), cuda(3), filled(1 << 20, 0))])
    pipe.recv()


def killed_after_its_answer(target, *arguments, before_the_kill=lambda answer: answer):
    near, far = spawn.Pipe()
    process = spawn.Process(target=target, args=(*arguments, far))
    process.start()
    try:
        assert near.poll(PATIENCE)
        return before_the_kill(near.recv())
    finally:
        process.kill()
        process.join()


def test_a_killed_receiver_holds_nothing():
    assert killed_after_its_answer(keep_and_stay, untyped_fields(cuda(1, 2))) == [1, 2]
    eventually(lambda: block_count() == 0)


def test_a_killed_sender_leaves_only_what_was_opened():
    tensor, unopened = killed_after_its_answer(
        share_and_stay, before_the_kill=lambda handles: (open_untyped(handles[0]), handles[1])
    )
    assert tensor.tolist() == [1, 2]
    del tensor
    eventually(lambda: spare_count() == 0)
    with pytest.raises(cushare.PeerLostError, match="Keep the sender alive"):
        open_untyped(unopened)


def test_a_snapshot_never_stands_in_for_a_handle(there):
    tensor = cuda(1, 2)
    cushare.torch.install(copy=True)
    try:
        fields = untyped_fields(tensor)
    except RuntimeError:
        assert not HAS_GPU or exports_fail()
    else:
        there(open_twice, fields, open_untyped)
        assert tensor.tolist() == [2, 3]
    finally:
        cushare.torch.install()


def test_other_storages_and_handles_get_pytorchs_own_errors():
    with pytest.raises(RuntimeError, match="CUDA"):
        torch.UntypedStorage(8, device="meta")._share_cuda_()
    with pytest.raises(RuntimeError, match=r"8 items|CUDA is not available"):
        torch.UntypedStorage._new_shared_cuda(0, bytes(64))


@needs_gpu
def test_the_senders_stream_comes_first(there):
    tensor = cushare.torch.share(cuda(0))
    tensor.fill_(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(400_000_000)
        tensor.fill_(7)
        there(keep, untyped_fields(tensor))
    assert there(read) == [7]


@needs_gpu
def test_an_unrelated_process_opens_the_fields_before_it_has_used_cuda():
    source = """
        import pickle, torch, cushare.torch
        cushare.torch.install()
        torch.UntypedStorage._new_shared_cuda(*pickle.loads(bytes.fromhex(sys.argv[1]))).fill_(0)
        torch.cuda.synchronize()
    """
    tensor = cuda(1, 2)
    run(*program(source), pickle.dumps(untyped_fields(tensor)).hex())
    assert tensor.tolist() == [0, 0]


@needs_gpu
@pytest.mark.skipif(exports_fail(), reason="needs exports that work")
def test_the_handles_of_stock_pytorch_still_open():
    source = """
        import pickle, torch
        tensor, event = torch.tensor([1, 2]).cuda(), torch.cuda.Event(interprocess=True)
        fields = tensor.untyped_storage()._share_cuda_()
        tensor.fill_(0)
        torch.cuda._sleep(1_000_000_000)
        tensor.fill_(5)
        event.record()
        print(pickle.dumps((fields, event.ipc_handle())).hex())
        input()
        print(tensor.tolist())
    """
    with started(*program(source)) as stock:
        fields, handle = pickle.loads(bytes.fromhex(stock.stdout.readline()))
        torch.cuda.Event.from_ipc_handle(0, handle).wait()
        add(rebuild(fields), 1)
        gc.collect()
        assert stock.communicate("\n", PATIENCE)[0] == "[6, 6]\n"


@needs_gpu
@pytest.mark.skipif(
    not (exports_fail() and "libcushare_preload" in os.getenv("LD_PRELOAD", "")),
    reason="needs the preloaded library, and CUSHARE_SIM=error-71",
)
def test_stock_pytorch_really_fails_here():
    source = """
        import torch
        storage = torch.ones(4, device="cuda").untyped_storage()
        for call in (storage._share_cuda_, torch.cuda.Event(interprocess=True).ipc_handle):
            try:
                call()
            except RuntimeError as error:
                print(str(error).splitlines()[0])
            else:
                print("it worked")
    """
    errors = run(*program(source)).splitlines()
    assert len(errors) == 2
    assert all("CUDA error" in error for error in errors), errors
