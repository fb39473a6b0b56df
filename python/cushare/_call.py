"""Requests that are out, as their client has them."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from cushare import _native
from cushare._array_copies import own_array
from cushare._context import Stream
from cushare._endpoint import Deadline
from cushare._errors import (
    Error,
    InvalidStateError,
    NotTakenError,
    PeerLostError,
    RejectedError,
    TimedOutError,
)
from cushare._native import Loan
from cushare._structure import Contents, contents_of, own_metadata, rebuild
from cushare._typing import Self
from cushare._waiters import TaskWaiter

if TYPE_CHECKING:
    from cushare._client import Client

_Result = TypeVar("_Result")
_END = object()


class BaseCall:
    """What every kind of call has. Dropping it cancels it."""

    metadata = b""
    """That of the reply, or of the part, that came last."""

    def __init__(self, client: "Client", stream: Stream) -> None:
        self._client = client
        self._stream = stream
        # This loan holds the request's number until the reply comes, and then the reply's frame.
        self._held: Loan | None = _native.empty_loan(client._handle)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a call belongs to one process; pass on its result instead")

    def _loan(self) -> Loan:
        if not self._held or self._held.is_over:
            raise InvalidStateError(
                "the request is not out: it has given its result, or been cancelled"
            )
        return self._held

    def _take_reply(self, timeout: float | None) -> Any:
        loan, client, stream = self._loan(), self._client, self._stream
        library, copies = client._library, client._copies
        _native.client_receive(loan, *library.stream_for(stream, copies), timeout)
        self.metadata = own_metadata(loan)
        value = client._handle.relaxed(library.value_of, loan, stream, copies)
        if copies:
            loan.is_copied = True
        self._held = None
        return value

    def _withdraw(self) -> bool:
        if self._held:
            with contextlib.suppress(Error):
                return not _native.client_cancel(self._held)
        return False

    def _give_up(self, what: str) -> TimedOutError:
        fate = "will never take" if self._withdraw() else "may have taken"
        return TimedOutError(
            f"no {what} from {self._client.name!r} came in time, and the request is cancelled; "
            f"the server {fate} it"
        )


class Caller(BaseCall, _native.Block):
    """A call that lasts for a `with` block, and is cancelled however that ends."""

    def _enter(self) -> "Caller":
        self._client._callers.add(self)
        return self

    def _leave(self, error: BaseException | None) -> None:
        client = self._client
        if self._held:
            self._withdraw()
        client._callers.discard(self)
        if client._line.waiters:
            client._line.wake_first()


class Call(BaseCall):
    """A request that is out. Dropping it cancels it, as does the end of its `with` block."""

    _number = 0
    _waiter: TaskWaiter | None = None
    _is_ready = False
    """The client has said that something has come for it."""
    _thread: int | None = None
    """The thread that alone will end it, if that is known."""

    def __init__(self, client: "Client", stream: Stream) -> None:
        super().__init__(client, stream)
        self._lock = threading.RLock()
        self._saved: Contents | Error | None = None

    def _make_room(self) -> bool:
        """Frees its place among `max_held` by copying its reply, and says whether it could."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            self._is_ready = False
            self._save()
        except (TimedOutError, InvalidStateError):
            return False
        except (RejectedError, NotTakenError, PeerLostError) as error:
            self._saved = error.with_traceback(None)
        finally:
            self._lock.release()
        self._withdraw()
        self._client._forget(self)
        return True

    def _save(self) -> None:
        loan, client, stream = self._loan(), self._client, self._stream
        _native.client_receive(loan, *client._library.stream_for(stream, True), 0)
        self.metadata = own_metadata(loan)
        arrays, names, metadata = contents_of(loan)
        copies = tuple(own_array(array, client.context, stream) for array in arrays)
        self._saved = copies, names, metadata

    def _take_saved(self, saved: Contents | Error) -> Any:
        if isinstance(saved, Error):
            self._saved = None
            raise saved
        library = self._client._library
        own = functools.partial(library.own, stream=self._stream)
        value = self._client.context._handle.relaxed(rebuild, saved, own, library.convert)
        self._saved = None
        return value

    def result(self, timeout: float | None = None) -> Any:
        """Gives the reply, once. After TimedOutError the request is still out."""
        with self._lock:
            if self._saved is not None:
                return self._take_saved(self._saved)
            client = self._client
            on = client._library.stream_for(self._stream, client._copies)
            try:
                _native.client_receive(self._loan(), *on, timeout)
            except (RejectedError, NotTakenError, PeerLostError):
                client._forget(self)
                raise
            # This comes first, or a traceback from here could keep a borrowed reply.
            client._forget(self)
            return self._take_reply(0)

    async def result_async(self, timeout: float | None = None) -> Any:
        return await self._when_ready(lambda: self.result(0), Deadline(timeout))

    async def _when_ready(self, attempt: Callable[[], _Result], deadline: Deadline) -> _Result:
        # Lets other tasks run even when the server is always ahead.
        await asyncio.sleep(0)
        waiter = self._waiter = TaskWaiter()
        try:
            client = self._client
            return await client._listeners.wait(waiter, attempt, deadline, client._watch)
        finally:
            self._waiter = None

    def cancel(self) -> bool:
        """Gives up on the reply. True means that the server has not taken it, and never will."""
        is_untaken, self._saved = isinstance(self._saved, NotTakenError), None
        is_untaken = self._withdraw() or is_untaken
        self._client._forget(self)
        self._notify()
        return is_untaken

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.cancel()

    def _notify(self) -> None:
        self._is_ready = True
        if waiter := self._waiter:
            waiter.has_news = True
            waiter.wake()


