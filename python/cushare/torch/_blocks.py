"""Blocks: the memory of storages that are shared.

A storage keeps its block alive through its deleter, and so does each message that names it. A block
keeps the memory: the storage's original allocation, or a part of a range. So memory that a peer
uses outlives a storage that is dropped or resized.
"""

import contextlib
import functools
import itertools
import secrets
import threading
import weakref
from typing import Any

import torch
from torch import UntypedStorage

from cushare import Error, _native
from cushare._context import HOST
from cushare._transfer import Range, after_fork
from cushare.torch import _gpu, _internals
from cushare.torch._claims import Claim
from cushare.torch._internals import storage_object

Key = int
"""Names a block in every process: a random number for its owner, and then a serial number."""
_SERIAL_BITS = 48


class _Tables:
    def __init__(self) -> None:
        self.keys = itertools.count((secrets.randbits(62) + 1) << _SERIAL_BITS)
        self.by_key: dict[tuple[Key, int], weakref.ref[Block]] = {}
        self.by_storage: dict[int, weakref.ref[Block]] = {}
        self.received: dict[int, dict[int, weakref.ref[TensorRange]]] = {}
        """Other processes' ranges, by their owner."""
        self.restored = weakref.WeakValueDictionary[tuple[Key, int], UntypedStorage]()
        """Storages that were made from a spare, which another message may name too."""
        self.mapped_segments: list[range] = []
        """The addresses that cushare.torch.pool() has given PyTorch in `mapped` memory."""
        self.lock = threading.RLock()


def _set_weakly(table: dict[Any, Any], key: object, value: object) -> None:
    """The entry goes with its value, as in a WeakValueDictionary, which is much slower."""
    table[key] = weakref.ref(value, functools.partial(_native.forget, table, key))


class TensorRange(Range):
    """A range with blocks on it, which closes when the last has gone."""

    is_mapped = False
    """Whether it is host memory that its GPU reaches over the bus."""

    def __init__(self, handle: _native.Handle, segment: int | None = None) -> None:
        super().__init__(handle)
        self.segment = segment
        """Names the memory that was mapped, if it is another process's."""
        self.ordinal = handle.device
        self.streams.update((0, _gpu.current_stream(self.ordinal)))

    def note_owner(self, key: Key) -> None:
        """`key` is that of any block on another process's range."""
        _set_weakly(tables.received.setdefault(key >> _SERIAL_BITS, {}), id(self), self)

    @functools.cached_property
    def allocation(self) -> int:
        """Names the segment that has the range."""
        return _native.buffer_info(self.handle)[0]

    def has_lost_owner(self) -> bool:
        """No other process can open it after that."""
        return self.segment is not None and _native.range_owner_is_gone(self.handle)

    def __del__(self) -> None:
        # At exit, even this module's names may have gone. A handle that is left open here waits
        # for all streams.
        try:
            self.streams.add(_gpu.current_stream(self.ordinal))
            self.close()
        except Exception:
            return


class Block:
    allocation: int | None = None
    """For memory that is shared in place, a number that its neighbours have too."""
    reusable_ticket: _native.Ticket | None = None
    """It opens any number of times, and is revoked when the block goes."""
    sends = 0
    claim: weakref.ref[Claim] | None = None
    """That of its first message, while the message is in flight."""
    _storage: Any = None

    def __init__(
        self,
        ordinal: int,
        address: int,
        nbytes: int,
        range: TensorRange | None = None,
        key: Key | None = None,
    ) -> None:
        self.ordinal = ordinal
        self.address = address
        self.nbytes = nbytes
        self.range = range
        self.key = key or next(tables.keys)
        self.replaced: list[UntypedStorage] = []
        """Keeps the memory that the storage had before it was put on this block."""

    def _new_storage(self) -> UntypedStorage:
        owner = _MappedOwner(self) if self.range and self.range.is_mapped else self
        return _storage_on(owner, self.address, self.ordinal, self.nbytes)

    def _bind(self, storage: UntypedStorage) -> None:
        self._storage = _internals.StorageWeakRef(storage)
        address, key = storage_object(storage), (self.key, self.ordinal)
        forget = functools.partial(_native.forget, tables.by_storage, address, tables.by_key, key)
        # Only now is the block sure to keep its memory, even if a signal handler raises.
        tables.by_storage[address] = tables.by_key[key] = weakref.ref(self, forget)

    def storage(self) -> UntypedStorage:
        """The one storage that this process has on the block."""
        with tables.lock:
            known = self._storage and _internals.storage_from_weak(self._storage.cdata)
            if known is not None and block_of(known) is self:
                return known
            storage = self._new_storage()
            self._bind(storage)
            return storage

    def take_over(self, storage: UntypedStorage) -> None:
        """Puts the storage on this block, which keeps the memory that it had."""
        _swap(storage, self._new_storage(), self.replaced)
        self._bind(storage)


