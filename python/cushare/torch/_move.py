"""Moves a storage to memory that can be shared, where its own cannot be.

Only the thread that sends a tensor may move it, since it alone is sure not to be using it.
"""

import ctypes
from collections.abc import Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import UntypedStorage

from cushare import NoTransportError, NotShareableError, OutOfMemoryError, _native
from cushare._context import HOST, Device, context_for
from cushare._transfer import aligned, context_at, lay_out
from cushare.torch import _exports, _gpu, _graphs, _internals, _staging
from cushare.torch._blocks import Block, TensorRange, block_of, check_swap, tables
from cushare.torch._claims import end_idle_claims
from cushare.torch._search import storages_in
from cushare.torch._staging.plans import check_again
from cushare.torch._trial import (
    UNSHAREABLE,
    export,
    is_over_bus,
    obstacle,
    pool_at,
    warn_if_expandable,
)

# Small storages that move together share a range of up to this size, and so a ticket.
_SHARED_RANGE_BYTES = 1 << 20

_Shared = TypeVar("_Shared")
Exported = dict[int, _native.Handle]
"""A handle on each allocation that has been tried, without which it would be exported again."""

_EARLIER = (
    "call cushare.torch.share() on it {when}, or make it inside `with cushare.torch.pool():`, "
    "or send tensor.clone()"
)


def _refuse(storage: UntypedStorage, why: str) -> NotShareableError:
    block = block_of(storage)
    cause = "its owner has gone" if block else obstacle(_gpu.ordinal_of(storage))
    cause = cause or "its allocator did not make it exportable"
    return NotShareableError(
        f"a tensor of {storage.nbytes()} bytes cannot be shared where it is ({cause}), and "
        f"cannot be moved, because {why}"
    )


def _check_movable(storage: UntypedStorage) -> None:
    if not (storage.resizable() or block_of(storage)):
        why = "its memory is another library's or a CUDA graph's; send tensor.clone()"
        raise _refuse(storage, why)
    if _graphs.may_hold(storage.data_ptr()):
        cure = _EARLIER.format(when="before the capture")
        raise _refuse(storage, f"a CUDA graph may hold its address; {cure}")
    if _exports.is_exported(storage):
        cure = _EARLIER.format(when="before you lend it")
        raise _refuse(storage, f"another library may have an array on it; {cure}")


def _pool_range(ordinal: int, nbytes: int) -> _native.Handle:
    pool = pool_at(ordinal)
    try:
        return _native.pool_range(pool, nbytes)
    except OutOfMemoryError:
        # Some of PyTorch's allocators synchronise the device for this, which ends a capture.
        if _graphs.may_be_capturing():
            raise
        context_at(ordinal).relaxed(torch.cuda.empty_cache)
        return _native.pool_range(pool, nbytes)


def _allocate(ordinal: int, sizes: list[int]) -> list[Block]:
    batches: list[list[int]] = []
    room = 0
    for nbytes in sizes:
        if nbytes > room:
            batches.append([])
            room = _SHARED_RANGE_BYTES
        batches[-1].append(nbytes)
        room -= aligned(nbytes)
    blocks = []
    for batch in batches:
        offsets = lay_out(batch)
        memory = TensorRange(_pool_range(ordinal, offsets[-1]))
        memory.is_mapped = is_over_bus(ordinal)
        for offset, nbytes in zip(offsets, batch, strict=False):
            blocks.append(Block(ordinal, memory.address + offset, nbytes, memory))
    return blocks


def _move(ordinal: int, storages: list[UntypedStorage]) -> None:
    for storage in storages:
        _check_movable(storage)
    try:
        blocks = _allocate(ordinal, [storage.nbytes() for storage in storages])
    except (NoTransportError, OutOfMemoryError) as error:
        raise type(error)(
            f"there is no room to move a tensor's whole storage, as sharing needs ({error}). "
            "For a view of a large tensor, send view.clone()"
        ) from None
    context, stream = context_at(ordinal), _gpu.current_stream(ordinal)
    # Work on any stream may still be writing to the old memory.
    _gpu.await_all_streams(context)
    end_idle_claims()
    try:
        for storage, block in zip(storages, blocks, strict=True):
            _native.copy(context, [(block.address, storage.data_ptr(), block.nbytes)], stream, True)
            block.take_over(storage)
    finally:
        # Work on any stream may be the next to use the new memory.
        _native.finish(context, stream)
        if is_over_bus(ordinal):
            _staging.enable(storages)


