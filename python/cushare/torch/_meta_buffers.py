"""Computes the buffers that no checkpoint has, for a Transformers model on the meta device."""

import contextlib
from typing import Any

import torch

from cushare.torch._weights import have_same_bytes, is_state


def _initialised(model: Any, owner: Any, attributes: list[str], filling: int) -> list[Any]:
    kept = dict(owner._buffers)
    try:
        for attribute in attributes:
            owner._buffers[attribute] = torch.full_like(kept[attribute], filling, device="cpu")
        with torch.no_grad(), torch.device("cpu"):
            model._init_weights(owner)
        return [owner._buffers[attribute] for attribute in attributes]
    finally:
        owner._buffers.update(kept)


def compute_buffers(module: Any, model: Any = None) -> dict[tuple[Any, str], Any]:
    """Gives their values by owner and attribute, and changes nothing. Transformers fills them in
    _init_weights(). A value counts only if it does not depend on what the buffer held before."""
    model = (
        module if hasattr(type(module), "_init_weights") and hasattr(module, "config") else model
    )
    computed: dict[tuple[Any, str], Any] = {}
    for child in module.children():
        computed |= compute_buffers(child, model)
    buffers = module._buffers.items()
    names = [
        name for name, t in buffers if t is not None and t.is_meta and not is_state(module, name)
    ]
    if model is not None and names and all(tensor.is_meta for tensor in module.parameters()):
        # If the model cannot compute them, attach() names them as it does for any other module.
        with contextlib.suppress(RuntimeError, NotImplementedError):
            first, second = (_initialised(model, module, names, filling) for filling in (0, 1))
            for name, one, other in zip(names, first, second, strict=True):
                if have_same_bytes(one, other):
                    computed[module, name] = one
    return computed
