"""cushare.Queue: multiprocessing.Queue's interface, with arrays sent through shared memory."""

import collections
import contextlib
import multiprocessing
import multiprocessing.context
import multiprocessing.util
import os
import queue
import types
from typing import Any

from cushare import _native
from cushare._endpoint import Deadline
from cushare._errors import (
    IncompleteError,
    LimitError,
    OutOfMemoryError,
    SystemCallError,
    TimedOutError,
)
from cushare._queue.files import MessageFile
from cushare._queue.items import Incoming, Outgoing
from cushare._queue.keeper import Keeper
from cushare._queue.progress import Progress
from cushare._transfer import record

_NO_LIMIT = 2**31 - 1
# Before a producer waits for its GPU, since handing an item back adds work there.
_EXIT_PRIORITY = -5
# After these, a later get() may succeed with the same item.
_PASSING_ERRORS = (LimitError, OutOfMemoryError, SystemCallError, TimedOutError)
_FOREVER = Deadline(None)


def _deadline(block: bool, timeout: float | None) -> Deadline:
    if block and timeout is None:
        return _FOREVER
    return Deadline(max(timeout, 0) if block and timeout else 0)


class _Local:
    """What one process has of a queue."""

    def __init__(self, messages: MessageFile, keeper: Keeper) -> None:
        self.pid = os.getpid()
        self.progress = Progress(keeper)
        self.interrupted = collections.deque[Incoming]()
        """What get() removed from the queue, and did not return."""
        self._messages = messages
        self._keeper = keeper
        self._at_exit: Any = None

    def unpack(self, incoming: Incoming, deadline: Deadline) -> None:
        if incoming.item:
            return
        for mark in incoming.marks:
            if self.progress.is_unfinished(mark):
                raise IncompleteError(
                    "an item was lost, because its producer was killed before the GPU had finished "
                    "the item; let the producer exit, or call close() and join_thread() first"
                )
        incoming.load(deadline)

    def drop(self, incoming: Incoming) -> None:
        incoming.close()
        for mark in incoming.marks:
            self.progress.forget(mark)

    def keep(self, incoming: Incoming) -> None:
        """Keeps an item for the next get(). If none comes, the process's exit hands it back."""
        if incoming not in self.interrupted:
            self.interrupted.appendleft(incoming)
        if not self._at_exit:
            finalize = multiprocessing.util.Finalize
            self._at_exit = finalize(None, self._hand_back, exitpriority=_EXIT_PRIORITY)

    def resume(self, taken: list[Incoming]) -> None:
        with contextlib.suppress(IndexError):
            record(taken, self.interrupted.popleft)
        # The exit handler would keep the queue, and so its keeper, until then.
        if self._at_exit and not self.interrupted:
            at_exit, self._at_exit = self._at_exit, None
            at_exit.cancel()

    def _hand_back(self) -> None:
        while self.interrupted:
            incoming = self.interrupted.popleft()
            with Outgoing() as outgoing:
                # Reusing the message needs no answer from the keeper, which may be stopped.
                message = incoming.message
                if not incoming.is_untouched():
                    self.unpack(incoming, _FOREVER)
                    outgoing.pack(incoming.item[0], self.progress, _FOREVER)
                    message = outgoing.issue(self._keeper, self.progress, _FOREVER)
                self._messages.change(outgoing.outcomes, _native.fifo_push, message, _NO_LIMIT)
        self.progress.finish()


