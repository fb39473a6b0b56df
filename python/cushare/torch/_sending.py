"""Sends the CUDA storages of one pickle, with one ticket for each allocation that they are in."""

import weakref

from torch import UntypedStorage

from cushare import CapturingError, InvalidArgumentError, _native
from cushare._buffer import _MULTIPLE_USE
from cushare._context import HOST
from cushare._transfer import InFlight, context_at, outbox
from cushare.torch import _gpu, _move
from cushare.torch._blocks import Block, tables
from cushare.torch._claims import Claim
from cushare.torch._manifest import Entry, Manifest, Span
from cushare.torch._pipes import Destination, current_destination
from cushare.torch._receiving import HeldStorage
from cushare.torch._settings import discard_group, is_first_process, settings
from cushare.torch._spares import Contents, Spare, spare_for
from cushare.torch._trial import export, is_over_bus

_Member = tuple[int, int, Block]
"""A storage's address, number and block."""


def free_group(group: int) -> None:
    """Frees what was sent into a pipe that nobody can read any more."""
    for entry in list(outbox.entries):
        if entry.group == group:
            entry.revoke()
    discard_group(group)


def _segment_of(ticket: _native.Ticket) -> int:
    return _native.ticket_info(ticket.text)[0]


def _reusable_ticket(block: Block) -> str:
    with tables.lock:
        known, memory = block.reusable_ticket, block.range
        if memory and memory.segment is not None:
            part = block.address - memory.address, block.nbytes
            ticket = known or _native.Ticket(memory.handle, _MULTIPLE_USE, 0, None, 0, None, *part)
        else:
            handle = export(block.ordinal, block.address, block.nbytes)
            ticket = _native.Ticket(handle, _MULTIPLE_USE)
            # The owner may have put new memory at the block's address.
            if known and _segment_of(known) == _segment_of(ticket):
                return known.text
            outbox.add([InFlight(handle, None, (memory, block.replaced))])
        block.reusable_ticket = ticket
        return ticket.text


def _await_work(ordinal: int, destination: Destination) -> None:
    """The sender waits for its own work. A receiver that waited for it would hang if it died."""
    if ordinal != HOST:
        context = context_at(ordinal)
        if destination.is_deferred:
            _gpu.await_side_streams(context)
        try:
            _native.finish(context, _gpu.current_stream(ordinal))
        except CapturingError:
            _gpu.await_all_streams(context)


