"""What writers, readers, buffers and frames have in common."""

import asyncio
import contextlib
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from cushare import _native
from cushare._arrays import Arrays
from cushare._context import Device, context_for, milliseconds
from cushare._errors import InvalidArgumentError, NotFoundError, TimedOutError
from cushare._libraries import library_for
from cushare._native import Array
from cushare._stack import is_in_signal_handler
from cushare._typing import Self

# How long a wait can leave Ctrl-C, or a close, unnoticed.
_SLICE_SECONDS = 0.05
_CLOSING_SECONDS = 1

# How often a receive tries again while other threads or tasks use all of `max_held`.
ROOM_SECONDS = 0.0005

# What can be waited for, as in handle.c.
FRAME, PEER, DRAINED = range(3)

_Result = TypeVar("_Result")
_Waited = TypeVar("_Waited", bound="Endpoint")


@dataclass(frozen=True)
class Connection:
    """What one connection uses, and why. The fields are those of cushare_connection."""

    transport: str
    passed_over: dict[str, str]
    """The reason against each better transport."""
    summary: str
    id: int
    peer_pid: int
    peer_status: str
    dropped: int
    held: int
    downgrades: int
    unpinned: bool
    peer_program: str = ""
    delivery: str = "all"
    lag: int = 0
    held_ms: int = 0
    stalled_ms: int = 0
    """For how long the writer has been waiting for this connection's reader."""
    memory_bytes: int = 0

    def __str__(self) -> str:
        return self.summary


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self._end = math.inf
        if timeout is not None and timeout != math.inf:
            self._end = time.monotonic() + milliseconds(timeout, "timeout") / 1000

    def left(self) -> float | None:
        return None if self._end == math.inf else max(self._end - time.monotonic(), 0)

    def next_slice(self) -> float:
        """How long to wait before checking for Ctrl-C again; 0 once the time has run out."""
        return min(max(self._end - time.monotonic(), 0), _SLICE_SECONDS)


class Closeable:
    """Closes at the end of a `with` block."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()


class Endpoint(Closeable):
    """A writer, reader, buffer, server or client."""

    _handle: _native.Handle

    def __init__(self, device: Device, arrays: Arrays) -> None:
        self.context = context_for("host" if arrays == "numpy" and device == "auto" else device)
        self._library = library_for(arrays, self.context)

    def close(self) -> None:
        """Arrays that came from it stay valid."""
        self._handle.close()
        self._await_close()

    def _await_close(self) -> None:
        """Another thread that is waiting on it does the close, and only that frees its name."""
        if self._handle.is_closing and not is_in_signal_handler():
            deadline = Deadline(_CLOSING_SECONDS)
            while self._handle.is_closing and deadline.left() != 0:
                time.sleep(0.001)

    def _give_way(self) -> None:
        """Closes it, because another in this process is to have its name."""
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} belongs to one process; pass its name or a ticket instead"
        )

    def _connections(self) -> list[Connection]:
        found: list[Connection] = []
        try:
            while True:
                found.append(Connection(**self._handle.connection(len(found))))
                found[-1].__dict__["_origin"] = self._identity
        except NotFoundError:
            return found

    @functools.cached_property
    def _identity(self) -> bytes:
        return os.urandom(8)

    def _evict(self, connection: Connection) -> None:
        """Each endpoint numbers its peers from 1, so another's id would name one of ours."""
        if getattr(connection, "_origin", self._identity) != self._identity:
            raise InvalidArgumentError(
                f"that connection is another {type(self).__name__}'s; evict it there"
            )
        _native.evict(self._handle, connection.id)

    async def _when_ready(
        self, attempt: Callable[[], _Result], timeout: float | None, event: int = FRAME
    ) -> _Result:
        """Repeats `attempt` until it does not time out, and awaits `event` between tries.

        An attempt never yields, so cancelling the task cannot lose what it has received.
        """
        deadline = Deadline(timeout)
        # Lets other tasks run even when the peer is always ready.
        await asyncio.sleep(0)
        while True:
            try:
                return attempt()
            except TimedOutError:
                if deadline.next_slice() == 0:
                    raise
            await self._pause(deadline.next_slice(), event)

    async def _pause(self, seconds: float, event: int, ready: asyncio.Event | None = None) -> None:
        """Waits for `event`. On Linux, setting `ready` ends the wait too."""
        if sys.platform == "win32":
            with contextlib.suppress(TimedOutError):
                limit = math.ceil(seconds * 1000)
                await asyncio.to_thread(_native.wait_any, (self._handle,), limit, event)
        else:
            loop = asyncio.get_running_loop()
            ready = ready or asyncio.Event()
            # A duplicate stays valid if the endpoint closes, and lets several tasks wait.
            descriptor = os.dup(self._handle.pollable(event))
            timer = loop.call_later(seconds, ready.set)
            try:
                loop.add_reader(descriptor, ready.set)
                await ready.wait()
            finally:
                timer.cancel()
                loop.remove_reader(descriptor)
                os.close(descriptor)


def wait_any(endpoints: Iterable[_Waited], timeout: float | None = None) -> _Waited:
    """Waits for a reader with a frame, a writer with a free slot, or a buffer with a new version.

    Ready ones take turns.
    """
    waited = tuple(endpoints)
    handles = tuple(endpoint._handle for endpoint in waited)
    deadline = Deadline(timeout)
    while True:
        try:
            return waited[_native.wait_any(handles, math.ceil(deadline.next_slice() * 1000))]
        except TimedOutError:
            if deadline.next_slice() == 0:
                raise


class Memory(_native.Exporter):
    """Lets a frame or buffer that holds one array stand for that array."""

    def _array(self) -> Array:
        raise NotImplementedError

    def __dlpack__(self, **options: Any) -> Any:
        return self._array().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array().__dlpack_device__()

    def __array__(self, *args: Any, **options: Any) -> Any:
        return self._array().__array__(*args, **options)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._array().__cuda_array_interface__
