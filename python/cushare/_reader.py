"""Readers: of a channel, of a work queue, or of many writers."""

import asyncio
import functools
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from types import FrameType
from typing import Any, Literal

from cushare import _native
from cushare._arrays import Arrays
from cushare._context import Device, Stream, Transports
from cushare._endpoint import PEER, ROOM_SECONDS, Deadline
from cushare._errors import (
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PeerLostError,
    TimedOutError,
)
from cushare._frame import Frame
from cushare._jobs import Workers, current_task
from cushare._loops import FrameInLoop, Loop, LoopShape
from cushare._native import Loan
from cushare._receiver import OPENS, OPENS_IN_BACKGROUND, OWNS_NAME, Receiver
from cushare._stack import ends_a_loop, is_in_signal_handler
from cushare._typing import Self


class Reader(Receiver):
    """An end of a channel that receives. It waits up to `timeout` for the writer to appear.

    Values are the caller's own copies, unless `copy` is False. Frames are always borrowed.
    `stream` is the default for each receive, and so for iterating.

    A queue's job that came as a value is done when its thread or task receives again, closes the
    reader or ends, with no exception. One that came as a Frame is done when that is released.
    """

    _role = OPENS

    def __init__(
        self,
        name: str,
        timeout: float | None = None,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        delivery: Literal["all", "latest"] = "all",
        max_held: int = 0,
        follow: bool = False,
        copy: bool = True,
        read_only: bool = False,
        writable: bool = False,
        stream: Stream = None,
        transports: Transports = None,
    ) -> None:
        if delivery not in ("all", "latest"):
            raise InvalidArgumentError(f"delivery is 'all' or 'latest', not {delivery!r}")
        self._workers = Workers()
        self._lends = not copy
        self._open_timeout, self._is_latest = timeout, delivery == "latest"
        self._max_held, self._follows = max_held, follow
        super().__init__(
            name,
            device=device,
            arrays=arrays,
            copy=copy,
            read_only=read_only,
            writable=writable,
            stream=stream,
            transports=transports,
        )

    @classmethod
    def create(
        cls,
        name: str,
        *,
        writers: int = 0,
        on_lost: Callable[[PeerLostError], object] | None = None,
        replace: bool = False,
        **options: Any,
    ) -> Self:
        """Takes the name, for any number of writers that join with Writer.open().

        With `writers`, it ends once that many have come and all have gone. When one dies, one
        receive raises PeerLostError, or passes that to `on_lost` and goes on. `replace` first
        closes whatever has the name in this process.
        """
        if on_lost is not None and not callable(on_lost):
            raise TypeError("on_lost is a function, which gets the PeerLostError")
        self = cls.__new__(cls)
        self._role = OWNS_NAME
        self._writers, self._on_lost, self._replaces = writers, on_lost, replace
        cls.__init__(self, name, **options)
        return self

    @classmethod
    async def open_async(cls, name: str, timeout: float | None = None, **options: Any) -> Self:
        """Like Reader(), but lets other tasks run while it waits for the writer."""
        self = cls.__new__(cls)
        self._role = OPENS_IN_BACKGROUND
        cls.__init__(self, name, **options)
        try:
            await self._when_ready(
                lambda: _native.wait_any((self._handle,), 0, PEER), timeout, PEER
            )
            if self.connection.transport == "none":
                self.receive(0)  # This raises the writer's reason for refusing the connection.
        except BaseException as error:
            self.close()
            if isinstance(error, TimedOutError):
                raise NotFoundError(f"no writer named {name!r} appeared in time") from None
            raise
        return self

    def _finish_jobs(self) -> None:
        if self._workers.has_seen_jobs:
            self._workers.get(current_task()).finish()

    def _take_value(self, loans: list[Loan], stream: Stream) -> Any:
        value = self._library.value_of(loans[0], stream, self._copies)
        if loans[0].is_queued:
            # The job keeps a stack frame. Skip that of _receive(), whose locals hold the value.
            self._workers.get(current_task()).add(loans[0], sys._getframe(2))
        return value

    def _others_have_the_room(self, task: asyncio.Task[Any] | None) -> bool:
        """Whether `max_held` is used up by other threads or tasks, so that waiting can help."""
        if self._lends:
            return False
        own_jobs = len(self._workers.get(task).jobs) if self._workers.has_seen_jobs else 0
        return own_jobs == 0 or own_jobs < self.connection.held

    def _no_room(self) -> TimedOutError:
        return TimedOutError(
            f"other threads or tasks kept all the frames of {self.name!r} that the reader "
            "reserved; wait longer, or open it with a larger max_held"
        )

    def receive(self, timeout: float | None = None, *, stream: Stream = None) -> Any:
        """The next value. Its arrays are the caller's own, copied on the stream."""
        if self._workers.has_seen_jobs:
            self._finish_jobs()
        stream, copies, deadline = self._stream if stream is None else stream, self._copies, None
        while True:
            try:
                return self._receive(1, timeout, stream, copies, self._take_value, copies)
            except LimitError:
                if not self._others_have_the_room(current_task()):
                    raise
            deadline = deadline or Deadline(timeout)
            if (timeout := deadline.left()) == 0:
                raise self._no_room()
            time.sleep(ROOM_SECONDS)

    def receive_async(
        self, timeout: float | None = None, *, stream: Stream = None
    ) -> Coroutine[Any, Any, Any]:
        """Like receive(), but lets other tasks run while it waits."""
        # The job is the calling task's, even if asyncio.wait_for() runs the rest in another.
        self._finish_jobs()
        return self._receive_for(current_task(), sys._getframe(), timeout, stream)

    async def _receive_for(
        self, task: asyncio.Task[Any] | None, call: FrameType, timeout: float | None, stream: Stream
    ) -> Any:
        deadline, copies = Deadline(timeout), self._copies
        stream = self._stream if stream is None else stream

        def worker() -> asyncio.Task[Any] | None:
            return current_task() if task and task.done() else task

        def take(loans: list[Loan], stream: Stream) -> Any:
            value = self._library.value_of(loans[0], stream, copies)
            if loans[0].is_queued:
                self._workers.get(worker()).add(loans[0], call)
            return value

        while True:
            try:
                return await self._when_ready(
                    lambda: self._receive(1, 0, stream, copies, take, copies), deadline.left()
                )
            except LimitError:
                if not self._others_have_the_room(worker()):
                    raise
            if deadline.left() == 0:
                raise self._no_room()
            await asyncio.sleep(ROOM_SECONDS)

    def _lend(self, most: int, timeout: float | None, stream: Stream, take: Any) -> Any:
        if self._workers.has_seen_jobs:
            self._finish_jobs()
        self._lends = True
        return self._receive(most, timeout, self._stream if stream is None else stream, False, take)

    def _take_frame(self, loans: list[Loan], stream: Stream) -> Frame:
        return Frame(loans[0], self._library, stream)

    def _take_batch(self, loans: list[Loan], stream: Stream) -> list[Frame]:
        return [Frame(loan, self._library, stream) for loan in loans]

    def _take_frame_in_loop(self, shape: LoopShape, loans: list[Loan], stream: Stream) -> Frame:
        frame = Frame(loans[0], self._library, stream)
        if loans[0].is_queued:
            job = FrameInLoop(frame, shape)
            self._workers.get(current_task()).add(job, sys._getframe(2))
        return frame

    def receive_frame(self, timeout: float | None = None, *, stream: Stream = None) -> Frame:
        """Borrows the next frame, with no copy. It has the value, its stamps and its metadata."""
        frame: Frame = self._lend(1, timeout, stream, self._take_frame)
        return frame

    def receive_batch(
        self, most: int, timeout: float | None = None, *, stream: Stream = None
    ) -> list[Frame]:
        """Waits for one frame, and adds those that are ready."""
        frames: list[Frame] = self._lend(most, timeout, stream, self._take_batch)
        return frames

    def frames(self) -> Iterator[Frame]:
        """Iterates over frames, as the reader itself does over values, until the writer closes."""
        shape = LoopShape()
        take = functools.partial(self._take_frame_in_loop, shape)
        return Loop(functools.partial(self._lend, 1, None, None, take), self._workers, shape)

    def __iter__(self) -> Iterator[Any]:
        return Loop(self.receive, self._workers)

    def __aiter__(self) -> AsyncIterator[Any]:
        return Loop(self.receive_async, self._workers)

    def close(self) -> None:
        """Arrays that came from it stay valid."""
        try:
            if self._workers.has_seen_jobs and not is_in_signal_handler():
                error = sys.exc_info()[1]
                failure = None if error is None or ends_a_loop(type(error)) else error
                self._workers.get(current_task()).finish(error=failure)
        finally:
            self._workers.abandon_all()
            super().close()
