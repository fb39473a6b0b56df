"""Clients, and their requests that await a reply."""

import asyncio
import contextlib
import time
from typing import Any

from cushare import _native
from cushare._arrays import Arrays
from cushare._context import Device, Stream, Transports, stream_handle, transport_set
from cushare._endpoint import ROOM_SECONDS, Connection, Deadline, Endpoint
from cushare._errors import Error, InvalidStateError, LimitError, TimedOutError
from cushare._frame import WritableFrame
from cushare._native import Loan
from cushare._structure import own_metadata, pack_blanks
from cushare._writer import lend, send_copy


class Call:
    """A request that is out. Dropping it cancels it."""

    def __init__(self, client: "Client", stream: Stream) -> None:
        self._client = client
        self._stream = stream
        # This loan holds the request's number until the reply comes, and then the reply's frame.
        self._held: Loan | None = _native.empty_loan(client._handle)
        self.metadata = b""
        """The reply's, once result() has returned."""

    def _loan(self) -> Loan:
        if not self._held or self._held.is_over:
            raise InvalidStateError("the request is not out: it has ended, or been cancelled")
        return self._held

    def result(self, timeout: float | None = None) -> Any:
        """Gives the reply, once. After TimedOutError the request is still out."""
        loan, client, stream = self._loan(), self._client, self._stream
        library, copies = client._library, client._copies
        _native.client_receive(loan, *library.stream_for(stream, copies), timeout)
        self.metadata = own_metadata(loan)
        value = client._handle.relaxed(library.value_of, loan, stream, copies)
        if copies:
            loan.is_copied = True
        self._held = None
        return value

    async def result_async(self, timeout: float | None = None) -> Any:
        return await self._client._when_ready(lambda: self.result(0), timeout)

    def cancel(self) -> bool:
        """Gives up on the reply. True means that the server has not taken it, and never will."""
        if self._held:
            with contextlib.suppress(Error):
                return not _native.client_cancel(self._held)
        return False


class _Caller(Call, _native.Block):
    """A call that lasts for a `with` block, and is cancelled however that ends."""

    def _enter(self) -> "_Caller":
        self._client._callers.add(self)
        return self

    def _leave(self, error: BaseException | None) -> None:
        self.cancel()
        self._client._callers.discard(self)

    def try_submit(self, value: Any, timeout: float | None, metadata: bytes) -> bool:
        """Sends the request, or gives False if other calls, which will end, may fill `max_held`."""
        client = self._client
        had_others = len(client._callers) > 1
        try:
            send_copy(client, value, metadata, self._stream, timeout, self._loan())
        except LimitError:
            if had_others or len(client._callers) > 1:
                return False
            raise
        return True

    def give_up(self) -> TimedOutError:
        fate = "will never take" if self.cancel() else "may have taken"
        return TimedOutError(
            f"no reply from {self._client.name!r} came in time, and the request is cancelled; "
            f"the server {fate} it"
        )


class Client(Endpoint):
    """Calls a Server. It waits up to `timeout` for that to appear.

    Replies are the caller's own, and `max_held` requests can be out at a time. With `copy=False`
    they are borrowed and read-only, and each that is kept takes the place of a request.
    """

    def __init__(
        self,
        name: str,
        timeout: float | None = None,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        max_held: int = 0,
        copy: bool = True,
        transports: Transports = None,
    ) -> None:
        super().__init__(device, arrays)
        self.name = name
        self._handle = _native.client_open(
            self.context._handle, name, max_held, transport_set(transports), timeout
        )
        self._copies = copy
        self._callers: set[_Caller] = set()

    def submit(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Call:
        """Sends a copy of anything that Writer.send() takes, and does not wait for the reply."""
        call = Call(self, stream)
        try:
            send_copy(self, value, metadata, stream, timeout, call._loan())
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
        call = Call(self, stream)
        return lend(
            self._library,
            stream,
            lambda: _native.acquire(self._handle, *blanks, on, timeout, call._loan()),
        ), call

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
        with _Caller(self, stream) as call:
            try:
                while not call.try_submit(value, deadline.left(), metadata):
                    if deadline.left() == 0:
                        raise TimedOutError
                    time.sleep(ROOM_SECONDS)
                return call.result(deadline.left())
            except TimedOutError:
                raise call.give_up() from None

    async def call_async(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> Any:
        """Like call(), but lets other tasks run. Any number can be under way."""
        deadline = Deadline(timeout)
        with _Caller(self, stream) as call:
            while True:
                with contextlib.suppress(TimedOutError):
                    if call.try_submit(value, 0, metadata):
                        break
                if deadline.left() == 0:
                    raise call.give_up()
                # With many callers each polls less often, so that together they cost the same.
                await asyncio.sleep(ROOM_SECONDS * max(1, len(self._callers) / 16))
            try:
                return await call.result_async(deadline.left())
            except TimedOutError:
                raise call.give_up() from None

    @property
    def connection(self) -> Connection:
        return Connection(**self._handle.connection())
