"""What a process passes on to its children: the mode, the keeper and the probe's results."""

import contextlib
import functools
import multiprocessing
import os
import secrets
import sys
from dataclasses import dataclass, field

from cushare import Error, NotFoundError, PeerLostError, _native
from cushare._buffer import _DURABLE, _MULTIPLE_USE, _TICKET_TIMEOUT
from cushare._context import HOST, Context
from cushare._transfer import after_fork, context_at
from cushare.torch import _internals

# Without the first process as keeper, nothing else would free a tensor that nobody receives.
_STRAY_TICKET_MS = 600_000


@dataclass
class Settings:
    copy: bool = False
    keeper: str | None = None
    keeper_pid: int = 0
    has_warned: bool = False
    verified: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each GPU's UUID, the transports that the probe has seen carry bytes."""


settings = Settings()


def _grow_descriptor_table() -> None:
    """Linux stalls a process that has threads for 10 to 25 ms when its 65th descriptor is opened.

    CUDA has about 50, so that would fall on the first tensor. Before any thread starts it is free.
    """
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError), open(os.devnull, "rb") as file:
            os.close(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 255))


_grow_descriptor_table()


@functools.cache
def _own_keeper() -> _native.Handle:
    """It has a context of its own, since only then does it count as a holder of a spare."""
    return Context("host")._handle


after_fork(_own_keeper.cache_clear)


def keeper_context() -> _native.Handle:
    """The context from which the keeper is quickest to reach."""
    return _own_keeper() if is_first_process() else context_at(HOST)


def become_keeper() -> None:
    """The first process outlives its children, and its end frees whatever was never received."""
    process = multiprocessing.current_process()
    is_child = multiprocessing.parent_process() or _internals.is_inheriting(process)
    if settings.keeper is None and not is_child:
        name = f"cushare.torch-{secrets.token_hex(8)}"
        _native.keeper_start(_own_keeper(), name)
        settings.keeper, settings.keeper_pid = name, os.getpid()


def is_first_process() -> bool:
    return settings.keeper_pid == os.getpid()


def durable_ticket(handle: _native.Handle, group: int) -> _native.Ticket:
    """A ticket that opens any number of times, and after this process has gone."""
    ttl_ms = 0 if settings.keeper else _STRAY_TICKET_MS
    flags = _DURABLE | _MULTIPLE_USE
    try:
        return _native.Ticket(handle, flags, ttl_ms, settings.keeper, group, _TICKET_TIMEOUT)
    except (NotFoundError, PeerLostError):
        if settings.keeper is None:
            raise
        settings.keeper = None
        return durable_ticket(handle, group)


def discard_group(group: int) -> None:
    if settings.keeper:
        with contextlib.suppress(Error):
            _native.revoke_group(keeper_context(), settings.keeper, group)
