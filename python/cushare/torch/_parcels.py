"""Parcels: what a message says about one CUDA storage, and how a receiver gets it from that."""

import contextlib
import io
import json
import multiprocessing.util
import pickle
import re
import sys
from types import FrameType
from typing import Any, NamedTuple

from torch import UntypedStorage

from cushare import (
    CapturingError,
    Error,
    NoTransportError,
    PeerLostError,
    TicketError,
    _native,
)
from cushare._buffer import _ALLOW_MAPPED, _HOLD_ONLY, _TICKET_TIMEOUT
from cushare._context import HOST
from cushare.torch import _gpu, _loans, _move
from cushare.torch._blocks import Block, Key, another_handle, known_block, segment_of
from cushare.torch._family import discard_ticket, family, is_first_process
from cushare.torch._loans import Loan, Source
from cushare.torch._routes import Way, current_way
from cushare.torch._spares import SMALL_BYTES, Place, Record, Spare, open_record
from cushare.torch._trial import context_at, new_storage, obstacle, pool_at

MARK = b"cushare.torch:"
"""Starts an encoded parcel."""
_ENCODED = re.compile(re.escape(MARK) + rb"\[.*\]\n")


class Parcel(NamedTuple):
    uuid: str
    nbytes: int
    key: Key | None = None
    """None for a snapshot, or an empty storage."""
    segment: int = 0
    """Names the memory that the block had when it was sent."""
    ticket: str | None = None
    """Keeps the memory until the first receiver has it."""
    anchor: str | None = None
    """For later receivers of the same pickle."""
    spare: Place | None = None
    receipt: str | None = None
    """From a manager, which keeps the spare until the receiver has revoked this."""
    has_warned: bool = False

    def encode(self) -> bytes:
        """Not a pickle, since some programs pass it on from a process that they do not trust."""
        return b"%b%b\n" % (MARK, json.dumps(self).encode())

    @classmethod
    def decode(cls, encoded: bytes) -> "Parcel":
        fields: Any = json.loads(encoded[len(MARK) :].decode())
        return cls._make(tuple(each) if isinstance(each, list) else each for each in fields)


# == Sending ==


def dump(pickler: Any, obj: Any) -> None:
    """ForkingPickler.dump(). It holds no tensor if pickling fails."""
    pickler.cushare_message = None
    try:
        pickle.Pickler.dump(pickler, obj)
    except BaseException:
        if pickler.cushare_message:
            pickler.cushare_message.cancel()
        raise


def dumps(pickler_class: Any, obj: Any, protocol: int | None = None) -> memoryview:
    """ForkingPickler.dumps(). It waits once for all tensors."""
    buffer = io.BytesIO()
    pickler = pickler_class(buffer, protocol)
    pickler.dump(obj)
    pickled = buffer.getbuffer()
    if pickler.cushare_message:
        pickler.cushare_message.dispatch()
    return pickled