class Message:
    """Gathers storages while they are pickled. finish() then gives their manifest."""

    def __init__(self, *, saves_own: bool = True) -> None:
        """Without `saves_own`, this process's own storages get no spare."""
        self.destination = current_destination()
        self._saves_own = saves_own
        self._storages: list[UntypedStorage | HeldStorage] = []
        self._numbers: dict[int, int] = {}
        """By each storage's id(), so that it is sent once for all its views."""
        self._exported: _move.Exported = {}
        self._neighbours: dict[object, list[_Member]] = {}
        self._spans: list[Span] = []
        self._ordinals: set[int] = set()
        self._own: list[InFlight] = []
        self._passed_on: list[InFlight] = []
        self._contents = Contents()
        self._spare: Spare | None = None

    def add(self, storage: UntypedStorage | HeldStorage) -> int:
        """Gives the storage's number."""
        if id(storage) in self._numbers:
            return self._numbers[id(storage)]
        number = self._numbers[id(storage)] = len(self._storages)
        self._storages.append(storage)
        if isinstance(storage, HeldStorage):
            self._add_held(number, storage)
        elif settings.copy or not storage.nbytes():
            self._add_snapshot(number, storage)
        else:
            block = _move.block_for(storage, self._exported, not self.destination.is_deferred)
            with tables.lock:
                block.sends += 1
            members = self._neighbours.setdefault(block.range or block.allocation or block, [])
            members.append((block.address, number, block))
        return number

    def _add_snapshot(self, number: int, storage: UntypedStorage) -> None:
        ordinal, nbytes, offset = _gpu.ordinal_of(storage), storage.nbytes(), 0
        if nbytes:
            self._ordinals.add(ordinal)
            offset, _ = self._contents.add(None, ordinal, storage.data_ptr(), nbytes)
        self._spans.append(
            Span(_gpu.uuid_of(ordinal), [Entry(number, nbytes, spare_offset=offset)])
        )

    def _add_held(self, number: int, held: HeldStorage) -> None:
        handle = held.handle
        is_there = handle and not _native.range_owner_is_gone(handle)
        ticket = _native.Ticket(handle, 0) if handle and is_there else None
        self._passed_on.append(InFlight(handle or context_at(HOST), ticket, held))
        entry = held.entry._replace(number=number, reusable_ticket=None)
        self._spans.append(
            held.span._replace(entries=[entry], ticket=ticket and ticket.text, claim=None)
        )

    def _export(self, members: list[_Member]) -> _native.Handle:
        start, _, first = members[0]
        # A lone storage that is new has just been exported, to see whether it can be.
        sample = self._exported.get(first.allocation or 0) if len(members) == 1 else None
        if sample and _native.range_address(sample) == start:
            return sample
        end = max(address + block.nbytes for address, _, block in members)
        return export(first.ordinal, start, end - start)

    def _claim(self, members: list[_Member]) -> Claim | None:
        """Only for storages that this process has moved, and that one receiver alone can get."""
        blocks = [block for _, _, block in members]
        memory = blocks[0].range
        is_own = memory and memory.segment is None
        if not (is_own and self.destination.is_read_once) or any(each.sends > 1 for each in blocks):
            return None
        claim = Claim(blocks[0].ordinal, {block.key for block in blocks})
        for block in blocks:
            block.claim = weakref.ref(claim)
        return claim

    def _add_span(self, members: list[_Member]) -> None:
        first = members[0][2]
        ordinal, memory = first.ordinal, first.range
        if memory and memory.segment is not None:
            start, handle, spans = memory.address, memory.handle, self._passed_on
        else:
            start, spans = first.address, self._own
            try:
                handle = self._export(members)
            except InvalidArgumentError:
                # PyTorch has unmapped some of the memory between them.
                if len(members) == 1:
                    raise
                for member in members:
                    self._add_span([member])
                return
        ticket = _native.Ticket(handle, 0)
        is_mapped = memory.is_mapped if memory else is_over_bus(ordinal)
        claim = self._claim(members) if is_mapped else None
        span = InFlight(handle, ticket, (members, claim), self.destination.group)
        spans.append(span)
        # The first process ends last, so its own tensors need no spare.
        has_spare = spans is self._passed_on or (self._saves_own and not is_first_process())
        entries = []
        for address, number, block in members:
            reusable = None if self.destination.is_read_once else _reusable_ticket(block)
            saved = self._contents.add(span, ordinal, address, block.nbytes) if has_spare else ()
            entries.append(
                Entry(number, block.nbytes, block.key, address - start, reusable, *saved)
            )
        self._ordinals.add(ordinal)
        uuid, segment = _gpu.uuid_of(ordinal), _native.buffer_info(handle)[0]
        spare, claimed = None if has_spare else "", claim.ticket.text if claim else None
        self._spans.append(Span(uuid, entries, ticket.text, segment, spare, is_mapped, claimed))

    def finish(self) -> bytes:
        for members in self._neighbours.values():
            self._add_span(sorted(members))
        for ordinal in self._ordinals:
            _await_work(ordinal, self.destination)
        contents = self._contents
        if contents.early or contents.late or self._passed_on:
            self._spare = spare_for(contents, self._own, self._passed_on, self.destination)
        if not self.destination.is_deferred:
            outbox.release_newest()
        outbox.add(self._entries())
        spare, serial = (self._spare.text, self._spare.serial) if self._spare else (None, 0)
        return Manifest(
            self._spans, spare, self.destination.is_read_once, settings.has_warned, serial
        ).encode()

    def _entries(self) -> list[InFlight]:
        return [*self._own, self._spare] if self._spare else self._own

    def holds(self) -> list[InFlight]:
        """All that keeps memory for the message's receiver."""
        return [*self._entries(), *self._passed_on]

    def cancel(self) -> None:
        """For a message that will not be sent."""
        for entry in self.holds():
            entry.revoke()
        outbox.add(self._entries())
