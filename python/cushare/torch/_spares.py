"""Spares: copies of a message's tensors in host memory, for a receiver whose sender has gone.

A spare is a range with a durable ticket. Small tensors are saved in it as they are sent. Large ones
are saved late, and only if they are still waiting: in a second range, whose ticket the sender then
writes at the start of the first. The receiver revokes the first ticket when it has its tensors.

A durable ticket costs a round trip to the keeper, so a sender reuses a few small spares. Such a
spare holds the serial number of its message, which the receiver clears instead of revoking it.
"""

import contextlib
import multiprocessing.util
import time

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
from cushare.torch._pipes import Destination
from cushare.torch._settings import durable_ticket, is_first_process, settings

_SMALL_BYTES = 32 << 10
# The header has the second range's ticket, which ends with a zero, and then two 64-bit words.
_HEADER_BYTES = 512
_WORDS = slice(_HEADER_BYTES - 16, _HEADER_BYTES)
_SERIAL, _IS_LAST_USE = 0, 1
_MOST_REUSABLE = 16
_MOST_REUSABLE_BYTES = 64 << 10
# A sender keeps an unused spare for this long, and a receiver keeps one open for this long.
_KEPT_SECONDS = 1
# Large tensors that wait this long are saved, while all that were saved late fit this much.
_SAVE_AFTER_SECONDS = 1
_MOST_SAVED_BYTES = 256 << 20
_LONGEST_WAIT_SECONDS = 30
# After multiprocessing has flushed its queues, which it does at -5.
_EXIT_PRIORITY = -100

unflushed_groups: set[int] = set()
"""The queues to which this process need not deliver what it has put."""


_saved_bytes = 0
_reusable: list["ReusableSpare"] = []
_opened: dict[str, "OpenSpare"] = {}


def _forget() -> None:
    global _saved_bytes
    _saved_bytes = 0
    _reusable.clear()
    _opened.clear()


after_fork(_forget)


class _Pieces(list[tuple[InFlight | None, int, int, int, int]]):
    """What goes into one range: each piece's span, ordinal, address, length and offset there."""

    end = _HEADER_BYTES


class Contents:
    """What goes into each of a spare's two ranges."""

    def __init__(self) -> None:
        self.early, self.late = _Pieces(), _Pieces()

    def add(
        self, span: InFlight | None, ordinal: int, address: int, nbytes: int
    ) -> tuple[int, bool]:
        """Gives the offset, and whether it is in the second range. A snapshot has no span."""
        is_late = span is not None and nbytes > _SMALL_BYTES
        pieces = self.late if is_late else self.early
        offset = pieces.end
        pieces.end += aligned(nbytes)
        if pieces and span:
            last_span, _, start, _, at = pieces[-1]
            if last_span is span and address - start == offset - at:
                pieces[-1] = span, ordinal, start, offset - at + nbytes, at
                return offset, is_late
        pieces.append((span, ordinal, address, nbytes, offset))
        return offset, is_late


def _save(pieces: _Pieces, memory: Range, is_short: bool = False) -> None:
    """The sender's stream has been waited for, and a copy to unpinned memory is done on return."""
    keeps_gil = None if is_short else False
    for span, ordinal, address, nbytes, offset in pieces:
        # A span that has been released has no memory, and no receiver that needs it.
        if span is None or span.owner is not None:
            piece = memory.address + offset, address, nbytes
            _native.copy(context_at(ordinal), [piece], _PER_THREAD_STREAM, keeps_gil)


class Spare(InFlight):
    """The sender's side. A manager's has no contents, and only shows when the receiver is done."""

    serial = 0
    """Not 0 if the spare can be reused."""
    _late: Range | None = None
    _late_ticket: _native.Ticket | None = None
    _counted_bytes = 0

    def __init__(
        self, contents: Contents, own: list[InFlight], passed_on: list[InFlight], group: int
    ) -> None:
        """`passed_on` has the spans of other processes' memory, which last as long as this does."""
        self._memory = Range.allocate(HOST, contents.early.end)
        self._view = self._memory.view()
        self._view[0] = 0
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
        memory = self._late or Range.allocate(HOST, self._contents.late.end)
        _save(self._contents.late, memory)
        if not self._late:
            self._late_ticket = durable_ticket(memory.handle, self.group)
            self._late, self._counted_bytes = memory, self._contents.late.end
            _saved_bytes += self._counted_bytes
            # A receiver may be looking, so the first byte comes last.
            text = self._late_ticket.text.encode() + b"\0"
            self._view[1 : len(text)] = text[1:]
            self._view[0] = text[0]

    def tend(self) -> tuple[list[_native.Handle], float | None]:
        if self._late or not self._contents.late:
            return [self.handle], None
        others = [span.handle for span in self._passed_on]
        is_due = time.monotonic() >= self._due
        fits = _saved_bytes + self._contents.late.end <= _MOST_SAVED_BYTES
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