class _MappedOwner:
    """Keeps a block for its storage, and so learns when the storage has left it."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def __del__(self) -> None:
        try:
            block = self._block
            if block.sends == 1 and block.range and (claim := block.claim and block.claim()):
                claim.drop(block.key, block.range.streams)
        except Exception:
            return


tables = _Tables()
after_fork(tables.__init__)  # type: ignore[misc]


def _storage_on(owner: object, address: int, ordinal: int, nbytes: int) -> UntypedStorage:
    """The storage keeps `owner` alive."""
    storage: UntypedStorage = _internals.storage_at(address, _gpu.device_at(ordinal), nbytes)
    _native.set_storage_owner(storage_object(storage), address, nbytes, owner)
    return storage


def _swap(one: UntypedStorage, other: UntypedStorage, kept: list[Any]) -> None:
    """Appends the other, which then has the first one's memory, to `kept`."""
    first, second = (storage_object(one), one.data_ptr()), (storage_object(other), other.data_ptr())
    _native.swap_storages(first, second, one.nbytes(), kept, other)


@functools.cache
def check_swap() -> None:
    """Tries the uses of PyTorch's private layout, on two storages of its own."""
    _internals.check()
    tensor = torch.zeros(8, dtype=torch.uint8, device="cpu")
    other = torch.ones(8, dtype=torch.uint8, device="cpu")
    _swap(tensor.untyped_storage(), _storage_on(other, other.data_ptr(), HOST, 8), [])
    if tensor.data_ptr() != other.data_ptr() or tensor.resize_(64)[:8].tolist() != [1] * 8:
        raise RuntimeError(
            f"cushare cannot share the storages of PyTorch {torch.__version__}; use "
            "cushare.torch.install(copy=True)"
        )


def block_of(storage: UntypedStorage) -> Block | None:
    """A storage that was resized has left its block."""
    reference = tables.by_storage.get(storage_object(storage))
    block = reference() if reference else None
    is_there = block and (block.address, block.nbytes) == (storage.data_ptr(), storage.nbytes())
    return block if is_there else None


def mapped_area_of(storage: UntypedStorage) -> int | None:
    """Names the allocation that has the storage, if that is `mapped` memory."""
    block = block_of(storage)
    if block and block.range:
        return block.range.allocation if block.range.is_mapped else None
    for segment in tables.mapped_segments:
        if _gpu.holds(storage) and storage.data_ptr() in segment:
            return segment.start
    return None


def known_block(key: Key, ordinal: int, segment: int) -> Block | None:
    """An owner can put new memory under a tensor, and a block that maps the old is no use then."""
    reference = tables.by_key.get((key, ordinal))
    block = reference() if reference else None
    is_stale = block and block.range and block.range.segment not in (None, segment)
    return None if is_stale else block


def storage_of(tensor: torch.Tensor) -> UntypedStorage | None:
    return tensor.untyped_storage() if _internals.has_storage(tensor) else None


def hook_record_stream() -> None:
    """PyTorch's allocators ignore or refuse record_stream() for a storage on a block."""
    stock = torch.Tensor.record_stream

    def record_stream(self: torch.Tensor, s: Any) -> None:
        storage = storage_of(self)
        block = None if storage is None else block_of(storage)
        if block is None:
            stock(self, s)
        elif block.range:
            block.range.streams.add(_gpu.handle_of(s))
        else:
            original = block.replaced[0]
            stock(torch.empty(0, dtype=torch.uint8, device=original.device).set_(original), s)

    _internals.replace(torch.Tensor, "record_stream", record_stream)


def has_lost_an_owner() -> bool:
    for owner, ranges in list(tables.received.items()):
        with contextlib.suppress(Error, RuntimeError):
            reference = next(iter(ranges.values()), None)
            if reference is None:
                tables.received.pop(owner, None)
            elif (sample := reference()) and sample.has_lost_owner():
                return True
    return False
