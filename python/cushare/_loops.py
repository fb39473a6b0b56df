"""A reader's iterators, which tell a work queue how each turn of their loop has gone."""

import functools
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from cushare import _native
from cushare._errors import EndOfStreamError
from cushare._frame import Frame
from cushare._jobs import Workers, abandon_current, current_task, current_worker
from cushare._stack import is_a_plain_loop
from cushare._typing import Self


@dataclass
class LoopShape:
    is_plain: bool = False
    """A `for` statement has the iterator itself."""
    is_wrapped: bool = False
    """Something such as enumerate() has it, and keeps a reference to each item."""


class Loop:
    """An iterator that gives up its worker's job when an exception leaves the loop."""

    def __init__(
        self, step: Callable[[], Any], workers: Workers, shape: LoopShape | None = None
    ) -> None:
        self._step = step
        self._shape = shape
        self._unwinding = _native.Unwinding(
            functools.partial(abandon_current, weakref.ref(workers))
        )

    def __iter__(self) -> Self:
        if self._shape:
            self._shape.is_plain = is_a_plain_loop(sys._getframe(1))
            self._shape.is_wrapped = not self._shape.is_plain
        return self

    def __next__(self) -> Any:
        step = self._step
        # A job keeps this stack frame. Without `self` in it, an exception that leaves the loop
        # frees the iterator, which is how Unwinding notices.
        del self
        try:
            return step()
        except EndOfStreamError:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Any]:
        step = self._step
        del self
        return _until_the_end(step())


async def _until_the_end(receiving: Awaitable[Any]) -> Any:
    try:
        return await receiving
    except EndOfStreamError:
        raise StopAsyncIteration from None


class FrameInLoop:
    """A job of a frames() loop. One that the loop has handed on is done only by its release."""

    # An unshared frame is referred to by this object, by getrefcount() and by the loop's variable.
    _LOOPS_REFERENCES = 3

    def __init__(self, frame: Frame, shape: LoopShape) -> None:
        self._frame = frame
        self._worker = current_worker()
        self._shape = shape

    def _is_the_loops(self) -> bool:
        """Whether the loop has kept the frame, and given it to no other thread or task."""
        is_unshared = (
            sys.getrefcount(self._frame) <= self._LOOPS_REFERENCES + self._shape.is_wrapped
        )
        if self._frame._taker != self._worker:
            return is_unshared and self._shape.is_plain
        return is_unshared or (threading.active_count() == 1 and not current_task())

    def acknowledge(self) -> None:
        if self._frame._held and self._is_the_loops():
            self._frame._held.acknowledge()

    def release(self) -> None:
        if self._is_the_loops():
            self._frame._fail()
