"""cushare.Queue: multiprocessing.Queue's interface, with arrays sent through shared memory."""

import collections
import contextlib
import multiprocessing
import multiprocessing.connection
import multiprocessing.context
import multiprocessing.util
import os
import queue
import secrets
import sys
import threading
import types
from typing import Any

from cushare import _native
from cushare._context import Context
from cushare._endpoint import Deadline
from cushare._queue import items
from cushare._queue.pipe import Pipe, note
from cushare._queue.slabs import Cell, Slabs

# As multiprocessing's own queues are flushed.
_EXIT_PRIORITY = -5
_NO_LIMIT = 2**31 - 1


def _keep(context: Context, lifeline: Any) -> None:
    """Holds the keeper until every process has let go of its end of the lifeline."""
    with lifeline, contextlib.suppress(EOFError, OSError):
        lifeline.recv_bytes()


class _Local:
    """What one process has of a queue. Messages that the pipe has no room for wait here."""

    def __init__(self, pipe: Pipe, keeper: str, lifeline: Any) -> None:
        self.pid = os.getpid()
        self.slabs = Slabs(keeper)
        self.joins = True
        self._pipe = pipe
        self._lifeline = lifeline
        self._backlog = collections.deque[bytes]()
        self.interrupted = collections.deque[bytes]()
        """Messages that get() took from the pipe, and did not return."""
        self.unpacked = collections.deque[Any]()
        """The same, where it had got as far as the item."""
        # A signal can part the `with` block of a Condition from its end, but not that of a lock.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._feeder: threading.Thread | None = None
        self._leave = multiprocessing.util.Finalize(None, self._exit, exitpriority=_EXIT_PRIORITY)

    def send(self, message: bytes, sent: list[Any]) -> None:
        with self._lock:
            if not self._backlog and self._pipe.try_send(message, sent):
                return
            if not self._feeder:
                feeder = threading.Thread(target=self._feed, name="cushare.Queue", daemon=True)
                feeder.start()
                self._feeder = feeder
            note(sent, self._backlog.append, message)
            self._changed.notify_all()

    def _feed(self) -> None:
        while True:
            with self._lock:
                # One whose start was interrupted is not the feeder.
                if self._feeder is not threading.current_thread():
                    return
                self._changed.wait_for(lambda: self._backlog, 1)
                if not self._backlog:
                    self._feeder = None
                    return
            self._pipe.send(self._backlog[0])
            with self._lock:
                self._backlog.popleft()
                self._changed.notify_all()

    def join(self) -> None:
        with self._lock:
            while self.joins and self._backlog:
                self._changed.wait(0.05)

    def _exit(self) -> None:
        self.join()
        self.slabs.leave()

    def end(self) -> None:
        """The Queue has gone. Its backlog must still be sent, and the lifeline held until then."""
        # A thread that is started while Python shuts down never runs.
        if self.pid == os.getpid() and not sys.is_finalizing():
            # This may be the collector, under any lock.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._exit_early, name="cushare.Queue", daemon=True).start()

    def _exit_early(self) -> None:
        self._exit()
        self._leave.cancel()


class _Putting(_native.Block):
    """Gives back the room and the cells of an item that was not sent."""

    def __init__(self, room: Any) -> None:
        self._room = room
        self.cells: dict[int, Cell] = {}
        self.has_room: list[bool] = []
        self.sent: list[Any] = []

    def _enter(self) -> "_Putting":
        return self

    def _leave(self, error: BaseException | None) -> None:
        if not self.sent:
            for cell in self.cells.values():
                cell.free()
            if self.has_room == [True]:
                note(self.has_room, self._room.release)


class _Getting(_native.Block):
    """Frees an item's room and cells; or if get() was interrupted, keeps it for the next."""

    def __init__(self, room: Any, own: _Local) -> None:
        self._room = room
        self._own = own
        self.received: list[bytes] = []
        self.unpacking: items.Unpacking | None = None
        self.item: list[Any] = []
        self._retried: list[bytes] = []
        self._gave_room: list[None] = []
        self._kept: list[None] = []

    def _enter(self) -> "_Getting":
        if self._own.interrupted:
            with contextlib.suppress(IndexError):
                note(self._retried, self._own.interrupted.popleft)
        return self

    def message(self) -> bytes | None:
        """Gives the room back at once, so that a consumer that is killed as it copies has none."""
        if self.received and not self._gave_room:
            note(self._gave_room, self._room.release)
        return next(iter(self.received or self._retried), None)

    def _leave(self, error: BaseException | None) -> None:
        message = self.message()
        if self.unpacking:
            self.unpacking.await_copies()
        # An item's own unpickling can raise any Exception, and would do so again.
        if message and error and not self.item and not isinstance(error, Exception):
            if not self._kept:
                note(self._kept, self._own.interrupted.appendleft, message)
        elif self.unpacking:
            self.unpacking.free()


