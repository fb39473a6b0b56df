"""Datasets for the DataLoader's tests, in a module that spawned workers can import."""

import collections
import dataclasses
import random

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs PyTorch")

from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_sequence  # noqa: E402
from torch.utils.data import Dataset, IterableDataset, get_worker_info  # noqa: E402

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
# Two of these have a slot to themselves, and one shares its batch's.
LARGE = 40_000

on_each_device = pytest.mark.parametrize("device", DEVICES)
# A condition that is text is tested when the test starts, and so after all have been collected.
needs_real_tensors = pytest.mark.skipif(
    "'support_torch' in sys.modules and not torch.cuda.is_available()",
    reason="run it apart from the tests of install(), which pass CPU tensors off as CUDA's",
)

Pair = collections.namedtuple("Pair", "label weight")


class Picture(torch.Tensor):
    pass


@dataclasses.dataclass
class Padded:
    tokens: torch.Tensor
    extras: dict


def draws():
    """Shows the state of every generator that a worker seeds."""
    return random.random(), float(np.random.rand()), torch.rand(()).item()


class Samples(Dataset):
    def __init__(self, count=11):
        self.count, self.offset = count, 0

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        index, info = int(index), get_worker_info()
        return {
            "image": torch.full((LARGE,), float(index + self.offset)),
            "pair": Pair(index, np.float32(index / 2)),
            "name": f"sample {index}\0é",
            "draws": draws(),
            "worker": (info.id, info.num_workers, info.seed) if info else -1,
        }


class Stream(IterableDataset):
    """Each worker has a different number of samples, and the second has none."""

    offset = 0

    def __iter__(self):
        info = get_worker_info()
        number = info.id if info else 0
        for index in range((7, 0, 12)[number]):
            yield torch.full((LARGE,), float(100 * number + index + self.offset)), draws()


class LazySampler:
    """Draws from the main process's generator at each step, and gives elements of a tensor."""

    def __iter__(self):
        for _ in range(9):
            yield torch.randperm(11)[0]


def set_offset(number):
    get_worker_info().dataset.offset = 1000 * (number + 1) + torch.randint(9, ()).item()


def collate_oddly(samples):
    """Gives sizes that vary, and every kind of value that a batch may hold."""
    rows = [torch.arange(1 + 9000 * each["pair"].label) for each in samples]
    images = torch.utils.data.default_collate([each["image"] for each in samples])
    tagged = images[:, :5].clone().as_subclass(Picture)
    tagged.size_on_disk = 7
    extras = {
        "twice": [images, images],
        "channels last": images.view(-1, 4, 100, 100).contiguous(memory_format=torch.channels_last),
        "transposed": images.t(),
        "with gaps": images[:, ::3],
        "expanded": torch.ones(1).expand(3),
        "empty": torch.zeros(0, 3),
        "scalar": torch.tensor(True),
        "bfloat16": images[0, :3].bfloat16(),
        "leaf": torch.ones(2, requires_grad=True),
        "parameter": torch.nn.Parameter(torch.ones(2)) if get_worker_info() else None,
        "subclass": tagged,
        "sparse": torch.eye(3).to_sparse(),
        "packed": pack_sequence([torch.ones(3), torch.ones(2)]),
        "numpy": np.arange(len(samples) * 50_000),
        "others": (b"bytes", {1, 2}, None, range(3), draws()),
    }
    return Padded(pad_sequence(rows, batch_first=True), extras)


def assert_same(ours, theirs, device):
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert ours.device.type == device
        assert (ours.dtype, ours.layout) == (theirs.dtype, theirs.layout)
        assert (ours.requires_grad, vars(ours)) == (theirs.requires_grad, vars(theirs))
        assert torch.equal(ours.cpu().to_dense(), theirs.cpu().to_dense())
        if theirs.layout is torch.strided and theirs.clone().stride() == theirs.stride():
            assert ours.stride() == theirs.stride()
    elif isinstance(theirs, PackedSequence):
        assert_same(ours.data, theirs.data, device)
        assert_same(ours.batch_sizes, theirs.batch_sizes, "cpu")
    elif isinstance(theirs, np.ndarray):
        assert ours.flags.writeable
        assert np.array_equal(ours, theirs)
    elif isinstance(theirs, Padded):
        assert_same(vars(ours), vars(theirs), device)
        assert ours.extras["twice"][0] is ours.extras["twice"][1]
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()), device)
    elif isinstance(theirs, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other, device)
    else:
        assert ours == theirs
