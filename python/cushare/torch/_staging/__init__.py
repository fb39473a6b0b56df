"""Gives a layer whose weights are in `mapped` memory a device copy of them, for one call.

A matrix product reads its operands many times, and here each read would cross the bus. The shared
memory stays the only truth: a copy goes only to functions that read it, and the next call makes a
new one. So a module's own code sees, and can change, the shared tensors themselves.
"""

import functools
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from cushare._guards.dynamo import call_eagerly, is_being_traced, is_compiler_on, not_compiled_alone
from cushare.torch import _internals
from cushare.torch._staging import compiled, layers, prefetch
from cushare.torch._staging.copies import area_of, is_watched
from cushare.torch._staging.plans import Plan, plan_of
from cushare.torch._staging.prefetch import state
from cushare.torch._staging.readers import READERS

# Their forward() neither waits for another process nor changes a weight unnoticed.
_LIBRARIES = (*layers.PYTORCH, "torchvision.", "transformers.")
# These have a fused kernel for inference, which they pass over under any function mode.
_FUSED = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)

_is_hooked = False
_stock_call = nn.Module.__call__


def _copies_of(values: list[Any], alone: bool = False) -> dict[int, torch.Tensor]:
    if not (tensors := list(filter(area_of, values))):
        return {}
    state.has_substituted = True
    return prefetch.copies_of(tensors, alone)


class _Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gives copies to the functions that any other module calls."""

    @not_compiled_alone
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_being_traced() and func in READERS:
            args, kwargs = call_eagerly(READERS[func], args, kwargs, _copies_of)
        return func(*args, **kwargs)


_MODE = _Mode()
_push_mode = functools.partial(_internals.push_mode, _MODE)


def _with_mode(is_on: bool, call: Any, module: Any, args: Any, kwargs: Any) -> Any:
    if is_on == (_internals.current_mode() is _MODE):
        return call(module, *args, **kwargs)
    # Each is one built-in call, so no signal's handler can come between it and the `try`.
    change, undo = (_push_mode, _internals.pop_mode) if is_on else (_internals.pop_mode, _push_mode)
    try:
        change()
        return call(module, *args, **kwargs)
    finally:
        undo()


def _needs_its_fused_kernel(module: Any, args: Any) -> bool:
    """An encoder's result differs with it, and only it takes the nested tensor that one makes."""
    if not isinstance(module, _FUSED) or module.training:
        return False
    is_encoder = isinstance(module, nn.TransformerEncoder)
    return is_encoder or any(getattr(each, "is_nested", False) for each in args)


def _call_staged(module: Any, plan: Plan, is_library: bool, args: Any, kwargs: Any) -> Any:
    if layers.only_reads(module):
        return _with_mode(False, layers.call_on_copies, module, args, kwargs)
    call = type(module).forward if is_library else _stock_call
    # The mode slows every call of PyTorch's, so a module that has had no use for it goes without.
    if plan.is_quiet or _needs_its_fused_kernel(module, args):
        return _with_mode(False, call, module, args, kwargs)
    outer, state.has_substituted = state.has_substituted, False
    result = _with_mode(True, call, module, args, kwargs)
    plan.needs_mode |= state.has_substituted
    plan.is_quiet, state.has_substituted = not plan.needs_mode, outer
    return result


def _call(module: Any, args: Any, kwargs: Any) -> Any:
    # Most calls end here, and a small layer's own work takes only microseconds.
    if state.run:
        if type(module) in layers.LIGHT and not layers.is_hooked(module):
            return module.forward(*args, **kwargs)
        if type(module) in layers.READING and not layers.is_hooked(module):
            return layers.call_on_copies(module, *args, **kwargs)
    plan, is_library = plan_of(module), layers.runs_only(_LIBRARIES, module)
    if not is_library:
        prefetch.stop()
        if "_orig_mod" in module._modules or module._compiled_call_impl is not None:
            return _with_mode(False, _stock_call, module, args, kwargs)
    if state.run:
        if not plan.weights:
            return module.forward(*args, **kwargs)
    elif not plan.has_matrix:
        return _stock_call(module, *args, **kwargs)
    elif is_library and not is_watched():
        return prefetch.during(plan, _call_staged, module, plan, True, args, kwargs)
    return _call_staged(module, plan, is_library, args, kwargs)


def _is_left_uncompiled(module: Any) -> bool:
    """The compiler gives its graphs their copies, but starts no graph in PyTorch's own layers."""
    is_pytorchs = layers.runs_only(layers.PYTORCH, module) and layers.has_only_pytorchs(module)
    return (is_pytorchs or isinstance(module, nn.RNNBase)) and plan_of(module).has_matrix


@not_compiled_alone
def _call_module(self: Any, *args: Any, **kwargs: Any) -> Any:
    if is_being_traced():
        return _stock_call(self, *args, **kwargs)
    if not is_compiler_on():
        return _call(self, args, kwargs)
    if call_eagerly(_is_left_uncompiled, self):
        return call_eagerly(_call, self, args, kwargs)
    return _stock_call(self, *args, **kwargs)


def enable(moved: Iterable[torch.UntypedStorage] = ()) -> None:
    """Called whenever tensors have come to be in `mapped` memory."""
    global _is_hooked
    compiled.note_move(moved)
    if not _is_hooked:
        if "torch._dynamo" in sys.modules:
            compiled.hook()
        else:
            compiled.hook_when_used()
        nn.Module.__call__ = functools.update_wrapper(_call_module, _stock_call)
        _is_hooked = True
