"""The storage methods that make, open and release a CUDA handle, for programs that call them.

PyTorch describes a shared storage in eight fields, which programs carry in any way that they like.
Here both the handle and the reference counter's handle are the manifest of a message.
"""

import weakref
from typing import Any

import torch
from torch import UntypedStorage

from cushare import InvalidArgumentError
from cushare._transfer import InFlight, outbox
from cushare.torch import _gpu, _internals, _receiving
from cushare.torch._blocks import Block, block_of
from cushare.torch._manifest import MARK, Manifest
from cushare.torch._sending import Message
from cushare.torch._settings import settings

# The sender has waited for its own stream, so the receiver has no event to wait for.
_NO_EVENT = bytes(64), False
# With more messages than this in flight, a storage's new fields end the hold of its previous ones.
_MOST_IN_FLIGHT = 4096

_newest_holds = weakref.WeakKeyDictionary[Block, list[weakref.ref[InFlight]]]()


def _limit_holds(block: Block, message: Message) -> None:
    """A program that shares a tensor at every step, and never opens it, would run out of tickets.

    The previous fields still open, for as long as the new ones or anyone else holds the tensor.
    """
    previous = _newest_holds.get(block, [])
    _newest_holds[block] = [weakref.ref(hold) for hold in message.holds()]
    if len(outbox.entries) > _MOST_IN_FLIGHT:
        for reference in previous:
            if hold := reference():
                hold.revoke()


def send(storage: UntypedStorage, message: Message) -> tuple[Any, ...]:
    """Gives the fields, in the order and with the types of PyTorch's _share_cuda_()."""
    try:
        message.add(storage)
        manifest = message.finish()
        opens_again = not (message.destination.is_read_once or settings.copy)
        if opens_again and (block := block_of(storage)):
            _limit_holds(block, message)
        return _gpu.ordinal_of(storage), manifest, storage.nbytes(), 0, manifest, 0, *_NO_EVENT
    except BaseException:
        message.cancel()
        raise


def _share(storage: UntypedStorage) -> tuple[Any, ...]:
    if not storage.nbytes():
        return _gpu.ordinal_of(storage), None, 0, 0, None, 0, None, None
    # Fields may never be opened, and a spare would then stay for good after this process has gone.
    message = Message(saves_own=False)
    # Even fields that are made while a queue pickles may be kept, and opened again.
    message.destination = message.destination._replace(is_read_once=False)
    return send(storage, message)


def open_storage(device: int, handle: bytes, nbytes: int, offset: int, *_: Any) -> UntypedStorage:
    """A program may have changed the size and the offset, to open only a part."""
    torch.cuda.init()
    storage = _receiving.receive(Manifest.decode(bytes(handle)), device)[0]
    if not 0 <= offset <= offset + nbytes <= storage.nbytes():
        raise InvalidArgumentError(
            f"{nbytes} bytes at offset {offset} do not lie in the shared storage, which has "
            f"{storage.nbytes()}; pass the size and the offset that came with the handle"
        )
    return storage if nbytes == storage.nbytes() else storage[offset : offset + nbytes]


def release(counter_handle: bytes, *_: Any, **__: Any) -> None:
    """Ends the hold that the fields have until their first opening. After that it does nothing."""
    _receiving.discard(Manifest.decode(bytes(counter_handle)))


def _is_manifest(field: object) -> bool:
    return isinstance(field, bytes | bytearray) and field.startswith(MARK)


def hook() -> None:
    """Every storage class of PyTorch's ends in these three methods of UntypedStorage."""
    stock_share = getattr(UntypedStorage, _internals.SHARE_METHOD)
    stock_open = getattr(UntypedStorage, _internals.OPEN_METHOD)
    stock_release = getattr(UntypedStorage, _internals.UNTYPED_RELEASE_METHOD)

    def share_any(self: UntypedStorage) -> Any:
        # Its callers count on seeing each other's writes, so a snapshot would give wrong results.
        return (_share if _gpu.holds(self) and not settings.copy else stock_share)(self)

    def open_any(*fields: Any) -> Any:
        is_ours = len(fields) > 1 and _is_manifest(fields[1])
        return (open_storage if is_ours else stock_open)(*fields)

    def release_any(*fields: Any) -> Any:
        return (release if fields and _is_manifest(fields[0]) else stock_release)(*fields)

    _internals.replace(UntypedStorage, _internals.SHARE_METHOD, share_any)
    _internals.replace(UntypedStorage, _internals.OPEN_METHOD, open_any, staticmethod)
    _internals.replace(UntypedStorage, _internals.UNTYPED_RELEASE_METHOD, release_any, staticmethod)
