"""Writers and readers: of a channel, of a work queue, or many writers of one reader."""

import contextlib
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cushare import _native
from cushare._arrays import Arrays, await_jax, blank
from cushare._context import Device, Stream, Transports, milliseconds, stream_handle, transport_set
from cushare._endpoint import DRAINED, PEER, Connection, Endpoint
from cushare._errors import (
    EndOfStreamError,
    Error,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    PeerLostError,
    TimedOutError,
)
from cushare._frame import Frame, LostFrame, WritableFrame
from cushare._image import Image, bytes_of, placed, placed_over
from cushare._native import Array, Loan
from cushare._structure import escape_for_image, pack, pack_blanks, unpack
from cushare._typing import Self
from cushare._unclosed import Watch, is_failure

# JAX runs ahead of the GPU, and keeps each step's input until that step is done.
_JAX_MAX_HELD = 4
# Stands in for an image and its planes while a frame is acquired, so that they will fit.
_IMAGE_ROOM = bytes(512)


# A reader's roles, as in reader.c.
_OPENS, _OPENS_IN_BACKGROUND, _OWNS_NAME, SERVES_REQUESTS = range(4)


def send_copy(
    sender: Endpoint, value: Any, metadata: bytes, stream: Stream, timeout: float | None
) -> int:
    """Through a writer or a client. Gives a request's number."""
    context = sender.context
    on = stream_handle(stream, context._ordinal)
    arrays, metadata, stable = pack(value, metadata, context, on)
    if len(arrays) == 1:
        request = _native.send_one(sender._handle, arrays, metadata, on, timeout)
    else:
        loan = _native.acquire(sender._handle, arrays, metadata, on, timeout)
        request = loan.stamps()[4]
        loan.fill(arrays)
        loan.end_write(True, on)
    if not stable:
        context._handle.synchronize(on)
    return request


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
    """The end of a channel that sends. Options left at 0 take the C library's defaults.

    With `queue`, each frame goes to one reader, whichever is free. It is sent again up to
    `redeliveries` times if that reader dies or fails with it.
    """

    _opens = False
    _open_timeout: float | None = None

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
        queue: bool = False,
        redeliveries: int = 0,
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
            bool(queue),
            redeliveries,
            self._opens,
            self._open_timeout,
        )
        self._is_queue = queue
        self._watch = Watch(self._handle, name)

    @classmethod
    def open(cls, name: str, timeout: float | None = None, **options: Any) -> Self:
        """Waits for the reader that Reader.create() gave this name, and joins its writers."""
        self = cls.__new__(cls)
        self._opens, self._open_timeout = True, timeout
        cls.__init__(self, name, **options)
        return self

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
        image: Image | None = None,
    ) -> None:
        """Copies an array, or a dict, list or tuple of arrays, into a frame and publishes it.

        With `image`, the value is that picture: one array, or a list of its planes.
        """
        if image is None:
            send_copy(self, value, metadata, stream, timeout)
            return
        on = stream_handle(stream, self.context._ordinal)
        arrays, _, stable = pack(value, b"", self.context, on)
        loan = self._acquire_image(placed_over(image, arrays), arrays, metadata, on, timeout)
        loan.fill(arrays)
        loan.end_write(True, on)
        if not stable:
            self.context._handle.synchronize(on)

    def _acquire_image(
        self,
        image: Image,
        arrays: tuple[Array, ...],
        metadata: bytes,
        on: int,
        timeout: float | None,
    ) -> Loan:
        described, metadata = bytes_of(image), escape_for_image(metadata)
        loan = _native.acquire(self._handle, arrays, metadata + _IMAGE_ROOM, on, timeout)
        try:
            _native.describe_image(loan, described, metadata)
        except BaseException:
            loan.end_write(False, on)
            raise
        return loan

    def relay(self, frame: Frame, timeout: float | None = None, *, stream: Stream = None) -> None:
        """Sends a copy of a received frame, with its metadata and its time stamp."""
        if not isinstance(frame, Frame):
            raise TypeError("relay() takes a Frame, from receive_frame(); send() takes a value")
        on = stream_handle(stream, self.context._ordinal)
        _native.relay(self._handle, frame._loan(), on, timeout)

    async def send_async(
        self,
        value: Any,
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
        image: Image | None = None,
    ) -> None:
        """Like send(), but lets other tasks run while the ring is full."""
        await self._when_ready(
            lambda: self.send(value, 0, metadata=metadata, stream=stream, image=image), timeout
        )

    def acquire(
        self,
        shape: Any,
        dtype: Any = "uint8",
        timeout: float | None = None,
        *,
        metadata: bytes = b"",
        stream: Stream = None,
    ) -> WritableFrame:
        """Lends a frame to be filled in place, whose contents are unspecified.

        In place of a shape it takes an Image, or any value for send() with a Spec for each array.
        """
        ordinal = self.context._ordinal
        on = stream_handle(stream, ordinal)
        if isinstance(shape, Image):
            room = (blank(shape.nbytes, "uint8"),)
            loan = self._acquire_image(placed(shape), room, metadata, on, timeout)
        else:
            blanks = pack_blanks(shape, dtype, metadata, self.context)
            loan = _native.acquire(self._handle, *blanks, on, timeout)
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

    def take_lost(self) -> list[LostFrame]:
        """The frames that a queue has lost since the last call."""
        lost = []
        with contextlib.suppress(NotFoundError):
            while True:
                sequence, time_ns, _, _, _, pid, redeliveries = _native.take_lost(self._handle)
                lost.append(LostFrame(sequence, time_ns, pid, redeliveries))
        return lost

    def close(self) -> None:
        """A queue first waits for its jobs, while it has readers, and reports any that it lost."""
        lost = self._await_jobs() if self._is_queue and not self._handle.closed else []
        super().close()
        if lost:
            numbers = ", ".join(str(frame.sequence) for frame in lost[:20])
            raise PeerLostError(
                f"readers of {self.name!r} died or failed with {len(lost)} frames ({numbers}); "
                "set `redeliveries`, or collect such frames with take_lost()"
            )

    def _await_jobs(self) -> list[LostFrame]:
        has_readers = True
        while has_readers:
            try:
                self.drain(0.1)
                break
            except PeerLostError:
                break
            except TimedOutError:
                has_readers = self.info.readers > 0
        return self.take_lost()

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


