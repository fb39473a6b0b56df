"""The tensors of an attached module, which are read-only and keep their version while in use."""

import copy
import itertools
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from cushare._errors import InvalidStateError
from cushare._guards.dynamo import call_eagerly, is_being_traced, not_compiled_alone
from cushare._guards.torch_base import COMPUTING, DESCRIBING, GuardedTensor, call_guarded, unguarded
from cushare._stack import callers

_OUR_ATTRIBUTES = "_cushare_switch", "_is_param"
_FRAMES_TO_CALLER = 12
# These functions read no element, so no version need be held while they run.
_DESCRIBING = DESCRIBING | {Tensor.data_ptr}


class _ThreadState(threading.local):
    is_calling = False
    """Whether this thread is known to be in a call of an attached module."""


this_thread = _ThreadState()


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _is_for_ddp_broadcast() -> bool:
    """DistributedDataParallel overwrites what it detaches there, in C++, where no guard sees it."""
    nearest = itertools.islice(callers(sys._getframe()), _FRAMES_TO_CALLER)
    return any(frame.f_code.co_name == "_sync_module_states" for frame in nearest)


class ReadOnlyTensor(GuardedTensor):
    """A parameter or buffer of an attached module, or a view of one."""

    _cushare_switch: Any = None

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Any:
        """Accelerate makes a parameter's successor by calling its type."""
        return torch.nn.Parameter(data, requires_grad)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if is_being_traced():
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if function in _DESCRIBING or (
            function in COMPUTING
            and this_thread.is_calling
            and len(types) == 1
            and not (kwargs and "out" in kwargs)
        ):
            with unguarded():
                return function(*args, **kwargs) if kwargs else function(*args)
        return call_eagerly(call_guarded, function, types, args, kwargs or {})

    def _is_copied_on_write(self) -> bool:
        return self._cushare_switch is not None and not self._cushare_switch.binding.follows

    def _make_writable(self) -> None:
        # A graph would go on using the shared address.
        if not self._is_copied_on_write() or self._cushare_switch.is_captured or is_capturing():
            self._refuse_write()
        self._cushare_switch.binding.make_own(self)

    def _refuse_write(self) -> NoReturn:
        if self._is_copied_on_write():
            raise InvalidStateError(
                "shared weights cannot be written by compiled code, or once a CUDA graph has them; "
                "make one such write before you compile or capture, or use a copy.deepcopy()"
            )
        raise InvalidStateError(
            "attached weights are read-only; change a copy.deepcopy() of the module, or publish "
            "the change. If a layer writes in training mode, call eval()"
        )

    def _begin_use(self, function: Any) -> Any:
        switch = self._cushare_switch
        if function is Tensor.detach and self._is_copied_on_write() and _is_for_ddp_broadcast():
            with switch.hold():
                self._make_writable()
        return None if switch is None or switch.thread.is_calling else switch.hold()

    def share_memory_(self) -> Tensor:
        """A program that asks for this will write from several processes."""
        if not self._is_copied_on_write():
            return self
        with self._cushare_switch.hold():
            self._make_writable()
        return Tensor.share_memory_(self)

    def _guard_view(self, view: Tensor) -> None:
        guard(view, self._cushare_switch)
        if self._cushare_switch:
            self._cushare_switch.binding.add_view(view)

    def _guard_numpy(self, array: Any) -> Any:
        """A copy, since an array could neither keep a version in place nor pass through a fork."""
        return super()._guard_numpy(array.copy())

    def _copy(self) -> Tensor:
        own = super()._copy()
        vars(own).update(attributes_of(self))
        return own

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        own = self._copy()
        vars(own).update(copy.deepcopy(vars(own), memo))
        return own


not_compiled_alone(vars(ReadOnlyTensor)["__torch_function__"].__func__)


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """The attributes that the program has set on the tensor, without cushare's own."""
    return {k: v for k, v in vars(tensor).items() if k not in _OUR_ATTRIBUTES}


def guard(tensor: Any, switch: Any) -> None:
    tensor._cushare_switch = switch
    tensor.__class__ = ReadOnlyTensor


def unguard(tensor: Any) -> None:
    tensor.__class__ = torch.nn.Parameter if vars(tensor).get("_is_param") else Tensor
    for attribute in _OUR_ATTRIBUTES:
        vars(tensor).pop(attribute, None)


def switch_of(tensor: Any) -> Any:
    return tensor._cushare_switch if isinstance(tensor, ReadOnlyTensor) else None
