"""Blocks: the memory of storages that are shared.

A storage keeps its block alive through its deleter, and so does each loan. A block keeps the
memory: the storage's original allocation, a pool's range, or a hold on another process's range.
So memory that a peer uses outlives a storage that is dropped or resized.
"""

import contextlib
import functools
import itertools
import secrets
import threading
import weakref

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import StorageWeakRef

from cushare import Error, _native
from cushare._buffer import _MULTIPLE_USE
from cushare._context import HOST
from cushare.torch import _gpu, _loans
from cushare.torch._family import after_fork
from cushare.torch._trial import context_at, in_place_transports

Key = tuple[int, int]
"""Names a block in every process: its owner, and a serial number."""


class _Tables:
    def __init__(self) -> None:
        self.origin = secrets.randbits(62)
        self.serials = itertools.count()
        self.by_key = weakref.WeakValueDictionary[tuple[Key, int], Block]()
        self.by_storage = weakref.WeakValueDictionary[int, Block]()
        self.by_owner: dict[int, weakref.WeakSet[Block]] = {}
        self.lock = threading.RLock()


class _Range:
    """Closes behind the current stream, as stock PyTorch does, and waits for no other."""

    def __init__(self, handle: _native.Handle) -> None:
        self.handle = handle

    def __del__(self) -> None:
        # At exit, even this module's names may have gone.
        with contextlib.suppress(Exception):
            _native.range_close(self.handle, _gpu.current_stream(self.handle.device))


class Block:
    def __init__(self, ordinal: int, address: int, nbytes: int, key: Key | None = None) -> None:
        self.ordinal = ordinal
        self.address = address
        self.nbytes = nbytes
        self.key = key or (tables.origin, next(tables.serials))
        self.memory: list[object] = []
        self.borrowed: _native.Handle | None = None
        self._storage: StorageWeakRef | None = None
        self._anchor: _loans.Loan | None = None
        self.answer_to(self.key)

    @classmethod
    def on_range(cls, handle: _native.Handle, nbytes: int, key: Key | None = None) -> "Block":
        """With a key, the range is another process's."""
        block = cls(handle.device, _native.range_address(handle), nbytes, key)
        block.memory.append(_Range(handle))
        if key:
            block.borrowed = handle
            tables.by_owner.setdefault(key[0], weakref.WeakSet()).add(block)
        return block

    def answer_to(self, key: Key) -> None:
        tables.by_key[key, self.ordinal] = self

    def is_orphan(self) -> bool:
        """Whether its owner has gone, after which no other process can open it."""
        return self.borrowed is not None and _native.range_is_orphan(self.borrowed)

    def _new_storage(self) -> UntypedStorage:
        return _storage_on(self, self.address, self.ordinal, self.nbytes)

    def _bind(self, storage: UntypedStorage) -> None:
        self._storage = StorageWeakRef(storage)
        tables.by_storage[storage._cdata] = self

    def storage(self) -> UntypedStorage:
        """The one storage that this process has on the block."""
        with tables.lock:
            known = self._storage and UntypedStorage._new_with_weak_ptr(self._storage.cdata)
            if known is not None and block_of(known) is self:
                return known
            storage = self._new_storage()
            self._bind(storage)
            return storage

    def take_over(self, storage: UntypedStorage) -> None:
        """Puts the storage on this block, which keeps the memory that it had."""
        spare = self._new_storage()
        _swap(storage, spare)
        self.memory.append(spare)
        self._bind(storage)

    def lend(self, flags: int = 0) -> tuple[_native.Handle, str]:
        """A new handle, whose tickets and holders are counted apart, and its ticket."""
        context = context_at(self.ordinal)
        if self.borrowed:
            ticket = _native.share_ticket(self.borrowed, 0, 0, 0, 0, None, 0, None)
            handle = _native.buffer_open(context, ticket, True, 0, 0, None)
        else:
            transports = in_place_transports(self.ordinal)
            handle = _native.export_range(context, self.address, self.nbytes, transports)
        return handle, _native.share_ticket(handle, 0, 0, 0, flags, None, 0, None)

    def anchor(self) -> str | None:
        """A ticket that opens any number of times while the block lives."""
        with tables.lock:
            if not self._anchor:
                handle, ticket = self.lend(_MULTIPLE_USE)
                source = self.source()._replace(owner=self.memory)
                self._anchor = _loans.Loan(source, handle, ticket, is_own=not self.borrowed)
                weakref.finalize(self, _end_anchor, self._anchor, tables.origin).atexit = False
            return self._anchor.ticket

    def source(self) -> _loans.Source:
        return _loans.Source(context_at(self.ordinal), self.address, self.nbytes, self)


tables = _Tables()
after_fork(tables.__init__)  # type: ignore[misc]


def _end_anchor(anchor: _loans.Loan, origin: int) -> None:
    if origin == tables.origin:
        _loans.end_later(anchor)


def _storage_on(owner: object, address: int, ordinal: int, nbytes: int) -> UntypedStorage:
    array = _native.wrap(owner, address, ordinal, "uint8", (nbytes,))
    storage: UntypedStorage = torch._C._from_dlpack(array._capsule(None)).untyped_storage()
    return storage


def _swap(one: UntypedStorage, other: UntypedStorage) -> None:
    _native.swap_storages(
        (one._cdata, one.data_ptr()), (other._cdata, other.data_ptr()), one.nbytes()
    )


@functools.cache
def check_swap() -> None:
    """Tries the one use of PyTorch's private layout, on two storages of its own."""
    tensor = torch.zeros(8, dtype=torch.uint8, device="cpu")
    other = torch.ones(8, dtype=torch.uint8, device="cpu")
    _swap(tensor.untyped_storage(), _storage_on(other, other.data_ptr(), HOST, 8))
    if tensor.data_ptr() != other.data_ptr() or tensor.resize_(64)[:8].tolist() != [1] * 8:
        raise RuntimeError(
            f"cushare cannot share the storages of PyTorch {torch.__version__}; use "
            "cushare.torch.install(copy=True)"
        )


def block_of(storage: UntypedStorage) -> Block | None:
    """A storage that was resized has left its block."""
    block = tables.by_storage.get(storage._cdata)
    is_there = block and (block.address, block.nbytes) == (storage.data_ptr(), storage.nbytes())
    return block if is_there else None


def has_orphans() -> bool:
    for owner, blocks in list(tables.by_owner.items()):
        with contextlib.suppress(Error, RuntimeError):
            block = next(iter(blocks), None)
            if block is None:
                tables.by_owner.pop(owner, None)
            elif block.is_orphan():
                return True
    return False
