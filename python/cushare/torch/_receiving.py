"""Gets the storages that a manifest describes: the originals if they are there, or else spares."""

import contextlib
import multiprocessing.util
from typing import NamedTuple

import torch
from torch import UntypedStorage

from cushare import Error, NoTransportError, PeerLostError, TicketError, _native
from cushare._buffer import _HOLD_ONLY, _TICKET_TIMEOUT
from cushare._context import HOST
from cushare._transfer import context_at, discard_ticket, opening
from cushare.torch import _gpu, _graphs, _staging
from cushare.torch._blocks import Block, TensorRange, known_block, tables
from cushare.torch._claims import has_ended
from cushare.torch._manifest import Entry, Manifest, Span
from cushare.torch._settings import keeper_context, settings
from cushare.torch._spares import OpenSpare, discard_spare, return_spare
from cushare.torch._trial import new_storage

_GONE = (PeerLostError, TicketError)


def discard(manifest: Manifest) -> None:
    """For a message that has been read, and that nobody else will open."""
    for span in manifest.spans:
        if span.ticket:
            discard_ticket(span.ticket)
    if manifest.spare:
        discard_spare(manifest.spare, manifest.spare_serial)


def _known(entry: Entry, ordinal: int, segment: int) -> UntypedStorage | None:
    block = known_block(entry.key, ordinal, segment) if entry.key else None
    if block and block.range:
        block.range.streams.add(_gpu.current_stream(ordinal))
    return block.storage() if block else tables.restored.get((entry.key or 0, ordinal))


def _copied(ordinal: int, sources: list[tuple[int, int]]) -> list[UntypedStorage]:
    """Storages in PyTorch's own memory, from each address and length. Any stream may use them."""
    storages = [new_storage(ordinal, nbytes) for _, nbytes in sources]
    pieces = [(each.data_ptr(), *source) for each, source in zip(storages, sources, strict=True)]
    context, stream = context_at(ordinal), _gpu.current_stream(ordinal)
    _native.copy(context, pieces, stream, False)
    _native.finish(context, stream)
    return storages


def _open(ticket: str, span: Span, ordinal: int) -> list[UntypedStorage]:
    known = [_known(entry, ordinal, span.segment) for entry in span.entries]
    storages = [storage for storage in known if storage is not None]
    if len(storages) == len(known):
        if ticket is not span.entries[0].reusable_ticket:
            _native.revoke_ticket(context_at(ordinal), ticket, _TICKET_TIMEOUT)
        return storages
    memory = TensorRange(_native.buffer_open(*opening(ordinal, ticket)), span.segment)
    # What nobody else has need not stay in `mapped` memory. But a capture would keep it from moving
    # back there to be sent on.
    if span.claim and not _graphs.may_be_capturing() and has_ended(span.claim):
        with contextlib.suppress(torch.OutOfMemoryError):
            return _copied(
                ordinal, [(memory.address + each.offset, each.nbytes) for each in span.entries]
            )
    memory.is_mapped = span.is_mapped
    memory.note_owner(span.entries[0].key or 0)
    storages = [
        Block(ordinal, memory.address + entry.offset, entry.nbytes, memory, entry.key).storage()
        if storage is None
        else storage
        for entry, storage in zip(span.entries, known, strict=True)
    ]
    if span.is_mapped:
        _staging.enable()
    return storages


def _restore(entry: Entry, spare: OpenSpare, serial: int, ordinal: int) -> UntypedStorage:
    spare.check(serial)
    address = spare.address_of(entry.spare_offset, entry.is_saved_late)
    [storage] = _copied(ordinal, [(address, entry.nbytes)])
    # Another reader of the same pickle may have returned the spare during the copy.
    spare.check(serial)
    if entry.key:
        tables.restored[entry.key, ordinal] = storage
    return storage


