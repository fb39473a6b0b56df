"""Knows which storages another library has an array on. A move would leave that array behind."""

from typing import Any

import torch
import torch.utils.dlpack
from torch import UntypedStorage

from cushare.torch import _gpu, _trial
from cushare.torch._blocks import storage_of, tables
from cushare.torch._internals import StorageWeakRef, replace


def _exports_of(storage: UntypedStorage) -> list[Any]:
    """The aliases that are still in use. None is an export whose end cannot be seen."""
    exports = getattr(storage, "cushare_exports", ())
    return [each for each in exports if each is None or not each.expired()]


def is_exported(storage: UntypedStorage) -> bool:
    return bool(_exports_of(storage))


def _note(storage: UntypedStorage, export: Any) -> None:
    vars(storage)["cushare_exports"] = {*_exports_of(storage), export}


def _movable_storage(tensor: torch.Tensor) -> UntypedStorage | None:
    may_move = _trial.verdict is not False or tables.received
    return storage_of(tensor) if may_move and _gpu.holds(tensor) else None


def _to_export(tensor: torch.Tensor) -> torch.Tensor:
    """An alias with a storage of its own, which goes when the other library lets go."""
    storage = _movable_storage(tensor)
    if storage is None or not storage.nbytes():
        return tensor
    if (
        type(tensor) is not torch.Tensor
        or tensor.requires_grad
        or tensor.is_conj()
        or tensor.is_neg()
    ):
        _note(storage, None)
        return tensor
    alias = storage[:]
    _note(storage, StorageWeakRef(alias))
    return tensor.new_empty(0).set_(alias, tensor.storage_offset(), tensor.shape, tensor.stride())


def _hook_dlpack(owner: object, name: str) -> None:
    stock = getattr(owner, name)

    def export(tensor: torch.Tensor, *args: Any, **keywords: Any) -> Any:
        return stock(_to_export(tensor), *args, **keywords)

    replace(owner, name, export)


def hook() -> None:
    stock_interface = vars(torch.Tensor)["__cuda_array_interface__"].fget

    def interface(tensor: torch.Tensor) -> Any:
        description = stock_interface(tensor)
        if (storage := _movable_storage(tensor)) is not None:
            _note(storage, None)
        return description

    replace(torch.Tensor, "__cuda_array_interface__", interface, property)
    _hook_dlpack(torch.Tensor, "__dlpack__")
    _hook_dlpack(torch.utils.dlpack, "to_dlpack")
    _hook_dlpack(torch, "to_dlpack")
