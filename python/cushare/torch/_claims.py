"""Tells a receiver that nobody else has a tensor, which then need not stay in `mapped` memory.

A span that is sent for the first time comes with a claim: a ticket that its sender revokes once it
has dropped every storage of the span, and its GPU has finished with them.
"""

import contextlib
import functools
import weakref

from cushare import Buffer, Error, TicketError, _native
from cushare._buffer import _HOLD_ONLY, _MULTIPLE_USE
from cushare._context import HOST
from cushare._transfer import after_fork, context_at, opening
from cushare.torch import _gpu


@functools.cache
def _subject() -> Buffer:
    """A claim must not hold the tensor's own range, which its receiver would have to release."""
    return Buffer(1, device="host", coherent=True)


class Claim:
    def __init__(self, ordinal: int, keys: set[int]) -> None:
        self.ticket = _native.Ticket(_subject()._handle, _MULTIPLE_USE)
        self._ordinal = ordinal
        self._keys = keys
        """Those of the blocks whose storages are still there."""
        self._streams: set[int] = set()

    def drop(self, key: int, streams: set[int]) -> None:
        self._streams |= streams | {_gpu.current_stream(self._ordinal)}
        self._keys.discard(key)
        if not self._keys:
            _dropped.add(self)
            self.end_if_idle()

    def end_if_idle(self) -> None:
        """A write that is still queued would miss the receiver's copy."""
        with contextlib.suppress(Error):
            if all(context_at(self._ordinal).is_idle(stream) for stream in self._streams):
                self.ticket.revoke()
                _dropped.discard(self)


_dropped = weakref.WeakSet[Claim]()
after_fork(_dropped.clear)
after_fork(_subject.cache_clear)


def end_idle_claims() -> None:
    """A sender's GPU is seldom idle as it drops a tensor, but always is after its next move."""
    with contextlib.suppress(RuntimeError):
        for claim in list(_dropped):
            claim.end_if_idle()


def has_ended(claim: str) -> bool:
    try:
        _native.buffer_open(*opening(HOST, claim, _HOLD_ONLY)).close()
    except Error as error:
        return isinstance(error, TicketError)
    return False