class Queue:
    """For many producers and consumers. Pass it to a Process, with any start method.

    put() copies the item, and get() gives one that is the caller's own. Once put() has returned,
    the item lasts until it is received or every process has let go of the queue.
    """

    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]

    _closed = False
    _own: _Local | None = None

    def __init__(self, maxsize: int = 0) -> None:
        self._maxsize = min(maxsize, _NO_LIMIT) if maxsize > 0 else _NO_LIMIT
        self._messages = MessageFile()
        self._keeper = Keeper()
        # These only wake a process, which also looks again after each slice of its wait. So it does
        # no harm when a killed process takes a wake-up with it. Only spawn's pass to any child.
        spawn = multiprocessing.get_context("spawn")
        self._added, self._removed = spawn.Semaphore(0), spawn.Semaphore(0)

    def __getstate__(self) -> dict[str, Any]:
        multiprocessing.context.assert_spawning(self)
        shared = ("_maxsize", "_messages", "_keeper", "_added", "_removed")
        return {name: getattr(self, name) for name in shared}

    def _local(self) -> _Local:
        own = self._own
        if own is None or own.pid != os.getpid():
            made = _Local(self._messages, self._keeper)
            # Of threads that race here, all keep the first.
            own = self._own = vars(self).setdefault(f"_own_{made.pid}", made)
        return own

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """Raises here, and not in a thread, if `obj` cannot be pickled."""
        self._check_open()
        progress, deadline = self._local().progress, _deadline(block, timeout)
        if not block and self.full():
            raise queue.Full
        try:
            with Outgoing() as outgoing:
                outgoing.pack(obj, progress, deadline)
                self._removed.acquire(False)
                while not self._push(outgoing, progress, deadline):
                    outgoing.withdraw()
                    if deadline.left() == 0:
                        raise queue.Full
                    self._removed.acquire(True, deadline.next_slice())
        except TimedOutError as error:
            if deadline is _FOREVER:
                raise
            raise queue.Full from error
        self._added.release()

    def _push(self, outgoing: Outgoing, progress: Progress, deadline: Deadline) -> bool:
        """False if the queue is full. It looks first, since a ticket takes long to make."""
        messages, most = self._messages, self._maxsize
        if messages.read(_native.fifo_count) >= most:
            return False
        message = outgoing.issue(self._keeper, progress, deadline)
        return bool(messages.change(outgoing.outcomes, _native.fifo_push, message, most))

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        self._check_open()
        own, deadline = self._local(), _deadline(block, timeout)
        taken: list[Incoming] = []
        try:
            if own.interrupted:
                own.resume(taken)
            if not taken:
                self._pop(taken, own.progress, deadline)
            own.unpack(taken[-1], deadline)
        except BaseException as error:
            if taken and True in taken[-1].outcomes:
                # An item's own unpickling can raise any Exception, and would do so again.
                is_final = isinstance(error, Exception) and not isinstance(error, _PASSING_ERRORS)
                (own.drop if is_final and not taken[-1].item else own.keep)(taken[-1])
            if isinstance(error, TimedOutError) and deadline is not _FOREVER:
                raise queue.Empty from error
            raise
        return taken[-1].item[0]

    def _pop(self, taken: list[Incoming], progress: Progress, deadline: Deadline) -> None:
        """The oldest item stays in the queue, for any consumer, until the GPU has finished it."""
        self._added.acquire(False)
        while True:
            if oldest := self._messages.read(_native.fifo_peek):
                position, message = oldest
                taken[:] = [incoming := Incoming(message)]
                for mark in incoming.marks:
                    if not progress.wait(mark, deadline):
                        raise queue.Empty
                if self._messages.change(incoming.outcomes, _native.fifo_pop, position):
                    self._removed.release()
                    return
            elif deadline.left() == 0:
                raise queue.Empty
            else:
                self._added.acquire(True, deadline.next_slice())

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, False)

    def get_nowait(self) -> Any:
        return self.get(False)

    def qsize(self) -> int:
        return int(self._messages.read(_native.fifo_count))

    def empty(self) -> bool:
        return not (self._local().interrupted or self.qsize())

    def full(self) -> bool:
        return self.qsize() >= self._maxsize

    def close(self) -> None:
        """This process will put and get no more. What it has put is still delivered."""
        self._closed = True

    def join_thread(self) -> None:
        """After close(), waits until the GPU has finished what this process has put."""
        if not self._closed:
            raise ValueError(f"Queue {self!r} is not closed")
        self._local().progress.finish()

    def cancel_join_thread(self) -> None:
        """Does nothing, since no exit waits for a consumer."""
