"""Loans: memory that a message names, kept until its receivers have let go.

Each has a range of its own, whose ticket and holders the library counts, a killed holder's too.
Every send looks at a few recent loans, and a thread looks at all of them and makes their spares.

Ctrl-C can raise after any call on the main thread. So a loan that is dropped lets go of everything,
and one that has been entered leaves its list only after it has been settled.
"""

import collections
import contextlib
import multiprocessing.util
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from cushare import Error, _native
from cushare._context import _PER_THREAD_STREAM
from cushare.torch import _spares
from cushare.torch._family import after_fork, discard_group
from cushare.torch._routes import Route
from cushare.torch._spares import Spare

_SWEEP_SECONDS = 0.05
_RECENT_SECONDS = 0.25
_MOST_PER_SWEEP = 2000
# A large tensor that stays unopened this long gets a spare, while all such fit this much.
_SAVE_AFTER_SECONDS = 1
_MOST_SAVED_BYTES = 256 << 20
# After multiprocessing has flushed its queues, which it does at -5.
_EXIT_PRIORITY = -100


class Source(NamedTuple):
    """Bytes, and what keeps them valid."""

    context: _native.Handle
    address: int
    nbytes: int
    owner: object


class Loan:
    def __init__(
        self,
        source: Source,
        handle: _native.Handle | None,
        ticket: _native.Ticket | None,
        *,
        is_own: bool,
        spare: Spare | None = None,
        route: Route | None = None,
    ) -> None:
        """With no handle, only the spare travels. Another's range is kept by its own holders."""
        self.source: Source | None = source
        self.handle = handle
        self.ticket = ticket
        self.is_own = is_own
        self.spare = spare
        self.route = route
        self.made_at = time.monotonic()

    def revoke(self) -> None:
        if ticket := self.ticket:
            ticket.revoke()

    def cancel(self) -> None:
        """Nobody will open it. This needs no lock, and settle() does the rest."""
        self.revoke()
        if spare := self.spare:
            spare.drop()

    def _drop_spare(self) -> None:
        if self.spare:
            self.spare.drop()
            self.spare = None

    def settle(self) -> bool:
        """Lets go of what is no longer needed. Returns whether that was everything."""
        if self.spare and self.spare.is_taken:
            self.revoke()
            self.spare = None
        if self.handle:
            if _native.range_tickets(self.handle):
                return False
            if self.ticket:
                self.ticket.detach()
            if self.spare and not self.spare.is_kept:
                self._drop_spare()
            if self.is_own and _native.range_is_shared(self.handle):
                return False
            if self.is_own:
                self._drop_spare()
        if self.spare:
            return False
        handle, self.handle = self.handle, None
        if handle:
            _native.range_close(handle, None)
        self.source = None
        return True


def save(loans: list[Loan]) -> None:
    """Copies each into its spare. What was queued on the sender's stream has been waited for."""
    _spares.make_room([loan.spare for loan in loans if loan.spare])
    for loan in loans:
        if loan.spare and loan.source:
            context, address, nbytes, _ = loan.source
            # A copy to memory that is not pinned is done on return.
            _native.copy(context, loan.spare.address, address, nbytes, _PER_THREAD_STREAM, False)
            loan.spare.mark_saved()


class _Book:
    """This process's loans. The lock covers each from its entry on."""

    def __init__(self) -> None:
        self.recent = collections.deque[Loan]()
        self.older = collections.deque[Loan]()
        self.closing: list[Route] = []
        self.unflushed_groups: set[int] = set()
        self.lock = threading.Lock()
        self.watched: dict[int, tuple[weakref.ref[Any], Callable[[], object]]] = {}
        # The watched references that have died; and None, which only wakes the thread.
        self.inbox = queue.SimpleQueue[weakref.ref[Any] | None]()
        self.is_awake = False
        self.running = threading.Lock()


_book = _Book()
# A forked child must not free its parent's tensors: some of PyTorch's allocators would abort.
_inherited: list[dict[str, Any]] = []


def _start_afresh() -> None:
    _inherited.append(vars(_book).copy())
    vars(_book).update(vars(_Book()))


after_fork(_start_afresh)


def _start_thread() -> None:
    if not _book.running.locked():
        # No thread starts while Python shuts down, and none is needed then.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=_run, name="cushare.torch", daemon=True).start()


