"""Clients, and their requests that are out."""

import asyncio
import contextlib
import functools
import time
from typing import Any

from cushare import _native
from cushare._arrays import Arrays
from cushare._channel import send_copy
from cushare._context import Device, Stream, Transports, stream_handle, transport_set
from cushare._endpoint import Connection, Deadline, Endpoint
from cushare._errors import Error, LimitError, TimedOutError
from cushare._frame import WritableFrame
from cushare._native import Array, Loan
from cushare._pool import Pool, own_copy
from cushare._structure import own_metadata, pack_blanks, unpack

_DEFAULT_MAX_HELD = 4
# How often a call looks for room, while other threads' or tasks' calls have it all.
_ROOM_SECONDS = 0.0005


class Call:
    """A request that is out. Dropping it cancels it."""

    def __init__(self, client: "Client", number: int, stream: Stream) -> None:
        self._client = client
        self._number = number
        self._stream = stream
        self._box: list[Loan | None] = [None]
        self._is_over = False
        self.metadata = b""
        """The reply's, once result() has returned."""

    def _take(self, timeout: float | None) -> Loan:
        client, stream = self._client, self._stream
        if not self._box[0]:
            on = stream_handle(stream, client.context._ordinal)
            _native.client_receive(
                client._handle, self._number, on, stream is not None, timeout, self._box
            )
        loan, self._box[0], self._is_over = self._box[0], None, True
        assert loan
        return loan

    def result(self, timeout: float | None = None) -> Any:
        """Gives the reply, once. After TimedOutError the request is still out."""
        loan = self._take(timeout)
        self.metadata = own_metadata(loan)
        return self._client._value_of(loan, self._stream)

    async def result_async(self, timeout: float | None = None) -> Any:
        return await self._client._when_ready(lambda: self.result(0), timeout)

    def cancel(self) -> bool:
        """Gives up on the reply. True means that the server has not taken it, and never will."""
        if self._is_over or self._box[0]:
            self._box[0] = None
            return False
        self._is_over = True
        with contextlib.suppress(Error):
            return not _native.client_cancel(self._client._handle, self._number)
        return False

    def __del__(self) -> None:
        if not self._is_over:
            # At exit, even this module's names may have gone.
            with contextlib.suppress(Exception):
                self.cancel()


class Client(Endpoint):
    """Calls a Server. It waits up to `timeout` for that to appear.

    Replies are read-only, and the caller's to keep. At least half of `max_held` requests can be out
    at a time, and all of them if no reply is kept.
    """

    def __init__(
        self,
        name: str,
        timeout: float | None = None,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        max_held: int = 0,
        transports: Transports = None,
    ) -> None:
        super().__init__(device, arrays)
        self.name = name
        self._handle = _native.client_open(
            self.context._handle, name, max_held, transport_set(transports), timeout
        )
        self._most_lent = (max_held or _DEFAULT_MAX_HELD) // 2
        self._callers: set[Deadline] = set()

    @functools.cached_property
    def _pool(self) -> Pool:
        return Pool(device=self.context, allow_mapped=True)

    def _value_of(self, loan: Loan, stream: Stream) -> Any:
        if self._handle.loans <= self._most_lent:
            return unpack(loan, self._convert)
        on = stream_handle(stream, self.context._ordinal)

        def convert_copy(array: Array) -> Any:
            return self._convert(own_copy(array, lambda: self._pool, on))

        return unpack(loan, convert_copy)

    def submit(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Call:
        """Sends a copy of anything that Writer.send() takes, and does not wait for the reply."""
        return Call(self, send_copy(self, value, metadata, stream, timeout), stream)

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
        ordinal = self.context._ordinal
        on = stream_handle(stream, ordinal)
        blanks = pack_blanks(shape, dtype, metadata, self.context)
        loan = _native.acquire(self._handle, *blanks, on, timeout)
        frame = WritableFrame(loan, self._convert, 0 if stream is None else on, ordinal)
        return frame, Call(self, loan.stamps()[4], stream)

    def _try_submit(
        self, value: Any, timeout: float | None, metadata: bytes, stream: Stream
    ) -> Call | None:
        """None if other callers, who will finish, may have all the room."""
        had_others = len(self._callers) > 1
        try:
            return self.submit(value, timeout, metadata=metadata, stream=stream)
        except LimitError:
            if had_others or len(self._callers) > 1:
                return None
            raise

    def _give_up(self, call: Call | None) -> TimedOutError:
        fate = "will never take" if call is None or call.cancel() else "may have taken"
        return TimedOutError(
            f"no reply from {self.name!r} came in time, and the request is cancelled; "
            f"the server {fate} it"
        )

    def call(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Any:
        """Sends a request and gives its reply. A timeout or an interruption cancels it."""
        deadline, call = Deadline(timeout), None
        self._callers.add(deadline)
        try:
            while not (call := self._try_submit(value, deadline.left(), metadata, stream)):
                if deadline.left() == 0:
                    raise TimedOutError
                time.sleep(_ROOM_SECONDS)
            return self._value_of(call._take(deadline.left()), stream)
        except TimedOutError:
            raise self._give_up(call) from None
        finally:
            if call and not call._is_over:
                call.cancel()
            self._callers.discard(deadline)

    async def call_async(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Any:
        """Like call(), but lets other tasks run. Any number can be under way."""
        deadline, call = Deadline(timeout), None
        self._callers.add(deadline)
        try:
            while True:
                with contextlib.suppress(TimedOutError):
                    call = self._try_submit(value, 0, metadata, stream)
                if call:
                    return await call.result_async(deadline.left())
                if deadline.left() == 0:
                    raise TimedOutError
                # The more there are, the less often each needs to look.
                await asyncio.sleep(_ROOM_SECONDS * max(1, len(self._callers) / 16))
        except TimedOutError:
            raise self._give_up(call) from None
        finally:
            if call:
                call.cancel()
            self._callers.discard(deadline)

    @property
    def connection(self) -> Connection:
        return Connection(**self._handle.connection())
