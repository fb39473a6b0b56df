"""The base of tensors whose memory is shared. A write to a read-only mapping would end the process
or its CUDA context, so they refuse it beforehand."""

import contextlib
import pickle
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import functional

from cushare._guards import dynamo
from cushare._guards.torch_writes import written_arguments

unguarded: Any = torch._C.DisableTorchFunctionSubclass

_PROPERTIES = "device dtype grad is_cpu is_cuda is_leaf is_meta layout ndim requires_grad shape"
_METHODS = "__len__ dim element_size is_contiguous is_floating_point numel size stride"
# These functions only describe a tensor, and touch no element.
DESCRIBING = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES.split()]
    + [getattr(Tensor, name) for name in _METHODS.split()]
)
_OPERATORS = "add addmm bmm clone div matmul mean mul sub sum"
_CONVERSIONS = "bfloat16 contiguous cpu cuda float half item long to tolist"
# These common functions write nothing and make no view, unless they are given `out`.
COMPUTING = frozenset(
    [
        getattr(functional, name)
        for name in ("linear", "conv1d", "conv2d", "layer_norm", "group_norm")
    ]
    + [getattr(owner, name) for owner in (torch, Tensor) for name in _OPERATORS.split()]
    + [getattr(Tensor, name) for name in _CONVERSIONS.split()]
)
_TO_NUMPY = frozenset((Tensor.numpy, Tensor.__array__))
SET_DATA = vars(torch._C.TensorBase)["data"].__set__
GET_DATA = vars(torch._C.TensorBase)["data"].__get__


class GuardedTensor(Tensor):  # type: ignore[misc]
    """Its views are guarded too. Its copies, and all other results, are plain tensors.

    A subclass's __torch_function__() takes its own short cuts, and else goes to call_guarded().
    """

    _is_read_only = True

    def __init_subclass__(cls) -> None:
        # multiprocessing would share the copy's memory, which is freed before a new process starts.
        ForkingPickler.register(cls, lambda tensor: (pickle.loads, (pickle.dumps(tensor),)))

    def _refuse_write(self) -> NoReturn:
        raise NotImplementedError

    def _make_writable(self) -> None:
        """Called before a write. Unless it raises, the tensor is a plain one afterwards."""
        self._refuse_write()

    def _begin_use(self, function: Any) -> contextlib.AbstractContextManager[Any] | None:
        """Raises if the tensor may not be used now. It may give a block for the call to run in."""
        raise NotImplementedError

    def _guard_view(self, view: Tensor) -> None:
        raise NotImplementedError

    def _guard_numpy(self, array: Any) -> Any:
        array.flags.writeable = not self._is_read_only
        return array

    def _note_compiled(self) -> None:
        """Called when it becomes an input of compiled code, which bypasses __torch_function__."""

    def _copy(self) -> Tensor:
        with torch.no_grad():
            own = self.clone()
        if isinstance(self, torch.nn.Parameter):
            own = torch.nn.Parameter(own, requires_grad=False)
        return own.requires_grad_(self.requires_grad)

    def share_memory_(self) -> Tensor:
        """Leaves it where it is, since another process gets a copy in any case."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._copy()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._copy().__reduce_ex__(protocol)


def guarded_among(values: Iterable[Any]) -> list[GuardedTensor]:
    found = []
    for value in values:
        if isinstance(value, GuardedTensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += guarded_among(value)
    return found


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.as_subclass(Tensor) if isinstance(value, GuardedTensor) else value


def call_guarded(function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    ours = guarded_among((*args, *kwargs.values()) if kwargs else args)
    block = None
    for tensor in ours:
        begun = tensor._begin_use(function)
        block = block or begun
    for tensor in written_arguments(function, args, kwargs):
        if isinstance(tensor, GuardedTensor) and tensor._is_read_only:
            tensor._make_writable()
    # The compiler examines each tensor that becomes an input of a graph, and so comes by here.
    dynamo.check_next_graph(ours, GuardedTensor, _check_graph)
    if block is None:
        return _run(function, types, args, kwargs, ours)
    with block:
        return _run(function, types, args, kwargs, ours)


def _run(
    function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any], ours: list[Any]
) -> Any:
    if function == GET_DATA:
        # Unlike `data`, this shares the version counter, so that autograd notices a change.
        function = Tensor.detach
    has_others = len(types) > 1 and any(
        kind is not Tensor and not issubclass(kind, GuardedTensor) for kind in types
    )
    if has_others and ours and function != SET_DATA:
        # Another subclass's __torch_function__ must still see the call, so pass it plain views.
        with unguarded():
            args, kwargs = _plain(args), {key: _plain(value) for key, value in kwargs.items()}
        result = function(*args, **kwargs)
        with unguarded():
            return _guard_views(result, ours)
    with unguarded():
        result = function(*args, **kwargs)
        if function in _TO_NUMPY and ours:
            is_view = result.__array_interface__["data"][0] == ours[0].data_ptr()
            return ours[0]._guard_numpy(result) if is_view else result
        return _guard_views(result, ours)


def _guard_views(result: Any, ours: list[GuardedTensor]) -> Any:
    if type(result) is Tensor:
        for base in ours:
            if isinstance(base, GuardedTensor) and torch._C._is_alias_of(result, base):
                base._guard_view(result)
                break
    elif isinstance(result, list | tuple) and result and isinstance(result[0], Tensor):
        for output in result:
            _guard_views(output, ours)
    return result


def _check_graph(calls: Iterable[dynamo.TracedCall], inputs: list[tuple[Any, Tensor]]) -> None:
    for tensor, _ in inputs:
        tensor._note_compiled()
    read_only = [(tensor, fake) for tensor, fake in inputs if tensor._is_read_only]
    for function, args, kwargs in calls:
        for written in filter(torch.is_tensor, written_arguments(function, args, kwargs)):
            for tensor, fake in read_only:
                if isinstance(tensor, GuardedTensor) and torch._C._is_alias_of(written, fake):
                    tensor._make_writable()
    if not all(isinstance(tensor, GuardedTensor) for tensor, _ in read_only):
        dynamo.trace_again()
