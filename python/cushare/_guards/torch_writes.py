"""Tells which arguments a call of PyTorch writes to, as __torch_function__ sees that call."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from torch import distributed

_Finder: TypeAlias = Callable[[Sequence[Any], Mapping[str, Any]], list[Any]]

_OPERATORS = "add and div floordiv lshift matmul mod mul or pow rshift sub truediv xor"
_WRITING_NAMES = {f"__i{operator}__" for operator in _OPERATORS.split()} | {
    "__setitem__",
    "all_reduce",
    "module_load",
}
# These end in an underscore, but change only the tensor's description.
_DESCRIBING_NAMES = {
    "as_strided_",
    "detach_",
    "rename_",
    "requires_grad_",
    "set_",
    "share_memory_",
    "squeeze_",
    "swapaxes_",
    "swapdims_",
    "t_",
    "transpose_",
    "unsqueeze_",
}


def _argument(args: Sequence[Any], kwargs: Mapping[str, Any], index: int, name: str) -> Any:
    return args[index] if index < len(args) else kwargs.get(name)


def _first(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return [args[0]] if args else [kwargs.get(name) for name in ("tensor", "input", "self")]


def _renormed_weight(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    return [] if kwargs.get("max_norm") is None else [_argument(args, kwargs, 1, "weight")]


def _running_statistics(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if not (kwargs.get("training") or kwargs.get("use_input_stats")):
        return []
    return [_argument(args, kwargs, 1, "running_mean"), _argument(args, kwargs, 2, "running_var")]


def _broadcast_target(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The rank that sends only reads its tensor."""
    if kwargs.get("src") is not None:
        is_sender = kwargs["src"] == distributed.get_rank()
    else:
        is_sender = kwargs.get("group_src") == distributed.get_rank(kwargs.get("group"))
    return [] if is_sender else _first(args, kwargs)


def _by_schema(schema: Any) -> _Finder:
    written = [
        (index, argument.name)
        for index, argument in enumerate(schema.arguments)
        if argument.alias_info and argument.alias_info.is_write
    ]
    return lambda args, kwargs: [_argument(args, kwargs, *place) for place in written]


@functools.lru_cache(maxsize=4096)
def _finder_for(function: Any) -> _Finder | None:
    name = getattr(function, "__name__", "").partition(".")[0]
    if name in _DESCRIBING_NAMES:
        return None
    if hasattr(function, "_schema"):
        return _by_schema(function._schema)
    if name in _WRITING_NAMES or (name.endswith("_") and not name.endswith("__")):
        return _first
    if name == "broadcast" and function is getattr(distributed, "broadcast", None):
        return _broadcast_target
    if name in ("embedding", "embedding_bag"):
        return _renormed_weight
    if name in ("batch_norm", "instance_norm"):
        return _running_statistics
    return None


def written_arguments(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Lists are flattened. Some entries may be no tensors."""
    finder = _finder_for(function)
    found = finder(args, kwargs) if finder else []
    if kwargs:
        found.append(kwargs.get("out"))
        if kwargs.get("inplace"):
            found += _first(args, kwargs)
    if not found:
        return found
    return [one for item in found for one in (item if isinstance(item, list | tuple) else (item,))]
