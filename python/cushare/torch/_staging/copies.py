"""Device copies of tensors in `mapped` memory, which stand for them under autograd."""

import weakref
from typing import Any

import torch

from cushare import _native
from cushare._array_copies import Piece
from cushare._context import HOST
from cushare._transfer import after_fork, aligned, context_at
from cushare.torch import _gpu, _internals
from cushare.torch._blocks import mapped_area_of

_PLAIN = (torch.Tensor, torch.nn.Parameter)
# A copy keeps its address modulo this, by which cuBLAS and cuDNN choose their kernels.
_ALIGNMENT = 256
# Tensors that are no further apart than the allocator's padding are copied in one piece.
_LARGEST_GAP = 512

_saved = weakref.WeakValueDictionary[Any, torch.UntypedStorage]()
"""The copies that autograd keeps for a backward pass. The next call of the same weights refills
its copy, or a loop of calls would keep one for each."""
after_fork(_saved.clear)


def area_of(value: Any) -> object:
    """Something true, which neighbours have in common, for a tensor in `mapped` memory."""
    if type(value) not in _PLAIN or value.is_nested:
        return None
    try:
        return value.numel() and mapped_area_of(value.untyped_storage())
    except RuntimeError:
        # Sparse tensors, and those inside torch.func's transforms, have no storage.
        return None


def is_worth_copying(value: Any) -> bool:
    """Autocast's own cast reads a weight once, and its cache needs the weight itself."""
    if not area_of(value):
        return False
    kind = value.device.type
    return not torch.is_autocast_enabled(kind) or value.dtype is torch.get_autocast_dtype(kind)


def is_watched() -> bool:
    """Whether something records or transforms PyTorch's operations, and would miss our copies."""
    return bool(
        _internals.dispatch_mode_count()
        or _internals.are_transforms_active()
        or _internals.tracing_state()
        or _gpu.is_capturing()
    )


def version_of(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def _extent(tensor: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return int(tensor.element_size() * (1 + sum((size - 1) * stride for size, stride in steps)))


def can_be_fetched(tensor: torch.Tensor) -> bool:
    """A fetch also copies the gaps, so that the strides, and thus the kernels, stay the same."""
    return not (tensor.is_conj() or tensor.is_neg()) and _extent(tensor) <= 4 * tensor.nbytes


class Fetch:
    """One device allocation with copies of some tensors of one GPU. start() fills it."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self.ordinal = _gpu.ordinal_of(tensors[0].untyped_storage())
        self.stream = _gpu.current_stream(self.ordinal)
        self._tensors = tensors
        self._places: dict[int, tuple[int, tuple[int, int]]] = {}
        """By each tensor's id(): its offset, and the version that is copied."""
        self._spans: list[list[int]] = []
        """The offset, source and length of each piece."""
        self._storage = self._allocate(self._lay_out())
        self._elements: dict[torch.dtype, torch.Tensor] = {}

    def _lay_out(self) -> int:
        span, last_area = [0, 0, 0], None
        for tensor in sorted(self._tensors, key=torch.Tensor.data_ptr):
            version, area = version_of(tensor), area_of(tensor)
            address = version[0]
            if area is not last_area or address > span[1] + span[2] + _LARGEST_GAP:
                span = [aligned(span[0] + span[2]) + address % _ALIGNMENT, address, 0]
                self._spans.append(span)
            span[2], last_area = max(span[2], address + _extent(tensor) - span[1]), area
            self._places[id(tensor)] = span[0] + address - span[1], version
        return aligned(span[0] + span[2])

    def _allocate(self, nbytes: int) -> torch.UntypedStorage:
        device = _gpu.device_at(self.ordinal)
        if not torch.is_grad_enabled():
            return torch.UntypedStorage(nbytes, device=device)
        key = self.stream, nbytes, *self._places.values()
        if (storage := _saved.get(key)) is None:
            storage = _saved[key] = torch.UntypedStorage(nbytes, device=device)
        return storage

    def start(self, stream: int) -> None:
        start = self._storage.data_ptr()
        pieces: list[Piece] = [(start + at, source, nbytes) for at, source, nbytes in self._spans]
        _native.copy(context_at(self.ordinal), pieces, stream, self.ordinal == HOST)

    def has(self, tensor: torch.Tensor) -> bool:
        """A tensor that was changed since the fetch began needs another."""
        place = self._places.get(id(tensor))
        return place is not None and place[1] == version_of(tensor)

    def copy_of(self, tensor: torch.Tensor) -> torch.Tensor:
        if (elements := self._elements.get(dtype := tensor.dtype)) is None:
            elements = torch.empty(0, dtype=dtype, device=self._storage.device).set_(self._storage)
            self._elements[dtype] = elements
        offset = self._places[id(tensor)][0] // dtype.itemsize
        copy = elements.as_strided(tensor.shape, tensor.stride(), offset)
        if not tensor.requires_grad:
            return copy
        if torch.is_grad_enabled():
            return _StandIn.apply(tensor, [copy])
        # Even with no gradient, matmul() chooses its kernel by this flag.
        return copy.detach().requires_grad_() if tensor.ndim == 2 else copy


class _StandIn(torch.autograd.Function):  # type: ignore[misc]
    """Its result is the copy, and its gradient goes to the tensor."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, copies: list[torch.Tensor]) -> torch.Tensor:
        context.set_materialize_grads(False)
        return copies[0].detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient, None

    @staticmethod
    def jvp(context: Any, tangent: Any, _: None) -> Any:
        return tangent
