"""Slots: the ranges of a worker's pool that carry its tensors, batch after batch.

The loader opens each slot once, so that it stays mapped and pinned, and sends its number back when
the batch has left it. A ticket for each batch would cost a round trip, and after a slow step the
pinning too.
"""

import bisect
import collections
import itertools
import os
import sys
import threading
import weakref

import torch

from cushare import NoTransportError, _native
from cushare._context import HOST
from cushare._transfer import Range, context_at, discard_ticket

_SMALLEST_BYTES = 64 << 10
# A free slot is retired after this many of its worker's batches, or after the second number if a
# batch needed a new one. Pinning a slot again would hold up the loader.
_IDLE_BATCHES, _OUTGROWN_BATCHES = 256, 8
# A GPU pins a slot's whole segment, so a large slot gets one with nothing to spare.
_OWN_SEGMENT_BYTES = 16 << 20

Changes = tuple[list[tuple[int, str]], list[int]]
"""A worker's new slots, each with its ticket, and the numbers of those that it has retired."""
Returns = list[tuple[int, bool]]
"""The slots that the loader is done with, and whether each may be used again."""

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if sys.platform != "win32":
    os.register_at_fork(before=_count_fork)


class Lease:
    """One use of a slot, which ends when this is dropped."""

    def __init__(self, number: int, memory: Range) -> None:
        self.number = number
        self.memory = memory

    def storage(self, nbytes: int) -> torch.UntypedStorage:
        """For a slot on the host. A forked child shares it, as it does PyTorch's batches."""
        loan = _native.buffer_memory(self.memory.handle, 0)
        loan.keep_across_fork()
        array = _native.wrap((self, loan), self.memory.address, HOST, "uint8", (nbytes,))
        return torch.frombuffer(array, dtype=torch.uint8).untyped_storage()


class _Leases:
    """Notes the leases that end. A __del__() would swallow a Ctrl-C that came during it."""

    def __init__(self) -> None:
        self._open: dict[weakref.ref[Lease], tuple[int, int]] = {}
        self._ended = collections.deque[weakref.ref[Lease]]()

    def begin(self, number: int, memory: Range) -> Lease:
        lease = Lease(number, memory)
        self._open[weakref.ref(lease, self._ended.append)] = number, _forks
        return lease

    def take_ended(self) -> Returns:
        """A child that was forked meanwhile may still have a tensor on the slot."""
        ended = [self._open.pop(self._ended.popleft()) for _ in range(len(self._ended))]
        return [(number, forks == _forks) for number, forks in ended]


def _with_headroom(nbytes: int) -> int:
    """Up to an eighth more, so that batches of varying sizes fit each other's slots."""
    step = max(1 << nbytes.bit_length() >> 4, _SMALLEST_BYTES)
    return (nbytes // step + 1) * step


class WorkerSlots:
    """The worker's side. The dataset's own threads may collate too, hence the lock."""

    def __init__(self) -> None:
        self.gpu_uuid = ""
        """The loader's GPU, if it has one."""
        self._numbers = itertools.count()
        self._slots: dict[int, tuple[int, int, Range]] = {}
        """Each one's ordinal, length and memory."""
        self._free: list[tuple[int, int, int, int]] = []
        """Sorted by ordinal and length, and then by the latest use. The number comes last."""
        self._leases = _Leases()
        self._lent: dict[int, Lease] = {}
        self._known: set[int] = set()
        """Those that the loader has a ticket for."""
        self._retired: list[int] = []
        self._batches = 0
        self._lock = threading.Lock()

    def take(self, ordinal: int, nbytes: int) -> Lease:
        with self._lock:
            for number, _ in self._leases.take_ended():
                if number in self._slots:
                    bisect.insort(self._free, (*self._slots[number][:2], -self._batches, number))
            at = bisect.bisect_left(self._free, (ordinal, nbytes))
            if at < bisect.bisect_left(self._free, (ordinal, 4 * _with_headroom(nbytes))):
                number = self._free.pop(at)[-1]
            else:
                # The new slot replaces the largest one that is too small, if that is of its kind.
                if at and self._free[at - 1] > (ordinal, nbytes // 2):
                    self._retire(self._free.pop(at - 1)[-1])
                self._retire_idle(_OUTGROWN_BATCHES)
                number, length = next(self._numbers), _with_headroom(nbytes)
                self._slots[number] = ordinal, length, self._allocate(ordinal, length)
            return self._leases.begin(number, self._slots[number][2])

    def _allocate(self, ordinal: int, nbytes: int) -> Range:
        if self.gpu_uuid and ordinal == HOST and nbytes >= _OWN_SEGMENT_BYTES:
            return Range(_native.pool_range(_native.pool_create(context_at(HOST), 0, 0, 0), nbytes))
        return Range.allocate(ordinal, nbytes)

    def _retire_idle(self, batches: int) -> None:
        for idle in [each for each in self._free if self._batches + each[2] > batches]:
            self._free.remove(idle)
            self._retire(idle[-1])

    def _retire(self, number: int) -> None:
        self._slots.pop(number)[2].close()
        if number in self._known:
            self._known.remove(number)
            self._retired.append(number)

    def lend(self, leases: list[Lease]) -> Changes:
        """Keeps a batch's slots until they come back."""
        with self._lock:
            new = []
            for lease in leases:
                if lease.number not in self._known:
                    ticket = _native.Ticket(lease.memory.handle, 0)
                    ticket.detach()
                    new.append((lease.number, ticket.text))
            self._known.update(lease.number for lease in leases)
            self._lent.update((lease.number, lease) for lease in leases)
            self._batches += 1
            self._retire_idle(_IDLE_BATCHES)
            retired, self._retired = self._retired, []
            return new, retired

    def take_back(self, returns: Returns) -> None:
        with self._lock:
            for number, is_reusable in returns:
                if not is_reusable:
                    self._retire(number)
                del self._lent[number]


class LoaderSlots:
    """The loader's side of one worker's slots."""

    def __init__(self) -> None:
        self._tickets: dict[int, str] = {}
        self._opened: dict[int, Range] = {}
        self._leases = _Leases()
        self._returns: Returns = []

    def apply(self, changes: Changes) -> None:
        new, retired = changes
        self._tickets.update(new)
        for number in retired:
            if ticket := self._tickets.pop(number, None):
                discard_ticket(ticket)
            elif memory := self._opened.pop(number, None):
                memory.close()

    def open(self, number: int, ordinal: int) -> Range:
        """On a GPU the slot is pinned. Where that fails, it is opened on the host."""
        if number not in self._opened:
            try:
                memory = Range.open(ordinal, self._tickets[number])
            except NoTransportError:
                memory = Range.open(HOST, self._tickets[number])
            self._opened[number] = memory
            del self._tickets[number]
        return self._opened[number]

    def lease(self, number: int) -> Lease:
        return self._leases.begin(number, self.open(number, HOST))

    def give_back(self, numbers: set[int]) -> None:
        self._returns += [(number, True) for number in numbers]

    def take_returns(self) -> Returns:
        returns, self._returns = self._returns, []
        return returns + self._leases.take_ended()

    def close(self) -> None:
        """Tensors on the slots stay valid."""
        while self._opened:
            self._opened.popitem()[1].close()
