"""Frames on loan, received or to be filled."""

from dataclasses import dataclass
from typing import Any

from cushare import _native
from cushare._arrays import Convert
from cushare._context import Stream, stream_handle
from cushare._endpoint import Memory
from cushare._errors import raise_closed, raising_failed_releases
from cushare._image import Image, image_from
from cushare._native import Loan
from cushare._structure import own_metadata, unpack
from cushare._typing import Self


class _Frame(Memory):
    def __init__(self, loan: Loan, convert: Convert) -> None:
        self._held: Loan | None = loan
        self._convert = convert
        self.nbytes = loan.nbytes

    def _loan(self) -> Loan:
        return self._held or raise_closed("frame")

    @property
    def value(self) -> Any:
        """The frame's array, or its structure of arrays."""
        return unpack(self._loan(), self._convert)

    @property
    def image(self) -> Image | None:
        """The picture that it holds, whose planes are its value."""
        data = _native.frame_image(self._loan())
        return image_from(data) if data else None

    def __enter__(self) -> Self:
        return self


class Frame(_Frame):
    """A received frame, read-only. Its slot is free once it and all its arrays are gone."""

    def __init__(self, loan: Loan, convert: Convert) -> None:
        super().__init__(loan, convert)
        (
            self.sequence,
            self.time_ns,
            self.epoch,
            self.dropped,
            _,
            self.peer_pid,
            self.redeliveries,
        ) = loan.stamps()
        self.metadata = own_metadata(loan)

    def release(self) -> None:
        """Gives up this object's hold, and tells a queue that the job is done. Arrays keep theirs.

        If it was the last, this raises when what was read cannot be trusted.
        """
        if self._held and self._held.is_queued:
            self._held.acknowledge()
        self._let_go()

    def _let_go(self) -> None:
        with raising_failed_releases():
            self._held = None

    def __exit__(self, kind: object, *rest: object) -> None:
        if kind is None:
            self.release()
        else:
            self._let_go()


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
class LostFrame:
    """A queue's frame whose last reader died or failed with it."""

    sequence: int
    time_ns: int
    peer_pid: int
    redeliveries: int