class Message:
    """The loans of one pickle. Outside dumps(), each is dispatched as it is made."""

    def __init__(self, *, is_whole: bool) -> None:
        self.way = current_way()
        self._loans: list[Loan] = []
        self._dispatched = 0
        self._is_whole = is_whole

    @classmethod
    def current(cls) -> "Message":
        """Found on the stack, so that a message with no tensor pays nothing."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not dump.__code__:
            frame = frame.f_back
        if frame is None:
            return cls(is_whole=False)
        pickler, caller = frame.f_locals["pickler"], frame.f_back
        if not pickler.cushare_message:
            is_whole = caller is not None and caller.f_code is dumps.__code__
            pickler.cushare_message = cls(is_whole=is_whole)
        found: Message = pickler.cushare_message
        return found

    def add(self, loan: Loan) -> None:
        if loan.route:
            loan.route.has_tensors = True
        self._loans.append(loan)
        if not self._is_whole:
            self.dispatch()

    def dispatch(self) -> None:
        loans, self._dispatched = self._loans[self._dispatched :], len(self._loans)
        try:
            _dispatch(loans, self.way)
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        for loan in self._loans:
            loan.cancel()
        # This wakes the thread, which closes a ledger that was opened for the message.
        _loans.enter([])


def pack(storage: UntypedStorage) -> bytes:
    """An encoded parcel. Nothing that Ctrl-C could interrupt comes after its loan's entry."""
    ordinal, nbytes = _gpu.ordinal_of(storage), storage.nbytes()
    uuid = _gpu.uuid_of(ordinal)
    if not nbytes:
        return Parcel(uuid, 0).encode()
    message = Message.current()
    way = message.way
    if family.copy:
        source = Source(context_at(ordinal), storage.data_ptr(), nbytes, storage)
        snapshot = Spare(nbytes, way.group)
        loan = Loan(source, None, None, is_own=True, spare=snapshot, route=way.route)
        parcel = Parcel(uuid, nbytes, spare=snapshot.place)
    else:
        block = _move.block_for(storage, may_move=not way.is_deferred)
        handle, ticket = block.lend()
        segment = segment_of(ticket.text)
        anchor = None if way.is_read_once else block.anchor(segment)
        # The first process's end is the family's, so its own tensors need no spare.
        spare = Spare(nbytes, way.group) if block.borrowed or not is_first_process() else None
        is_own, place = not block.borrowed, spare.place if spare else None
        loan = Loan(block.source(), handle, ticket, is_own=is_own, spare=spare, route=way.route)
        parcel = Parcel(
            uuid, nbytes, block.key, segment, ticket.text, anchor, place, None, family.has_warned
        )
    encoded = parcel.encode()
    message.add(loan)
    return encoded


def _dispatch(loans: list[Loan], way: Way) -> None:
    """The sender waits for its own work. A receiver that waited for it would hang if it died."""
    for context in {loan.source.context for loan in loans if loan.source}:
        _await_work(context, way)
    urgent = [
        loan
        for loan in loans
        if loan.spare and (loan.spare.nbytes <= SMALL_BYTES or not loan.handle)
    ]
    if urgent:
        _loans.save(urgent)
    for loan in loans:
        if loan.spare:
            loan.spare.offer()
        if not loan.handle:
            loan.source = None
    _loans.enter(loans)


def _await_work(context: _native.Handle, way: Way) -> None:
    if context.device != HOST:
        if way.is_deferred:
            _gpu.await_side_streams(context)
        try:
            _native.finish(context, _gpu.current_stream(context.device))
        except CapturingError:
            _gpu.await_all_streams(context)


# == Receiving ==


def loads(pickled: Any, /, **options: Any) -> Any:
    """ForkingPickler.loads(). If it fails, it frees the tensors that it did not get to."""
    try:
        return pickle.loads(pickled, **options)
    except BaseException:
        with contextlib.suppress(ValueError, TypeError):
            for encoded in _ENCODED.findall(pickled):
                parcel = Parcel.decode(encoded)
                # One with an anchor is in a pickle that the program keeps, and may try again.
                if not parcel.anchor:
                    _discard(parcel)
        raise


def _discard(parcel: Parcel) -> None:
    for ticket in filter(None, (parcel.ticket, parcel.receipt)):
        discard_ticket(ticket)
    if not parcel.receipt and (record := open_record(parcel.spare)):
        record.finish()


def _open_block(parcel: Parcel, ticket: str, ordinal: int) -> Block:
    assert parcel.key
    context = context_at(ordinal)
    block = known_block(parcel.key, ordinal, parcel.segment)
    if block is None:
        handle = _native.buffer_open(context, ticket, True, _ALLOW_MAPPED, 0, _TICKET_TIMEOUT)
        return Block.borrow(handle, parcel.nbytes, parcel.key, parcel.segment)
    block.use_on(_gpu.current_stream(ordinal))
    if ticket is parcel.ticket:
        _native.revoke_ticket(context, ticket, _TICKET_TIMEOUT)
    return block


