"""The functions that read an operand many times, and change none that they are given a copy of."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

CopiesOf = Callable[..., dict[int, torch.Tensor]]
"""Gives a copy of each value that needs one, by its id()."""
Substitute = Callable[[Any, Any, CopiesOf], tuple[Any, Any]]


def _replaced(args: Any, kwargs: Any, copies: dict[int, torch.Tensor]) -> tuple[Any, Any]:
    if not copies:
        return args, kwargs
    return (
        [copies.get(id(each), each) for each in args],
        {
            name: each if name == "out" else copies.get(id(each), each)
            for name, each in kwargs.items()
        },
    )


def _all_operands(args: Any, kwargs: Any, copies_of: CopiesOf) -> tuple[Any, Any]:
    return _replaced(args, kwargs, copies_of([*args, *kwargs.values()]))


def _einsum(args: Any, kwargs: Any, copies_of: CopiesOf) -> tuple[Any, Any]:
    """With one operand it can give a view, which must be of the shared tensor."""
    return _all_operands(args, kwargs, copies_of) if len(args) > 2 else (args, kwargs)


def _recurrent(args: Any, kwargs: Any, copies_of: CopiesOf) -> tuple[Any, Any]:
    """The weights come as a list, which cuDNN wants at the start of a storage of its own."""

    def replaced(weights: list[Any]) -> list[Any]:
        copies = copies_of(weights, alone=True)
        return [copies.get(id(each), each) for each in weights]

    return [replaced(each) if type(each) is list else each for each in args], kwargs


def _named(owner: Any, names: str) -> list[Any]:
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


_PRODUCTS = "matmul mm bmm addmm addbmm baddbmm inner"

READERS: dict[Any, Substitute] = {
    **dict.fromkeys(
        [
            *_named(torch, f"{_PRODUCTS} tensordot cdist convolution _grouped_mm _scaled_mm"),
            *_named(torch, "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"),
            *_named(torch.Tensor, f"{_PRODUCTS} __matmul__ __rmatmul__"),
            *_named(functional, "linear bilinear grouped_mm multi_head_attention_forward"),
            *_named(functional, "conv1d conv2d conv3d scaled_dot_product_attention"),
            *_named(functional, "conv_transpose1d conv_transpose2d conv_transpose3d"),
            *_named(functional, "layer_norm group_norm rms_norm"),
        ],
        _all_operands,
    ),
    **dict.fromkeys(_named(torch, "lstm gru rnn_tanh rnn_relu"), _recurrent),
    torch.einsum: _einsum,
}