class Receiver(Endpoint):
    """What readers and servers share."""

    def _open(
        self,
        name: str,
        role: int,
        timeout: float | None,
        *,
        device: Device,
        arrays: Arrays,
        read_only: bool,
        stream: Stream,
        transports: Transports,
        latest: bool = False,
        max_held: int = 0,
        follow: bool = False,
    ) -> None:
        Endpoint.__init__(self, device, arrays)
        self.name = name
        self._stream = stream
        self._gives_jax_arrays = arrays == "jax"
        self._handle = _native.reader_open(
            self.context._handle,
            name,
            role,
            latest,
            max_held or (_JAX_MAX_HELD if self._gives_jax_arrays else 0),
            transport_set(transports),
            follow,
            bool(read_only),
            timeout,
        )

    def _receive(self, most: int, timeout: float | None, stream: Stream) -> list[Loan]:
        stream = self._stream if stream is None else stream
        on = stream_handle(stream, self.context._ordinal)
        try:
            return _native.receive(self._handle, most, on, stream is not None, timeout)
        except LimitError:
            if not self._gives_jax_arrays:
                raise
        held = self.connection.held
        await_jax(lambda: self.connection.held < held, timeout)
        return _native.receive(self._handle, most, on, stream is not None, timeout)

    @property
    def connection(self) -> Connection:
        """With many peers, the one that the last receive was about."""
        return Connection(**self._handle.connection())


