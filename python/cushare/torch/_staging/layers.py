"""PyTorch's own layers, which can be given their copies directly."""

from typing import Any

import torch
from torch import nn

from cushare.torch import _internals
from cushare.torch._staging import prefetch

# These only read their parameters, and set no attribute.
READING = {
    *(nn.Linear, nn.modules.linear.NonDynamicallyQuantizableLinear, nn.Bilinear),
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.RNNCell, nn.GRUCell, nn.LSTMCell),
}
_HAS_PARAMETERS = {*READING, nn.MultiheadAttention}
_WEIGHTLESS = {nn.Dropout, nn.ReLU, nn.GELU, nn.SiLU, nn.Identity}
# A batch norm reads so little that its copies would cost more than they save.
LIGHT = {nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, *_WEIGHTLESS}

PYTORCH = ("torch.nn.modules.",)
# These have the functions that a layer takes as its activation.
_FUNCTIONS = ("torch.nn.functional", "torch._C._nn")


def is_hooked(module: Any) -> bool:
    """Whether a call of the module is more than one of its class's forward()."""
    state = module.__dict__
    return bool(
        state["_forward_hooks"]
        or state["_forward_pre_hooks"]
        or state["_backward_hooks"]
        or state["_backward_pre_hooks"]
        or "forward" in state
        or state.get("_compiled_call_impl")
        or any(_internals.global_hooks)
    )


def runs_only(packages: tuple[str, ...], module: Any) -> bool:
    """Whether a call of the module runs no code from elsewhere, apart from its children's."""
    if not type(module).__module__.startswith(packages) or is_hooked(module):
        return False
    for value in filter(callable, module.__dict__.values()):
        package = getattr(getattr(value, "func", value), "__module__", None) or ""
        if not package.startswith((*packages, *_FUNCTIONS)):
            return False
    return True


def has_only_pytorchs(module: Any) -> bool:
    children = module._modules.values()
    return all(
        each is None or (runs_only(PYTORCH, each) and has_only_pytorchs(each)) for each in children
    )


def only_reads(module: Any) -> bool:
    """Whether it can run on a twin. A fused kernel needs its children's twins too."""
    kind = type(module)
    if kind in READING or kind in _WEIGHTLESS:
        return not is_hooked(module)
    is_fused = kind in (nn.MultiheadAttention, nn.TransformerEncoderLayer) and not module.training
    return (
        is_fused and runs_only(PYTORCH, module) and all(map(only_reads, module._modules.values()))
    )


def _parameters_of(module: Any) -> list[torch.Tensor]:
    tensors = [each for each in module._parameters.values() if each is not None]
    for child in module._modules.values():
        tensors += _parameters_of(child) if type(child) in _HAS_PARAMETERS else ()
    return tensors


def _twin(module: Any, copies: dict[int, torch.Tensor]) -> Any:
    state = module.__dict__.copy()
    for name, tensor in state["_parameters"].items():
        state[name] = copies.get(id(tensor), tensor)
    for name, child in state["_modules"].items():
        if type(child) in _HAS_PARAMETERS:
            state[name] = _twin(child, copies)
    twin = object.__new__(type(module))
    object.__setattr__(twin, "__dict__", state)
    return twin


def call_on_copies(module: Any, *args: Any, **kwargs: Any) -> Any:
    """Calls a shallow copy of the module, since other threads may be using the original."""
    return _twin(module, prefetch.copies_of(_parameters_of(module))).forward(*args, **kwargs)
