"""Routes: the pipes under queues, pools and connections, and whether anyone can still read one.

A pipe's two ends carry its number to other processes. Only its creator can tell that it has gone:
its own reading ends are collected, and each child that was given one has ended.
"""

import contextlib
import functools
import multiprocessing.connection
import multiprocessing.context
import multiprocessing.pool
import multiprocessing.process
import multiprocessing.queues
import os
import secrets
import sys
import threading
import weakref
from collections.abc import Callable
from multiprocessing import reduction
from types import FrameType
from typing import Any, NamedTuple

from cushare.torch._patch import replace

_connection: Any = multiprocessing.connection
_Queue: Any = multiprocessing.queues.Queue

_SEND = _connection._ConnectionBase.send.__code__
_SIMPLE_PUT = multiprocessing.queues.SimpleQueue.put.__code__
_FEED = _Queue._feed.__code__
_HANDLE_TASKS = vars(multiprocessing.pool.Pool)["_handle_tasks"].__func__.__code__


class Route:
    """The creator's record of a pipe."""

    def __init__(self, readers: int) -> None:
        self.group = secrets.randbits(63) | 1
        self.pid = os.getpid()
        self.readers = readers
        self.children: list[weakref.ref[Any]] = []
        self.has_escaped = False
        self.has_tensors = False

    def lose_reader(self) -> bool:
        """Returns whether that was the last here, and tensors may be left in the pipe."""
        # A forked child has inherited every end.
        for child in list(vars(multiprocessing.process)["_children"]):
            popen = child._popen
            if getattr(popen, "method", None) == "fork":
                self.children.append(weakref.ref(popen))
        self.readers -= 1
        return not (self.readers or self.has_escaped) and bool(self.children or self.has_tensors)

    def is_gone(self) -> bool:
        return not self.readers and not self.has_escaped and all(map(_has_ended, self.children))


def _has_ended(child: weakref.ref[Any]) -> bool:
    """By its sentinel, since a poll from this thread would race with join()."""
    popen = child()
    if popen is None or popen.returncode is not None:
        return True
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return bool(popen.sentinel is not None and _connection.wait([popen.sentinel], 0))
    return False


class Way(NamedTuple):
    """How the message that this thread is pickling will travel."""

    group: int = 0
    route: Route | None = None
    is_read_once: bool = False
    is_deferred: bool = False
    """The thread that sent it has gone on, and may be using its tensors."""
    drops_errors: bool = False
    """An error would only be printed, and the receiver would wait for ever."""


def group_of(end: Any) -> int:
    return int(getattr(end, "_cushare", (0, None))[0])


def _way_through(end: Any, is_deferred: bool = False, drops_errors: bool = False) -> Way:
    group, route = getattr(end, "_cushare", (0, None))
    is_ours = route is not None and route.pid == os.getpid()
    return Way(group, route if is_ours else None, True, is_deferred, drops_errors)


def current_way() -> Way:
    """Read from the stack, so that a message with no tensor pays nothing for it."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code is _FEED:
            # Reading this frame's locals would keep its last message alive.
            arguments = vars(threading.current_thread())["_args"]
            drops_errors = _Queue._on_queue_feeder_error in arguments
            return _way_through(arguments[2].__self__, True, drops_errors)
        if frame.f_code is _SEND:
            is_deferred = frame.f_back is not None and frame.f_back.f_code is _HANDLE_TASKS
            return _way_through(frame.f_locals["self"], is_deferred)
        if frame.f_code is _SIMPLE_PUT:
            return _way_through(frame.f_locals["self"]._writer)
        frame = frame.f_back
    return Way()


def _rebuild_end(group: int, rebuild: Callable[..., Any], *arguments: Any) -> Any:
    end = rebuild(*arguments)
    end._cushare = group, None
    return end


def _reduce_end(stock: Callable[[Any], Any], end: Any) -> Any:
    rebuild, arguments = stock(end)
    group, route = getattr(end, "_cushare", (0, None))
    popen = multiprocessing.context.get_spawning_popen()
    if route and end.readable and popen:
        route.children.append(weakref.ref(popen))
    elif route and end.readable:
        route.has_escaped = True
    # Only a new child is sure to have this package.
    return (_rebuild_end, (group, rebuild, *arguments)) if group and popen else (rebuild, arguments)


def hook(watch: Callable[[object, Route], None]) -> None:
    """`watch` is given each new reading end, and its route."""
    stock_pipe = _connection.Pipe

    def pipe(duplex: bool = True) -> Any:
        ends = stock_pipe(duplex)
        route = Route(sum(end.readable for end in ends))
        for end in ends:
            end._cushare = route.group, route
            if end.readable:
                watch(end, route)
        return ends

    replace(_connection, "Pipe", pipe)
    pickler: Any = reduction.ForkingPickler
    for kind, stock in list(pickler._extra_reducers.items()):
        if issubclass(kind, _connection._ConnectionBase):
            pickler.register(kind, functools.partial(_reduce_end, stock))