def _lost(entry: Entry, cause: Error | None) -> Error:
    if isinstance(cause, TicketError):
        return type(cause)(
            "this pickle's CUDA tensor has been received already, or its queue has gone; a pickle "
            f"opens again only while its sender keeps the tensor ({cause})"
        )
    return PeerLostError(
        f"a CUDA tensor of {entry.nbytes} bytes was lost: its sender ended before it was "
        "received, and no copy is left. Keep the sender alive until then, or let it exit normally"
    )


class _Receiver:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._spares: dict[str, OpenSpare] = {}
        self.has_all_originals = True

    def receive(self, span: Span, ordinal: int) -> list[UntypedStorage]:
        failure = None
        if span.ticket:
            try:
                return _open(span.ticket, span, ordinal)
            except _GONE as error:
                failure = error.with_traceback(None)
        self.has_all_originals = False
        return [self._receive_otherwise(span, entry, ordinal, failure) for entry in span.entries]

    def _receive_otherwise(
        self, span: Span, entry: Entry, ordinal: int, failure: Error | None
    ) -> UntypedStorage:
        if not entry.nbytes:
            return UntypedStorage(0, device=_gpu.device_at(ordinal))
        if ticket := entry.reusable_ticket:
            try:
                segment = _native.ticket_info(ticket)[0]
                alone = span._replace(entries=[entry._replace(offset=0)], segment=segment)
                return _open(ticket, alone, ordinal)[0]
            except _GONE as error:
                failure = error.with_traceback(None)
        if (known := _known(entry, ordinal, span.segment)) is not None:
            return known
        if ticket := self._manifest.spare if span.spare is None else span.spare:
            try:
                spare = self._spares[ticket] = self._spares.get(ticket) or OpenSpare(ticket)
                serial = self._manifest.spare_serial if span.spare is None else 0
                return _restore(entry, spare, serial, ordinal)
            except _GONE:
                pass
        raise _lost(entry, failure)


def receive(manifest: Manifest, ordinal: int | None = None) -> dict[int, UntypedStorage]:
    """The storages by their numbers. `ordinal` overrides the GPU that the sender names."""
    settings.has_warned |= manifest.has_warned
    receiver, storages = _Receiver(manifest), {}
    try:
        for span in manifest.spans:
            where = _gpu.ordinal_with(span.uuid) if ordinal is None else ordinal
            for entry, storage in zip(span.entries, receiver.receive(span, where), strict=True):
                storages[entry.number] = storage
        if manifest.spare and receiver.has_all_originals and manifest.spare_serial:
            return_spare(manifest.spare, manifest.spare_serial)
        elif manifest.spare and receiver.has_all_originals:
            # The sender is alive, and ends the spare's second ticket itself.
            _native.discard_ticket(keeper_context(), manifest.spare)
        elif manifest.spare:
            discard_spare(manifest.spare, manifest.spare_serial)
    except BaseException as error:
        discard(manifest)
        if isinstance(error, NoTransportError):
            raise NoTransportError(
                f"{error}. Set CUSHARE_TRANSPORT=mapped in the sender, or send copies with "
                "cushare.torch.install(copy=True)"
            ) from None
        raise
    return storages


class _HeldMessage:
    """Keeps a message's spare while a manager has any of its storages."""

    def __init__(self, spare: str | None) -> None:
        if spare:
            multiprocessing.util.Finalize(self, discard_spare, (spare,), exitpriority=0)


class HeldStorage(NamedTuple):
    """A storage in a manager, which passes it on without mapping it."""

    message: _HeldMessage
    span: Span
    entry: Entry
    handle: _native.Handle | None


def hold(manifest: Manifest) -> dict[int, HeldStorage]:
    message, storages = _HeldMessage(manifest.spare), {}
    for span in manifest.spans:
        handle = None
        if span.ticket:
            with contextlib.suppress(*_GONE):
                handle = _native.buffer_open(*opening(HOST, span.ticket, _HOLD_ONLY))
        spare = manifest.spare or "" if span.spare is None else span.spare
        for entry in span.entries:
            storages[entry.number] = HeldStorage(message, span._replace(spare=spare), entry, handle)
    return storages
