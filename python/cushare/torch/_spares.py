"""Spares: copies of a message's tensors in host memory, for a receiver whose sender has gone.

A spare is a range with a durable ticket. Small tensors are saved in it as they are sent. Large ones
are saved late, and only if they are still waiting: in a second range, whose ticket the sender then
writes at the start of the first. The receiver revokes the first ticket when it has its tensors.
"""

import contextlib
import multiprocessing.util
import time
from typing import NamedTuple

from cushare import Error, PeerLostError, _native
from cushare._context import _PER_THREAD_STREAM, HOST
from cushare._transfer import (
    InFlight,
    Range,
    after_fork,
    aligned,
    context_at,
    discard_ticket,
    outbox,
)
from cushare.torch._settings import durable_ticket, is_first_process

_SMALL_BYTES = 32 << 10
# Room for the second range's ticket, which ends with a zero.
_HEADER_BYTES = 512
# Large tensors that wait this long are saved, while all that were saved late fit this much.
_SAVE_AFTER_SECONDS = 1
_MOST_SAVED_BYTES = 256 << 20
_LONGEST_WAIT_SECONDS = 30
# After multiprocessing has flushed its queues, which it does at -5.
_EXIT_PRIORITY = -100

unflushed_groups: set[int] = set()
"""The queues to which this process need not deliver what it has put."""


_saved_bytes = 0


def _forget() -> None:
    global _saved_bytes
    _saved_bytes = 0


after_fork(_forget)


class _Piece(NamedTuple):
    """Bytes to save, and their offset in the copy."""

    span: InFlight | None
    ordinal: int
    address: int
    nbytes: int
    offset: int


class Contents:
    """What goes into each of a spare's two ranges."""

    def __init__(self) -> None:
        self.early: list[_Piece] = []
        self.late: list[_Piece] = []

    def add(
        self, span: InFlight | None, ordinal: int, address: int, nbytes: int
    ) -> tuple[int, bool]:
        """Gives the offset, and whether it is in the second range. A snapshot has no span."""
        is_late = span is not None and nbytes > _SMALL_BYTES
        pieces = self.late if is_late else self.early
        offset = _end_of(pieces)
        last = pieces[-1] if pieces and span else None
        if last and last.span is span and address - last.address == offset - last.offset:
            pieces[-1] = _Piece(
                span, ordinal, last.address, offset - last.offset + nbytes, last.offset
            )
        else:
            pieces.append(_Piece(span, ordinal, address, nbytes, offset))
        return offset, is_late


def _end_of(pieces: list[_Piece]) -> int:
    return pieces[-1].offset + aligned(pieces[-1].nbytes) if pieces else _HEADER_BYTES


def _save(pieces: list[_Piece], memory: Range) -> None:
    """The sender's stream has been waited for, and a copy to unpinned memory is done on return."""
    for span, ordinal, address, nbytes, offset in pieces:
        # A span that has been released has no memory, and no receiver that needs it.
        if span is None or span.owner is not None:
            destination = memory.address + offset
            _native.copy(
                context_at(ordinal), destination, address, nbytes, _PER_THREAD_STREAM, False
            )


