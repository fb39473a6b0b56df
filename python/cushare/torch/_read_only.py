"""The tensors of an attached module. A write to their read-only mapping would end the process or
its CUDA context, so they refuse it beforehand."""

import copy
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cushare._errors import InvalidStateError
from cushare._guards.torch_writes import written_arguments
from cushare.torch import _dynamo
from cushare.torch._dynamo import is_being_traced

unguarded: Any = torch._C.DisableTorchFunctionSubclass

_WRITE_REFUSED = (
    "attached weights are read-only; change a copy.deepcopy() of the module, or publish the "
    "change. If a layer writes in training mode, call eval()"
)
_PROPERTIES = "device dtype grad is_cuda is_leaf is_meta layout ndim requires_grad shape"
_METHODS = "__len__ data_ptr dim element_size is_contiguous is_floating_point numel size stride"
# These read no element, so they need no version.
_DESCRIBING = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
    + [getattr(Tensor, name) for name in _METHODS.split()]
)
# These common ones write nothing and return no view, unless they are given `out`.
_COMPUTING = frozenset(
    [getattr(functional, name) for name in ("linear", "conv2d", "layer_norm", "group_norm")]
    + [getattr(owner, name) for owner in (torch, Tensor) for name in ("add", "matmul", "mul")]
)
_SET_DATA = vars(torch._C.TensorBase)["data"].__set__
_GET_DATA = vars(torch._C.TensorBase)["data"].__get__


class _ThreadState(threading.local):
    is_calling = False
    """Whether it is known to be in a call of an attached module."""


this_thread = _ThreadState()


class ReadOnlyTensor(Tensor):  # type: ignore[misc]
    """A parameter or buffer of an attached module, or a view of one. Its copies are plain."""

    _cushare_switch: Any = None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if is_being_traced():
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if function in _DESCRIBING or (
            function in _COMPUTING
            and this_thread.is_calling
            and len(types) == 1
            and not (kwargs and "out" in kwargs)
        ):
            with unguarded():
                return function(*args, **kwargs) if kwargs else function(*args)
        return _dynamo.call_eagerly(_call, function, types, args, kwargs or {})

    def share_memory_(self) -> Tensor:
        """Leaves it where it is, since another process gets a copy in any case."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        own = self._copy()
        vars(own).update(copy.deepcopy(vars(own), memo))
        return own

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._copy().__reduce_ex__(protocol)

    def _copy(self) -> Tensor:
        with torch.no_grad():
            own = self.clone()
        if isinstance(self, torch.nn.Parameter):
            own = torch.nn.Parameter(own, requires_grad=False)
        vars(own).update(attributes_of(self))
        return own.requires_grad_(self.requires_grad)


_dynamo.not_compiled_alone(vars(ReadOnlyTensor)["__torch_function__"].__func__)


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """Those that the program has given it."""
    return {k: v for k, v in vars(tensor).items() if k not in ("_cushare_switch", "_is_param")}


def guard(tensor: Any, switch: Any) -> None:
    tensor._cushare_switch = switch
    tensor.__class__ = ReadOnlyTensor


def switch_of(tensor: Any) -> Any:
    return tensor._cushare_switch if isinstance(tensor, ReadOnlyTensor) else None


def _flatten(values: Any) -> list[Any]:
    return [one for item in values for one in (item if isinstance(item, list | tuple) else (item,))]


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.as_subclass(Tensor) if isinstance(value, ReadOnlyTensor) else value


def _call(function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if any(isinstance(t, ReadOnlyTensor) for t in written_arguments(function, args, kwargs)):
        raise InvalidStateError(_WRITE_REFUSED)
    # The compiler examines each tensor that becomes an input of a graph, and so comes by here.
    _dynamo.check_next_graph(ReadOnlyTensor, _refuse_writes)
    ours = [t for t in _flatten((*args, *kwargs.values())) if isinstance(t, ReadOnlyTensor)]
    switch = ours[0]._cushare_switch if ours else None
    if switch is None or switch.thread.is_calling:
        return _run(function, types, args, kwargs, ours)
    with switch.hold():
        return _run(function, types, args, kwargs, ours)


def _run(
    function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any], ours: list[Any]
) -> Any:
    if function == _GET_DATA:
        # Unlike `data`, this shares the version counter, so that autograd notices a switch.
        function = Tensor.detach
    has_others = len(types) > 1 and any(kind not in (ReadOnlyTensor, Tensor) for kind in types)
    if has_others and ours and function != _SET_DATA:
        # Another subclass has yet to see the call.
        with unguarded():
            args, kwargs = _plain(args), {key: _plain(value) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
    else:
        with unguarded():
            result = function(*args, **kwargs)
    if function in (Tensor.numpy, Tensor.__array__):
        result.flags.writeable = False
    with unguarded():
        for output in result if isinstance(result, list | tuple) else (result,):
            for base in ours if type(output) is Tensor else ():
                if torch._C._is_alias_of(output, base):
                    guard(output, base._cushare_switch)
                    if base._cushare_switch:
                        base._cushare_switch.binding.add_view(output)
                    break
    return result


def _refuse_writes(calls: Iterable[_dynamo.TracedCall], fakes: list[Tensor]) -> None:
    for function, args, kwargs in calls:
        for written in filter(torch.is_tensor, written_arguments(function, args, kwargs)):
            if any(torch._C._is_alias_of(written, fake) for fake in fakes):
                raise InvalidStateError(_WRITE_REFUSED)
