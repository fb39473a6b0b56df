"""Puts the device copies into the graphs of torch.compile, which would optimise a clone() away."""

import functools
import importlib
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from cushare._guards.dynamo import function_of, is_being_traced
from cushare.torch import _internals
from cushare.torch._staging.copies import area_of
from cushare.torch._staging.readers import READERS

_compiled_without_copies = weakref.WeakSet[torch.UntypedStorage]()
"""The storages of the parameters that were in device memory when a graph was compiled."""


@functools.cache
def _device_copy() -> Any:
    def clone(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    operator = torch.library.custom_op("cushare::device_copy", clone, mutates_args=())
    operator.register_fake(clone)
    operator.register_autograd(lambda context, gradient: gradient)
    return torch.ops.cushare.device_copy.default


def _storage_of(node: Any) -> int | None:
    """Names the fake storage of a node's result, which a view has in common with its base."""
    example = node.meta.get("example_value") if isinstance(node, torch.fx.Node) else None
    if not isinstance(example, torch.Tensor):
        return None
    try:
        return int(_internals.storage_object(example.untyped_storage()))
    except RuntimeError:
        return None


def _add_copies(module: Any, mapped: set[int | None]) -> None:
    graph = module.graph

    def copies_of(values: list[Any], alone: bool = False) -> dict[int, Any]:
        copies = {}
        for value in values:
            if _storage_of(value) in mapped and not alone:
                copies[id(value)] = graph.call_function(_device_copy(), (value,))
                example = value.meta["example_value"]
                with example.fake_mode:
                    copies[id(value)].meta["example_value"] = example.clone()
        return copies

    for node in list(graph.nodes):
        if reader := READERS.get(function_of(node)):
            with graph.inserting_before(node):
                args, node.kwargs = reader(node.args, node.kwargs, copies_of)
                node.args = tuple(args)
    module.recompile()


def hook() -> None:
    """A graph stays right for any later weights, since a copy of a device tensor does no harm."""
    output_class = importlib.import_module("torch._dynamo.output_graph").OutputGraph
    stock = output_class.call_user_compiler

    def call_user_compiler(self: Any, module: Any, *args: Any) -> Any:
        inputs = {
            node: node.meta["grapharg"].example
            for node in module.graph.nodes
            if "grapharg" in node.meta
        }
        mapped = {_storage_of(node) for node, example in inputs.items() if area_of(example)}
        _compiled_without_copies.update(
            each.untyped_storage()
            for each in inputs.values()
            if type(each) is torch.nn.Parameter
            and _internals.has_storage(each)
            and not area_of(each)
        )
        if not self.export and (mapped := mapped - {None}):
            for each in module.modules():
                if isinstance(each, torch.fx.GraphModule):
                    _add_copies(each, mapped)
        return stock(self, module, *args)

    if not hasattr(stock, "cushare_wraps"):
        _internals.replace(output_class, "call_user_compiler", call_user_compiler)
        # What was compiled before the weights moved has no copies.
        torch._dynamo.reset_code_caches()


def note_move(storages: Iterable[torch.UntypedStorage]) -> None:
    if any(each in _compiled_without_copies for each in storages):
        _compiled_without_copies.clear()
        torch._dynamo.reset_code_caches()


def hook_when_used() -> None:
    """Importing the compiler takes seconds, and most programs never use it."""
    stock = torch.compile

    def compile(*args: Any, **options: Any) -> Any:
        if not is_being_traced():
            hook()
        return stock(*args, **options)

    _internals.replace(torch, "compile", compile)
