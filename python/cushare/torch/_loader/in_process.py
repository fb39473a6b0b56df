"""The iterator of a loader without workers."""

import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from cushare.torch import _gpu, _internals
from cushare.torch._loader import delivery


def _is_kept(value: Any) -> bool:
    """Whether an object is left as it is, since it holds no tensor or cannot be taken apart."""
    if type(value) in (list, tuple, dict, set, frozenset):
        return False
    try:
        if isinstance(value, type | types.FunctionType) or hasattr(value, "__array__"):
            return True
        return type(value).__module__ == "builtins" or isinstance(value.__reduce_ex__(5), str)
    except Exception:
        return True


class _Mapper(pickle.Pickler):
    def __init__(self, file: io.BytesIO, kept: dict[int, Any]) -> None:
        super().__init__(file, 5)
        self._kept = kept

    def persistent_id(self, obj: Any) -> int | None:
        # A number must be pickled, or the one that this gives would need an id too.
        if type(obj) in (int, float, str) or not (isinstance(obj, PackedSequence) or _is_kept(obj)):
            return None
        self._kept[id(obj)] = obj
        return id(obj)


def _map_tensors(batch: Any, change: Callable[[Any], Any]) -> Any:
    """Changes the tensors that a worker's pickle would find, in a batch that need not pickle."""
    file = io.BytesIO()
    kept: dict[int, Any] = {}
    _Mapper(file, kept).dump(batch)
    changed = {
        key: change(value)
        for key, value in kept.items()
        if isinstance(value, torch.Tensor | PackedSequence)
    }
    if not changed:
        return batch
    file.seek(0)
    return _Rebuilder(file, kept | changed).load()


class _Rebuilder(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, kept: dict[int, Any]) -> None:
        super().__init__(file)
        self._kept = kept

    def persistent_load(self, key: int) -> Any:
        return self._kept[key]


class InProcessIterator(_internals.SingleProcessIterator):  # type: ignore[misc]
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._device = delivery.resolve(loader._cushare_device)

    def _move(self, tensor: Any) -> Any:
        is_pinned = self._pin_memory and self._device.type != "cpu"
        moved = tensor.to(self._device, non_blocking=is_pinned)
        if attributes := getattr(tensor, "__dict__", None):
            vars(moved).update(attributes)
        return moved

    def _next_data(self) -> Any:
        batch = super()._next_data()
        is_there = self._device.type == "cpu" and not _gpu.is_started()
        return batch if is_there else _map_tensors(batch, self._move)
