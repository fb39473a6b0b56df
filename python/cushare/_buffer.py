"""Buffers: long-lived allocations, shared by name or by ticket."""

import contextlib
from dataclasses import dataclass
from typing import Any, TypedDict

from cushare import _native
from cushare._arrays import Arrays, Shape, blank
from cushare._assignments import Assignments
from cushare._context import (
    Device,
    Stream,
    Transports,
    context_for,
    milliseconds,
    stream_handle,
    transport_set,
)
from cushare._endpoint import Connection, Endpoint, Memory
from cushare._errors import Error, InvalidStateError
from cushare._names import take_name
from cushare._native import Array, Loan
from cushare._structure import Labels, escape, lone_array, own_metadata, pack, unpack
from cushare._typing import Self, Unpack

# cushare_buffer_flag and cushare_ticket_flag.
_COHERENT, _ALLOW_MAPPED, _HOLD_ONLY, _READ_ONLY = 1, 2, 4, 16
_DURABLE_NAME, _TAKE_OVER, _WRITABLE, _ANY_WRITER = 32, 64, 128, 512
_MULTIPLE_USE, _DURABLE, _HOST_COPY = 1, 2, 4
# cushare_access.
READ, WRITE, OVERWRITE = 0, 1, 3

# A ticket's issuer or keeper answers at once unless it is stuck.
_TICKET_TIMEOUT = 30.0


@dataclass(frozen=True)
class BufferInfo:
    """The fields are those of cushare_buffer_info."""

    id: int
    offset: int
    nbytes: int
    version: int
    coherent: bool
    hold_only: bool
    holders: int
    copies: int = 1
    max_copies: int = 1
    durable: bool = False
    any_writer: bool = False


@dataclass(frozen=True)
class TicketInfo:
    """What a ticket says about itself."""

    buffer_id: int
    offset: int
    nbytes: int
    expires: float | None
    """Seconds since the Unix epoch."""
    multiple_use: bool
    durable: bool
    device: int | None
    """The GPU's ordinal here, if this process has initialised CUDA and sees it."""
    device_uuid: str


class Options(TypedDict, total=False):
    """What every way to make or open a buffer takes."""

    device: Device
    arrays: Arrays
    transports: Transports
    allow_mapped: bool


class _Access(_native.Block):
    """A `with` block in which a buffer is acquired."""

    def __init__(
        self, buffer: "Buffer", access: int, min_version: int, timeout: float | None, stream: Stream
    ) -> None:
        self._buffer = buffer
        self._arguments = access, min_version
        self._timeout = timeout
        self._stream = stream
        self._loan: Loan | None = None
        self._has_begun = False

    def _stream_and_keeper(self) -> tuple[int, object]:
        on = stream_handle(self._stream, self._buffer.context._ordinal)
        return on, False if self._stream is None else self._stream

    def _give(self) -> Any:
        return None

    def _enter(self) -> Any:
        buffer = self._buffer
        self._loan = _native.buffer_memory(buffer._handle, None)
        _native.buffer_acquire(
            self._loan, *self._arguments, *self._stream_and_keeper(), self._timeout
        )
        buffer._assignments = None if self._arguments[0] == READ else Assignments()
        buffer._access = self._loan
        given = self._give()
        self._has_begun = True
        return given

    def _leave(self, error: BaseException | None) -> None:
        buffer, loan, access = self._buffer, self._loan, self._arguments[0]
        if not loan:
            return
        assignments = None
        if buffer._access is loan:
            assignments, buffer._access, buffer._assignments = buffer._assignments, None, None
        # A write that never began makes a version like the last, where a discard could lose that.
        is_whole = error is None if self._has_begun else access == WRITE
        try:
            if access != READ and is_whole and loan.has_access:
                if assignments:
                    assignments.check()
                loan.publish(stream_handle(self._stream, buffer.context._ordinal))
        except Error:
            loan.release()
            raise
        loan.release()
        self._loan = None


class _ValueAccess(_Access):
    """One that gives the buffer's value, guarded."""

    def _stream_and_keeper(self) -> tuple[int, object]:
        return self._buffer._library.stream_for(self._stream, False)

    def _give(self) -> Any:
        return self._buffer.value


