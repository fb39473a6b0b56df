"""What a process shares with its children: the mode, the keeper and the probe's results."""

import contextlib
import multiprocessing
import multiprocessing.managers
import os
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from cushare import Buffer, Error, NotFoundError, PeerLostError, _native
from cushare._buffer import _DURABLE, _MULTIPLE_USE, _TICKET_TIMEOUT
from cushare._context import context_for

# Without the first process as keeper, nothing else would free a tensor that nobody receives.
_STRAY_TICKET_MS = 600_000


@dataclass
class Family:
    copy: bool = False
    keeper: str | None = None
    keeper_pid: int = 0
    has_warned: bool = False
    verified: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each GPU's UUID, the transports that the probe has seen carry bytes."""


family = Family()


def after_fork(reset: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


def become_keeper() -> None:
    """The first process outlives its children, and its end frees whatever was never received."""
    process = multiprocessing.current_process()
    is_child = multiprocessing.parent_process() or getattr(process, "_inheriting", False)
    if family.keeper is None and not is_child:
        name = f"cushare.torch-{secrets.token_hex(8)}"
        context_for("host").start_keeper(name)
        family.keeper, family.keeper_pid = name, os.getpid()


def is_first_process() -> bool:
    return family.keeper_pid == os.getpid()


def only_passes_on() -> bool:
    """Whether this is a manager with none but the standard containers, which compute nothing."""
    server = getattr(multiprocessing.current_process(), "_manager_server", None)
    if server is None:
        return False
    standard = vars(multiprocessing.managers.SyncManager)["_registry"]
    return bool(server.registry.keys() <= standard.keys())


def lasting_ticket(buffer: Buffer, group: int) -> _native.Ticket:
    """A ticket that opens any number of times, and after this process has gone."""
    ttl_ms = 0 if family.keeper else _STRAY_TICKET_MS
    flags = _DURABLE | _MULTIPLE_USE
    try:
        return _native.Ticket(buffer._handle, flags, ttl_ms, family.keeper, group, _TICKET_TIMEOUT)
    except (NotFoundError, PeerLostError):
        if family.keeper is None:
            raise
        family.keeper = None
        return lasting_ticket(buffer, group)


def discard_ticket(ticket: str) -> None:
    _native.discard_ticket(context_for("host")._handle, ticket)


def discard_group(group: int) -> None:
    if family.keeper:
        with contextlib.suppress(Error):
            _native.revoke_group(context_for("host")._handle, family.keeper, group)
