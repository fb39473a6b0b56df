"""Device copies of tensors in `mapped` memory, which stand for them under autograd."""

import operator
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

_FACTS = (
    id,
    torch.Tensor.data_ptr,
    torch.Tensor.stride,
    operator.attrgetter("shape", "dtype", "requires_grad"),
)

_saved = weakref.WeakValueDictionary[Any, torch.UntypedStorage]()
"""The copies that autograd keeps for a backward pass. The next call of the same weights refills
its copy, or a loop of calls would keep one for each."""
after_fork(_saved.clear)


def area_of(value: Any) -> int | None:
    """For a tensor in `mapped` memory, a number other than 0 that its neighbours have too."""
    if type(value) not in _PLAIN or value.is_nested or not value.numel():
        return None
    try:
        return mapped_area_of(value.untyped_storage())
    except RuntimeError:
        # Sparse tensors, and those inside torch.func's transforms, have no storage.
        return None


def without_casts(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Leaves out what autocast converts: that reads it once, and caches by the tensor itself."""
    if not torch.is_autocast_enabled(kind := _gpu.DEVICE_TYPE):
        return tensors
    dtype = torch.get_autocast_dtype(kind)
    return [each for each in tensors if each.dtype is dtype]


def is_watched() -> bool:
    """Whether something records or transforms PyTorch's operations, and would miss our copies."""
    return bool(
        _internals.dispatch_mode_count()
        or _internals.are_transforms_active()
        or _internals.tracing_state()
        or _gpu.is_capturing()
    )


def _layouts(tensors: list[torch.Tensor]) -> list[Any]:
    """All that a copy depends on, apart from the elements."""
    return [list(map(fact, tensors)) for fact in _FACTS]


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
    """One device allocation with copies of some tensors of one GPU. start() fills it.

    Without gradients it can serve call after call, with no memory in between. Making its tensors
    anew would take longer than the copy.
    """

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self.ordinal = _gpu.ordinal_of(tensors[0].untyped_storage())
        self.stream = _gpu.current_stream(self.ordinal)
        self._layouts = _layouts(tensors)
        self._counts_versions = [not each.is_inference() for each in tensors]
        self._spans: list[list[int]] = []
        """The offset, source and length of each piece."""
        offsets = self._lay_out(tensors)
        self._nbytes = aligned(self._spans[-1][0] + self._spans[-1][2])
        self._stamp(tensors)
        self.is_reusable = not torch.is_grad_enabled()
        self._storage = self._allocate(tensors)
        self._copies = self._views(tensors, offsets)

    def _lay_out(self, tensors: list[torch.Tensor]) -> dict[int, int]:
        span, last_area, offsets = [0, 0, 0], None, {}
        for tensor in sorted(tensors, key=torch.Tensor.data_ptr):
            address, area = tensor.data_ptr(), area_of(tensor)
            if area != last_area or address > span[1] + span[2] + _LARGEST_GAP:
                span = [aligned(span[0] + span[2]) + address % _ALIGNMENT, address, 0]
                self._spans.append(span)
            span[2], last_area = max(span[2], address + _extent(tensor) - span[1]), area
            offsets[id(tensor)] = span[0] + address - span[1]
        return offsets

    def _stamp(self, tensors: list[torch.Tensor]) -> None:
        facts = zip(tensors, self._layouts[1], self._counts_versions, strict=True)
        self._stamps = {
            id(each): (address, each._version if counts else None)
            for each, address, counts in facts
        }

    def _allocate(self, tensors: list[torch.Tensor]) -> torch.UntypedStorage:
        device = _gpu.device_at(self.ordinal)
        if self.is_reusable:
            return torch.UntypedStorage(self._nbytes, device=device)
        key = self.stream, *map(tuple, self._spans), *self._stamps.values()
        if (storage := _saved.get(key)) is None:
            storage = torch.UntypedStorage(self._nbytes, device=device)
            # The key has their addresses, which no other tensor may get while the copy is saved.
            storage.cushare_sources = [each.untyped_storage() for each in tensors]
            _saved[key] = storage
        return storage

    def _views(
        self, tensors: list[torch.Tensor], offsets: dict[int, int]
    ) -> dict[int, torch.Tensor]:
        device, copies = self._storage.device, {}
        elements = {
            dtype: torch.empty(0, dtype=dtype, device=device).set_(self._storage)
            for dtype in {each.dtype for each in tensors}
        }
        for tensor in tensors:
            offset = offsets[id(tensor)] // tensor.element_size()
            copy = elements[tensor.dtype].as_strided(tensor.shape, tensor.stride(), offset)
            # Even with no gradient, matmul() chooses its kernel by this flag.
            if self.is_reusable and tensor.requires_grad and tensor.ndim == 2:
                copy = copy.detach().requires_grad_()
            copies[id(tensor)] = copy
        return copies

    def renew(self, tensors: list[torch.Tensor]) -> bool:
        """Gives it memory again after release(), unless the tensors are not as they were."""
        if torch.is_grad_enabled() or _layouts(tensors) != self._layouts:
            return False
        self.stream = _gpu.current_stream(self.ordinal)
        self._storage.resize_(self._nbytes)
        self._stamp(tensors)
        return True

    def release(self) -> None:
        self._storage.resize_(0)

    def start(self, stream: int) -> None:
        start = self._storage.data_ptr()
        pieces: list[Piece] = [(start + at, source, nbytes) for at, source, nbytes in self._spans]
        _native.copy(context_at(self.ordinal), pieces, stream, self.ordinal == HOST)

    def copies_of(self, tensors: list[torch.Tensor]) -> dict[int, torch.Tensor]:
        """Leaves out a tensor that it does not have, or that was changed since the fetch began."""
        copies, needs_gradient = {}, torch.is_grad_enabled()
        if needs_gradient and self.is_reusable:
            return {}
        for tensor in tensors:
            address, version = self._stamps.get(key := id(tensor), (None, None))
            if address == tensor.data_ptr() and (version is None or version == tensor._version):
                if not needs_gradient or (version is None and not tensor.requires_grad):
                    copies[key] = self._copies[key]
                elif version is not None:
                    copies[key] = _StandIn.apply(tensor, [self._copies[key]])
        return copies


class _StandIn(torch.autograd.Function):  # type: ignore[misc]
    """Its result is the copy, and its gradient goes to the tensor."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, copies: list[torch.Tensor]) -> torch.Tensor:
        context.set_materialize_grads(False)
        # This shares the tensor's version, so autograd objects to a change as it would have.
        stand_in = tensor.detach()
        stand_in.data = copies[0]
        return stand_in

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient, None

    @staticmethod
    def jvp(context: Any, tangent: Any, _: None) -> Any:
        return tangent
