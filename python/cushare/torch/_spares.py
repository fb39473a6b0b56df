"""Spares: copies of tensors in flight, for a receiver whose sender has gone.

A message is written before most spares are made, so it names a record in a ledger: a host buffer
that the family's keeper holds. A small tensor's bytes follow its record. A large one's go in an
annex, another such buffer, whose ticket the record then gives.

While the sender lives, these buffers' tickets end with the last spare that uses them. Afterwards
their last receiver ends them.
"""

import struct
import threading
import time
import weakref
from collections.abc import Iterator

from cushare import Buffer, Error, PeerLostError, _native
from cushare.torch._family import after_fork, discard_ticket, lasting_ticket

SMALL_BYTES = 32 << 10
Place = tuple[str, int]
"""A ledger's ticket, and a record's offset."""

_LEDGER_BYTES = 1 << 20
_LEDGER_IDLE_SECONDS = 1
# Well within the life of a ticket at the on-demand keeper.
_LEDGER_OPEN_SECONDS = 60
_PATIENCE_SECONDS = 30

# A ledger starts with one byte that says that its sender has left.
_HAS_LEFT, _FIRST_RECORD = 0, 64
# A record starts with flags, a byte each so that no two processes write the same one.
_IS_SAVED, _IS_TAKEN, _IS_KEPT, _IS_WANTED = range(4)
# Then come its length, the offset in its annex, and the annex's ticket.
_RECORD = struct.Struct("<IQ160s")
_FIELDS, _HEADER_BYTES = 4, 192


class _Memory:
    def __init__(self, buffer: Buffer, ticket: str) -> None:
        self.buffer = buffer
        self.ticket = ticket
        array = _native.buffer_memory(buffer._handle, None).as_bytes()
        self.bytes = memoryview(array)
        self.address = array.address

    @classmethod
    def open(cls, ticket: str) -> "_Memory":
        return cls(Buffer.open_ticket(ticket, device="host"), ticket)


class _Lasting(_Memory):
    """The sender's side of a ledger or annex."""

    def __init__(self, nbytes: int, group: int) -> None:
        buffer = Buffer(nbytes, device="host", coherent=True)
        self.owned_ticket = lasting_ticket(buffer, group)
        super().__init__(buffer, self.owned_ticket.text)
        self.spares = weakref.WeakSet[Spare]()
        self.end = _FIRST_RECORD
        self.made_at = self.used_at = time.monotonic()


# For each group, the ledger that takes new records.
_open: dict[int, _Lasting] = {}
_opened = weakref.WeakValueDictionary[str, _Memory]()
_lock = threading.RLock()


def _forget() -> None:
    global _lock
    _lock = threading.RLock()
    _open.clear()
    _opened.clear()


after_fork(_forget)


