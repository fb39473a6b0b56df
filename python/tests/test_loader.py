"""cushare.torch.DataLoader gives the batches of PyTorch's, and they are the caller's own."""

import copy
import inspect
import itertools
import multiprocessing
import os
import pickle
import random
import sys
import threading
import time

import numpy as np
import pytest
from support import EXAMPLES, posix_only, run
from support_loader import (
    DEVICES,
    LARGE,
    LazySampler,
    Samples,
    Stream,
    assert_same,
    collate_oddly,
    draws,
    needs_real_tensors,
    on_each_device,
    set_offset,
    torch,
)

# isort: split
import cushare
from cushare.torch import DataLoader
from torch.utils import data

pytestmark = [
    needs_real_tensors,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*pin_memory"),
]
CAN_FORK = sys.platform != "win32"
needs_gpu = pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")


def forking(workers):
    return {"num_workers": workers} | ({"multiprocessing_context": "fork"} if workers else {})


def epochs_of(kind, dataset, options, lengths):
    """Keeps every batch, and notes the main process's own draws between them."""
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    loader, seen = kind(dataset, **options()), []
    for epoch, length in enumerate(lengths):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        seen.append([(batch, draws()) for batch in itertools.islice(loader, length)])
    return seen


def compare(dataset, options, device, lengths=(None, None)):
    theirs = epochs_of(data.DataLoader, dataset, options, lengths)
    ours = epochs_of(DataLoader, dataset, lambda: options() | {"device": device}, lengths)
    assert all(theirs)
    assert_same(ours, theirs, device)


ORDERS = {
    "sequential": lambda: {"batch_size": 2},
    "shuffled": lambda: {"batch_size": 3, "shuffle": True, "drop_last": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(5)},
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
    "weighted": lambda: {"batch_size": 4, "sampler": data.WeightedRandomSampler(range(11), 9)},
    "distributed": lambda: {"batch_size": 2, "sampler": data.DistributedSampler(range(11), 2, 1)},
    "lazy": lambda: {"sampler": LazySampler(), "pin_memory": True},
    "batch_sampler": lambda: {"batch_sampler": [[0], [5, 1, 2], [3, 3], list(range(11))]},
    "collate_fn": lambda: {"batch_size": 3, "shuffle": True, "collate_fn": collate_oddly},
}
WORKERS = {
    "none": {"num_workers": 0},
    "one": forking(1) | {"prefetch_factor": 1},
    "three": forking(3) | {"worker_init_fn": set_offset},
    "persistent": forking(2) | {"persistent_workers": True, "prefetch_factor": 3},
}


MAP_CASES = list(itertools.product(ORDERS, WORKERS))
ITERABLE_WORKERS = list(WORKERS)
if not CAN_FORK:
    # A spawned worker takes seconds to start. test_every_start_method adds two more cases.
    WORKERS["spawned"] = {"num_workers": 1, "persistent_workers": True}
    MAP_CASES = [(order, "none") for order in ORDERS]
    MAP_CASES += [(order, "spawned") for order in ("unbatched", "distributed", "lazy")]
    ITERABLE_WORKERS = ["none"]


@pytest.mark.parametrize(("order", "workers"), MAP_CASES)
@on_each_device
def test_a_map_dataset_gives_pytorchs_batches(order, workers, device):
    compare(Samples(), lambda: ORDERS[order]() | WORKERS[workers], device, (2, None, None))


@pytest.mark.parametrize("workers", ITERABLE_WORKERS)
@pytest.mark.parametrize(("batch_size", "drop_last"), [(None, False), (2, False), (5, True)])
@on_each_device
def test_an_iterable_dataset_gives_pytorchs_batches(batch_size, drop_last, workers, device):
    options = {"batch_size": batch_size, "drop_last": drop_last} | WORKERS[workers]
    compare(Stream(), lambda: options, device)


