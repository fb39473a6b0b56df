"""Channels: a stream of frames from one writer to many readers."""

import contextlib
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cushare import _native
from cushare._arrays import Arrays, Convert, Shape, await_jax, blank
from cushare._context import Device, Stream, Transports, milliseconds, stream_handle, transport_set
from cushare._endpoint import DRAINED, PEER, Connection, Endpoint, Memory
from cushare._errors import (
    EndOfStreamError,
    Error,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    TimedOutError,
    raise_closed,
    raising_failed_releases,
)
from cushare._native import Loan
from cushare._structure import escape, own_metadata, pack, unpack
from cushare._typing import Self
from cushare._unclosed import Watch, is_failure

# JAX runs ahead of the GPU, and keeps each step's input until that step is done.
_JAX_MAX_HELD = 4


class _Frame(Memory):
    def __init__(self, loan: Loan, convert: Convert) -> None:
        self._held: Loan | None = loan
        self._convert = convert
        self.nbytes = loan.as_bytes().nbytes

    def _loan(self) -> Loan:
        return self._held or raise_closed("frame")

    @property
    def value(self) -> Any:
        """The frame's array, or its structure of arrays."""
        return unpack(self._loan(), self._convert)

    def __enter__(self) -> Self:
        return self


class Frame(_Frame):
    """A received frame, read-only. Its slot is free once it and all its arrays are gone."""

    def __init__(self, loan: Loan, convert: Convert) -> None:
        super().__init__(loan, convert)
        self.sequence, self.time_ns, self.epoch, self.dropped = loan.stamps()
        self.metadata = own_metadata(loan)

    def release(self) -> None:
        """Gives up this object's hold. Arrays keep theirs.

        If it was the last, this raises when what was read cannot be trusted.
        """
        with raising_failed_releases():
            self._held = None

    def __exit__(self, *exception: object) -> None:
        self.release()


class WritableFrame(_Frame):
    """A frame to fill in place. A `with` block publishes it, or discards it on an exception."""

    def __init__(self, loan: Loan, convert: Convert, stream: int, ordinal: int) -> None:
        super().__init__(loan, convert)
        self._stream = stream
        self._ordinal = ordinal

    def publish(self, *, stream: Stream = None) -> None:
        """Sends it, after the work queued on it. Its arrays must not be used afterwards."""
        self._end(True, stream)

    def discard(self) -> None:
        self._end(False, None)

    def _end(self, publish: bool, stream: Stream) -> None:
        self._loan().end_write(publish, stream_handle(stream, self._ordinal))
        self._held = None

    def __exit__(self, kind: object, *rest: object) -> None:
        if self._held:
            self._end(kind is None, self._stream or None)


@dataclass(frozen=True)
class WriterInfo:
    """The fields are those of cushare_writer_info."""

    epoch: int
    published: int
    frame_bytes: int
    readers_lost: int
    slots: int
    readers: int
    memory_bytes: int = 0