class Spare(InFlight):
    """The sender's side. A manager's has no contents, and only shows when the receiver is done."""

    _late: Range | None = None
    _late_ticket: _native.Ticket | None = None
    _counted_bytes = 0

    def __init__(
        self, contents: Contents, own: list[InFlight], passed_on: list[InFlight], group: int
    ) -> None:
        """`passed_on` has the spans of other processes' memory, which last as long as this does."""
        self._memory = Range.allocate(HOST, _end_of(contents.early))
        self._memory.view()[0] = 0
        _save(contents.early, self._memory)
        ticket = durable_ticket(self._memory.handle, group)
        super().__init__(self._memory.handle, ticket, None, group)
        self.text = ticket.text
        self._contents = contents
        self._own = own
        self._passed_on = passed_on
        self._due = time.monotonic() + _SAVE_AFTER_SECONDS

    def is_needed(self) -> bool:
        # A receiver that was killed as it opened the spans has not revoked the spare.
        are_spans_done = self._own and not any(span.owner for span in self._own)
        return super().is_needed() and not (are_spans_done and not self._passed_on)

    def release(self) -> None:
        global _saved_bytes
        super().release()
        _saved_bytes, self._counted_bytes = _saved_bytes - self._counted_bytes, 0
        self._late_ticket = self._late = None
        self._contents, self._passed_on = Contents(), []

    def _save_late(self) -> None:
        global _saved_bytes
        memory = self._late or Range.allocate(HOST, _end_of(self._contents.late))
        _save(self._contents.late, memory)
        if not self._late:
            self._late_ticket = durable_ticket(memory.handle, self.group)
            self._late, self._counted_bytes = memory, _end_of(self._contents.late)
            _saved_bytes += self._counted_bytes
            # A receiver may be looking, so the first byte comes last.
            text, header = self._late_ticket.text.encode() + b"\0", self._memory.view()
            header[1 : len(text)] = text[1:]
            header[0] = text[0]

    def tend(self) -> tuple[list[_native.Handle], float | None]:
        if self._late or not self._contents.late:
            return [self.handle], None
        others = [span.handle for span in self._passed_on]
        is_due = time.monotonic() >= self._due
        fits = _saved_bytes + _end_of(self._contents.late) <= _MOST_SAVED_BYTES
        # Without a spare, a receiver whose sender has gone gets a named error.
        with contextlib.suppress(Error):
            if (is_due and fits) or any(map(_native.range_owner_is_gone, others)):
                others = []
                self._save_late()
        return [self.handle, *others], None if is_due else self._due

    def leave(self) -> None:
        """Saves the tensors as they are now, and lets the tickets outlast this process."""
        if self._own or self._passed_on:
            _save(self._contents.early, self._memory)
        if self._contents.late and (self._late or self.group not in unflushed_groups):
            self._save_late()
        # A receiver that opened the spans from now on would not look for the second range.
        for span in (*self._own, *self._passed_on) if self._late else ():
            span.revoke()
        if not self.is_needed():
            self.release()
        for ticket in filter(None, (self.ticket, self._late_ticket)):
            ticket.detach()


def _leave() -> None:
    if not is_first_process():
        with outbox.lock:
            for entry in list(outbox.entries):
                with contextlib.suppress(Error):
                    if isinstance(entry, Spare) and entry.is_needed():
                        entry.leave()
                    elif isinstance(entry, Spare):
                        entry.release()


def save_at_exit(_: object = None) -> None:
    multiprocessing.util.Finalize(None, _leave, exitpriority=_EXIT_PRIORITY)


class OpenSpare:
    """A receiver's side."""

    def __init__(self, ticket: str) -> None:
        self._memory = Range.open(HOST, ticket)
        self._late: Range | None = None

    def late_ticket(self) -> str:
        return bytes(self._memory.view()[:_HEADER_BYTES]).partition(b"\0")[0].decode()

    def address_of(self, offset: int, is_late: bool) -> int:
        """A sender that has passed a tensor on saves it when it sees that the owner has gone."""
        if is_late and not self._late:
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while not (self.late_ticket() or _native.range_owner_is_gone(self._memory.handle)):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.005)
            if not self.late_ticket():
                raise PeerLostError("no copy of it is left")
            self._late = Range.open(HOST, self.late_ticket())
        return (self._late if is_late and self._late else self._memory).address + offset


def discard_spare(ticket: str) -> None:
    """Ends both of its tickets, for a sender that may have gone."""
    with contextlib.suppress(Error):
        if late_ticket := OpenSpare(ticket).late_ticket():
            discard_ticket(late_ticket)
    discard_ticket(ticket)