class Buffer(Endpoint, Memory):
    """One allocation that other processes open by name or by ticket.

    Its creator changes it inside write(), and others see whole versions inside read(). A coherent
    buffer needs neither: every holder reads and writes the same bytes at any time.

    With `any_writer`, every holder may write, one at a time. With `max_copies`, writes go to a copy
    that nobody is reading. If it is `durable`, its name lasts until remove_buffer().
    """

    def __init__(
        self,
        shape: Shape,
        dtype: Any = "uint8",
        *,
        coherent: bool = False,
        max_copies: int = 0,
        durable: bool = False,
        any_writer: bool = False,
        metadata: bytes = b"",
        **options: Unpack[Options],
    ) -> None:
        """Allocates an array of zeros, at version 0."""
        self._configure(**options)
        self._flags |= _ANY_WRITER * any_writer
        self._create((blank(shape, dtype),), escape(metadata), coherent, max_copies, durable)

    @classmethod
    def from_value(
        cls,
        value: Any,
        *,
        coherent: bool = False,
        max_copies: int = 0,
        durable: bool = False,
        any_writer: bool = False,
        metadata: bytes = b"",
        stream: Stream = None,
        **options: Unpack[Options],
    ) -> Self:
        """Copies anything that Writer.send() takes into a new buffer, at version 1.

        An array that appears twice is stored once, and so stays tied.
        """
        self = cls.__new__(cls)
        self._configure(**options)
        self._flags |= _ANY_WRITER * any_writer
        on = stream_handle(stream, self.context._ordinal)
        arrays, labels, stable = pack(value, metadata, self.context, on, keeps_ties=True)
        self._create(arrays, labels, coherent, max_copies, durable)
        if coherent:
            _native.buffer_memory(self._handle, on).fill(arrays)
        else:
            with self._hold(WRITE, 0, None, on):
                self._loan().fill(arrays)
        if coherent or not stable:
            self._handle.synchronize(on)
        return self

    @classmethod
    def open(
        cls,
        name: str,
        timeout: float | None = None,
        *,
        hold_only: bool = False,
        read_only: bool = False,
        writable: bool = False,
        take_over: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Waits for a buffer of this name.

        `hold_only` keeps it alive without mapping it. `read_only` and `writable` are as for a
        reader. `take_over` waits until a durable one has no writer, and becomes that.
        """
        flags = _HOLD_ONLY * hold_only | _READ_ONLY * read_only | _TAKE_OVER * take_over
        return cls._open(name, False, timeout, flags | _WRITABLE * writable, options)

    @classmethod
    def open_ticket(
        cls,
        ticket: str,
        timeout: float | None = _TICKET_TIMEOUT,
        *,
        hold_only: bool = False,
        read_only: bool = False,
        writable: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Opens a ticket's range. A failed open does not use the ticket up."""
        flags = _HOLD_ONLY * hold_only | _READ_ONLY * read_only | _WRITABLE * writable
        return cls._open(ticket, True, timeout, flags, options)

    def _configure(
        self,
        device: Device = "auto",
        arrays: Arrays = None,
        transports: Transports = None,
        allow_mapped: bool = False,
    ) -> None:
        Endpoint.__init__(self, device, arrays)
        self._transports = transport_set(transports)
        self._flags = _ALLOW_MAPPED * allow_mapped
        self._access: Loan | None = None
        self._assignments: Assignments | None = None

    def _create(
        self,
        arrays: tuple[Array, ...],
        metadata: Labels,
        coherent: bool,
        max_copies: int,
        durable: bool,
        placed_bytes: int = 0,
    ) -> None:
        flags = self._flags | _COHERENT * coherent | _DURABLE_NAME * durable
        self._handle = _native.buffer_create(
            self.context._handle,
            arrays,
            metadata,
            flags,
            self._transports,
            max_copies,
            placed_bytes,
        )

    @classmethod
    def _open(
        cls, text: str, is_ticket: bool, timeout: float | None, flags: int, options: Options
    ) -> Self:
        if flags & _HOLD_ONLY:
            options.setdefault("device", "host")
        self = cls.__new__(cls)
        self._configure(**options)
        flags |= self._flags
        self._handle = _native.buffer_open(
            self.context._handle, text, is_ticket, flags, self._transports, timeout
        )
        return self

    def share(self, name: str, *, replace: bool = False) -> None:
        """Lets others open it by name, until it closes.

        `replace` first closes whatever has the name in this process.
        """
        take_name(self, name, replace, lambda: _native.share_name(self._handle, name))

    def ticket(
        self,
        *,
        durable: bool = False,
        multiple_use: bool = False,
        ttl: float | None = None,
        offset: int = 0,
        nbytes: int = 0,
        host_copy: bool = False,
        keeper: str | None = None,
        timeout: float | None = _TICKET_TIMEOUT,
    ) -> str:
        """Text that opens the buffer, or `nbytes` of it, and keeps it alive until then.

        A durable ticket outlasts this process. `ttl` is its time to live, in seconds.
        """
        flags = _MULTIPLE_USE * multiple_use | _DURABLE * durable | _HOST_COPY * host_copy
        ttl_ms = 0 if ttl is None else max(milliseconds(ttl, "ttl"), 1)
        ticket = _native.Ticket(self._handle, flags, ttl_ms, keeper, 0, timeout, offset, nbytes)
        ticket.detach()
        return ticket.text

    def read(
        self, min_version: int = 0, timeout: float | None = None, *, stream: Stream = None
    ) -> contextlib.AbstractContextManager[Any]:
        """Lends the value, at `min_version` or later, and keeps the writer out for the block.

        Its arrays are read-only, and raise when they are used after the block.
        """
        return _ValueAccess(self, READ, min_version, timeout, stream)

    def write(
        self,
        timeout: float | None = None,
        *,
        overwrite: bool = False,
        min_version: int = 0,
        stream: Stream = None,
    ) -> contextlib.AbstractContextManager[Any]:
        """Gives the value to change; the block's end makes the next version.

        With `overwrite` its contents are unspecified, which can save a copy. An exception
        discards the write, so that no reader sees half of it. With `any_writer`, it first waits for
        `min_version`, so that writers can take turns.
        """
        return _ValueAccess(self, OVERWRITE if overwrite else WRITE, min_version, timeout, stream)

    def _hold(
        self, access: int, min_version: int, timeout: float | None, stream: Stream
    ) -> contextlib.AbstractContextManager[None]:
        return _Access(self, access, min_version, timeout, stream)

    def _end_access(self) -> None:
        """It discards a write."""
        access, self._access, self._assignments = self._access, None, None
        if access:
            access.release()

    def close(self) -> None:
        """Frees its names. Its tickets, and a coherent one's arrays, stay valid."""
        unchecked = None if self._access else self._assignments
        with contextlib.suppress(Error):
            self._end_access()
        super().close()
        if unchecked:
            unchecked.check()

    def _loan(self) -> Loan:
        if self._access:
            return self._access
        info = self.info
        if info.hold_only:
            raise InvalidStateError("a hold-only buffer is not mapped; open a ticket for it")
        if not info.coherent:
            raise InvalidStateError("use the buffer inside `with buffer.read()` or `.write()`")
        loan = _native.buffer_memory(self._handle, stream_handle(None, self.context._ordinal))
        loan.keep_across_fork()
        return loan

    def _array(self) -> Array:
        loan = self._loan()
        loan.lose_track()
        return lone_array(loan)

    @property
    def value(self) -> Any:
        """The array, or structure of arrays: inside read() or write(), or always if coherent."""
        loan, library = self._loan(), self._library
        convert = library.borrow if loan.expires else library.share
        assignments = self._assignments if self._access else self._check_coherent_looks()
        if not assignments:
            return unpack(loan, convert, library.convert)
        return assignments.look(loan, convert, library.convert)

    def _check_coherent_looks(self) -> Assignments:
        """No block ends a coherent buffer's write, so each look checks the ones before it."""
        assignments, self._assignments = self._assignments or Assignments(), None
        assignments.check_and_drop_latest()
        self._assignments = assignments
        return assignments

    @property
    def metadata(self) -> bytes:
        return own_metadata(_native.buffer_memory(self._handle, None))

    def wait_unshared(self, timeout: float | None = None) -> None:
        """In the creator, waits until nobody else holds the buffer."""
        _native.wait_unshared(self._handle, timeout)

    def evict(self, holder: Connection) -> None:
        """Stops waiting for one of `holders`. A read of its that overlaps a write then raises."""
        self._evict(holder)

    @property
    def holders(self) -> list[Connection]:
        """In the creator, the others that read versions."""
        return self._connections()

    @property
    def info(self) -> BufferInfo:
        return BufferInfo(*_native.buffer_info(self._handle))

    @property
    def connection(self) -> Connection:
        return Connection(**self._handle.connection())


# The buffers of Publishers that were dropped unclosed, which go on serving their names.
abandoned: dict[str, Buffer] = {}


def close_abandoned(name: str) -> bool:
    """Frees the name if a dropped Publisher of this process has it, and says whether one did."""
    buffer = abandoned.pop(name, None)
    if buffer is None or buffer._handle.closed:
        return False
    buffer.close()
    return True


def remove_buffer(name: str, timeout: float | None = _TICKET_TIMEOUT) -> None:
    """Ends a durable name, or a dropped Publisher's. Its memory goes with its last holder."""
    if not close_abandoned(name):
        _native.remove_buffer(context_for("host")._handle, name, timeout)


def ticket_info(ticket: str) -> TicketInfo:
    """Reads a ticket without opening it or initialising CUDA."""
    buffer_id, offset, nbytes, expires_ms, flags, device, uuid = _native.ticket_info(ticket)
    return TicketInfo(
        buffer_id,
        offset,
        nbytes,
        expires_ms / 1000 if expires_ms else None,
        bool(flags & _MULTIPLE_USE),
        bool(flags & _DURABLE),
        device if device >= 0 else None,
        uuid,
    )


def revoke_ticket(
    ticket: str, timeout: float | None = _TICKET_TIMEOUT, *, device: Device = "host"
) -> None:
    """Ends a ticket, from any process that has its text."""
    _native.revoke_ticket(context_for(device)._handle, ticket, timeout)
