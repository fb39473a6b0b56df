"""Clients."""

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from cushare import _native
from cushare._arrays import Arrays
from cushare._call import BaseCall, Call, Caller, StreamedCall
from cushare._context import Device, Stream, Transports, stream_handle, transport_set
from cushare._endpoint import FRAME, Connection, Deadline, Endpoint
from cushare._errors import LimitError, NotFoundError, TimedOutError
from cushare._frame import WritableFrame
from cushare._structure import pack_blanks
from cushare._typing import Self
from cushare._waiters import Line, Listeners, TaskWaiter, ThreadWaiter, Waiter, running_loop
from cushare._writer import lend, send_copy

# How long a cancelled open_async() can leave its thread waiting.
_OPEN_SLICE_SECONDS = 0.25


class Client(Endpoint):
    """Calls a Server, or the least busy of its replicas. It waits up to `timeout` for one.

    With `follow` it outlasts them, and sends what they did not take to the next. Threads and tasks
    can share it, and past `max_held` requests they wait their turn. Replies are the caller's own.
    With `copy=False` they are borrowed and read-only, and each takes the place of a request.
    """

    def __init__(
        self,
        name: str,
        timeout: float | None = None,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        max_held: int = 0,
        follow: bool = False,
        copy: bool = True,
        transports: Transports = None,
    ) -> None:
        super().__init__(device, arrays)
        self.name = name
        self._handle = _native.client_open(
            self.context._handle, name, max_held, transport_set(transports), bool(follow), timeout
        )
        self._copies = copy
        self._callers: set[Caller] = set()
        self._calls: weakref.WeakValueDictionary[int, Call] = weakref.WeakValueDictionary()
        self._line = Line()
        self._listeners = Listeners()

    @classmethod
    async def open_async(cls, name: str, timeout: float | None = None, **options: Any) -> Self:
        """Like Client(), but lets other tasks run while it waits for the server."""
        # The current device is this thread's.
        options["device"] = Endpoint(options.get("device", "auto"), options.get("arrays")).context
        deadline = Deadline(timeout)
        while True:
            left = deadline.left()
            seconds = _OPEN_SLICE_SECONDS if left is None else min(left, _OPEN_SLICE_SECONDS)
            try:
                return await asyncio.to_thread(cls, name, seconds, **options)
            except (NotFoundError, TimedOutError):
                if deadline.left() == 0:
                    raise

    def _note(self, call: BaseCall) -> None:
        if isinstance(call, Call):
            call._number = call._loan().request
            self._calls[call._number] = call

    def _forget(self, call: Call) -> None:
        self._calls.pop(call._number, None)
        self._line.wake_first()

    def _calls_out(self) -> list[Call]:
        return [call for ref in self._calls.valuerefs() if (call := ref())]

    def _notify_ready(self) -> None:
        for number in _native.client_ready(self._handle):
            if call := self._calls.get(number):
                call._notify()

    async def _watch(self, waiter: TaskWaiter, seconds: float) -> None:
        waiter.event.clear()
        self._notify_ready()
        if not waiter.has_news:
            await self._pause(seconds, FRAME, waiter.event)

    def _make_room(self, waiter: Waiter) -> bool:
        """Has a call whose reply nobody has come for take that out of the ring."""
        if not self._calls:
            return False
        self._notify_ready()
        # A task takes its own reply soon, unless its loop has stopped, or the waiter blocks that.
        blocked = running_loop() if isinstance(waiter, ThreadWaiter) else None
        for call in self._calls_out():
            task = call._waiter
            is_awaited = task and task.loop is not blocked and task.loop.is_running()
            if call._is_ready and not is_awaited and call._make_room():
                return True
        return False

    def _others_can_end(self, call: BaseCall, waiter: Waiter) -> bool:
        thread = threading.get_ident() if isinstance(waiter, ThreadWaiter) else 0
        threads = {other._thread for other in self._calls_out()}
        return len(self._callers) > isinstance(call, Caller) or bool(threads - {thread})

    def _try_at_once(self, call: BaseCall, attempt: Callable[[], object]) -> bool:
        if self._line.waiters:
            return False
        try:
            attempt()
        except (LimitError, TimedOutError):
            return False
        self._note(call)
        return True

    def _pauses(
        self, call: BaseCall, attempt: Callable[[], object], deadline: Deadline, waiter: Waiter
    ) -> Iterator[float]:
        """Makes the attempt in its turn, until there is room. Yields how long to wait meanwhile."""
        line, began, cause = self._line, time.monotonic(), "other callers came first"
        try:
            line.join(waiter)
            while True:
                if line.is_turn_of(waiter):
                    had_others = self._others_can_end(call, waiter)
                    try:
                        attempt()
                        self._note(call)
                        return
                    except LimitError as error:
                        if self._make_room(waiter):
                            continue
                        if not (had_others or self._others_can_end(call, waiter)):
                            raise
                        cause = str(error).partition(";")[0]
                    except TimedOutError as error:
                        cause = str(error).partition(": ")[2].partition(";")[0]
                left = deadline.left()
                if left == 0:
                    raise TimedOutError(
                        f"no request to {self.name!r} could be made in time, so the server will "
                        f"never take it: {cause}"
                    )
                pause = line.pause_for(waiter, time.monotonic() - began)
                yield pause if left is None else min(pause, left)
        finally:
            line.leave(waiter)

    def _in_turn(self, call: BaseCall, attempt: Callable[[], object], deadline: Deadline) -> None:
        if not self._try_at_once(call, attempt):
            waiter = ThreadWaiter()
            for seconds in self._pauses(call, attempt, deadline, waiter):
                waiter.wait(seconds)

    def _sending(self, call: BaseCall, value: Any, metadata: bytes) -> Callable[[], None]:
        return lambda: send_copy(self, value, metadata, call._stream, 0, call._loan())

    def _send(self, call: BaseCall, value: Any, metadata: bytes, deadline: Deadline) -> None:
        self._in_turn(call, self._sending(call, value, metadata), deadline)

    async def _send_async(
        self, call: BaseCall, value: Any, metadata: bytes, deadline: Deadline
    ) -> None:
        attempt = self._sending(call, value, metadata)
        if not self._try_at_once(call, attempt):
            waiter = TaskWaiter()
            for seconds in self._pauses(call, attempt, deadline, waiter):
                await waiter.wait(seconds)

    def submit(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Call:
        """Sends a copy of anything that Writer.send() takes. It waits only for room."""
        call = Call(self, stream)
        try:
            self._send(call, value, metadata, Deadline(timeout))
            return call
        except BaseException:
            call.cancel()
            raise

    def acquire(
        self,
        shape: Any,
        dtype: Any = "uint8",
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> tuple[WritableFrame, Call]:
        """Lends a request to fill in place and publish, as Writer.acquire() does."""
        on = stream_handle(stream, self.context._ordinal)
        blanks = pack_blanks(shape, dtype, metadata, self.context)
        call, frames = Call(self, stream), []

        def acquire() -> _native.Loan:
            return _native.acquire(self._handle, *blanks, on, 0, call._loan())

        try:
            self._in_turn(
                call, lambda: frames.append(lend(self._library, stream, acquire)), Deadline(timeout)
            )
            return frames.pop(), call
        finally:
            frames.clear()

    def call(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Any:
        """Sends a request and gives its reply. A timeout or an interruption cancels it."""
        deadline = Deadline(timeout)
        with Caller(self, stream) as call:
            # This repeats the first step of _send(), which is a tenth of a round trip slower.
            is_sent = False
            if not self._line.waiters:
                try:
                    send_copy(self, value, metadata, stream, 0, call._loan())
                    is_sent = True
                except (LimitError, TimedOutError):
                    pass
            if not is_sent:
                self._send(call, value, metadata, deadline)
            try:
                return call._take_reply(deadline.left())
            except TimedOutError:
                raise call._give_up("reply") from None

    async def call_async(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Any:
        """Like call(), but lets other tasks run. Any number can be under way."""
        deadline, call = Deadline(timeout), Call(self, stream)
        try:
            await self._send_async(call, value, metadata, deadline)
            try:
                return await call.result_async(deadline.left())
            except TimedOutError:
                raise call._give_up("reply") from None
        except BaseException:
            call.cancel()
            raise

    def stream(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> StreamedCall:
        """Sends a request, and iterates over the parts of its reply, each the caller's own.

        `timeout` is for each part. In an event loop, a request that must wait for room is sent by
        the first step of the iteration.
        """
        deadline, call = Deadline(timeout), StreamedCall(self, stream, timeout, (value, metadata))
        try:
            if not running_loop():
                call._thread = threading.get_ident()
                call._send(deadline)
            elif self._try_at_once(call, self._sending(call, value, metadata)):
                call._unsent = None
            return call
        except BaseException:
            call.cancel()
            raise

    @property
    def connection(self) -> Connection:
        """With replicas, the one that the last request went to."""
        return Connection(**self._handle.connection())
