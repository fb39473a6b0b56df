"""Servers, and the requests that they answer."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cushare import _native
from cushare._arrays import Arrays
from cushare._channel import SERVES_REQUESTS, Receiver
from cushare._context import Device, Stream, Transports, stream_handle
from cushare._errors import ClosedError, InvalidStateError
from cushare._frame import Frame, WritableFrame
from cushare._native import Loan
from cushare._structure import pack, pack_blanks


class Request(Frame):
    """A frame that takes one answer, and is released by that. Its arrays stay valid.

    One that is dropped unanswered is rejected. So is one whose `with` block raises, with the
    exception's text.
    """

    def __init__(self, loan: Loan, server: "Server") -> None:
        super().__init__(loan, server._convert)
        self._context = server.context
        self._stream = server._stream

    def _loan(self) -> Loan:
        if not self._held:
            raise InvalidStateError("the request has been answered or released already")
        return self._held

    def _on(self, stream: Stream) -> int:
        return stream_handle(self._stream if stream is None else stream, self._context._ordinal)

    def reply(self, value: Any, *, metadata: bytes = b"", stream: Stream = None) -> None:
        """Sends a copy of anything that Writer.send() takes. It never waits for the client."""
        on = self._on(stream)
        arrays, metadata, stable = pack(value, metadata, self._context, on)
        if len(arrays) == 1:
            _native.reply_one(self._loan(), arrays, metadata, on)
        else:
            loan = _native.acquire_reply(self._loan(), arrays, metadata, on)
            loan.fill(arrays)
            loan.end_write(True, on)
        if not stable:
            self._context._handle.synchronize(on)
        self._held = None

    def acquire_reply(
        self, shape: Any, dtype: Any = "uint8", *, metadata: bytes = b"", stream: Stream = None
    ) -> WritableFrame:
        """Lends the reply, as Writer.acquire() does. The request stays until it is released."""
        on = self._on(stream)
        blanks = pack_blanks(shape, dtype, metadata, self._context)
        loan = _native.acquire_reply(self._loan(), *blanks, on)
        is_named = stream is not None or self._stream is not None
        return WritableFrame(loan, self._convert, on if is_named else 0, self._context._ordinal)

    def reject(self, reason: str | BaseException) -> None:
        """The client gets RejectedError, with this text."""
        text = reason if isinstance(reason, str) else f"{type(reason).__name__}: {reason}"
        _native.reject(self._loan(), text.replace("\0", " ").encode(errors="replace"))
        self._held = None

    def __exit__(self, kind: object, error: object = None, *rest: object) -> None:
        if isinstance(error, Exception):
            # It may have been answered, or its server closed.
            with contextlib.suppress(InvalidStateError, ClosedError):
                self.reject(error)
        self.release()


class Server(Receiver):
    """Takes the name, and the requests of any number of clients. Its options are a Reader's.

    Iterating ends when it is closed, which any thread may do.
    """

    def __init__(
        self,
        name: str,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        read_only: bool = False,
        stream: Stream = None,
        transports: Transports = None,
    ) -> None:
        self._open(
            name,
            SERVES_REQUESTS,
            None,
            device=device,
            arrays=arrays,
            read_only=read_only,
            stream=stream,
            transports=transports,
        )

    def receive(self, timeout: float | None = None) -> Request:
        return Request(self._receive(1, timeout, None)[0], self)

    def receive_batch(self, most: int, timeout: float | None = None) -> list[Request]:
        """Waits for one request, and adds those that are ready."""
        return [Request(loan, self) for loan in self._receive(most, timeout, None)]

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
