"""Knows which addresses a CUDA graph may hold. The storages at those must not move."""

import contextlib
import gc
import itertools
import weakref
from typing import Any

import torch

from cushare.torch import _gpu, _trial
from cushare.torch._blocks import storage_of, tables
from cushare.torch._internals import StorageWeakRef, replace

# For each graph, the allocations at the end of its capture, each with its storage if that is known.
# None stands for every address, so a capture that ends in a way that is not watched is still safe.
_graphs = weakref.WeakKeyDictionary[Any, dict[int, Any] | None]()


def _has(allocations: dict[int, Any] | None, address: int) -> bool:
    """A storage that was made after the one at its address had gone is not the graph's."""
    if allocations is None:
        return True
    storage = allocations.get(address)
    return address in allocations and not (storage and storage.expired())


def may_hold(address: int) -> bool:
    return _gpu.is_capturing() or any(_has(each, address) for each in list(_graphs.values()))


def may_be_capturing() -> bool:
    """On any thread."""
    return _gpu.is_capturing() or None in list(_graphs.values())


def _watch_begin(graph_class: Any) -> None:
    stock = graph_class.capture_begin

    def capture_begin(self: Any, *args: Any, **keywords: Any) -> Any:
        # The lock lets a move that is under way finish first.
        with tables.lock:
            _graphs[self] = None
        return stock(self, *args, **keywords)

    replace(graph_class, "capture_begin", capture_begin)


def _watch_end(graph_class: Any, name: str) -> None:
    stock = getattr(graph_class, name)

    def capture_end(self: Any, *args: Any, **keywords: Any) -> Any:
        result = stock(self, *args, **keywords)
        if _graphs.get(self) is None:
            _graphs[self] = _with_storages(_allocations()) if _trial.must_move() else None
        return result

    replace(graph_class, name, capture_end)


def _watch_reset(graph_class: Any) -> None:
    stock = graph_class.reset

    def reset(self: Any) -> None:
        stock(self)
        _graphs.pop(self, None)

    replace(graph_class, "reset", reset)


def _with_storages(addresses: list[int] | None) -> dict[int, Any] | None:
    if addresses is None:
        return None
    allocations = dict.fromkeys(addresses)
    for each in gc.get_objects():
        if type(each) in (torch.Tensor, torch.nn.Parameter) and _gpu.holds(each):
            # A tensor inside one of torch.func's transforms has a storage that cannot be had.
            with contextlib.suppress(RuntimeError):
                storage = storage_of(each)
                if (
                    storage is not None
                    and storage.resizable()
                    and storage.data_ptr() in allocations
                ):
                    allocations[storage.data_ptr()] = StorageWeakRef(storage)
    return allocations


def _allocations() -> list[int] | None:
    if torch.cuda.get_allocator_backend() != "native":
        return None
    addresses = []
    for segment in torch.cuda.memory_snapshot():
        sizes = (block["size"] for block in segment["blocks"])
        starts = itertools.accumulate(sizes, initial=segment["address"])
        for start, block in zip(starts, segment["blocks"], strict=False):
            if block["state"] == "active_allocated":
                addresses.append(start)
    return addresses


def watch(*graph_classes: Any) -> None:
    for graph_class in graph_classes:
        _watch_begin(graph_class)
        _watch_reset(graph_class)
        for name in ("capture_end", "capture_end_pre"):
            if hasattr(graph_class, name):
                _watch_end(graph_class, name)
    if _gpu.is_started():
        for each in gc.get_objects():
            if issubclass(type(each), graph_classes):
                _graphs.setdefault(each, None)


def hook() -> None:
    newer = getattr(getattr(torch, "accelerator", None), "Graph", None)
    watch(*filter(None, (torch.cuda.CUDAGraph, newer)))
