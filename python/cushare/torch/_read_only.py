"""The tensors of an attached module, which are read-only and keep their version while in use."""

import copy
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from cushare._errors import InvalidStateError
from cushare._guards.dynamo import call_eagerly, is_being_traced, not_compiled_alone
from cushare._guards.torch_base import COMPUTING, DESCRIBING, GuardedTensor, call_guarded, unguarded

OUR_ATTRIBUTES = "_cushare_switch", "_cushare_aliases", "_is_param"
# These functions read no element, so no version need be held while they run.
READING_NOTHING = DESCRIBING | {Tensor.data_ptr}


class _ThreadState(threading.local):
    is_calling = False
    """Whether this thread is known to be in a call of an attached module."""


this_thread = _ThreadState()


class ModuleTensor(GuardedTensor):
    """A guarded tensor that may be a parameter, and have attributes of the program's."""

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        """Accelerate makes a parameter's successor by calling its type."""
        return torch.nn.Parameter(data, requires_grad)

    def _copy(self) -> Tensor:
        own = super()._copy()
        vars(own).update(attributes_of(self))
        return own

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        own = self._copy()
        vars(own).update(copy.deepcopy(vars(own), memo))
        return own


class ReadOnlyTensor(ModuleTensor):
    """A parameter or buffer of an attached module, or a view of one."""

    _cushare_switch: Any = None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if is_being_traced():
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if function in READING_NOTHING or (
            function in COMPUTING
            and this_thread.is_calling
            and len(types) == 1
            and not (kwargs and "out" in kwargs)
        ):
            with unguarded():
                return function(*args, **kwargs) if kwargs else function(*args)
        return call_eagerly(call_guarded, function, types, args, kwargs or {})

    def _refuse_write(self) -> NoReturn:
        raise InvalidStateError(
            "attached weights are read-only; change a copy.deepcopy() of the module, or publish "
            "the change. If a layer writes in training mode, call eval()"
        )

    def _begin_use(self, function: Any) -> Any:
        switch = self._cushare_switch
        return None if switch is None or switch.thread.is_calling else switch.hold()

    def _guard_view(self, view: Tensor) -> None:
        guard(view, self._cushare_switch)
        if self._cushare_switch:
            self._cushare_switch.binding.add_view(view)

    def _guard_numpy(self, array: Any) -> Any:
        """A copy, since an array could neither keep a version in place nor pass through a fork."""
        return super()._guard_numpy(array.copy())


not_compiled_alone(vars(ReadOnlyTensor)["__torch_function__"].__func__)


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """The attributes that the program has set on the tensor, without cushare's own."""
    return {k: v for k, v in vars(tensor).items() if k not in OUR_ATTRIBUTES}


def guard(tensor: Any, switch: Any) -> None:
    tensor._cushare_switch = switch
    tensor.__class__ = ReadOnlyTensor


def switch_of(tensor: Any) -> Any:
    return tensor._cushare_switch if isinstance(tensor, ReadOnlyTensor) else None
