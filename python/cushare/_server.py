"""Servers, and the requests that they answer."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cushare import _native
from cushare._array_copies import own_array
from cushare._context import Stream, stream_handle
from cushare._errors import ClosedError, InvalidStateError
from cushare._frame import Frame, WritableFrame
from cushare._native import Array, Loan
from cushare._receiver import SERVES_REQUESTS, Receiver
from cushare._stack import forget_locals
from cushare._structure import lone_array, pack, pack_blanks
from cushare._writer import lend


class Request(Frame):
    """A frame that takes one answer, and is released by that.

    One that is dropped unanswered is rejected. So is one whose `with` block raises, with the
    exception's text.
    """

    def __init__(self, loan: Loan, server: "Server") -> None:
        super().__init__(loan, server._library, server._stream)
        self._context = server.context
        self._copies = server._copies
        self._own: list[Any] = []

    def _loan(self) -> Loan:
        if not self._held:
            raise InvalidStateError("the request has been answered or released already")
        return self._held

    @property
    def value(self) -> Any:
        """The server's own copy, which the first look makes; or borrowed, with `copy=False`."""
        if not self._copies:
            return super().value
        if not self._own:
            relaxed, value_of = self._context._handle.relaxed, self._library.value_of
            self._own.append(relaxed(value_of, self._loan(), self._stream, True))
        return self._own[0]

    def _array(self) -> Array:
        if not self._copies:
            return super()._array()
        return own_array(lone_array(self._loan()), self._context, self._stream)

    def _stream_or_default(self, stream: Stream) -> Stream:
        return self._stream if stream is None else stream

    def reply(self, value: Any, *, metadata: bytes = b"", stream: Stream = None) -> None:
        """Sends a copy of anything that Writer.send() takes. It never waits for the client."""
        on = stream_handle(self._stream_or_default(stream), self._context._ordinal)
        arrays, labels, stable = pack(value, metadata, self._context, on)
        _native.reply(self._loan(), arrays, labels, on)
        if not stable:
            self._context._handle.synchronize(on)
        self._held = None

    def acquire_reply(
        self, shape: Any, dtype: Any = "uint8", *, metadata: bytes = b"", stream: Stream = None
    ) -> WritableFrame:
        """Lends the reply, as Writer.acquire() does. The request stays until it is released."""
        stream = self._stream_or_default(stream)
        on = stream_handle(stream, self._context._ordinal)
        blanks = pack_blanks(shape, dtype, metadata, self._context)
        return lend(self._library, stream, lambda: _native.acquire_reply(self._loan(), *blanks, on))

    def reject(self, reason: str | BaseException) -> None:
        """The client gets RejectedError, with this text."""
        text = reason if isinstance(reason, str) else f"{type(reason).__name__}: {reason}"
        _native.reject(self._loan(), text.replace("\0", " ").encode(errors="replace"))
        self._held = None

    def _leave(self, error: BaseException | None) -> None:
        if error is not None:
            forget_locals(error)
            # The block may have answered the request already, or closed the server.
            with contextlib.suppress(InvalidStateError, ClosedError):
                self.reject(error)
        self.release()


class Server(Receiver):
    """Takes the name, and the requests of any number of clients. Its options are a Reader's.

    Iterating ends when it is closed, which any thread may do.
    """

    _role = SERVES_REQUESTS

    def receive(self, timeout: float | None = None) -> Request:
        request: Request = self._receive(1, timeout, self._stream, self._copies, self._request)
        return request

    def receive_batch(self, most: int, timeout: float | None = None) -> list[Request]:
        """Waits for one request, and adds those that are ready."""
        batch: list[Request] = self._receive(most, timeout, self._stream, self._copies, self._batch)
        return batch

    def _request(self, loans: list[Loan], stream: Stream) -> Request:
        return Request(loans[0], self)

    def _batch(self, loans: list[Loan], stream: Stream) -> list[Request]:
        return [Request(loan, self) for loan in loans]

    async def receive_async(self, timeout: float | None = None) -> Request:
        return await self._when_ready(lambda: self.receive(0), timeout)

    async def receive_batch_async(self, most: int, timeout: float | None = None) -> list[Request]:
        return await self._when_ready(lambda: self.receive_batch(most, 0), timeout)

    def batches(self, most: int) -> Iterator[list[Request]]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive_batch(most)

    def __iter__(self) -> Iterator[Request]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive()

    async def __aiter__(self) -> AsyncIterator[Request]:
        with contextlib.suppress(ClosedError):
            while True:
                yield await self.receive_async()
