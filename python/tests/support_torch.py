"""PyTorch for the tests of install(). With no GPU, CPU tensors stand in for CUDA ones.

Their memory cannot be shared in place, so they take the path of a machine whose exports fail.
Other processes import this with the test module whose function they run.
"""

import contextlib
import gc
import multiprocessing
import os

import cushare
import pytest
from support import exports_fail

torch = pytest.importorskip("torch", reason="needs PyTorch")

from cushare._context import HOST  # noqa: E402
from cushare.torch import _blocks, _gpu  # noqa: E402

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
MOVES = (
    not HAS_GPU or exports_fail() or "cudaMallocAsync" in os.getenv("PYTORCH_CUDA_ALLOC_CONF", "")
)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
spawn = multiprocessing.get_context("spawn")

if not HAS_GPU:
    torch.cuda._lazy_init = lambda: None
    vars(_gpu).update(
        DEVICE_TYPE="cpu",
        is_started=lambda: True,
        holds=lambda thing: thing.device.type == "cpu",
        ordinal_of=lambda storage: HOST,
        uuid_of=lambda ordinal: "",
        ordinal_with=lambda uuid: HOST,
        ordinal_in_use=lambda: HOST,
        is_slow_to_reach=lambda ordinal, transport: True,
        is_capturing=lambda: False,
        mark_side_streams=lambda: None,
    )


def cuda(*values):
    return torch.tensor(values, device=DEVICE)


def filled(count, value):
    return torch.full((count,), float(value), device=DEVICE)


def synchronize():
    if HAS_GPU:
        torch.cuda.synchronize()


def refused_if_it_moves(match):
    return (
        pytest.raises(cushare.NotShareableError, match=match) if MOVES else contextlib.nullcontext()
    )


def block_count():
    """The storages whose memory this process keeps for sharing."""
    gc.collect()
    return len({reference() for reference in list(_blocks.tables.by_key.values())} - {None})


def spare_count():
    """The segments of spares that this process, the keeper, holds open."""
    gc.collect()
    count = 0
    for entry in os.scandir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            is_memory = "memfd:cushare" in os.readlink(entry)
            count += is_memory and os.stat(entry).st_size >= 1 << 20
    return count


def descriptor_count():
    return len(os.listdir("/proc/self/fd"))