class Queue:
    """For many producers and consumers. Pass it to a Process, with any start method.

    put() copies the item, and get() gives one that is the caller's own. An item outlives its
    producer, for as long as the process that made the queue lives.
    """

    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, maxsize: int = 0) -> None:
        self._maxsize = maxsize if maxsize > 0 else _NO_LIMIT
        # Only these can pass to a child of any kind.
        self._room = multiprocessing.get_context("spawn").Semaphore(self._maxsize)
        self._pipe = Pipe()
        self._keeper = f"queue-{secrets.token_hex(12)}"
        context = Context("host")
        context.start_keeper(self._keeper)
        watched, self._lifeline = multiprocessing.connection.Pipe(duplex=False)
        threading.Thread(
            target=_keep, args=(context, watched), name="cushare.Queue", daemon=True
        ).start()

    _closed = False
    _own: _Local | None = None

    def __getstate__(self) -> dict[str, Any]:
        multiprocessing.context.assert_spawning(self)
        shared = ("_maxsize", "_room", "_pipe", "_keeper", "_lifeline")
        return {name: getattr(self, name) for name in shared}

    def __del__(self) -> None:
        if self._own:
            self._own.end()

    def _local(self) -> _Local:
        if self._closed:
            raise ValueError(f"Queue {self!r} is closed")
        own = self._own
        if own is None or own.pid != os.getpid():
            made = _Local(self._pipe, self._keeper, self._lifeline)
            # Of threads that race here, all keep the first.
            own = self._own = vars(self).setdefault(f"_own_{made.pid}", made)
            if own is not made:
                made.end()
        return own

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        """Raises here, and not in a thread, if `obj` cannot be pickled."""
        own = self._local()
        if not block and self.full():
            raise queue.Full
        with _Putting(self._room) as putting:
            # Room is taken last, so that a producer that is killed while it copies takes none away.
            message = items.pack(obj, own.slabs, putting.cells)
            note(putting.has_room, self._room.acquire, block, timeout)
            if putting.has_room != [True]:
                raise queue.Full
            own.send(message, putting.sent)

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        own = self._local()
        seconds = 0 if not block else None if timeout is None else max(timeout, 0)
        getting = _Getting(self._room, own)
        try:
            if own.unpacked:
                with contextlib.suppress(IndexError):
                    note(getting.item, own.unpacked.popleft)
            if not getting.item:
                self._get(getting, Deadline(seconds), own.slabs)
        except BaseException:
            own.unpacked.extendleft(getting.item)
            raise
        return getting.item[0]

    def _get(self, getting: _Getting, deadline: Deadline, slabs: Slabs) -> None:
        with getting:
            if not getting.message():
                self._pipe.receive(deadline, getting.received)
            if not (message := getting.message()):
                raise queue.Empty
            getting.unpacking = items.Unpacking(message, slabs)
            getting.item.append(getting.unpacking.load())

    def put_nowait(self, obj: Any) -> None:
        self.put(obj, False)

    def get_nowait(self) -> Any:
        return self.get(False)

    def qsize(self) -> int:
        return self._maxsize - self._room.get_value()

    def empty(self) -> bool:
        own = self._own
        has_kept = own and own.pid == os.getpid() and (own.interrupted or own.unpacked)
        return not (has_kept or self._pipe.has_message())

    def full(self) -> bool:
        return self._room.get_value() == 0

    def close(self) -> None:
        """This process will put and get no more. What it has put is still delivered."""
        self._closed = True

    def join_thread(self) -> None:
        """After close(), waits until what this process has put is in the pipe."""
        if not self._closed:
            raise ValueError(f"Queue {self!r} is not closed")
        if self._own and self._own.pid == os.getpid():
            self._own.join()

    def cancel_join_thread(self) -> None:
        """Lets this process exit without waiting for room in the pipe, and lose those items."""
        closed, self._closed = self._closed, False
        self._local().joins = False
        self._closed = closed
