"""What a process shares with its children: the mode, the keeper and the trials' results."""

import multiprocessing
import multiprocessing.managers
import os
import secrets
from dataclasses import dataclass, field

from cushare import Buffer, NotFoundError, NotShareableError, PeerLostError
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


def issue_ticket(buffer: Buffer) -> str:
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
        return issue_ticket(buffer)
