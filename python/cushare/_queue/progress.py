"""Tells a consumer whether a producer's GPU has finished an item, so that put() need not wait.

A producer has a page of words in host memory. It writes an item's number in one of them, and its
stream writes zero there behind the item's copies. The page's ticket is revoked only when every word
is zero, so a page that cannot be opened any more has nothing unfinished. A killed keeper takes the
ticket with it, so the producer then waits for its GPU, and makes a new page.
"""

import contextlib
import itertools
import multiprocessing.util
import threading
import time

from cushare import _native
from cushare._buffer import _ALLOW_MAPPED, _MULTIPLE_USE
from cushare._context import HOST, context_for, transport_set
from cushare._endpoint import Deadline
from cushare._errors import Error, NotFoundError, NoTransportError, PeerLostError, TicketError
from cushare._queue.keeper import Keeper
from cushare._transfer import Range, context_at, discard_ticket

_WORD_BYTES, _WORDS = 8, 4096
_PAGE_BYTES = _WORD_BYTES * _WORDS
# Another process's turn on the GPU is shorter than this, and a sleep may be longer.
_SPIN_MICROSECONDS = 1000
_LONGEST_SLEEP_SECONDS = 0.005
# After multiprocessing has flushed its own queues.
_EXIT_PRIORITY = -10
# The place of the number of holders in what _native.buffer_info() gives.
_HOLDERS = 6

Mark = tuple[str, int]
"""A page's ticket, and an item's number."""


class _Page(Range):
    """A page, as the host sees it."""

    def __init__(self, ticket: str, deadline: Deadline) -> None:
        context = context_at(HOST)
        super().__init__(
            _native.buffer_open(context, ticket, True, _ALLOW_MAPPED, 0, deadline.left())
        )
        self.ticket = ticket
        self.words = self.view().cast("Q")

    def revoke_if_unused(self) -> bool:
        if is_unused := not any(self.words):
            discard_ticket(self.ticket)
        return is_unused


class _OwnPage:
    """A producer's page for one GPU."""

    def __init__(self, ordinal: int, stream: int, keeper: Keeper, deadline: Deadline) -> None:
        self._context = context_at(ordinal)
        self._pool = _native.pool_create(self._context, 0, _ALLOW_MAPPED, transport_set("mapped"))
        self._on_gpu = Range(_native.pool_range(self._pool, _PAGE_BYTES))
        ticket = keeper.ticket(self._on_gpu.handle, deadline, _MULTIPLE_USE)
        self.ticket = ticket.text
        self._page = _Page(self.ticket, deadline)
        self._page.view()[:] = bytes(_PAGE_BYTES)
        # The zero is on the GPU, since a copy from host to host memory would wait for the stream.
        self._zero = Range(_native.pool_range(context_for(ordinal)._private_pool, _WORD_BYTES))
        self._zero.copy([(self._zero.address, self._page.address, _WORD_BYTES)], stream)
        _native.finish(self._context, stream)
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        ticket.detach()

    def mark(self, stream: int) -> Mark | None:
        """None if the word that is next in turn is still in use."""
        with self._lock:
            number = next(self._numbers)
            index = number % _WORDS
            if self._page.words[index]:
                return None
            self._page.words[index] = number
        word = self._on_gpu.address + index * _WORD_BYTES
        self._on_gpu.copy([(word, self._zero.address, _WORD_BYTES)], stream)
        return self.ticket, number

    def has_keeper(self) -> bool:
        """The keeper is the only holder that the page's owner knows of."""
        return bool(_native.buffer_info(self._on_gpu.handle)[_HOLDERS])

    def finish(self) -> None:
        if any(self._page.words):
            for stream in list(self._on_gpu.streams):
                _native.finish(self._context, stream)

    def close(self) -> None:
        with contextlib.suppress(Error):
            self.finish()
            self._page.revoke_if_unused()
            self._on_gpu.close()
            self._zero.close()


class Progress:
    """The pages that one process has of one queue."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._own: dict[int, _OwnPage | None] = {}
        self._made: dict[str, tuple[int, _OwnPage]] = {}
        """The ordinal and page for each ticket, even if `_own` has a newer page."""
        self._opened: dict[str, _Page] = {}

    def _make_page(self, ordinal: int, stream: int, deadline: Deadline) -> _OwnPage | None:
        try:
            page = _OwnPage(ordinal, stream, self._keeper, deadline)
        except NoTransportError:
            return None
        multiprocessing.util.Finalize(self, page.close, exitpriority=_EXIT_PRIORITY)
        self._made[page.ticket] = ordinal, page
        return page

    def mark(self, ordinal: int, stream: int, deadline: Deadline) -> Mark | None:
        """Marks the end of the work on the stream. If it cannot, it waits for that work."""
        try:
            page = self._own[ordinal]
        except KeyError:
            page = self._own.setdefault(ordinal, self._make_page(ordinal, stream, deadline))
        mark = page.mark(stream) if page else None
        if not mark:
            _native.finish(context_at(ordinal), stream)
        return mark

    def confirm(self, mark: Mark) -> None:
        """Waits for the marked work if no consumer can, because the page's keeper was killed."""
        ordinal, page = self._made[mark[0]]
        if not page.has_keeper():
            page.finish()
            if self._own.get(ordinal) is page:
                self._own.pop(ordinal, None)

    def finish(self) -> None:
        """Waits for everything that this process has marked."""
        for _, page in list(self._made.values()):
            page.finish()

    def _open(self, ticket: str, deadline: Deadline) -> _Page | None:
        try:
            opened = _Page(ticket, deadline)
        except (NotFoundError, PeerLostError, TicketError):
            return None
        # A producer that was killed has not revoked its page. Revoking has no deadline, so it comes
        # after the keeper has answered.
        for page in list(self._opened.values()):
            if _native.range_owner_is_gone(page.handle) and page.revoke_if_unused():
                self._opened.pop(page.ticket, None)
        return self._opened.setdefault(ticket, opened)

    def wait(self, mark: Mark, deadline: Deadline) -> bool:
        """Whether the work is done or its producer has gone, by the deadline."""
        ticket, number = mark
        page = self._opened.get(ticket) or self._open(ticket, deadline)
        if not page:
            return True
        word = page.address + number % _WORDS * _WORD_BYTES
        spin, pause = _SPIN_MICROSECONDS, _SPIN_MICROSECONDS / 1e7
        while not _native.await_change(word, number, spin):
            if _native.range_owner_is_gone(page.handle):
                break
            if deadline.left() == 0:
                return False
            time.sleep(min(pause, deadline.next_slice()))
            spin, pause = 0, min(1.25 * pause, _LONGEST_SLEEP_SECONDS)
        return True

    def is_unfinished(self, mark: Mark) -> bool:
        """After wait(), whether the work will never be done."""
        page = self._opened.get(mark[0])
        return page is not None and page.words[mark[1] % _WORDS] == mark[1]

    def forget(self, mark: Mark) -> None:
        """Lets the page of an unfinished item be revoked."""
        if self.is_unfinished(mark):
            self._opened[mark[0]].words[mark[1] % _WORDS] = 0
