"""Gives a layer whose weights are in `mapped` memory a device copy of them, for one call.

A matrix product reads its operands many times, and here each read would cross the bus. The shared
memory stays the only truth: a copy goes only to functions that read it, and the next call makes a
new one. So a module's own code sees, and can change, the shared tensors themselves.
"""

import functools
import sys
from typing import Any

import torch
from torch import nn

from cushare._guards.dynamo import call_eagerly, is_being_traced, is_compiler_on, not_compiled_alone
from cushare.torch import _internals
from cushare.torch._staging import compiled, prefetch
from cushare.torch._staging.readers import READERS

# These have a fused kernel for inference, which they pass over under any function mode.
_FUSED = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
_PYTORCH = ("torch.nn.modules.",)
# Their forward() neither waits for another process nor changes a weight unnoticed.
_LIBRARIES = (*_PYTORCH, "torchvision.", "transformers.")

_is_hooked = False
_stock_call = nn.Module.__call__


def _staged_arguments(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    return READERS[function](args, kwargs, prefetch.copies_of)


class _Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    @not_compiled_alone
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not is_being_traced() and func in READERS:
            args, kwargs = call_eagerly(_staged_arguments, func, args, kwargs)
        return func(*args, **kwargs)


_MODE = _Mode()
_push_mode = functools.partial(_internals.push_mode, _MODE)


def _runs_only(packages: tuple[str, ...], module: Any) -> bool:
    """Whether a call of the module runs no other code, apart from its children's."""
    state = vars(module)
    return (
        type(module).__module__.startswith(packages)
        and not (state["_forward_hooks"] or state["_forward_pre_hooks"] or "forward" in state)
        and module._compiled_call_impl is None
        and not any(_internals.global_hooks)
    )


def _tree_of(module: Any) -> list[Any]:
    """Like modules(), but several times faster."""
    found = [module]
    for each in found:
        found += [child for child in each._modules.values() if child is not None]
    return found


def _is_all_pytorchs(module: Any) -> bool:
    return all(
        _runs_only(_PYTORCH, each) and not (each._backward_hooks or each._backward_pre_hooks)
        for each in _tree_of(module)
    )


def _twin(module: Any, copies: dict[int, torch.Tensor]) -> Any:
    """The same module on the copies. The original is left alone, since other threads may use it."""
    twin = object.__new__(type(module))
    vars(twin).update(
        vars(module),
        _parameters={name: copies.get(id(each), each) for name, each in module._parameters.items()},
        _modules={name: each and _twin(each, copies) for name, each in module._modules.items()},
    )
    return twin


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


def _call_twin(module: Any, *args: Any, **kwargs: Any) -> Any:
    weights = [weight for each in _tree_of(module) for weight in each._parameters.values()]
    return _twin(module, prefetch.copies_of(weights)).forward(*args, **kwargs)


def _call_staged(module: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(module, _FUSED) and not module.training:
        if isinstance(module, nn.TransformerEncoder):
            return _with_mode(False, _stock_call, module, args, kwargs)
        if _is_all_pytorchs(module):
            return _with_mode(False, _call_twin, module, args, kwargs)
        # Only the fused kernel takes a nested tensor.
        if any(getattr(each, "is_nested", False) for each in args):
            return _with_mode(False, _stock_call, module, args, kwargs)
    return _with_mode(True, _stock_call, module, args, kwargs)


def _call(module: Any, args: Any, kwargs: Any) -> Any:
    is_library = _runs_only(_LIBRARIES, module)
    if not is_library:
        prefetch.stop()
    if is_library and module._modules and not prefetch.is_running():
        return prefetch.during(module, _call_staged, args, kwargs)
    return _call_staged(module, args, kwargs)


def _is_compiled(module: Any) -> bool:
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None


def _is_left_uncompiled(module: Any) -> bool:
    """The compiler gives its graphs their copies, but starts no graph in PyTorch's own layers."""
    is_skipped = isinstance(module, nn.RNNBase) or _is_all_pytorchs(module)
    return is_skipped and bool(prefetch.mapped_weights(module))


@not_compiled_alone
def _call_module(self: Any, *args: Any, **kwargs: Any) -> Any:
    if is_being_traced():
        return _stock_call(self, *args, **kwargs)
    if is_compiler_on():
        if call_eagerly(_is_left_uncompiled, self):
            return call_eagerly(_call, self, args, kwargs)
        return _stock_call(self, *args, **kwargs)
    if _is_compiled(self):
        prefetch.stop()
        return _with_mode(False, _stock_call, self, args, kwargs)
    if _internals.current_mode() is _MODE or prefetch.mapped_weights(self):
        return _call(self, args, kwargs)
    return _stock_call(self, *args, **kwargs)


def enable() -> None:
    """Called whenever tensors have come to be in `mapped` memory."""
    global _is_hooked
    prefetch.forget_weights()
    if not _is_hooked:
        if "torch._dynamo" in sys.modules:
            compiled.hook()
        else:
            compiled.hook_when_used()
        nn.Module.__call__ = functools.update_wrapper(_call_module, _stock_call)
        _is_hooked = True
