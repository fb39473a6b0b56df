"""Puts cushare between multiprocessing and PyTorch."""

import concurrent.futures.process
import functools
import multiprocessing.pool
import multiprocessing.queues
from collections.abc import Callable, Iterator
from multiprocessing import reduction
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch.multiprocessing import reductions

from cushare._context import context_for, stream_handle
from cushare.torch import _pickling
from cushare.torch._family import Family, become_keeper, family, pickle_or_revoke
from cushare.torch._storage import share

# Past this many objects, the search ends, and the pickler shares each further tensor by itself.
_MAX_SEARCHED = 100_000
_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__")

# These leave the pickling to another thread.
_DEFERRING_METHODS = (
    (multiprocessing.queues.Queue, "put"),
    (multiprocessing.queues.JoinableQueue, "put"),
    (multiprocessing.pool.Pool, "apply_async"),
    (multiprocessing.pool.Pool, "_map_async"),
    (multiprocessing.pool.Pool, "imap"),
    (multiprocessing.pool.Pool, "imap_unordered"),
    (concurrent.futures.process.ProcessPoolExecutor, "submit"),
)

_hooked = False


@functools.lru_cache(maxsize=1024)
def _parts_finder(kind: type) -> Callable[[Any], Any] | None:
    """What gives the objects that are sure to be pickled with one of this type."""
    if issubclass(kind, list | tuple | set | frozenset):
        return lambda items: items
    if issubclass(kind, dict):
        return dict.values
    is_plain = (
        kind.__dictoffset__ != 0
        and kind.__module__ != "builtins"
        and not issubclass(kind, type)
        and all(getattr(kind, name) is getattr(object, name) for name in _PICKLING_METHODS)
    )
    if is_plain or issubclass(kind, torch.nn.Module):
        return lambda holder: vars(holder).values()
    return None


def _cuda_storages(message: Any) -> Iterator[torch.UntypedStorage]:
    pending, seen, budget = [message], set(), _MAX_SEARCHED
    while pending:
        item = pending.pop()
        kind: type = type(item)
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            is_dense = item.is_cuda and item.layout is torch.strided and not item.is_nested
            if is_dense and (item.is_leaf or not item.requires_grad):
                yield item.untyped_storage()
        elif (find_parts := _parts_finder(kind)) and id(item) not in seen:
            seen.add(id(item))
            parts = find_parts(item)
            if len(parts) <= budget:
                budget -= len(parts)
                pending.extend(parts)


def _share_together(message: Any) -> None:
    """A pickler meets tensors one by one, but they pack better when all are known."""
    if not family.copy and torch.cuda.is_initialized():
        share(_cuda_storages(message))


def _before_deferring(method: Callable[..., Any]) -> Callable[..., Any]:
    """Only the caller's thread knows its stream, and can move a tensor while it is not in use."""

    @functools.wraps(method)
    def prepared(self: Any, *args: Any, **keywords: Any) -> Any:
        if torch.cuda.is_initialized() and not isinstance(self, multiprocessing.pool.ThreadPool):
            storages = list(_cuda_storages((args, keywords)))
            if not family.copy:
                share(storages)
            for ordinal in {storage.device.index for storage in storages}:
                if stream := stream_handle(None, ordinal):
                    # The pickling thread waits for the default stream.
                    context_for(ordinal)._handle.order(None, stream)
        return method(self, *args, **keywords)

    return prepared


class _Inheritance:
    """Travels with a new process's configuration, and installs cushare there when unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (family,)


def _inherit(parent: Family) -> None:
    vars(family).update(vars(parent))
    _hook()


def _hook_picklers() -> None:
    pickler: Any = reduction.ForkingPickler
    stock_dumps, stock_dump = pickler.dumps.__func__, reduction.dump

    def dumps(cls: type, message: Any, protocol: int | None = None) -> Any:
        _share_together(message)
        return pickle_or_revoke(stock_dumps, cls, message, protocol)

    def dump(message: Any, file: Any, protocol: int | None = None) -> None:
        if isinstance(message, BaseProcess):
            vars(message)["_config"]["cushare"] = _Inheritance()
        _share_together(message)
        pickle_or_revoke(stock_dump, message, file, protocol)

    pickler.dumps = classmethod(dumps)
    vars(reduction)["dump"] = dump
    for kind in (torch.Tensor, torch.nn.Parameter):
        pickler.register(kind, _pickling.reduce_tensor)
    pickler.register(torch.UntypedStorage, _pickling.reduce_storage)
    vars(reductions)["reduce_tensor"] = _pickling.reduce_tensor


def _hook() -> None:
    global _hooked
    if not _hooked:
        _hooked = True
        _hook_picklers()
        for owner, name in _DEFERRING_METHODS:
            setattr(owner, name, _before_deferring(getattr(owner, name)))


def install(*, copy: bool = False) -> None:
    """Makes CUDA tensors cross processes through cushare, here and in this process's children.

    Sender and receiver share the tensor's storage. With `copy`, the receiver gets a snapshot,
    staged through host memory, instead. This does not initialise CUDA.
    """
    family.copy = copy
    become_keeper()
    _hook()


# PyTorch cannot send on a tensor that cushare delivered, so a receiver needs the hooks too.
_pickling.when_received.append(lambda: install(copy=family.copy))
