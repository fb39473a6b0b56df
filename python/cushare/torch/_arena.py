"""Arenas: coherent buffers that each hold one or more storages.

No range is ever used twice, so no process can see its tensor overwritten. An arena is freed when
no process has a storage in it. So that a small survivor does not keep much memory alive, only
storages of a like size share one.
"""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import torch

from cushare import Buffer, OutOfMemoryError, _native
from cushare._context import HOST
from cushare.torch._family import family, issue_ticket, only_passes_on
from cushare.torch._trial import gpu_ordinal, gpu_uuid, verified_transports

_MIB = 1 << 20
# PyTorch's own, on which its kernels rely.
_ALIGNMENT = 512
# With the library's tail, this is one 2 MiB granule. Small messages fill one such arena in turn.
_COMMON_ARENA_BYTES = 2 * _MIB - 8192
# The largest storage in each class of size; a larger one gets an arena to itself.
_SIZE_CLASSES = (_MIB // 4, 32 * _MIB)
_MAX_GROUP_BYTES = 256 * _MIB

_LINGER_SECONDS = 0.25
_MAX_LINGERING_BYTES = 64 * _MIB

_Item = TypeVar("_Item")


class Arena:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.ordinal = buffer.context._ordinal
        memory = _native.buffer_memory(buffer._handle, None).as_bytes()
        self.address = memory.address
        self.nbytes = memory.nbytes
        self.used = 0
        _state.arenas[buffer.info.id] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickler does this once, however many of its tensors lie here."""
        uuid = None if self.ordinal == HOST else gpu_uuid(self.ordinal)
        verified = family.verified[uuid] if uuid else ()
        return open_arena, (issue_ticket(self.buffer), uuid, verified)


class HeldArena:
    """An arena in a manager, which passes it on without mapping it."""

    def __init__(self, ticket: str, *facts: Any) -> None:
        self._buffer = Buffer.open_ticket(ticket, hold_only=True)
        self._facts = facts

    def __reduce__(self) -> tuple[Any, ...]:
        return open_arena, (issue_ticket(self._buffer), *self._facts)


class _State:
    def __init__(self) -> None:
        self.arenas = weakref.WeakValueDictionary[int, Arena]()
        self.common = weakref.WeakValueDictionary[int, Arena]()
        self.lingering: dict[Arena, float] = {}
        self.sweeping = False
        self.lock = threading.RLock()


_state = _State()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_state.__init__)  # type: ignore[misc]


def _linger(arena: Arena) -> None:
    """Keeps an arena mapped for a moment, since opening it again costs ten times more."""
    with _state.lock:
        lingering = _state.lingering
        is_new = lingering.pop(arena, None) is None
        while is_new and sum(other.nbytes for other in lingering) > _MAX_LINGERING_BYTES:
            del lingering[next(iter(lingering))]
        lingering[arena] = time.monotonic() + _LINGER_SECONDS
        if not _state.sweeping:
            # No thread starts while Python shuts down, and none is needed then.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=_sweep, name="cushare.torch", daemon=True).start()
                _state.sweeping = True


def _sweep() -> None:
    while True:
        time.sleep(_LINGER_SECONDS / 2)
        with _state.lock:
            now = time.monotonic()
            _state.lingering = {key: end for key, end in _state.lingering.items() if end > now}
            if not _state.lingering:
                _state.sweeping = False
                return


def open_arena(ticket: str, uuid: str | None, verified: tuple[str, ...]) -> Arena | HeldArena:
    if only_passes_on():
        return HeldArena(ticket, uuid, verified)
    buffer_id, *_ = _native.ticket_info(ticket)
    arena = _state.arenas.get(buffer_id)
    if arena:
        _native.discard_ticket(arena.buffer.context._handle, ticket)
    elif uuid is None:
        arena = Arena(Buffer.open_ticket(ticket, device="host"))
    else:
        arena = Arena(Buffer.open_ticket(ticket, device=gpu_ordinal(uuid), allow_mapped=True))
        family.verified.setdefault(uuid, verified)
    _linger(arena)
    return arena


def _create(ordinal: int, nbytes: int) -> Arena:
    if ordinal == HOST:
        return Arena(Buffer(nbytes, device="host", coherent=True))
    transports = verified_transports(ordinal)

    def attempt() -> Arena:
        # Host memory is no cure for a full GPU, so it is allowed only where nothing else works.
        on_device = [name for name in transports if name != "mapped"]
        return Arena(
            Buffer(
                nbytes,
                device=ordinal,
                coherent=True,
                allow_mapped=not on_device,
                transports=on_device or transports,
            )
        )

    try:
        return attempt()
    except OutOfMemoryError:
        with _state.lock:
            _state.lingering.clear()
        torch.cuda.empty_cache()
        return attempt()


def _padded(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def reserve(ordinal: int, sizes: list[int]) -> tuple[Arena, list[int]]:
    """Fresh ranges, all in one arena, and their offsets."""
    total = sum(map(_padded, sizes))
    with _state.lock:
        if total > _COMMON_ARENA_BYTES // 2:
            arena = _create(ordinal, total)
        else:
            common = _state.common.get(ordinal)
            fits = common is not None and common.used + total <= common.nbytes
            arena = common if common and fits else _create(ordinal, _COMMON_ARENA_BYTES)
            _state.common[ordinal] = arena
            _linger(arena)
        offsets = []
        for nbytes in sizes:
            offsets.append(arena.used)
            arena.used += _padded(nbytes)
    return arena, offsets


def groups(sized: list[tuple[_Item, int]]) -> Iterator[list[_Item]]:
    """Splits one message's items, given with their sizes, into those that share an arena."""
    filling: dict[int, tuple[list[_Item], int]] = {}
    for item, nbytes in sized:
        size_class = next((limit for limit in _SIZE_CLASSES if nbytes <= limit), None)
        if size_class is None:
            yield [item]
            continue
        group, total = filling.get(size_class, ([], 0))
        if total + nbytes > _MAX_GROUP_BYTES:
            yield group
            group, total = [], 0
        group.append(item)
        filling[size_class] = group, total + nbytes
    yield from (group for group, _ in filling.values())