class ReusableSpare(Spare):
    """For messages in one pipe that are read once, and have only this process's own spans."""

    def __init__(self, contents: Contents, own: list[InFlight], group: int) -> None:
        super().__init__(contents, own, [], group)
        self._words = self._view[_WORDS].cast("Q")
        self._words[_IS_LAST_USE] = False
        self._words[_SERIAL] = self.serial = 1

    def reuse(self, contents: Contents, own: list[InFlight], group: int) -> bool:
        """Takes the next message, if the last one has been received and this one fits."""
        if self.handle.closed or self._words[_SERIAL] or self._words[_IS_LAST_USE]:
            return False
        fits = group == self.group and contents.early.end <= len(self._view)
        if not (fits and _native.range_is_shared(self.handle)):
            return False
        self._contents, self._own = contents, own
        self._due = time.monotonic() + _SAVE_AFTER_SECONDS
        self._words[_SERIAL] = self.serial = self.serial + 1
        _save(contents.early, self._memory, is_short=True)
        return True

    def is_needed(self) -> bool:
        if self.handle.closed or self._words[_SERIAL]:
            return super().is_needed()
        unused_seconds = time.monotonic() - (self._due - _SAVE_AFTER_SECONDS)
        return unused_seconds < _KEPT_SECONDS and not self._words[_IS_LAST_USE]

    def release(self) -> None:
        super().release()
        with contextlib.suppress(ValueError):
            _reusable.remove(self)

    def _save_late(self) -> None:
        self._words[_IS_LAST_USE] = True
        if self._words[_SERIAL]:
            super()._save_late()

    def tend(self) -> tuple[list[_native.Handle], float | None]:
        """Nothing wakes the thread when the serial number is cleared, so it looks again."""
        handles, due = super().tend()
        return handles, due or time.monotonic() + _KEPT_SECONDS

    def leave(self) -> None:
        self._words[_IS_LAST_USE] = True
        super().leave()


def spare_for(
    contents: Contents, own: list[InFlight], passed_on: list[InFlight], destination: Destination
) -> Spare:
    group = destination.group
    # Only the end of its pipe frees a killed sender's unused spare, and a stray ticket expires.
    has_pipe = group and destination.is_read_once and settings.keeper
    if has_pipe and own and not passed_on and contents.early.end <= _MOST_REUSABLE_BYTES:
        if not outbox.lock.locked():
            with outbox.lock:
                for spare in _reusable:
                    if spare.reuse(contents, own, group):
                        return spare
        if len(_reusable) < _MOST_REUSABLE:
            spare = ReusableSpare(contents, own, group)
            outbox.add([spare])
            _reusable.append(spare)
            return spare
    return Spare(contents, own, passed_on, group)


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
        self.words = self._memory.view()[_WORDS].cast("Q")

    def has(self, serial: int) -> bool:
        """False once that message has been received, since the spare may then hold another."""
        return not serial or self.words[_SERIAL] == serial

    def check(self, serial: int) -> None:
        if not self.has(serial):
            raise PeerLostError("no copy of it is left")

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


def discard_spare(ticket: str, serial: int = 0) -> None:
    """Ends both of its tickets, for a sender that may have gone."""
    with contextlib.suppress(Error):
        spare = _opened.pop(ticket, None) or OpenSpare(ticket)
        if not spare.has(serial):
            return
        if late_ticket := spare.late_ticket():
            discard_ticket(late_ticket)
    discard_ticket(ticket)


class _Closing(InFlight):
    """Makes the outbox's thread close a spare that this receiver keeps open."""

    def __init__(self, text: str) -> None:
        super().__init__(context_at(HOST), None, None)
        self._text = text
        self._due = time.monotonic() + _KEPT_SECONDS

    def is_needed(self) -> bool:
        return time.monotonic() < self._due

    def release(self) -> None:
        _opened.pop(self._text, None)

    def tend(self) -> tuple[list[_native.Handle], float | None]:
        return [], self._due


def return_spare(ticket: str, serial: int) -> None:
    """Lets the sender reuse the spare of a message whose originals have all been opened."""
    if not (spare := _opened.get(ticket)):
        try:
            spare = OpenSpare(ticket)
        except Error:
            return discard_ticket(ticket)
        outbox.add([_Closing(ticket)])
        _opened[ticket] = spare
    if spare.has(serial):
        spare.words[_SERIAL] = 0
        # The sender may not look again. It may also have reused the spare since the line above.
        if spare.words[_IS_LAST_USE] and not spare.words[_SERIAL]:
            discard_spare(ticket)