def when_gone(watched: object, work: Callable[[], object]) -> None:
    """Runs the work on the thread. A finaliser could run under any lock, or lose it to Ctrl-C."""
    _start_thread()
    reference = weakref.ref(watched, _book.inbox.put)
    _book.watched[id(reference)] = reference, work


def enter(loans: list[Loan]) -> None:
    _start_thread()
    if not _book.lock.locked():
        with _book.lock:
            _settle(_book.recent, 32 + len(_book.recent) // 8)
    # No signal handler runs between these statements, since only the last makes a call.
    _book.recent += loans
    if not _book.is_awake:
        _book.is_awake = True
        _book.inbox.put(None)


def end_with(watched: object, loan: Loan) -> None:
    """Revokes the loan's ticket when the object has gone, and then keeps it for its holders."""

    def end() -> None:
        loan.revoke()
        _book.recent.append(loan)

    when_gone(watched, end)


def watch(reader: object, route: Route) -> None:
    """Frees what is in the route once this and its other readers have gone."""

    def lose_reader() -> None:
        if route.lose_reader():
            _book.closing.append(route)

    when_gone(reader, lose_reader)


def note_unflushed(group: int) -> None:
    """This process need not deliver what it put in that queue."""
    _book.unflushed_groups.add(group)


def _settle(loans: collections.deque[Loan], count: int) -> None:
    long_ago = time.monotonic() - _RECENT_SECONDS
    for _ in range(min(count, len(loans))):
        loan = loans[0]
        if not loan.settle():
            (_book.older if loan.made_at < long_ago else _book.recent).append(loan)
        loans.popleft()


def _entered() -> list[Loan]:
    """A loan is listed twice if its turn in _settle() was interrupted."""
    return list(dict.fromkeys((*_book.older, *_book.recent)))


def _free_gone_routes() -> None:
    for route in [route for route in _book.closing if route.is_gone()]:
        _book.closing.remove(route)
        for loan in _entered():
            if loan.route is route:
                loan.cancel()
        discard_group(route.group)


def _save_due() -> None:
    long_ago = time.monotonic() - _SAVE_AFTER_SECONDS
    spared = [(loan, loan.spare) for loan in _entered() if loan.spare and not loan.spare.is_taken]
    room = _MOST_SAVED_BYTES - sum(spare.nbytes for _, spare in spared if spare.is_saved)
    due = []
    for loan, spare in spared:
        is_due = spare.is_wanted or (loan.made_at < long_ago and spare.nbytes <= room)
        if is_due and not spare.is_saved:
            due.append(loan)
            room -= spare.nbytes
    # Without a spare, a receiver whose sender has gone gets a named error.
    with contextlib.suppress(Error):
        save(due)


def _read_inbox() -> None:
    if (reference := _book.inbox.get()) is not None and id(reference) in _book.watched:
        _book.watched.pop(id(reference))[1]()


def _sweep() -> bool:
    """Returns whether there is more to look after."""
    while not _book.inbox.empty():
        _read_inbox()
    with _book.lock:
        _free_gone_routes()
        _settle(_book.recent, _MOST_PER_SWEEP)
        _settle(_book.older, _MOST_PER_SWEEP)
        _save_due()
        has_ledgers = _spares.close_ledgers(only_idle=True)
        # Cleared first, so that a loan that enters from now on wakes the thread.
        _book.is_awake = False
        return bool(has_ledgers or _book.recent or _book.older or _book.closing)


def _run() -> None:
    # Two threads may have been started at once.
    if not _book.running.acquire(blocking=False):
        return
    while True:
        _read_inbox()
        time.sleep(_SWEEP_SECONDS)
        while _sweep():
            time.sleep(_SWEEP_SECONDS)


def _leave() -> None:
    """Saves, as it is now, whatever has not been received."""
    with _book.lock:
        for loan in _entered():
            if loan.spare and not loan.spare.address and loan.spare.group in _book.unflushed_groups:
                loan.cancel()
        loans = [loan for loan in _entered() if not loan.settle()]
        with contextlib.suppress(Error):
            save([loan for loan in loans if loan.handle])
        for loan in loans:
            if loan.spare:
                loan.spare.leave()
        for loan in loans:
            if not loan.settle() and loan.spare:
                loan.spare.detach()
        _spares.close_ledgers(only_idle=False)


def save_at_exit(_: object = None) -> None:
    multiprocessing.util.Finalize(None, _leave, exitpriority=_EXIT_PRIORITY)
