"""PyTorch's own layers, which can be given their copies directly."""

from typing import Any

import torch
from torch import nn

from cushare.torch import _internals
from cushare.torch._staging import prefetch

# These only read their tensors, and set no attribute.
_READING = {
    *(nn.Linear, nn.Bilinear, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm),
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.RNNCell, nn.GRUCell, nn.LSTMCell, nn.MultiheadAttention),
    # The other children of an encoder's layer.
    *(nn.modules.linear.NonDynamicallyQuantizableLinear, nn.Dropout, nn.ReLU, nn.GELU),
}
_READING_IN_EVAL = {nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.TransformerEncoderLayer}

PYTORCH = ("torch.nn.modules.",)
# These have the functions that a layer takes as its activation.
_FUNCTIONS = ("torch.nn.functional", "torch._C._nn")


def runs_only(packages: tuple[str, ...], module: Any) -> bool:
    """Whether a call of the module is one of forward(), with only these packages' code."""
    state = module.__dict__
    for value in filter(callable, state.values()):
        package = getattr(getattr(value, "func", value), "__module__", None) or ""
        if not package.startswith((*packages, *_FUNCTIONS)):
            return False
    return type(module).__module__.startswith(packages) and not (
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or "forward" in state
        or state.get("_compiled_call_impl")
        or any(_internals.global_hooks)
    )


def has_only_pytorchs(module: Any) -> bool:
    children = module._modules.values()
    return all(
        each is None or (runs_only(PYTORCH, each) and has_only_pytorchs(each)) for each in children
    )


def only_reads(module: Any) -> bool:
    """For a module with no hooks. It must hold of its children too."""
    kind = type(module)
    if not (kind in _READING or (kind in _READING_IN_EVAL and not module.training)):
        return False
    for child in module._modules.values():
        if child is not None and not (runs_only(PYTORCH, child) and only_reads(child)):
            return False
    return True


def _tensors_of(module: Any) -> list[torch.Tensor]:
    state = module.__dict__
    tensors = [
        each
        for each in (*state["_parameters"].values(), *state["_buffers"].values())
        if each is not None
    ]
    for child in state["_modules"].values():
        if child is not None:
            tensors += _tensors_of(child)
    return tensors


def _twin(module: Any, copies: dict[int, torch.Tensor]) -> Any:
    state = module.__dict__.copy()
    for name, tensor in (*state["_parameters"].items(), *state["_buffers"].items()):
        state[name] = copies.get(id(tensor), tensor)
    for name, child in state["_modules"].items():
        state[name] = None if child is None else _twin(child, copies)
    twin = object.__new__(type(module))
    object.__setattr__(twin, "__dict__", state)
    return twin


def call_on_copies(module: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls a shallow copy of the module, since other threads may be using the original."""
    if tensors := _tensors_of(module):
        module = _twin(module, prefetch.copies_of(tensors))
    return module.forward(*args, **kwargs)
