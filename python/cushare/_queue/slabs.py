"""Where items' bytes wait: cells of slabs, which the queue's keeper holds.

A slab is a coherent buffer of equal cells, with a host buffer of one flag for each. Its producer
sets a flag, and the consumer that has copied the cell out clears it. The producer ends an idle
slab's tickets; after it has gone, the last consumer does.
"""

import contextlib
import sys
import threading
import time
from dataclasses import dataclass

from cushare import _native
from cushare._buffer import Buffer, revoke_ticket, ticket_info
from cushare._context import HOST, Context, context_for
from cushare._errors import Error

_SMALLEST_CELL = 4 << 10
_FIRST_SLAB_BYTES = 2 << 20
_MOST_SLAB_BYTES = 1 << 30
_IDLE_SECONDS = 1.0
# Memory on `ipc` would die with its producer.
_LASTING_TRANSPORTS = "vmm,mapped"
# The first flag says that the producer has left.
_HAS_LEFT, _FIRST_CELL = 0, 1

Place = tuple[str, str, int, int]
"""A slab's ticket, its flags' ticket, a cell's flag, and the cell's offset."""


class _Slab:
    def __init__(self, data: Buffer, flags: Buffer, tickets: tuple[str, str]) -> None:
        self.context = data.context
        self.tickets = tickets
        self.used_at = time.monotonic()
        self._flags_buffer = flags
        self._memory = _native.buffer_memory(data._handle, None).as_bytes()
        self.address = self._memory.address
        self.flags = memoryview(_native.buffer_memory(flags._handle, None).as_bytes())
        self.count = len(self.flags) - _FIRST_CELL

    def is_empty(self) -> bool:
        return 1 not in bytes(self.flags[_FIRST_CELL:])

    def is_abandoned(self) -> bool:
        connection = self._flags_buffer.connection
        return bool(self.flags[_HAS_LEFT]) or connection.peer_status != "CUSHARE_OK"

    def end(self) -> None:
        for ticket in self.tickets:
            with contextlib.suppress(Error):
                revoke_ticket(ticket, 0)


@dataclass
class Cell:
    slab: _Slab
    flag: int
    offset: int
    is_held: bool = True

    @property
    def context(self) -> Context:
        return self.slab.context

    @property
    def address(self) -> int:
        return self.slab.address + self.offset

    @property
    def place(self) -> Place:
        return (*self.slab.tickets, self.flag, self.offset)

    def free(self) -> None:
        self.slab.used_at = time.monotonic()
        # A second call must not free what the producer has put there since.
        if self.is_held:
            self.is_held = False
            self.slab.flags[self.flag] = 0


def _context_of(ticket: str) -> Context:
    details = ticket_info(ticket)
    if not details.device_uuid:
        return context_for("host")
    # A ticket's GPU has an ordinal here only once CUDA is initialised.
    default = context_for("cuda") if details.device is None else None
    ordinal = ticket_info(ticket).device if default else details.device
    return default if default and ordinal is None else context_for(ordinal)


class Slabs:
    """One process's slabs of one queue: those that it made, and those that it has open."""

    def __init__(self, keeper: str) -> None:
        self._keeper = keeper
        self._made: dict[tuple[int, int], list[_Slab]] = {}
        self._opened: dict[str, _Slab] = {}
        self._lock = threading.Lock()
        self._is_tidying = False

    def _make(self, ordinal: int, cell_bytes: int, cells_so_far: int) -> _Slab:
        count = max(cells_so_far, _FIRST_SLAB_BYTES // cell_bytes)
        count = max(min(count, _MOST_SLAB_BYTES // cell_bytes), 1)
        is_host = ordinal == HOST
        data = Buffer(
            count * cell_bytes,
            coherent=True,
            device="host" if is_host else ordinal,
            transports=None if is_host else _LASTING_TRANSPORTS,
            allow_mapped=True,
        )
        flags = Buffer(_FIRST_CELL + count, coherent=True, device="host")
        first, second = (
            buffer.ticket(durable=True, multiple_use=True, keeper=self._keeper)
            for buffer in (data, flags)
        )
        return _Slab(data, flags, (first, second))

    def allocate(self, ordinal: int, nbytes: int, cells: dict[int, Cell]) -> Cell:
        """It is in `cells` from the moment that it is taken, so that no signal can lose it."""
        # Sizes have three significant bits, so under a quarter of a cell is wasted.
        step = max(1 << max(nbytes.bit_length() - 3, 0), _SMALLEST_CELL)
        cell_bytes = max(-(-nbytes // step), 1) * step
        with self._lock:
            slabs = self._made.setdefault((ordinal, cell_bytes), [])
            for slab in slabs:
                if (flag := bytes(slab.flags).find(0, _FIRST_CELL)) > 0:
                    break
            else:
                slab = self._make(ordinal, cell_bytes, sum(slab.count for slab in slabs))
                flag = _FIRST_CELL
                slabs.append(slab)
            self._tidy_later()
            slab.used_at = time.monotonic()
            cells[ordinal] = Cell(slab, flag, (flag - _FIRST_CELL) * cell_bytes)
            slab.flags[flag] = 1
        return cells[ordinal]

    def open(self, place: Place) -> Cell:
        ticket, flags_ticket, flag, offset = place
        slab = self._opened.get(ticket)
        if slab is None:
            slab = _Slab(
                Buffer.open_ticket(ticket, device=_context_of(ticket), allow_mapped=True),
                Buffer.open_ticket(flags_ticket, device="host"),
                (ticket, flags_ticket),
            )
        slab.used_at = time.monotonic()
        if ticket not in self._opened:
            with self._lock:
                self._opened[ticket] = slab
                self._tidy_later()
        return Cell(slab, flag, offset)

    @staticmethod
    def free_unopened(place: Place) -> None:
        """For an item that could not be unpickled."""
        with contextlib.suppress(Error), Buffer.open_ticket(place[1], device="host") as flags:
            memoryview(flags)[place[2]] = 0

    def _tidy_later(self) -> None:
        if not self._is_tidying and not sys.is_finalizing():
            # No thread starts while Python shuts down, and leave() tidies then.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._keep_tidy, name="cushare.Queue", daemon=True).start()
                self._is_tidying = True

    def _keep_tidy(self) -> None:
        while True:
            time.sleep(_IDLE_SECONDS / 2)
            if not self._tidy(time.monotonic() - _IDLE_SECONDS):
                return

    def _tidy(self, used_before: float) -> bool:
        """Returns whether any slab is left."""
        with self._lock:
            spent = []
            for key, slabs in list(self._made.items()):
                idle = [slab for slab in slabs if slab.used_at <= used_before and slab.is_empty()]
                spent += idle
                slabs[:] = [slab for slab in slabs if slab not in idle]
                if not slabs:
                    del self._made[key]
            for ticket, slab in list(self._opened.items()):
                if slab.used_at <= used_before:
                    del self._opened[ticket]
                    spent += [slab] if slab.is_abandoned() and slab.is_empty() else []
            self._is_tidying = has_slabs = bool(self._made or self._opened)
        for slab in spent:
            slab.end()
        return has_slabs

    def leave(self) -> None:
        """Ends what is empty, and leaves the rest to the consumers."""
        with self._lock:
            for slabs in self._made.values():
                for slab in slabs:
                    slab.flags[_HAS_LEFT] = 1
        self._tidy(time.monotonic())
        with self._lock:
            self._made.clear()