class StreamedCall(Call):
    """Iterates over the parts of a reply, also with `async for`. Then result() gives the reply.

    A timeout or an interruption cancels it, as does dropping it.
    """

    def __init__(
        self, client: "Client", stream: Stream, timeout: float | None, unsent: tuple[Any, bytes]
    ) -> None:
        super().__init__(client, stream)
        self._timeout = timeout
        self._unsent: tuple[Any, bytes] | None = unsent
        self._has_ended = False

    def _make_room(self) -> bool:
        return False

    def _send(self, deadline: Deadline) -> None:
        if unsent := self._unsent:
            self._client._send(self, *unsent, deadline)
            self._unsent = None

    async def _send_async(self, deadline: Deadline) -> None:
        if unsent := self._unsent:
            await self._client._send_async(self, *unsent, deadline)
            self._unsent = None

    def _take_part(self, timeout: float | None) -> Any:
        if self._has_ended:
            return _END
        client, stream = self._client, self._stream
        library, part = client._library, _native.empty_loan(client._handle)
        try:
            on = library.stream_for(stream, True)
            if not _native.client_receive(self._loan(), *on, timeout, part):
                self._has_ended = True
                super()._make_room()
                return _END
            self.metadata = own_metadata(part)
            value = client._handle.relaxed(library.value_of, part, stream, True)
            part.is_copied = True
            return value
        except BaseException:
            part.release()
            raise

    def _fail(self, error: BaseException) -> NoReturn:
        replacement = self._give_up("part") if isinstance(error, TimedOutError) else None
        self.cancel()
        if replacement:
            raise replacement from None
        raise error

    def __iter__(self) -> Self:
        self._thread = threading.get_ident()
        return self

    def __next__(self) -> Any:
        try:
            if self._unsent:
                self._send(Deadline(self._timeout))
            part = self._take_part(self._timeout)
        except BaseException as error:
            self._fail(error)
        if part is _END:
            raise StopIteration
        return part

    def __aiter__(self) -> Self:
        self._thread = None
        return self

    async def __anext__(self) -> Any:
        deadline = Deadline(self._timeout)
        try:
            await self._send_async(deadline)
            part = await self._when_ready(lambda: self._take_part(0), deadline)
        except BaseException as error:
            self._fail(error)
        if part is _END:
            raise StopAsyncIteration
        return part

    def result(self, timeout: float | None = None) -> Any:
        """Gives the reply, once, and skips any parts that are left."""
        deadline = Deadline(timeout)
        self._send(deadline)
        value = super().result(deadline.left())
        self._has_ended = True
        return value

    async def result_async(self, timeout: float | None = None) -> Any:
        deadline = Deadline(timeout)
        await self._send_async(deadline)
        return await super().result_async(deadline.left())

    def cancel(self) -> bool:
        self._unsent = None
        return super().cancel()
