"""How CUDA tensors are pickled for another process, and rebuilt there."""

from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing import reductions

from cushare._context import stream_handle
from cushare.torch._arena import Arena
from cushare.torch._family import family, only_passes_on
from cushare.torch._storage import Range, range_of, share, storage_at, take_snapshot
from cushare.torch._trial import gpu_ordinal, gpu_uuid

Reduced = tuple[Any, ...]

_stock_reduce_tensor: Callable[[Any], Reduced] = reductions.reduce_tensor
_stock_reduce_storage: Callable[[Any], Reduced] = reductions.reduce_storage

when_received: list[Callable[[], None]] = []
"""Run once, when the first tensor arrives."""


class Held:
    """Stands for a CUDA tensor inside a manager, which then never starts CUDA."""

    def __init__(self, *recipe: Any) -> None:
        self._recipe = recipe

    def __reduce__(self) -> Reduced:
        return _rebuild, self._recipe

    def __repr__(self) -> str:
        return "<CUDA tensor>"


def _rebuild(build: Callable[..., Any], *parts: Any) -> Any:
    while when_received:
        when_received.pop()()
    return Held(build, *parts) if only_passes_on() else build(*parts)


def _empty_storage(uuid: str, nbytes: int = 0) -> UntypedStorage:
    return UntypedStorage(nbytes, device=torch.device("cuda", gpu_ordinal(uuid)))


def _restore_snapshot(uuid: str, arena: Arena, offset: int, nbytes: int) -> UntypedStorage:
    storage = _empty_storage(uuid, nbytes)
    storage.copy_(Range(arena, offset, nbytes).new_storage())
    return storage


def reduce_storage(storage: UntypedStorage) -> Reduced:
    if not storage.is_cuda:
        return _stock_reduce_storage(storage)
    ordinal = storage.device.index
    if storage.nbytes() == 0:
        return _rebuild, (_empty_storage, gpu_uuid(ordinal))
    if family.copy:
        copy = take_snapshot(storage)
        return _rebuild, (
            _restore_snapshot,
            gpu_uuid(ordinal),
            copy.arena,
            copy.offset,
            copy.nbytes,
        )
    while not (place := range_of(storage)):
        share([storage])
    # The sender waits for its own work. A receiver that waited for it would hang if it died.
    place.arena.buffer._handle.synchronize(stream_handle(None, ordinal))
    return _rebuild, (storage_at, place.arena, place.offset, place.nbytes)


def _tensor_on(
    storage: UntypedStorage,
    dtype: torch.dtype,
    geometry: tuple[int, tuple[int, ...], tuple[int, ...]],
    is_parameter: bool,
    requires_grad: bool,
    is_conj: bool,
    is_neg: bool,
) -> torch.Tensor:
    tensor: torch.Tensor = torch.empty(0, dtype=dtype, device=storage.device)
    tensor.set_(storage, *geometry)
    if is_conj:
        torch._C._set_conj(tensor, True)
    if is_neg:
        torch._C._set_neg(tensor, True)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad=requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    if not tensor.is_cuda or (tensor.requires_grad and not tensor.is_leaf):
        # PyTorch refuses the latter, in its own words.
        return _stock_reduce_tensor(tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        # PyTorch takes these apart, and comes back here with each dense part.
        build, parts = _stock_reduce_tensor(tensor)
        return _rebuild, (build, *parts)
    if tensor._backward_hooks:
        torch.utils.hooks.warn_if_has_hooks(tensor)
    return _rebuild, (
        _tensor_on,
        tensor.untyped_storage(),
        tensor.dtype,
        (tensor.storage_offset(), tuple(tensor.shape), tensor.stride()),
        isinstance(tensor, torch.nn.Parameter),
        tensor.requires_grad,
        tensor.is_conj(),
        tensor.is_neg(),
    )
