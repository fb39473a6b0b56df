"""Frames on loan, received or to be filled."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cushare import _native
from cushare._assignments import Assignments
from cushare._context import Stream, stream_handle
from cushare._endpoint import Memory
from cushare._errors import Error, raise_closed
from cushare._image import Image, image_from
from cushare._jobs import current_worker
from cushare._libraries import Library
from cushare._native import Array, Loan
from cushare._stack import forget_locals
from cushare._structure import lone_array, own_metadata, unpack
from cushare._typing import Self


class _Frame(Memory, _native.Block):
    def __init__(self, loan: Loan, library: Library, stream: Stream) -> None:
        self._held: Loan | None = loan
        self._library = library
        self._stream = stream
        self.nbytes = loan.nbytes

    def _loan(self) -> Loan:
        return self._held or raise_closed("frame")

    def _borrow(self) -> Loan:
        return self._loan()

    @property
    def value(self) -> Any:
        """The frame's array, or its structure of arrays."""
        try:
            return self._unpack()
        except BaseException as error:
            forget_locals(error)
            raise

    def _unpack(self) -> Any:
        return unpack(self._borrow(), self._library.borrow, self._library.convert)

    def _array(self) -> Array:
        loan = self._borrow()
        loan.lose_track()
        return lone_array(loan)

    @property
    def image(self) -> Image | None:
        """The picture that it holds, whose planes are its value."""
        data = _native.frame_image(self._loan())
        return image_from(data) if data else None

    def _enter(self) -> Self:
        return self

    if TYPE_CHECKING:

        def __enter__(self) -> Self: ...


class Frame(_Frame):
    """A borrowed, read-only frame. Its slot is free once it and all its arrays are gone."""

    _taker: object = None
    """For a work queue's frame: the thread or task that last read its value."""

    def __init__(self, loan: Loan, library: Library, stream: Stream) -> None:
        super().__init__(loan, library, stream)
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

    def _borrow(self) -> Loan:
        loan = self._held or self._loan()
        if loan.is_queued:
            self._taker = current_worker()
        return loan

    def release(self) -> None:
        """Gives up this object's hold, and tells a queue that the job is done. Arrays keep theirs.

        If it was the last, this raises when what was read cannot be trusted.
        """
        if self._held and self._held.is_queued:
            self._held.acknowledge()
        _native.let_go(self, "_held")

    def _leave(self, error: BaseException | None) -> None:
        if error is None:
            self.release()
        else:
            forget_locals(error)
            self._fail()

    def _fail(self) -> None:
        # A traceback can keep a job's arrays alive, so release it now to have it sent again.
        if self._held and self._held.is_queued:
            self._held.release()
        _native.let_go(self, "_held")


class WritableFrame(_Frame):
    """A frame to fill in place. A `with` block publishes it, or discards it on an exception."""

    _assignments: Assignments | None = None

    def _unpack(self) -> Any:
        self._assignments = self._assignments or Assignments()
        return self._assignments.look(self._borrow(), self._library.borrow, self._library.convert)

    def publish(self, *, stream: Stream = None) -> None:
        """Sends it, after the work queued on it. From then on its arrays raise when used."""
        if self._assignments:
            self._assignments.check()
        self._loan().publish(stream_handle(stream, self._library.ordinal))
        self._end()

    def discard(self) -> None:
        self._loan()
        self._end()

    def _end(self) -> None:
        if self._held:
            self._held.release()
        self._held = self._assignments = None

    def _leave(self, error: BaseException | None) -> None:
        try:
            if error is None and self._held and not self._held.is_over:
                self.publish(stream=self._stream)
        except Error:
            self._end()
            raise
        self._end()


@dataclass(frozen=True)
class LostFrame:
    """A queue's frame whose last reader died or failed with it."""

    sequence: int
    time_ns: int
    peer_pid: int
    redeliveries: int
