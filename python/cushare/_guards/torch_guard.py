"""Borrowed tensors, which tell their loan which streams use them, and expire with it."""

import contextlib
import gc
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from cushare._errors import GIVEN_BACK, raise_given_back, raise_read_only
from cushare._guards.dynamo import call_eagerly, is_being_traced, not_compiled_alone
from cushare._guards.torch_base import COMPUTING, DESCRIBING, GuardedTensor, call_guarded, unguarded
from cushare._native import Loan

# These functions expose the memory, after which the loan cannot know which streams use it.
_ESCAPING = frozenset(
    [vars(Tensor)["__cuda_array_interface__"].__get__]
    + [getattr(Tensor, name) for name in ("__dlpack__", "data_ptr", "record_stream")]
    + [getattr(Tensor, name) for name in ("storage", "untyped_storage")]
)

# Compiled code bypasses __torch_function__, so once there is any, no loan can know its streams.
_has_compiled = False


class BorrowedTensor(GuardedTensor):
    _loan: Loan

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if is_being_traced() or function in DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if kwargs or function not in COMPUTING or len(types) > 1 or cls is ExpiredTensor:
            return call_eagerly(call_guarded, function, types, args, kwargs or {})
        for value in args:
            if type(value) is cls and (ordinal := value._loan.device) >= 0:
                value._loan.use_on(torch._C._cuda_getCurrentRawStream(ordinal))
        with unguarded():
            return function(*args)

    def _refuse_write(self) -> NoReturn:
        raise_read_only()

    def _begin_use(self, function: Any) -> None:
        loan = self._loan
        if loan.device >= 0:
            loan.use_on(torch._C._cuda_getCurrentRawStream(loan.device))
            if function in _ESCAPING:
                loan.lose_track()

    def _guard_view(self, view: Tensor) -> None:
        guard(view, self._loan)

    def _guard_numpy(self, array: Any) -> Any:
        from cushare._guards import numpy_guard

        array = super()._guard_numpy(array)
        return numpy_guard.guard(array, self._loan) if self._loan.expires else array

    def _note_compiled(self) -> None:
        global _has_compiled
        if not _has_compiled:
            _has_compiled = True
            for found in gc.get_objects():
                if issubclass(type(found), BorrowedTensor):
                    found._loan.lose_track()

    def _unguarded(self) -> Tensor:
        """A plain view, for use at once on the current stream."""
        self._begin_use(None)
        with unguarded():
            return self.as_subclass(Tensor)

    def __repr__(self, **options: Any) -> str:
        return repr(self._unguarded())

    def __format__(self, specification: str) -> str:
        return format(self._unguarded(), specification)


not_compiled_alone(vars(BorrowedTensor)["__torch_function__"].__func__)


# Each state is a class, since compiled code checks only the class of an input.
class WritableTensor(BorrowedTensor):
    _is_read_only = False


class ExpiredTensor(BorrowedTensor):
    def _begin_use(self, function: Any) -> None:
        raise_given_back()

    def __repr__(self, **options: Any) -> str:
        return "<a borrowed tensor that has been given back>"


def _close_storage(storage: Any, loan: Loan) -> None:
    """Makes uses that bypass __torch_function__ raise too, such as torch.tensor(expired)."""
    # PyTorch 2.5 lacks the function, and a storage that is closed already has no pointer.
    with contextlib.suppress(AttributeError, RuntimeError):
        if 0 <= storage.data_ptr() - loan.as_bytes().address < loan.nbytes:
            torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, GIVEN_BACK)


def _expire(tensor: Any) -> None:
    # The weak reference may have found a tensor that only autograd was keeping.
    with unguarded():
        tensor._fix_weakref()
        if not tensor.is_inference():
            # A backward pass that has saved the tensor then raises.
            torch.autograd.graph.increment_version(tensor)
        _close_storage(tensor.untyped_storage(), tensor._loan)
    tensor.__class__ = ExpiredTensor


def guard(tensor: Any, loan: Loan) -> Tensor:
    tensor._loan = loan
    tensor.__class__ = BorrowedTensor if loan.read_only else WritableTensor
    if loan.expires:
        loan.at_end(_expire, tensor)
    if _has_compiled:
        loan.lose_track()
    return tensor
