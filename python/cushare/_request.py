"""A request, as its server has it."""

import contextlib
from typing import Any

from cushare import _native
from cushare._array_copies import own_array
from cushare._context import Stream, stream_handle
from cushare._errors import ClosedError, InvalidStateError
from cushare._frame import Frame, WritableFrame
from cushare._native import Array, Loan
from cushare._receiver import Receiver
from cushare._stack import forget_locals
from cushare._structure import lone_array, pack, pack_blanks
from cushare._writer import lend


class Request(Frame):
    """A frame that takes one answer, and is released by that.

    One that is dropped unanswered is rejected. So is one whose `with` block raises, with the
    exception's text.
    """

    def __init__(self, loan: Loan, server: Receiver) -> None:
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

    @property
    def cancelled(self) -> bool:
        """Whether its client has cancelled it by now, or gone."""
        return self._loan().is_cancelled

    def _answer(
        self, value: Any, metadata: bytes, stream: Stream, is_part: bool, timeout: float | None
    ) -> bool:
        on = stream_handle(self._stream if stream is None else stream, self._context._ordinal)
        arrays, labels, stable = pack(value, metadata, self._context, on)
        is_wanted = _native.answer(self._loan(), arrays, labels, on, is_part, timeout)
        if not stable:
            self._context._handle.synchronize(on)
        return is_wanted

    def send(
        self,
        part: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> bool:
        """Sends a copy of one part of a streamed reply. False means that no more is wanted.

        It waits only for a client that is 32 MiB behind, and gives up on one that has held up other
        requests in that way for a second.
        """
        return self._answer(part, metadata, stream, True, timeout)

    def reply(self, value: Any = None, *, metadata: bytes = b"", stream: Stream = None) -> None:
        """Ends it with a copy of anything that Writer.send() takes."""
        self._answer(value, metadata, stream, False, None)
        self._held = None

    def acquire_reply(
        self, shape: Any, dtype: Any = "uint8", *, metadata: bytes = b"", stream: Stream = None
    ) -> WritableFrame:
        """Lends the reply, as Writer.acquire() does. The request stays until it is released."""
        stream = self._stream if stream is None else stream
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
