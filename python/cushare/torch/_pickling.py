"""How CUDA tensors are pickled for another process, and rebuilt there."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing import reductions

from cushare import Error
from cushare.torch import _gpu
from cushare.torch._family import only_passes_on
from cushare.torch._parcels import MARK, HeldParcel, Parcel, pack, unpack
from cushare.torch._patch import replace
from cushare.torch._routes import current_way

Reduced = tuple[Any, ...]

_stock_reduce_tensor: Callable[[Any], Reduced] = reductions.reduce_tensor
_stock_reduce_storage: Callable[[Any], Reduced] = reductions.reduce_storage

when_received: list[Callable[[], None]] = []
"""Run when the first tensor arrives, and again only if that was interrupted."""


class _ThreadState(threading.local):
    is_in_parts = False


_this_thread = _ThreadState()


def _note_arrival() -> None:
    if when_received:
        for call in when_received.copy():
            call()
        when_received.clear()


class Held:
    """Stands for a CUDA tensor or storage inside a manager, which then never starts CUDA."""

    def __init__(self, reduce: Callable[[], Reduced]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> Reduced:
        return self._reduce()

    def __repr__(self) -> str:
        return "<CUDA tensor>"


def _rebuild(build: Callable[..., Any], *parts: Any) -> Any:
    return Held(lambda: (_rebuild, (build, *parts))) if only_passes_on() else build(*parts)


def _storage(encoded: bytes) -> Any:
    _note_arrival()
    if only_passes_on():
        held = HeldParcel(Parcel.decode(encoded))
        return Held(lambda: (_storage, (held.pass_on(),)))
    return unpack(Parcel.decode(encoded))


def _raise(error: Error) -> None:
    raise error


def reduce_storage(storage: UntypedStorage) -> Reduced:
    if not _gpu.holds(storage):
        return _stock_reduce_storage(storage)
    try:
        return _storage, (pack(storage),)
    except Error as error:
        if not current_way().drops_errors:
            raise
        return _raise, (type(error)(f"the sender could not send a tensor: {error}"),)


def _tensor(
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


def _is_ours(tensor: torch.Tensor) -> bool:
    """PyTorch refuses a tensor in the middle of a graph, in its own words."""
    return _gpu.holds(tensor) and (tensor.is_leaf or not tensor.requires_grad)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def reduce_for_pickler(tensor: torch.Tensor) -> Reduced:
    """Leaves the storage to the pickler, which packs each once for all its views."""
    if not _is_ours(tensor):
        return _stock_reduce_tensor(tensor)
    if not _is_dense(tensor):
        # PyTorch takes these apart, and calls reduce_tensor() with each dense part.
        _this_thread.is_in_parts = True
        try:
            build, parts = _stock_reduce_tensor(tensor)
        finally:
            _this_thread.is_in_parts = False
        return _rebuild, (build, *parts)
    if tensor._backward_hooks:
        torch.utils.hooks.warn_if_has_hooks(tensor)
    return _rebuild, (
        _tensor,
        tensor.untyped_storage(),
        tensor.dtype,
        (tensor.storage_offset(), tuple(tensor.shape), tensor.stride()),
        isinstance(tensor, torch.nn.Parameter),
        tensor.requires_grad,
        tensor.is_conj(),
        tensor.is_neg(),
    )


class SharedStorage:
    """The storage's class in rebuild_cuda_tensor()'s arguments. It needs no install()."""

    @staticmethod
    def _new_shared_cuda(device: int, handle: bytes, *_: Any) -> UntypedStorage:
        _note_arrival()
        return unpack(Parcel.decode(bytes(handle)), device)

    @staticmethod
    def _release_ipc_counter(*_: Any, **__: Any) -> None:
        """The first opening of these arguments has used their ticket."""


def _is_marked(field: object) -> bool:
    return isinstance(field, bytes | bytearray) and field.startswith(MARK)


def hook_storages() -> None:
    """For programs that name a storage class themselves. All of PyTorch's end in these two."""
    stock_open = UntypedStorage._new_shared_cuda
    stock_release = UntypedStorage._release_ipc_counter_cuda

    def open_shared(*fields: Any) -> Any:
        is_ours = len(fields) > 1 and _is_marked(fields[1])
        return (SharedStorage._new_shared_cuda if is_ours else stock_open)(*fields)

    def release(*fields: Any) -> Any:
        return None if fields and _is_marked(fields[0]) else stock_release(*fields)

    replace(UntypedStorage, "_new_shared_cuda", open_shared, staticmethod)
    replace(UntypedStorage, "_release_ipc_counter_cuda", release, staticmethod)


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    """PyTorch's own shape, for programs that change the arguments or pickle them themselves."""
    if _this_thread.is_in_parts:
        return reduce_for_pickler(tensor)
    if not (_is_ours(tensor) and _is_dense(tensor) and tensor.untyped_storage().nbytes()):
        return _stock_reduce_tensor(tensor)
    torch.utils.hooks.warn_if_has_hooks(tensor)
    storage = tensor.untyped_storage()
    nbytes = storage.nbytes()
    return reductions.rebuild_cuda_tensor, (
        type(tensor),
        tensor.size(),
        tensor.stride(),
        tensor.storage_offset(),
        SharedStorage,
        tensor.dtype,
        _gpu.ordinal_of(storage),
        pack(storage),
        nbytes,
        0,
        tensor.requires_grad,
        MARK,
        0,
        b"",
        False,
    )
