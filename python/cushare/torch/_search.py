"""Finds the CUDA storages in an object before it is pickled. Only a move needs this."""

import collections
import functools
import gc
import types
from collections.abc import Iterator
from typing import Any

import torch

from cushare.torch import _gpu, _internals

# Past this many containers the search ends, and a further tensor that must move is refused.
_MOST_SEARCHED = 100_000
_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__")
_CONTAINERS = (list, tuple, set, frozenset, dict, collections.deque, functools.partial)


@functools.lru_cache(maxsize=1024)
def _pickles_its_parts(kind: type) -> bool:
    if issubclass(kind, (*_CONTAINERS, torch.nn.Module, types.MethodType, types.SimpleNamespace)):
        return True
    # A frozen dataclass with slots has a __getstate__ that gives every field.
    methods = _PICKLING_METHODS[: 2 if hasattr(kind, "__dataclass_fields__") else 3]
    return (
        kind.__module__ != "builtins"
        and not issubclass(kind, type)
        and all(getattr(kind, name) is getattr(object, name) for name in methods)
    )


def _dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if tensor.is_nested:
        return [tensor.values()]
    if tensor.layout is torch.sparse_coo:
        return [_internals.sparse_indices(tensor), _internals.sparse_values(tensor)]
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [tensor.crow_indices(), tensor.col_indices(), tensor.values()]
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return [tensor.ccol_indices(), tensor.row_indices(), tensor.values()]
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return [] if is_wrapper else [tensor]


def storages_in(message: Any) -> Iterator[torch.UntypedStorage]:
    pending = [message]
    seen: dict[int, Any] = {}
    while pending and len(seen) < _MOST_SEARCHED:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        kind: type = type(item)
        if issubclass(kind, torch.Tensor):
            if _gpu.holds(item) and (item.is_leaf or not item.requires_grad):
                yield from (part.untyped_storage() for part in _dense_parts(item))
            if kind not in (torch.Tensor, torch.nn.Parameter):
                pending.append(vars(item))
        elif kind is torch.UntypedStorage:
            if _gpu.holds(item):
                yield item
        elif kind is torch.TypedStorage:
            pending.append(_internals.untyped_storage(item))
        elif _pickles_its_parts(kind):
            # Numbers and strings are not tracked, and so are passed over at the speed of C.
            pending.extend(filter(gc.is_tracked, gc.get_referents(item)))