@posix_only
@on_each_device
def test_a_datapipe_is_sharded_and_shuffled_alike(device):
    pipe = data.datapipes.iter.IterableWrapper(range(20)).shuffle().sharding_filter()
    compare(pipe, lambda: {"batch_size": 3, "shuffle": True} | WORKERS["persistent"], device)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize("kind", ["map", "iterable"])
def test_every_start_method(method, kind):
    options = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    options |= {"worker_init_fn": set_offset, "batch_size": 3}
    if kind == "map":
        compare(Samples(), lambda: ORDERS["collate_fn"]() | options, DEVICES[-1], (1, None, None))
    else:
        compare(Stream(), lambda: options, DEVICES[-1])


def test_it_has_every_argument_of_pytorchs():
    stock = data.DataLoader(Samples(), 2, True)
    ours = DataLoader(Samples(), 2, True, device="cpu")
    assert isinstance(ours, data.DataLoader)
    assert len(ours) == len(iter(ours)) == len(stock)
    assert ours.collate_fn is stock.collate_fn
    assert pickle.loads(pickle.dumps(ours)).device == copy.deepcopy(ours).device == "cpu"


@pytest.mark.skipif(not CAN_FORK, reason="under Wine, PyTorch's C++ exceptions corrupt the heap")
@pytest.mark.parametrize("named", ["gpu", -2, 1.5])
def test_a_wrong_device_is_refused_at_once(named):
    with pytest.raises(cushare.InvalidArgumentError, match="names no device"):
        DataLoader(Samples(), device=named)


@posix_only
@pytest.mark.parametrize("workers", [0, 1])
def test_the_default_device_is_the_gpu_and_any_other_can_be_named(workers):
    for options, expected in ({}, DEVICES[-1]), ({"device": "meta"}, "meta"):
        batch = next(iter(DataLoader(Samples(), 2, **forking(workers), **options)))
        assert batch["image"].device.type == batch["pair"].label.device.type == expected


def test_a_subclass_may_have_a_device_of_its_own():
    class Own(DataLoader):
        def __init__(self):
            self.device = "mine"
            super().__init__(range(2), device="meta")

    assert (Own().device, next(iter(Own())).is_meta) == ("mine", True)


def test_without_workers_a_batch_need_not_pickle():
    class Local:
        def __init__(self, samples):
            self.tensor, self.lock, self.call = torch.ones(1), threading.Lock(), lambda: 3

    batch = next(iter(DataLoader(range(2), collate_fn=Local, device="meta")))
    assert (batch.tensor.is_meta, batch.lock.locked(), batch.call()) == (True, False, 3)


@posix_only
@on_each_device
def test_a_conjugate_keeps_its_value(device):
    """PyTorch's own loader drops the flag."""
    conjugates = DataLoader([torch.tensor([1 + 2j]).conj()], None, **forking(1), device=device)
    assert next(iter(conjugates)).item() == 1 - 2j


class SlowFirst(data.Dataset):
    def __init__(self):
        self.released = multiprocessing.get_context("fork").Event()

    def __len__(self):
        return 20

    def __getitem__(self, index):
        assert index or self.released.wait(60)
        return index


@posix_only
@pytest.mark.skipif(
    "in_order" not in inspect.signature(data.DataLoader).parameters, reason="needs PyTorch 2.6"
)
@on_each_device
def test_out_of_order_a_slow_worker_holds_up_no_other(device):
    dataset = SlowFirst()
    batches = iter(DataLoader(dataset, **forking(2), in_order=False, device=device))
    early = [next(batches).item() for _ in range(18)]
    dataset.released.set()
    assert sorted(early) == [1, *range(3, 20)]
    assert [batch.item() for batch in batches] == [0, 2]