class Reader(Receiver):
    """An end of a channel that receives. It waits up to `timeout` for the writer to appear.

    With `read_only`, its writes cannot reach other readers. `stream` is the default for each
    receive, and so for iterating.

    A queue's job that came as a value is done when its thread receives again, or the reader closes
    with no exception. One that came as a Frame is done when that is released.
    """

    _role = _OPENS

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
        self._jobs: dict[int, Loan] = {}
        self._open(
            name,
            self._role,
            timeout,
            device=device,
            arrays=arrays,
            read_only=read_only,
            stream=stream,
            transports=transports,
            latest=delivery == "latest",
            max_held=max_held,
            follow=follow,
        )

    @classmethod
    def create(cls, name: str, **options: Any) -> Self:
        """Takes the name, for any number of writers that join with Writer.open().

        When one dies, one receive raises PeerLostError, and the reader can go on.
        """
        self = cls.__new__(cls)
        self._role = _OWNS_NAME
        cls.__init__(self, name, **options)
        return self

    @classmethod
    async def open_async(cls, name: str, timeout: float | None = None, **options: Any) -> Self:
        """Like Reader(), but lets other tasks run while it waits for the writer."""
        self = cls.__new__(cls)
        self._role = _OPENS_IN_BACKGROUND
        cls.__init__(self, name, **options)
        try:
            await self._when_ready(
                lambda: _native.wait_any((self._handle,), 0, PEER), timeout, PEER
            )
            if self.connection.transport == "none":
                self._receive(1, 0, None)  # Raises the refusal.
        except BaseException as error:
            self.close()
            if isinstance(error, TimedOutError):
                raise NotFoundError(f"no writer named {name!r} appeared in time") from None
            raise
        return self

    def _finish_job(self, thread: int) -> None:
        if thread in self._jobs:
            self._jobs.pop(thread).acknowledge()

    def receive(self, timeout: float | None = None, *, stream: Stream = None) -> Any:
        """The next value, as read-only arrays on the frame's own memory.

        Naming a stream promises that all work on the arrays is on it. That frees the frame sooner.
        """
        if self._jobs:
            self._finish_job(threading.get_ident())
        (loan,) = self._receive(1, timeout, stream)
        if loan.is_queued:
            self._jobs[threading.get_ident()] = loan
        return unpack(loan, self._convert)

    def receive_frame(self, timeout: float | None = None, *, stream: Stream = None) -> Frame:
        """Like receive(), with the frame's stamps and metadata."""
        return self.receive_batch(1, timeout, stream=stream)[0]

    def receive_batch(
        self, most: int, timeout: float | None = None, *, stream: Stream = None
    ) -> list[Frame]:
        """Waits for one frame, and adds those that are ready."""
        if self._jobs:
            self._finish_job(threading.get_ident())
        return [Frame(loan, self._convert) for loan in self._receive(most, timeout, stream)]

    async def receive_async(self, timeout: float | None = None, *, stream: Stream = None) -> Any:
        """Like receive(), but lets other tasks run while it waits."""
        return await self._when_ready(lambda: self.receive(0, stream=stream), timeout)

    def frames(self) -> Iterator[Frame]:
        """Iterates over frames, as the reader itself does over values, until the writer closes."""
        with contextlib.suppress(EndOfStreamError):
            while True:
                yield self._as_job(self.receive_frame())

    def _as_job(self, frame: Frame) -> Frame:
        if frame._loan().is_queued:
            self._jobs[threading.get_ident()] = frame._loan()
        return frame

    def __iter__(self) -> Iterator[Any]:
        with contextlib.suppress(EndOfStreamError):
            while True:
                yield self.receive()

    async def __aiter__(self) -> AsyncIterator[Any]:
        with contextlib.suppress(EndOfStreamError):
            while True:
                yield await self.receive_async()

    def close(self) -> None:
        """Arrays that came from it stay valid."""
        self._finish_job(threading.get_ident())
        self._jobs.clear()
        super().close()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if is_failure(error):
            self._jobs.clear()
        self.close()