def _stays(storage: UntypedStorage, exported: Exported) -> Block | None:
    """The storage's block, if it can be shared where it is."""
    if block := block_of(storage):
        return None if block.range and block.range.has_lost_owner() else block
    ordinal, address, nbytes = _gpu.ordinal_of(storage), storage.data_ptr(), storage.nbytes()
    try:
        sample = export(ordinal, address, nbytes)
    except UNSHAREABLE as error:
        if storage.resizable():
            warn_if_expandable(error)
        if obstacle(ordinal) or storage.resizable():
            return None
        raise NotShareableError(
            f"this tensor's memory is not PyTorch's, and cannot be shared ({error}); send "
            "tensor.clone()"
        ) from None
    block = Block(ordinal, address, nbytes)
    allocation = _native.buffer_info(sample)[0]
    exported.setdefault(allocation, sample)
    # Inside cushare.torch.pool(), neighbours may be in different ranges of one allocation.
    block.allocation = None if obstacle(ordinal) else allocation
    block.take_over(storage)
    return block


def make_shareable(storages: Iterable[UntypedStorage]) -> None:
    with tables.lock:
        by_device: dict[int, dict[int, UntypedStorage]] = {}
        exported: Exported = {}
        for storage in storages:
            if storage.nbytes() and not _stays(storage, exported):
                by_device.setdefault(_gpu.ordinal_of(storage), {})[
                    _internals.storage_object(storage)
                ] = storage
        for ordinal, unshared in by_device.items():
            _move(ordinal, list(unshared.values()))


def block_for(storage: UntypedStorage, exported: Exported, may_move: bool) -> Block:
    with tables.lock:
        while not (block := _stays(storage, exported)):
            if not may_move:
                _check_movable(storage)
                cure = _EARLIER.format(when="before you send it")
                raise _refuse(storage, f"it was found only after put() had returned; {cure}")
            _move(_gpu.ordinal_of(storage), [storage])
        return block


def share(tensors: _Shared) -> _Shared:
    """Makes the CUDA tensors in a tensor, module or container ready to send, and returns it.

    Where PyTorch's memory can be shared, nothing changes. Elsewhere this moves them now, so call it
    before a CUDA graph or another library takes their addresses.
    """
    check_swap()
    make_shareable(storages_in(tensors))
    check_again()
    return tensors


# PyTorch aborts if an allocator or a pool goes before its tensors, so these stay for good.
_torch_pools: dict[int, tuple[Any, Any]] = {}


def _torch_pool(ordinal: int) -> Any:
    if torch.cuda.get_allocator_backend() != "native":
        raise NotShareableError(
            "PyTorch has no pools under cudaMallocAsync; call cushare.torch.share() on the tensors"
        )
    with tables.lock, torch.cuda.device(ordinal):
        if ordinal not in _torch_pools:
            allocator = _internals.custom_allocator(*_native.allocator_on(pool_at(ordinal)))
            made = allocator, torch.cuda.MemPool(allocator)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(made))
            _torch_pools[ordinal] = made
        return _torch_pools[ordinal][1]


def _note_mapped_segments() -> None:
    pools = {pool.id for ordinal, (_, pool) in _torch_pools.items() if is_over_bus(ordinal)}
    if pools:
        tables.mapped_segments = [
            range(segment["address"], segment["address"] + segment["total_size"])
            for segment in torch.cuda.memory_snapshot()
            if segment["segment_pool_id"] in pools
        ]
        _staging.enable()


class _PoolBlock(_native.Block):
    def __init__(self, device: Device) -> None:
        self._device = device
        self._steps: Generator[None, None, None] | None = None

    def _enter(self) -> None:
        torch.cuda.init()
        ordinal = context_for(self._device)._ordinal
        if ordinal != HOST and obstacle(ordinal):
            # Unlike its context manager, the generator can be closed at any point, and twice.
            self._steps = torch.cuda.use_mem_pool(_torch_pool(ordinal), ordinal).gen
            next(self._steps)

    def _leave(self, error: object) -> None:
        if self._steps:
            self._steps.close()
            _note_mapped_segments()


def pool(device: Device = "cuda") -> AbstractContextManager[None]:
    """The CUDA tensors that this thread makes inside the block can be sent without a move."""
    return _PoolBlock(device)
