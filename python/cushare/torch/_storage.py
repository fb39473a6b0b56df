"""PyTorch storages on arenas' memory."""

import os
import sys
import threading
import weakref
from collections.abc import Iterable

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import StorageWeakRef

from cushare import _native
from cushare._context import HOST, stream_handle
from cushare.torch._arena import Arena, groups, reserve


class Range:
    """A storage's place. The storage keeps this alive, and this the arena."""

    storage: StorageWeakRef

    def __init__(self, arena: Arena, offset: int, nbytes: int) -> None:
        self.arena = arena
        self.offset = offset
        self.nbytes = nbytes
        self.address = arena.address + offset

    def new_storage(self) -> UntypedStorage:
        array = _native.wrap(self, self.address, self.arena.ordinal, "uint8", (self.nbytes,))
        storage: UntypedStorage = torch._C._from_dlpack(array._capsule(None)).untyped_storage()
        return storage

    def bind(self, storage: UntypedStorage) -> None:
        self.storage = StorageWeakRef(storage)
        _ranges[self.address] = self


_ranges = weakref.WeakValueDictionary[int, Range]()
_lock = threading.RLock()


def _forget() -> None:
    global _lock
    _lock = threading.RLock()
    _ranges.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget)


def range_of(storage: UntypedStorage) -> Range | None:
    found = _ranges.get(storage.data_ptr())
    return found if found and storage.nbytes() <= found.nbytes else None


def storage_at(arena: Arena, offset: int, nbytes: int) -> UntypedStorage:
    """The one storage that this process has for a range."""
    with _lock:
        known = _ranges.get(arena.address + offset)
        storage: UntypedStorage | None = (
            UntypedStorage._new_with_weak_ptr(known.storage.cdata) if known else None
        )
        # A storage that was resized has left the range, though an alias may still hold it.
        if storage is None or storage.data_ptr() != arena.address + offset:
            place = Range(arena, offset, nbytes)
            storage = place.new_storage()
            place.bind(storage)
        return storage


def _swap(one: UntypedStorage, other: UntypedStorage) -> None:
    if hasattr(one, "_swap_data_ptr_"):
        one._swap_data_ptr_(other)
    else:
        identities = ((storage._cdata, storage.data_ptr()) for storage in (one, other))
        _native.swap_storages(next(identities), next(identities), one.nbytes())


def _move(ordinal: int, storages: list[UntypedStorage]) -> None:
    arena, offsets = reserve(ordinal, [storage.nbytes() for storage in storages])
    context = arena.buffer.context._handle
    stream = stream_handle(None, ordinal)
    places = [Range(arena, at, old.nbytes()) for at, old in zip(offsets, storages, strict=True)]
    spares = [place.new_storage() for place in places]
    # Work on any stream may still be writing to the old memory.
    torch.cuda.synchronize(ordinal)
    try:
        for storage, place, spare in zip(storages, places, spares, strict=True):
            _native.copy(context, place.address, storage.data_ptr(), place.nbytes, stream)
            _swap(storage, spare)
            place.bind(storage)
    finally:
        # The spares now own the old memory, which PyTorch reuses as soon as they go.
        context.synchronize(stream)


def share(storages: Iterable[UntypedStorage]) -> None:
    """Moves the CUDA storages that are not shared yet into arenas; their tensors follow."""
    with _lock:
        by_device: dict[int, dict[int, tuple[UntypedStorage, int]]] = {}
        for storage in storages:
            if storage.nbytes() and not range_of(storage):
                unshared = by_device.setdefault(storage.device.index, {})
                unshared[storage._cdata] = storage, storage.nbytes()
        for ordinal, unshared in by_device.items():
            for group in groups(list(unshared.values())):
                _move(ordinal, group)


def take_snapshot(storage: UntypedStorage) -> Range:
    arena, (offset,) = reserve(HOST, [storage.nbytes()])
    place = Range(arena, offset, storage.nbytes())
    place.new_storage().copy_(storage)
    return place
