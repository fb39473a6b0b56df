"""Puts a batch's tensors in its worker's slots."""

import weakref
from typing import Any

import torch

from cushare import _native
from cushare._array_copies import Piece, dense_strides
from cushare._arrays import torch_dtype_name
from cushare._context import HOST
from cushare._transfer import aligned, context_at
from cushare.torch import _gpu
from cushare.torch._loader.messages import Place
from cushare.torch._loader.slots import Changes, Lease, WorkerSlots

# A tensor of this size has a slot to itself, and is collated there. Smaller ones share one.
_LARGE_BYTES = 256 << 10


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The same tensor if its elements fill its bytes, in any order of axes."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_contiguous() or dense_strides(tuple(tensor.shape), tensor.stride(), 1):
        return tensor
    return tensor.contiguous()


class Packer:
    def __init__(self, slots: WorkerSlots, may_hand_over: bool) -> None:
        """Without `may_hand_over`, collate_fn may keep what it has made, so that is copied."""
        self._slots = slots
        self._may_hand_over = may_hand_over
        self._collated = weakref.WeakValueDictionary[int, Lease]()

    def new_storage(self, nbytes: int, *, device: Any = "cpu") -> torch.UntypedStorage:
        """Replaces the shared memory that default_collate() asks for in a worker."""
        if nbytes < _LARGE_BYTES or torch.device(device).type != "cpu":
            return torch.UntypedStorage(nbytes, device=device)
        lease = self._slots.take(HOST, nbytes)
        if self._may_hand_over:
            self._collated[lease.memory.address] = lease
        return lease.storage(nbytes)

    def _source(self, tensor: torch.Tensor) -> tuple[int, torch.Tensor]:
        """A tensor on a GPU other than the loader's goes through the host."""
        if tensor.is_cuda and _gpu.uuid_of(tensor.get_device()) == self._slots.gpu_uuid:
            return tensor.get_device(), _dense(tensor)
        return HOST, _dense(tensor.cpu())

    def pack(self, parts: list[torch.Tensor | None]) -> tuple[tuple[Place | None, ...], Changes]:
        sources = [None if part is None else self._source(part) for part in parts]
        small_bytes: dict[int, int] = {}
        for ordinal, tensor in filter(None, sources):
            if tensor.nbytes < _LARGE_BYTES:
                small_bytes[ordinal] = small_bytes.get(ordinal, 0) + aligned(tensor.nbytes)
        shared = {each: self._slots.take(each, nbytes) for each, nbytes in small_bytes.items()}
        leases, places = list(shared.values()), list[Place | None]()
        pieces: dict[int, list[Piece]] = {}
        for source in sources:
            if source is None:
                places.append(None)
                continue
            ordinal, tensor = source
            address, nbytes, offset = tensor.data_ptr(), tensor.nbytes, 0
            if is_alone := nbytes >= _LARGE_BYTES:
                lease = self._collated.pop(address, None) or self._slots.take(ordinal, nbytes)
                leases.append(lease)
            else:
                lease = shared[ordinal]
                offset = small_bytes[ordinal] = small_bytes[ordinal] - aligned(nbytes)
            if address != lease.memory.address:
                pieces.setdefault(ordinal, []).append(
                    (lease.memory.address + offset, address, nbytes)
                )
            facts = torch_dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride()
            places.append((lease.number, offset, nbytes, is_alone, *facts, tensor.requires_grad))
        for ordinal, some in pieces.items():
            context, stream = context_at(ordinal), _gpu.current_stream(ordinal)
            _native.copy(context, some, stream, False)
            _native.finish(context, stream)
        return tuple(places), self._slots.lend(leases)
