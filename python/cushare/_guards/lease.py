"""What the guarded arrays of one frame, or of one block of a buffer, have in common."""

import weakref
from collections.abc import Callable
from typing import Any

from cushare._errors import CapturingError
from cushare._native import Loan

READ_ONLY = (
    "this array is borrowed, and others may be reading its memory; change a copy of it, "
    "or pass writable=True to the reader or to Buffer.open()"
)
_FIRST_PRUNING = 64


class Lease:
    """With `expires`, the memory is given back by end(), and not with its last array."""

    is_over = False
    last_stream: int | None = None

    def __init__(self, loan: Loan, stream_is_named: bool, expires: bool) -> None:
        self.loan = loan
        self.read_only = loan.read_only
        self.expires = expires
        self._stream_is_named = stream_is_named
        self._to_expire: list[tuple[Callable[[Any], None], weakref.ref[Any]]] = []
        self._prune_at = _FIRST_PRUNING
        loan.keep_across_fork()

    def use_on(self, stream: int) -> None:
        try:
            self.loan.use_on(stream)
        except CapturingError:
            # The graph can be replayed on any stream.
            self.lose_track()
        self.last_stream = stream

    def lose_track(self) -> None:
        """Work that no guard sees may use the memory, so the release must follow every stream."""
        if not self._stream_is_named:
            self.loan.forget_streams()

    def at_end(self, expire: Callable[[Any], None], array: Any) -> None:
        # A weak collection would run callbacks, in which Python drops a Ctrl-C.
        if len(self._to_expire) >= self._prune_at:
            self._to_expire = [entry for entry in self._to_expire if entry[1]() is not None]
            self._prune_at = max(2 * len(self._to_expire), _FIRST_PRUNING)
        self._to_expire.append((expire, weakref.ref(array)))

    def end(self) -> None:
        self.is_over = True
        while self._to_expire:
            expire, reference = self._to_expire[-1]
            if (array := reference()) is not None:
                expire(array)
            self._to_expire.pop()
