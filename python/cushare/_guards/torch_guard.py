"""Tensors that refuse a write if they are read-only, expire with their lease, and tell it which
streams use them."""

import gc
import operator
from collections.abc import Iterable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass, _is_alias_of
from torch.compiler import is_compiling
from torch.utils._pytree import tree_map_only

from cushare._errors import InvalidStateError, raise_given_back
from cushare._guards.lease import READ_ONLY, Lease
from cushare._guards.torch_writes import written_arguments

_FACTS = "device dtype is_cpu is_cuda layout nbytes ndim requires_grad shape"
_QUERIES = "__len__ dim element_size is_contiguous is_floating_point numel size stride"
_DESCRIBING = frozenset(
    [getattr(Tensor, name).__get__ for name in _FACTS.split()]
    + [getattr(Tensor, name) for name in _QUERIES.split()]
)
# These give the memory to code whose streams no guard sees.
_ESCAPING = frozenset(
    [vars(Tensor)["__cuda_array_interface__"].__get__]
    + [getattr(Tensor, name) for name in ("__dlpack__", "data_ptr", "record_stream")]
    + [getattr(Tensor, name) for name in ("storage", "untyped_storage")]
)
_TO_NUMPY = frozenset((Tensor.numpy, Tensor.__array__))

# Compiled code asks no guard when it runs, so from then on no release knows its streams.
_has_compiled = False


class BorrowedTensor(Tensor):  # type: ignore[misc]
    """Its views are guarded too. Every other result is a plain tensor."""

    _lease: Lease
    _ordinal: int

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return _trace(function, args, kwargs)
        if function in _DESCRIBING:
            with DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        borrowed = _borrowed_among((*args, *kwargs.values()) if kwargs else args)
        for tensor in borrowed:
            tensor._use()
            if function in _ESCAPING:
                tensor._lease.lose_track()
        _check_writes(written_arguments(function, args, kwargs))
        if len(types) > 1 and any(kind not in (cls, Tensor) for kind in types):
            # Other subclasses must get their turn.
            args, kwargs = tree_map_only(cls, cls._unguarded, (args, kwargs))
            result = function(*args, **kwargs)
            with DisableTorchFunctionSubclass():
                return _guard_views(result, borrowed)
        with DisableTorchFunctionSubclass():
            result = function(*args, **kwargs)
            if function in _TO_NUMPY:
                return _guard_numpy(result, borrowed[0])
            return _guard_views(result, borrowed)

    def _use(self) -> None:
        lease = self._lease
        if lease.is_over:
            raise_given_back()
        if self._ordinal >= 0:
            stream = torch._C._cuda_getCurrentRawStream(self._ordinal)
            if stream != lease.last_stream:
                lease.use_on(stream)

    def _unguarded(self) -> Tensor:
        """A plain view, for use at once on the current stream."""
        self._use()
        with DisableTorchFunctionSubclass():
            return self.as_subclass(Tensor)

    def _own(self) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self._own()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._own().__reduce_ex__(protocol)

    def __repr__(self, **options: Any) -> str:
        if self._lease.is_over:
            return "<a borrowed tensor that has been given back>"
        return repr(self._unguarded())

    def __format__(self, specification: str) -> str:
        return format(self._unguarded(), specification)


# multiprocessing has its own way to send a plain tensor, which __reduce_ex__() would bypass.
ForkingPickler.register(BorrowedTensor, lambda tensor: (operator.getitem, ((tensor._own(),), 0)))


def _borrowed_among(values: Iterable[Any]) -> list[BorrowedTensor]:
    found = []
    for value in values:
        if type(value) is BorrowedTensor:
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _borrowed_among(value)
    return found


def _check_writes(written: list[Any]) -> None:
    for tensor in written:
        if isinstance(tensor, BorrowedTensor) and tensor._lease.read_only:
            raise InvalidStateError(READ_ONLY)


def _mark_changed(tensor: Tensor) -> None:
    """Makes a backward pass that saved the tensor raise."""
    with DisableTorchFunctionSubclass():
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)


def _guard_views(result: Any, borrowed: list[BorrowedTensor]) -> Any:
    if type(result) is Tensor:
        for source in borrowed:
            if _is_alias_of(result, source):
                _put_on_lease(result, source._lease, source._ordinal)
            elif source._lease.expires and result.requires_grad:
                root = source if source._base is None else source._base
                source._lease.at_end(_mark_changed, root)
    elif isinstance(result, list | tuple) and result and isinstance(result[0], Tensor):
        for item in result:
            _guard_views(item, borrowed)
    return result


def _guard_numpy(array: Any, source: BorrowedTensor) -> Any:
    from cushare._guards import numpy_guard

    start = source.untyped_storage().data_ptr()
    if not 0 <= array.__array_interface__["data"][0] - start < source.untyped_storage().nbytes():
        return array
    array.flags.writeable = not source._lease.read_only
    return numpy_guard.guard(array, source._lease)


def _put_on_lease(tensor: Any, lease: Lease, ordinal: int) -> None:
    tensor._lease = lease
    tensor._ordinal = ordinal
    tensor.__class__ = BorrowedTensor


def _note_compiling() -> bool:
    global _has_compiled
    if not _has_compiled:
        _has_compiled = True
        for found in gc.get_objects():
            if type(found) is Lease:
                found.lose_track()
    return True


# As torch.compiler.assume_constant_result() would mark it, without the seconds that importing the
# compiler takes. Such a function is called for real while it is being traced.
_note_compiling._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _trace(function: Any, args: Sequence[Any], kwargs: Any) -> Any:
    _note_compiling()
    borrowed = _borrowed_among((*args, *kwargs.values()))
    for tensor in borrowed:
        if tensor._lease.is_over:
            raise_given_back()
    with DisableTorchFunctionSubclass():
        return function(*args, **kwargs)


def guard(tensor: Tensor, lease: Lease, ordinal: int) -> Tensor:
    if _has_compiled:
        lease.lose_track()
    _put_on_lease(tensor, lease, ordinal)
    return tensor
