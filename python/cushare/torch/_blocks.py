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
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import StorageWeakRef

from cushare import Error, _native
from cushare._buffer import _MULTIPLE_USE
from cushare._context import HOST
from cushare.torch import _gpu, _loans
from cushare.torch._family import after_fork
from cushare.torch._patch import replace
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
    """Closes behind the streams that may have used it, and waits for no other."""

    def __init__(self, handle: _native.Handle) -> None:
        self.handle = handle
        self.streams = {0, _gpu.current_stream(handle.device)}

    def __del__(self) -> None:
        # At exit, even this module's names may have gone. A handle that is left open here waits
        # for all streams.
        with contextlib.suppress(Exception):
            ordinal = self.handle.device
            current = _gpu.current_stream(ordinal)
            for stream in self.streams - {current}:
                _native.range_close(another_handle(self.handle), stream)
            _native.range_close(self.handle, current)


def another_handle(handle: _native.Handle, flags: int = 0) -> _native.Handle:
    """A hold on the same range, whose tickets are counted apart."""
    ticket = _native.Ticket(handle, 0)
    another = _native.buffer_open(context_at(handle.device), ticket.text, True, flags, 0, None)
    ticket.detach()
    return another


def segment_of(ticket: str) -> int:
    """Names the ticket's memory. New memory at an old address has a new name."""
    return _native.ticket_info(ticket)[0]


class Block:
    def __init__(self, ordinal: int, address: int, nbytes: int, key: Key | None = None) -> None:
        self.ordinal = ordinal
        self.address = address
        self.nbytes = nbytes
        self.key = key or (tables.origin, next(tables.serials))
        self.memory: list[_Range | UntypedStorage] = []
        self.borrowed: _native.Handle | None = None
        self.segment: int | None = None
        """What a borrowed block has mapped."""
        self._storage: StorageWeakRef | None = None
        self._anchor: str | None = None

    @classmethod
    def on_range(cls, handle: _native.Handle, nbytes: int, key: Key | None = None) -> "Block":
        block = cls(handle.device, _native.range_address(handle), nbytes, key)
        block.memory.append(_Range(handle))
        return block

    @classmethod
    def borrow(cls, handle: _native.Handle, nbytes: int, key: Key, segment: int) -> "Block":
        """On another process's range."""
        block = cls.on_range(handle, nbytes, key)
        block.borrowed, block.segment = handle, segment
        tables.by_owner.setdefault(key[0], weakref.WeakSet()).add(block)
        return block

    def use_on(self, stream: int) -> None:
        """Keeps a range until the work that is on that stream at the block's end is done."""
        for memory in self.memory:
            if isinstance(memory, _Range):
                memory.streams.add(stream)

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
        # Only now is the block sure to keep its memory, even if a signal handler raises.
        self.answer_to(self.key)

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
        _swap(storage, self._new_storage(), self.memory)
        self._bind(storage)

    def lend(self, flags: int = 0) -> tuple[_native.Handle, _native.Ticket]:
        """A new handle, whose tickets and holders are counted apart, and its ticket."""
        if self.borrowed:
            handle = another_handle(self.borrowed)
        else:
            context, transports = context_at(self.ordinal), in_place_transports(self.ordinal)
            handle = _native.export_range(context, self.address, self.nbytes, transports)
        return handle, _native.Ticket(handle, flags)

    def anchor(self, segment: int) -> str:
        """A ticket for that memory, which opens any number of times while the block lives."""
        with tables.lock:
            if not self._anchor or segment_of(self._anchor) != segment:
                handle, ticket = self.lend(_MULTIPLE_USE)
                source = self.source()._replace(owner=self.memory)
                _loans.end_with(self, _loans.Loan(source, handle, ticket, is_own=not self.borrowed))
                self._anchor = ticket.text
            return self._anchor

    def source(self) -> _loans.Source:
        return _loans.Source(context_at(self.ordinal), self.address, self.nbytes, self)


tables = _Tables()
after_fork(tables.__init__)  # type: ignore[misc]


def _storage_on(owner: object, address: int, ordinal: int, nbytes: int) -> UntypedStorage:
    array = _native.wrap(owner, address, ordinal, "uint8", (nbytes,))
    storage: UntypedStorage = torch._C._from_dlpack(array._capsule(None)).untyped_storage()
    return storage


def _swap(one: UntypedStorage, other: UntypedStorage, kept: list[Any]) -> None:
    """Appends the other, which then has the first one's memory, to `kept`."""
    _native.swap_storages(
        (one._cdata, one.data_ptr()), (other._cdata, other.data_ptr()), one.nbytes(), kept, other
    )


@functools.cache
def check_swap() -> None:
    """Tries the one use of PyTorch's private layout, on two storages of its own."""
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
    block = tables.by_storage.get(storage._cdata)
    is_there = block and (block.address, block.nbytes) == (storage.data_ptr(), storage.nbytes())
    return block if is_there else None


def known_block(key: Key, ordinal: int, segment: int) -> Block | None:
    """An owner can put new memory under a tensor, and a block that maps the old is no use then."""
    block = tables.by_key.get((key, ordinal))
    return block if block and block.segment in (None, segment) else None


def storage_of(tensor: torch.Tensor) -> UntypedStorage | None:
    return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def hook_record_stream() -> None:
    """PyTorch's allocators ignore or refuse record_stream() for a storage on a block."""
    stock = torch.Tensor.record_stream

    def record_stream(self: torch.Tensor, s: Any) -> None:
        storage = storage_of(self)
        block = None if storage is None else block_of(storage)
        if block is None:
            stock(self, s)
        elif isinstance(memory := block.memory[0], UntypedStorage):
            stock(torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory), s)
        else:
            block.use_on(_gpu.handle_of(s))

    replace(torch.Tensor, "record_stream", record_stream)


def has_orphans() -> bool:
    for owner, blocks in list(tables.by_owner.items()):
        with contextlib.suppress(Error, RuntimeError):
            block = next(iter(blocks), None)
            if block is None:
                tables.by_owner.pop(owner, None)
            elif block.is_orphan():
                return True
    return False