class Spare:
    """The sender's side of a record."""

    def __init__(self, nbytes: int, group: int) -> None:
        self.nbytes = nbytes
        self.group = group
        self._annex: _Lasting | None = None
        self._length = _HEADER_BYTES + (-(-nbytes // 64) * 64 if nbytes <= SMALL_BYTES else 0)
        with _lock:
            ledger = _open.get(group)
            if ledger is None or ledger.end + self._length > _LEDGER_BYTES:
                ledger = _open[group] = _Lasting(_LEDGER_BYTES, group)
            self._ledger, self._at = ledger, ledger.end
            _RECORD.pack_into(ledger.bytes, self._at + _FIELDS, self._length, 0, b"")
            # Until it is offered, no receiver must wait for it: its message may never be sent.
            self.drop()
            ledger.end += self._length
            ledger.spares.add(self)
            ledger.used_at = time.monotonic()
        self.place: Place = ledger.ticket, self._at
        self.address = ledger.address + self._at + _HEADER_BYTES if nbytes <= SMALL_BYTES else 0
        """Where its bytes go; 0 until a large one has been given room."""

    def _flag(self, flag: int) -> bool:
        return bool(self._ledger.bytes[self._at + flag])

    is_saved = property(lambda self: self._flag(_IS_SAVED))
    is_taken = property(lambda self: self._flag(_IS_TAKEN))
    is_kept = property(lambda self: self._flag(_IS_KEPT))
    is_wanted = property(lambda self: self._flag(_IS_WANTED))

    def mark_saved(self) -> None:
        self._ledger.bytes[self._at + _IS_SAVED] = 1

    def offer(self) -> None:
        self._ledger.bytes[self._at + _IS_TAKEN] = 0

    def drop(self) -> None:
        self._ledger.bytes[self._at + _IS_TAKEN] = 1

    def leave(self) -> None:
        """Tells the receivers that the tidying is theirs."""
        self._ledger.bytes[_HAS_LEFT] = 1

    def detach(self) -> None:
        """Lets its buffers outlast this process."""
        for memory in filter(None, (self._ledger, self._annex)):
            memory.owned_ticket.detach()


def make_room(spares: list[Spare]) -> None:
    """The large ones of one ledger share an annex, to spare the keeper's descriptors."""
    by_ledger: dict[_Lasting, list[Spare]] = {}
    for spare in spares:
        if not spare.address:
            by_ledger.setdefault(spare._ledger, []).append(spare)
    for ledger, together in by_ledger.items():
        annex = _Lasting(sum(spare.nbytes for spare in together), together[0].group)
        offset = 0
        for spare in together:
            fields = spare._length, offset, annex.ticket.encode()
            _RECORD.pack_into(ledger.bytes, spare._at + _FIELDS, *fields)
            spare._annex, spare.address = annex, annex.address + offset
            offset += spare.nbytes


def close_ledgers(*, only_idle: bool) -> bool:
    """Returns whether any is left open."""
    now = time.monotonic()
    with _lock:
        for group, ledger in list(_open.items()):
            # The set's length also counts a spare whose removal was interrupted.
            is_idle = now - ledger.used_at > _LEDGER_IDLE_SECONDS and not any(ledger.spares)
            if is_idle or not only_idle or now - ledger.made_at > _LEDGER_OPEN_SECONDS:
                del _open[group]
        return bool(_open)


class Record:
    """A receiver's side of a record."""

    def __init__(self, place: Place) -> None:
        # A manager may keep thousands of records of one ledger.
        self._ledger = _opened.get(place[0]) or _Memory.open(place[0])
        _opened[place[0]] = self._ledger
        self._at = place[1]

    def _annex_of(self, at: int) -> tuple[int, str]:
        _, offset, ticket = _RECORD.unpack_from(self._ledger.bytes, at + _FIELDS)
        return offset, ticket.rstrip(b"\0").decode()

    def _has_sender_left(self) -> bool:
        connection = self._ledger.buffer.connection
        return bool(self._ledger.bytes[_HAS_LEFT]) or connection.peer_status != "CUSHARE_OK"

    def keep(self) -> None:
        """Tells the sender that opening the original does not end the need for this."""
        self._ledger.bytes[self._at + _IS_KEPT] = 1

    def read(self) -> tuple[object, int]:
        """The bytes' owner and address. A sender that still lives saves them when asked."""
        flags = self._ledger.bytes[self._at :]
        flags[_IS_WANTED] = 1
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (flags[_IS_SAVED] or flags[_IS_TAKEN] or self._has_sender_left()):
            if time.monotonic() > deadline:
                break
            time.sleep(0.005)
        if flags[_IS_TAKEN] or not flags[_IS_SAVED]:
            raise PeerLostError("no copy of it is left")
        offset, ticket = self._annex_of(self._at)
        if ticket:
            annex = _Memory.open(ticket)
            return annex, annex.address + offset
        return self._ledger, self._ledger.address + self._at + _HEADER_BYTES

    def _offsets(self) -> Iterator[int]:
        at = _FIRST_RECORD
        while at + _HEADER_BYTES <= _LEDGER_BYTES:
            length = _RECORD.unpack_from(self._ledger.bytes, at + _FIELDS)[0]
            if not length:
                return
            yield at
            at += length

    def finish(self) -> None:
        """Of receivers that finish at once, at least one sees that all are done."""
        self._ledger.bytes[self._at + _IS_TAKEN] = 1
        if self._has_sender_left():
            needed = [at for at in self._offsets() if not self._ledger.bytes[at + _IS_TAKEN]]
            _, annex = self._annex_of(self._at)
            if annex and all(self._annex_of(at)[1] != annex for at in needed):
                discard_ticket(annex)
            if not needed:
                discard_ticket(self._ledger.ticket)


def open_record(place: Place | None) -> Record | None:
    """None if there is none, or it has been freed."""
    try:
        return Record(place) if place else None
    except Error:
        return None
