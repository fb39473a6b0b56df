"""Writers: of a channel, of a work queue, or one of many for a reader."""

import contextlib
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cushare import _native
from cushare._arrays import Arrays, blank
from cushare._context import Device, Stream, Transports, milliseconds, stream_handle, transport_set
from cushare._endpoint import DRAINED, PEER, Connection, Endpoint
from cushare._errors import Error, NotFoundError, PeerLostError, TimedOutError
from cushare._frame import Frame, LostFrame, WritableFrame
from cushare._image import Image, bytes_of, placed, placed_over
from cushare._libraries import Library
from cushare._names import take_name
from cushare._native import Array, Loan
from cushare._structure import Labels, labels_for_image, pack, pack_blanks
from cushare._typing import Self
from cushare._unclosed import Watch, is_failure


def send_copy(
    sender: Endpoint,
    value: Any,
    metadata: bytes,
    stream: Stream,
    timeout: float | None,
    *call: Loan,
) -> None:
    """Sends through a writer; or through a client, and then stores the request in `call`."""
    context = sender.context
    on = stream_handle(stream, context._ordinal)
    arrays, labels, stable = pack(value, metadata, context, on)
    _native.send(sender._handle, arrays, labels, on, timeout, *call)
    if not stable:
        context._handle.synchronize(on)


def lend(library: Library, stream: Stream, acquire: Callable[[], Loan]) -> WritableFrame:
    """Wraps the acquired loan. An exception releases it, or a traceback would keep its slot."""
    loan = None
    try:
        loan = acquire()
        return WritableFrame(loan, library, stream)
    except BaseException:
        if loan:
            loan.release()
        raise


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
    `redeliveries` times if that reader dies or fails with it. `replace` first aborts or closes
    whatever has the name in this process. A reader that has held a send or a drain up for
    `evict_after` seconds, without taking a frame, is evicted.
    """

    _opens = False
    _follows = False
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
        evict_after: float | None = None,
        transports: Transports = None,
        replace: bool = False,
    ) -> None:
        super().__init__(device, arrays)
        self.name = name
        create = functools.partial(
            _native.writer_create,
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
            0 if evict_after is None else max(milliseconds(evict_after, "evict_after"), 1),
            self._follows,
            self._opens,
            self._open_timeout,
        )
        self._handle = create() if self._opens else take_name(self, name, replace, create)
        self._is_queue = queue
        self._watch = Watch(self._handle, name)

    @classmethod
    def open(
        cls, name: str, timeout: float | None = None, *, follow: bool = False, **options: Any
    ) -> Self:
        """Waits for the reader that Reader.create() gave this name, and joins its writers.

        With `follow` it goes on to the next such reader, which gets what the last did not take.
        """
        self = cls.__new__(cls)
        self._opens, self._follows, self._open_timeout = True, bool(follow), timeout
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
        """Copies an array, or a structure that holds arrays, into a frame and publishes it.

        With `image`, the value is that picture: one array, or a list of its planes.
        """
        if image is None:
            send_copy(self, value, metadata, stream, timeout)
            return
        on = stream_handle(stream, self.context._ordinal)
        arrays, _, stable = pack(value, b"", self.context, on)
        # An image's planes are in row order, which a channels-last tensor is not.
        planes = tuple(
            array.to_host() if array.strides != blank(array.shape, array.dtype).strides else array
            for array in arrays
        )
        labels = labels_for_image(bytes_of(placed_over(image, planes)), metadata)
        _native.send(self._handle, planes, labels, on, timeout)
        if not stable:
            self.context._handle.synchronize(on)

    def relay(self, frame: Frame, timeout: float | None = None, *, stream: Stream = None) -> None:
        """Sends a copy of a received frame, with its metadata and its time stamp."""
        if not isinstance(frame, Frame):
            raise TypeError("relay() takes a Frame, from receive_frame(); send() takes a value")
        on = stream_handle(stream, self.context._ordinal)
        _native.relay(self._handle, frame._borrow(), on, timeout)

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
        on = stream_handle(stream, self.context._ordinal)
        if isinstance(shape, Image):
            blanks: tuple[tuple[Array, ...], Labels] = (
                (blank(shape.nbytes, "uint8"),),
                labels_for_image(bytes_of(placed(shape)), metadata),
            )
        else:
            blanks = pack_blanks(shape, dtype, metadata, self.context)
        return lend(
            self._library, stream, lambda: _native.acquire(self._handle, *blanks, on, timeout)
        )

    def flush(self, timeout: float | None = None) -> None:
        """Waits until every published frame is complete, and so would outlive this process."""
        _native.flush(self._handle, timeout)

    def drain(self, timeout: float | None = None) -> None:
        """Waits until every `all` reader has received every published frame, and has released
        them, come back for another or closed. In a queue, each job must be done."""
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
        self._evict(reader)

    def abort(self) -> None:
        """Closes a stream that was cut short: after their backlog, readers get PeerLostError."""
        self._handle.abort()
        self._await_close()

    def _give_way(self) -> None:
        self.abort()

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