class Writer(Endpoint):
    """The end of a channel that sends. Options left at 0 take the C library's defaults."""

    def __init__(
        self,
        name: str,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        slots: int = 0,
        frame_bytes: int = 0,
        max_frame_bytes: int = 0,
        max_description_bytes: int = 0,
        max_slots: int = 0,
        trim_after: float | None = None,
        transports: Transports = None,
    ) -> None:
        super().__init__(device, arrays)
        self.name = name
        self._handle = _native.writer_create(
            self.context._handle,
            name,
            frame_bytes,
            max_frame_bytes,
            slots,
            transport_set(transports),
            max_description_bytes,
            max_slots,
            0 if trim_after is None else max(milliseconds(trim_after, "trim_after"), 1),
        )
        self._watch = Watch(self._handle, name)

    def wait_readers(self, count: int = 1, timeout: float | None = None) -> None:
        """Frames sent before a reader connects do not reach it."""
        _native.wait_readers(self._handle, timeout, count)

    async def wait_readers_async(self, count: int = 1, timeout: float | None = None) -> None:
        """Like wait_readers(), but lets other tasks run while it waits."""
        await self._when_ready(lambda: self.wait_readers(count, 0), timeout, PEER)

    def send(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> None:
        """Copies an array, or a dict, list or tuple of arrays, into a frame and publishes it."""
        context = self.context
        on = stream_handle(stream, context._ordinal)
        arrays, metadata, stable = pack(value, metadata, context, on)
        if len(arrays) == 1:
            _native.send_one(self._handle, arrays, metadata, on, timeout)
        else:
            loan = _native.acquire(self._handle, arrays, metadata, on, timeout)
            loan.fill(arrays)
            loan.end_write(True, on)
        if not stable:
            context._handle.synchronize(on)

    async def send_async(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> None:
        """Like send(), but lets other tasks run while the ring is full."""
        await self._when_ready(
            lambda: self.send(value, 0, metadata=metadata, stream=stream), timeout
        )

    def acquire(
        self,
        shape: Shape,
        dtype: Any = "uint8",
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> WritableFrame:
        """Lends a frame of one array, whose contents are unspecified, to be filled in place."""
        ordinal = self.context._ordinal
        on = stream_handle(stream, ordinal)
        loan = _native.acquire(self._handle, (blank(shape, dtype),), escape(metadata), on, timeout)
        return WritableFrame(loan, self._convert, 0 if stream is None else on, ordinal)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every published frame is complete, and so would outlive this process."""
        _native.flush(self._handle, timeout)

    def drain(self, timeout: float | None = None) -> None:
        """Waits until every `all` reader has received and released every published frame."""
        _native.drain(self._handle, timeout)

    async def drain_async(self, timeout: float | None = None) -> None:
        """Like drain(), but lets other tasks run while it waits."""
        await self._when_ready(lambda: self.drain(0), timeout, DRAINED)

    def trim(self) -> None:
        """Takes the ring back to its first size."""
        _native.trim(self._handle, None)

    def evict(self, reader: Connection) -> None:
        """Stops waiting for one of `connections`."""
        _native.evict(self._handle, reader.id)

    def abort(self) -> None:
        """Closes a stream that was cut short: after their backlog, readers get PeerLostError."""
        self._handle.abort()

    def __enter__(self) -> Self:
        self._watch.block_thread = threading.current_thread()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._watch.block_thread = None
        if is_failure(error):
            # The exception under way says more than a failed flush would.
            with contextlib.suppress(Error):
                self.abort()
        else:
            self.close()

    @property
    def info(self) -> WriterInfo:
        return WriterInfo(*_native.writer_info(self._handle))

    @property
    def connections(self) -> list[Connection]:
        return self._connections()


class Reader(Endpoint):
    """An end of a channel that receives. It waits up to `timeout` for the writer to appear.

    With `read_only`, its writes cannot reach other readers. `stream` is the default for each
    receive, and so for iterating.
    """

    _opens_in_background = False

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
        read_only: bool = False,
        stream: Stream = None,
        transports: Transports = None,
    ) -> None:
        if delivery not in ("all", "latest"):
            raise InvalidArgumentError(f"delivery is 'all' or 'latest', not {delivery!r}")
        super().__init__(device, arrays)
        self.name = name
        self._stream = stream
        self._gives_jax_arrays = arrays == "jax"
        self._handle = _native.reader_open(
            self.context._handle,
            name,
            delivery == "latest",
            max_held or (_JAX_MAX_HELD if self._gives_jax_arrays else 0),
            transport_set(transports),
            follow,
            bool(read_only),
            self._opens_in_background,
            timeout,
        )

    @classmethod
    async def open_async(cls, name: str, timeout: float | None = None, **options: Any) -> Self:
        """Like Reader(), but lets other tasks run while it waits for the writer."""
        self = cls.__new__(cls)
        self._opens_in_background = True
        cls.__init__(self, name, **options)
        try:
            await self._when_ready(
                lambda: _native.wait_any((self._handle,), 0, PEER), timeout, PEER
            )
            if self.connection.transport == "none":
                self._receive(0, None)  # Raises the refusal.
        except BaseException as error:
            self.close()
            if isinstance(error, TimedOutError):
                raise NotFoundError(f"no writer named {name!r} appeared in time") from None
            raise
        return self

    def _receive(self, timeout: float | None, stream: Stream) -> Loan:
        stream = self._stream if stream is None else stream
        on = stream_handle(stream, self.context._ordinal)
        try:
            return _native.receive(self._handle, on, stream is not None, timeout)
        except LimitError:
            if not self._gives_jax_arrays:
                raise
        held = self.connection.held
        await_jax(lambda: self.connection.held < held, timeout)
        return _native.receive(self._handle, on, stream is not None, timeout)

    def receive(self, timeout: float | None = None, *, stream: Stream = None) -> Any:
        """The next value, as read-only arrays on the frame's own memory.

        Naming a stream promises that all work on the arrays is on it. That frees the frame sooner.
        """
        return unpack(self._receive(timeout, stream), self._convert)

    def receive_frame(self, timeout: float | None = None, *, stream: Stream = None) -> Frame:
        """Like receive(), with the frame's stamps and metadata."""
        return Frame(self._receive(timeout, stream), self._convert)

    async def receive_async(self, timeout: float | None = None, *, stream: Stream = None) -> Any:
        """Like receive(), but lets other tasks run while it waits."""
        return await self._when_ready(lambda: self.receive(0, stream=stream), timeout)

    def frames(self) -> Iterator[Frame]:
        """Iterates over frames, as the reader itself does over values, until the writer closes."""
        with contextlib.suppress(EndOfStreamError):
            while True:
                yield self.receive_frame()

    def __iter__(self) -> Iterator[Any]:
        with contextlib.suppress(EndOfStreamError):
            while True:
                yield self.receive()

    async def __aiter__(self) -> AsyncIterator[Any]:
        with contextlib.suppress(EndOfStreamError):
            while True:
                yield await self.receive_async()

    @property
    def connection(self) -> Connection:
        return Connection(**self._handle.connection())
