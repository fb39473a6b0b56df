"""What a loader and its workers tell each other.

A task is the slots that come back, what PyTorch's loop is to get, and the UUID of the loader's GPU.
"""

import io
import pickle
from typing import Any, NamedTuple

import torch

from cushare import Reader, Writer, _native
from cushare._arrays import torch_dtype_name
from cushare._context import HOST
from cushare._transfer import context_at
from cushare.torch._loader.slots import Changes

BATCH, ERROR, EXHAUSTED, RESUMED = range(4)

Place = tuple[int, int, int, bool, str, tuple[int, ...], tuple[int, ...], bool]
"""A tensor's slot, offset and length, whether it has the slot to itself, and its type, shape,
strides and requires_grad."""


class Result(NamedTuple):
    """A worker's answer to one task. It crosses as a plain tuple, which pickles much faster."""

    worker: int
    kind: int
    pickled: bytes = b""
    places: tuple[Place | None, ...] = ()
    changes: Changes = ([], [])


def _index_tensor(values: Any, dtype: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(values, dtype=getattr(torch, dtype), device="cpu").view(shape)


class _TaskPickler(pickle.Pickler):
    """A sampler may give elements of a tensor, each of which would pickle the whole storage."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not torch.Tensor:
            return NotImplemented
        return _index_tensor, (obj.tolist(), torch_dtype_name(obj.dtype), tuple(obj.shape))


def pickle_task(task: Any) -> memoryview:
    file = io.BytesIO()
    _TaskPickler(file, 5).dump(task)
    return file.getbuffer()


def send(writer: Writer, pickled: memoryview, timeout: float | None) -> None:
    _native.send(writer._handle, (_native.adopt(context_at(HOST), pickled, 0),), b"", 0, timeout)


def receive(reader: Reader, timeout: float | None) -> Any:
    """Unpickles a frame where it lies."""
    loans: list[_native.Loan] = []
    _native.receive(reader._handle, 1, (0, True), timeout, loans)
    return pickle.loads(loans[0].as_bytes())