@posix_only
@on_each_device
def test_long_tasks_and_a_deep_prefetch_do_not_block(device):
    long = DataLoader(range(600_000), 150_000, **forking(2), device=device)
    assert torch.cat(list(long)).tolist() == list(range(600_000))
    deep = DataLoader(range(3000), **forking(1), prefetch_factor=2000, device=device)
    assert torch.cat(list(deep)).tolist() == list(range(3000))


def images(count, **options):
    dataset = [torch.full((2 * LARGE,), float(index)) for index in range(count)]
    return DataLoader(dataset, **forking(2), **options)


@posix_only
@on_each_device
def test_batches_can_be_kept_changed_and_pickled(device):
    kept = []
    for index, batch in enumerate(images(60, device=device)):
        if index % 3 == 0:
            kept.append(batch.add_(0.5)[0, 1:])
    for each in kept, pickle.loads(pickle.dumps(kept)):
        assert [batch.unique().item() for batch in each] == [3 * n + 0.5 for n in range(20)]


class Remembering:
    """Goes on changing the batch that it gave last."""

    last = None

    def __call__(self, samples):
        if self.last is not None:
            self.last.fill_(-1)
        self.last = data.default_collate(samples)
        return self.last


@posix_only
@on_each_device
def test_a_collate_function_may_keep_its_batch(device):
    batches = list(images(10, collate_fn=Remembering(), device=device))
    assert [batch.unique().item() for batch in batches] == list(range(10))


@posix_only
def test_a_forked_child_keeps_a_batch_that_its_parent_drops():
    batches = iter(images(40, device="cpu"))
    batch = [next(batches) for _ in range(4)][-1]
    finished, finish = os.pipe()
    if not (child := os.fork()):
        os.read(finished, 1)
        os._exit(0 if set(batch.numpy().ravel()) == {3} else 1)
    del batch
    rest = [batch.unique().item() for batch in batches]
    os.write(finish, b"x")
    assert os.waitpid(child, 0)[1] == 0
    assert rest == list(range(4, 40))


@posix_only
@on_each_device
def test_a_batch_is_ordinary_after_inference_mode(device):
    batches = iter(images(6, device=device))
    with torch.inference_mode():
        next(batches), time.sleep(0.2), next(batches)
    assert not next(batches).is_inference()


@posix_only
@needs_gpu
@pytest.mark.parametrize("changes_stream", [False, True])
def test_a_busy_stream_sees_each_batch_whole(changes_stream):
    batches, streams, sums = iter(images(80)), [torch.cuda.Stream() for _ in range(3)], []
    for index in range(80):
        with torch.cuda.stream(streams[index % 3 * changes_stream]):
            batch = next(batches)
            torch.cuda._sleep(3_000_000)
            sums.append(torch.stack(batch.aminmax()))
    torch.cuda.synchronize()
    assert [each.tolist() for each in sums] == [[index, index] for index in range(80)]


@posix_only
@needs_gpu
def test_slots_that_cannot_be_pinned_are_uploaded_too(monkeypatch):
    stock = cushare._transfer.Range.open

    def open_on_the_host_only(ordinal, ticket):
        if ordinal >= 0:
            raise cushare.NoTransportError("no room to pin")
        return stock(ordinal, ticket)

    monkeypatch.setattr(cushare._transfer.Range, "open", open_on_the_host_only)
    compare(Samples(), lambda: ORDERS["collate_fn"]() | forking(2), "cuda")


class OnGpu(data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.full((LARGE,), float(index), device="cuda"), torch.tensor(index).cuda(), index


@needs_gpu
@on_each_device
def test_workers_may_give_cuda_tensors(device):
    ours = DataLoader(OnGpu(), 2, num_workers=1, multiprocessing_context="spawn", device=device)
    assert_same(list(ours), list(data.DataLoader(OnGpu(), 2)), device)


@posix_only
def test_the_example_trains():
    losses = [float(line.split()[-1]) for line in run(EXAMPLES / "train.py").splitlines()]
    assert len(losses) == 3
    assert losses[-1] < losses[0] / 2
