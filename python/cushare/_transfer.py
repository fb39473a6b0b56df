"""Arrays on their way to another process, for both cushare.Queue and cushare.torch.install().

Bytes that must outlive their sender are copied into a range of a pool, and a keeper holds the
range's ticket. Memory that is shared in place is kept by its sender until nobody else holds it.
The library counts the holders of both, a killed one too.

Ctrl-C can raise after any call. So a ticket is revoked when its object is dropped, and is detached
only once the message that names it is on its way.
"""

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from cushare import _native
from cushare._array_copies import Piece
from cushare._buffer import _ALLOW_MAPPED, _TICKET_TIMEOUT
from cushare._context import HOST, context_for, transport_set
from cushare._errors import Error
from cushare._native import Handle, Ticket

# PyTorch's allocator rounds to this too, so neighbours there can be copied in one piece.
_ALIGNMENT = 512
# Releases that come this close together are handled in one pass.
_BATCH_SECONDS = 0.05
# A send looks at this many of the newest entries that keep memory, so as to reuse it at once.
_CHECKED_AT_SEND = 32
# CUSHARE_MAX_WAITABLES, less the alarm. Older handles than these are looked at every second.
_MOST_WAITED = 1023


def after_fork(reset: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


def record(results: list[Any], function: Callable[..., Any], *arguments: Any) -> None:
    """Appends the result of a built-in function, with no moment between for a signal's handler."""
    results.extend(itertools.starmap(function, [arguments]))


@functools.cache
def context_at(ordinal: int) -> Handle:
    return context_for("host" if ordinal == HOST else ordinal)._handle


@functools.cache
def _durable_pool(ordinal: int) -> Handle:
    """It leaves out `ipc`, whose memory dies with its process."""
    transports = transport_set(None if ordinal == HOST else "vmm,mapped")
    return _native.pool_create(context_at(ordinal), 0, _ALLOW_MAPPED, transports)


after_fork(context_at.cache_clear)
after_fork(_durable_pool.cache_clear)


def aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


def lay_out(sizes: Iterable[int]) -> list[int]:
    """The offset of each piece in one range, and then the range's length."""
    return [0, *itertools.accumulate(map(aligned, sizes))]


def discard_ticket(ticket: str) -> None:
    _native.discard_ticket(context_at(HOST), ticket)


class Range:
    """A handle on a range, and the streams that have used it."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.streams: set[int] = set()
        self.address = _native.range_address(handle)

    @classmethod
    def allocate(cls, ordinal: int, nbytes: int) -> "Range":
        """One that can have a durable ticket. Its contents are unspecified."""
        return cls(_native.pool_range(_durable_pool(ordinal), nbytes or 1))

    @classmethod
    def open(cls, ordinal: int, ticket: str, flags: int = _ALLOW_MAPPED) -> "Range":
        return cls(_native.buffer_open(*opening(ordinal, ticket, flags)))

    def view(self) -> memoryview:
        """The bytes of a range in host memory, which are valid until it is closed."""
        nbytes = _native.buffer_info(self.handle)[2]
        return memoryview(_native.wrap(self.handle, self.address, HOST, "uint8", (nbytes,)))

    def copy(self, pieces: list[Piece], stream: int) -> None:
        """Queues copies into or out of the range."""
        self.streams.add(stream)
        _native.copy(context_at(self.handle.device), pieces, stream, True)

    def close(self) -> None:
        """Lets go behind the work on its streams, and waits for no other stream."""
        handle = self.handle
        if not handle.closed:
            last, *others = self.streams or [0]
            for stream in others:
                # A handle closes behind one stream, so each of the others gets a handle of its own.
                ticket = Ticket(handle, 0)
                _native.range_close(
                    _native.buffer_open(*opening(handle.device, ticket.text)), stream
                )
            _native.range_close(handle, last)


def opening(
    ordinal: int, ticket: str, flags: int = _ALLOW_MAPPED
) -> tuple[Handle, str, bool, int, int, float]:
    """The arguments of _native.buffer_open() for a ticket."""
    return context_at(ordinal), ticket, True, flags, 0, _TICKET_TIMEOUT


class InFlight:
    """What a sender keeps for as long as a ticket or another process holds `handle`."""

    def __init__(
        self, handle: Handle, ticket: Ticket | None, owner: object, group: int = 0
    ) -> None:
        """`owner` keeps the memory valid, and `group` names the pipe that carries the ticket."""
        self.group = group
        self.handle = handle
        self.ticket = ticket
        self.owner = owner

    def is_needed(self) -> bool:
        return not self.handle.closed and bool(_native.range_is_shared(self.handle))

    def release(self) -> None:
        """It may be called again, if a signal's handler cut it short."""
        if not self.handle.closed:
            is_shared = _native.range_is_shared(self.handle)
            if is_shared is None:
                # A process whose link was cut may still be reading the memory.
                _never_freed.append(self.owner)
            if self.ticket and not is_shared:
                # The ticket has ended, so revoking it would waste a message.
                self.ticket.detach()
            self.ticket = None
            _native.range_close(self.handle, None)
        self.owner = None

    def revoke(self) -> None:
        """For a message that nobody will receive."""
        if ticket := self.ticket:
            ticket.revoke()

    def tend(self) -> tuple[list[Handle], float | None]:
        """Runs on the thread, and says when to run again: when one of the handles is ready, or
        at that time."""
        return [self.handle], None


class _Outbox:
    """This process's InFlight entries, and the thread that releases them.

    The thread sleeps on their waitables, and ends with the last entry.
    """

    def __init__(self) -> None:
        self.entries: dict[InFlight, None] = {}
        self.lock = threading.Lock()
        """Held to release an entry, or to use its memory."""
        self._newest = collections.deque[InFlight](maxlen=_CHECKED_AT_SEND)
        self._running = threading.Lock()
        self._alarm: Ticket | None = None
        """Dropping it makes a waitable ready, and so wakes the thread."""

    def add(self, entries: list[InFlight]) -> None:
        self.entries.update(dict.fromkeys(entries))
        self._newest.extend([entry for entry in entries if entry.owner])
        self._alarm = None
        if self.entries and not self._running.locked():
            # No thread starts while Python shuts down, and none is needed then.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._run, name="cushare.transfer", daemon=True).start()

    def release_newest(self) -> None:
        if self._newest and not self.lock.locked():
            with self.lock:
                self._release(list(self._newest))

    def _release(self, entries: list[InFlight]) -> None:
        for entry in entries:
            if not entry.is_needed():
                entry.release()
                self.entries.pop(entry, None)
                try:
                    self._newest.remove(entry)
                except ValueError:
                    continue

    def _run(self) -> None:
        # Two threads may have been started at once, and an entry may come as the last one ends.
        while self.entries and self._running.acquire(blocking=False):
            try:
                while self.entries:
                    time.sleep(_BATCH_SECONDS)
                    with self.lock:
                        self._release(list(self.entries))
                    # A sender may close a handle just before the wait starts.
                    with contextlib.suppress(Error):
                        self._wait()
            finally:
                self._running.release()

    def _wait(self) -> None:
        if not self.entries:
            return
        alarm = Range.allocate(HOST, 1).handle
        self._alarm = Ticket(alarm, 0)
        with self.lock:
            wishes = [entry.tend() for entry in list(self.entries)]
        handles = [handle for some, _ in wishes for handle in some]
        times = [at for _, at in wishes if at is not None]
        if len(handles) > _MOST_WAITED:
            times.append(time.monotonic() + 1)
        timeout_ms = max(int((min(times) - time.monotonic()) * 1000), 0) if times else -1
        try:
            if handles or times:
                _native.wait_any((alarm, *handles[-_MOST_WAITED:]), timeout_ms)
        finally:
            self._alarm = None


outbox = _Outbox()
_never_freed: list[object] = []


def _start_afresh() -> None:
    # A forked child must not free its parent's tensors: some of PyTorch's allocators would abort.
    _never_freed.append(vars(outbox).copy())
    vars(outbox).update(vars(_Outbox()))


after_fork(_start_afresh)
