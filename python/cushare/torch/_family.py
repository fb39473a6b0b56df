"""What a process shares with its children: the mode, the keeper and the trials' results."""

import contextlib
import multiprocessing
import multiprocessing.managers
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cushare import Buffer, Error, NotFoundError, NotShareableError, PeerLostError, revoke_ticket
from cushare._context import context_for

# Without the first process as keeper, nothing else would free a tensor that nobody receives.
_STRAY_TICKET_SECONDS = 600


@dataclass
class Family:
    copy: bool = False
    keeper: str | None = None
    keeper_pid: int = 0
    verified: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each GPU's UUID, the transports that have carried bytes to another process."""


family = Family()


def become_keeper() -> None:
    """The first process outlives its children, and its end frees whatever was never received."""
    process = multiprocessing.current_process()
    is_child = multiprocessing.parent_process() or getattr(process, "_inheriting", False)
    if family.keeper is None and not is_child:
        name = f"cushare.torch-{secrets.token_hex(8)}"
        context_for("host").start_keeper(name)
        family.keeper, family.keeper_pid = name, os.getpid()


def only_passes_on() -> bool:
    """Whether this is a manager with none but the standard containers, which compute nothing."""
    server = getattr(multiprocessing.current_process(), "_manager_server", None)
    standard = vars(multiprocessing.managers.SyncManager)["_registry"]
    return server is not None and bool(server.registry.keys() <= standard.keys())


class _Message(threading.local):
    tickets: list[str] | None = None


_message = _Message()


def pickle_or_revoke(pickle: Callable[..., Any], *arguments: Any) -> Any:
    """Nobody will ever open the tickets of a message that fails to pickle."""
    outer = _message.tickets
    issued: list[str] = []
    _message.tickets = issued
    try:
        return pickle(*arguments)
    except BaseException:
        for ticket in issued:
            with contextlib.suppress(Error):
                revoke_ticket(ticket)
        raise
    finally:
        _message.tickets = outer


def issue_ticket(buffer: Buffer) -> str:
    ticket = _lasting_ticket(buffer)
    if _message.tickets is not None:
        _message.tickets.append(ticket)
    return ticket


def _lasting_ticket(buffer: Buffer) -> str:
    if family.keeper_pid == os.getpid():
        return buffer.ticket()
    try:
        ttl = None if family.keeper else _STRAY_TICKET_SECONDS
        return buffer.ticket(durable=True, keeper=family.keeper, ttl=ttl)
    except NotShareableError:
        # Memory on `ipc` cannot outlive its creator, so no keeper takes it.
        return buffer.ticket()
    except (NotFoundError, PeerLostError):
        if family.keeper is None:
            raise
        family.keeper = None
        return _lasting_ticket(buffer)
