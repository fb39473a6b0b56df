"""The pipes under queues, pools and connections: which one a message takes, and when one has gone.

A pipe's two ends carry its number to other processes. Only its creator can tell that it has gone:
its own reading ends are collected, and each child that was given one has ended.
"""

import contextlib
import functools
import multiprocessing.connection
import multiprocessing.context
import multiprocessing.queues
import queue
import secrets
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any, NamedTuple

from cushare._transfer import after_fork
from cushare.torch import _internals

_SIMPLE_PUT_CODE = multiprocessing.queues.SimpleQueue.put.__code__


class Destination(NamedTuple):
    """Where the message that this thread is pickling will go."""

    group: int = 0
    """The pipe's number."""
    is_read_once: bool = False
    is_deferred: bool = False
    """The thread that sent it has gone on, and may be using its tensors."""
    drops_errors: bool = False
    """An error would only be printed, and the receiver would wait for ever."""


def group_of(end: Any) -> int:
    return int(getattr(end, "_cushare", (0, None))[0])


class _Feeder(threading.local):
    """A queue's thread, which sends into one pipe for life."""

    destination: Destination | None = None

    def find_destination(self) -> Destination:
        # Reading its frame's locals would keep its last message alive.
        arguments = _internals.arguments_of(threading.current_thread())
        drops_errors = _internals.on_feeder_error in arguments
        self.destination = Destination(group_of(arguments[2].__self__), True, True, drops_errors)
        return self.destination


_feeder = _Feeder()


def current_destination() -> Destination:
    """Read from the stack, so that a message with no tensor pays nothing for it."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code is _internals.FEED_CODE:
            return _feeder.destination or _feeder.find_destination()
        if frame.f_code is _internals.SEND_CODE:
            caller = frame.f_back and frame.f_back.f_code
            is_deferred = caller is _internals.HANDLE_TASKS_CODE
            return Destination(group_of(frame.f_locals["self"]), True, is_deferred)
        if frame.f_code is _SIMPLE_PUT_CODE:
            return Destination(group_of(_internals.writer_of(frame.f_locals["self"])), True)
        frame = frame.f_back
    return Destination(is_read_once=multiprocessing.context.get_spawning_popen() is not None)


class _Pipe:
    """The creator's record of a pipe."""

    def __init__(self, on_end: Callable[[int], None]) -> None:
        self.group = secrets.randbits(63) | 1
        self.on_end = on_end
        self.readers = 0
        """Its reading ends in this process, and its children that have one."""
        self.children: list[weakref.ref[Any]] = []
        self.has_escaped = False


class _Watcher:
    """A thread that hears when a reading end is collected, or a child that has one ends.

    A finaliser cannot do the work, since it could run under any lock, or be cut short by Ctrl-C.
    """

    def __init__(self) -> None:
        self._events = queue.SimpleQueue[Any]()
        self._pipes: dict[Any, list[_Pipe]] = {}
        """By reader: a weak reference to an end, or a child's Popen."""
        self._running = threading.Lock()

    def watch(self, end: object, pipe: _Pipe) -> None:
        if not self._running.locked():
            self._start(self._run)
        self._pipes[weakref.ref(end, self._events.put)] = [pipe]
        pipe.readers += 1

    @staticmethod
    def _start(target: Callable[..., None], *arguments: Any) -> None:
        # No thread starts while Python shuts down, and none is needed then.
        with contextlib.suppress(RuntimeError):
            threading.Thread(
                target=target, args=arguments, name="cushare.torch", daemon=True
            ).start()

    def _run(self) -> None:
        # Two threads may have been started at once.
        if self._running.acquire(blocking=False):
            while True:
                self._lose(self._events.get())

    def _lose(self, reader: Any) -> None:
        for pipe in self._pipes.pop(reader, ()):
            if isinstance(reader, weakref.ref):
                self._watch_children(pipe)
            pipe.readers -= 1
            if not (pipe.readers or pipe.has_escaped):
                pipe.on_end(pipe.group)

    def _watch_children(self, pipe: _Pipe) -> None:
        # A forked child has inherited every end.
        popens = map(_internals.popen_of, _internals.children())
        forked = {popen for popen in popens if getattr(popen, "method", None) == "fork"}
        for popen in forked.union(filter(None, (child() for child in pipe.children))):
            # A child that is still being started has no sentinel, and so its end cannot be seen.
            if getattr(popen, "sentinel", None) is not None and popen not in self._pipes:
                self._start(self._await_child, popen)
            self._pipes.setdefault(popen, []).append(pipe)
            pipe.readers += 1

    def _await_child(self, popen: Any) -> None:
        """By its sentinel, since a poll from this thread would race with join()."""
        with contextlib.suppress(OSError, ValueError):
            if popen.returncode is None:
                multiprocessing.connection.wait([popen.sentinel])
        self._events.put(popen)


_watcher = _Watcher()
after_fork(_watcher.__init__)  # type: ignore[misc]


def _rebuild_end(group: int, rebuild: Callable[..., Any], *arguments: Any) -> Any:
    end = rebuild(*arguments)
    end._cushare = group, None
    return end


def _reduce_end(stock: Callable[[Any], Any], end: Any) -> Any:
    rebuild, arguments = stock(end)
    group, pipe = getattr(end, "_cushare", (0, None))
    popen = multiprocessing.context.get_spawning_popen()
    if pipe and end.readable and popen:
        pipe.children.append(weakref.ref(popen))
    elif pipe and end.readable:
        pipe.has_escaped = True
    # Only a new child is sure to have this package.
    return (_rebuild_end, (group, rebuild, *arguments)) if group and popen else (rebuild, arguments)


def hook(on_end: Callable[[int], None]) -> None:
    """`on_end` is given the number of each pipe that nobody can read any more."""
    stock_pipe = multiprocessing.connection.Pipe

    def make_pipe(duplex: bool = True) -> Any:
        ends: Any = stock_pipe(duplex)
        pipe = _Pipe(on_end)
        for end in ends:
            end._cushare = pipe.group, pipe
            if end.readable:
                _watcher.watch(end, pipe)
        return ends

    _internals.replace(multiprocessing.connection, "Pipe", make_pipe)
    for kind, stock in list(_internals.extra_reducers.items()):
        if issubclass(kind, _internals.ConnectionBase):
            ForkingPickler.register(kind, functools.partial(_reduce_end, stock))