def _restore(parcel: Parcel, record: Record, ordinal: int) -> UntypedStorage:
    _owner, address = record.read()
    if parcel.key and obstacle(ordinal):
        storage = _move.allocate(ordinal, parcel.nbytes).storage()
    else:
        storage = new_storage(ordinal, parcel.nbytes)
    context, stream = context_at(ordinal), _gpu.current_stream(ordinal)
    _native.copy(context, storage.data_ptr(), address, parcel.nbytes, stream, False)
    _native.finish(context, stream)
    if parcel.key:
        _move.block_for(storage, may_move=True).answer_to(parcel.key)
    return storage


def _lost(parcel: Parcel, cause: Error | None) -> Error:
    if isinstance(cause, TicketError):
        return type(cause)(
            "this pickle's CUDA tensor has been received already, or its queue has gone; a pickle "
            f"opens again only while its sender keeps the tensor ({cause})"
        )
    return PeerLostError(
        f"a CUDA tensor of {parcel.nbytes} bytes was lost: its sender ended before it was "
        "received, and no copy is left. Keep the sender alive until then, or let it exit normally"
    )


def _receive(parcel: Parcel, ordinal: int) -> UntypedStorage:
    failure: Error | None = None
    for ticket in filter(None, (parcel.ticket, parcel.anchor)):
        try:
            return _open_block(parcel, ticket, ordinal).storage()
        except (PeerLostError, TicketError) as error:
            failure = error.with_traceback(None)
    known = known_block(parcel.key, ordinal, parcel.segment) if parcel.key else None
    record = open_record(parcel.spare)
    try:
        if known:
            return known.storage()
        if record:
            return _restore(parcel, record, ordinal)
    except (PeerLostError, TicketError):
        pass
    finally:
        if record and not parcel.receipt:
            record.finish()
    raise _lost(parcel, failure)


def unpack(parcel: Parcel, ordinal: int | None = None) -> UntypedStorage:
    family.has_warned |= parcel.has_warned
    try:
        if ordinal is None:
            ordinal = _gpu.ordinal_with(parcel.uuid)
        if not parcel.nbytes:
            return UntypedStorage(0, device=_gpu.device_at(ordinal))
        return _receive(parcel, ordinal)
    except BaseException as error:
        # The message has been read, so nobody else will open it.
        if parcel.ticket:
            discard_ticket(parcel.ticket)
        if isinstance(error, NoTransportError):
            raise NoTransportError(
                f"{error}. Set CUSHARE_TRANSPORT=mapped in the sender, or send copies with "
                "cushare.torch.install(copy=True)"
            ) from None
        raise
    finally:
        if parcel.receipt:
            discard_ticket(parcel.receipt)


class HeldParcel:
    """A storage in a manager, which passes it on without mapping it."""

    def __init__(self, parcel: Parcel) -> None:
        self._parcel = parcel
        self._handle: _native.Handle | None = None
        if parcel.receipt:
            multiprocessing.util.Finalize(self, discard_ticket, (parcel.receipt,), exitpriority=0)
        elif record := open_record(parcel.spare):
            record.keep()
            multiprocessing.util.Finalize(self, record.finish, exitpriority=0)
        for ticket in filter(None, (parcel.ticket, parcel.anchor)):
            try:
                self._handle = _native.buffer_open(
                    context_at(HOST), ticket, True, _HOLD_ONLY, 0, _TICKET_TIMEOUT
                )
                break
            except (PeerLostError, TicketError):
                continue

    def pass_on(self) -> bytes:
        """Each ticket's loan keeps this object until the receiver is done with the ticket."""
        source, message = Source(context_at(HOST), 0, 0, self), Message.current()

        def lend(handle: _native.Handle) -> str:
            ticket = _native.Ticket(handle, 0)
            message.add(Loan(source, handle, ticket, is_own=False, route=message.way.route))
            return ticket.text

        ticket = receipt = None
        if self._handle and not _native.range_is_orphan(self._handle):
            ticket = lend(another_handle(self._handle, _HOLD_ONLY))
        if self._parcel.spare:
            receipt = lend(_native.pool_range(pool_at(HOST), 1))
        return self._parcel._replace(ticket=ticket, anchor=None, receipt=receipt).encode()
