"""Decides where each published tensor lies in its buffer."""

from typing import Any

import torch

from cushare import _native
from cushare._context import HOST
from cushare._native import Array

# GPU libraries pick slower kernels for weights that are less aligned, as a mapped file's often are.
_ALIGNMENT = 256


def identity(tensor: Any) -> tuple[Any, ...]:
    """Equal for tied tensors. One that must be copied on its own gets a tuple of one item."""
    if tensor.numel() == 0 or tensor.is_conj() or tensor.is_neg():
        return (id(tensor),)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _is_stored_whole(tensor: Any) -> bool:
    """In a description, strides that are all 0 mean compact, so such a tensor is stored so."""
    return len(identity(tensor)) == 1 or (tensor.ndim > 0 and not any(tensor.stride()))


def _end_of(tensor: Any) -> int:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.data_ptr() + (last + 1) * tensor.element_size())


def _overlapping(tensors: list[Any]) -> list[list[int]]:
    """Groups the indices of tensors whose memory overlaps, in the order of their addresses."""
    groups: list[list[int]] = []
    device, end = None, 0
    for index, tensor in sorted(
        enumerate(tensors), key=lambda it: (str(it[1].device), it[1].data_ptr())
    ):
        is_whole = _is_stored_whole(tensor)
        if is_whole or tensor.device != device or tensor.data_ptr() >= end:
            groups.append([])
            end = 0
        groups[-1].append(index)
        device, end = (None, 0) if is_whole else (tensor.device, max(end, _end_of(tensor)))
    return groups


def lay_out(named: dict[str, Any]) -> tuple[tuple[Array, ...], dict[str, int], int]:
    """Gives an Array for each distinct tensor, whose address is its offset in the buffer; each
    key's index among those; and the buffer's size. Tensors that overlap here overlap there too."""
    unique: dict[Any, tuple[int, Any]] = {}
    indices = {key: unique.setdefault(identity(t), (len(unique), t))[0] for key, t in named.items()}
    tensors = [tensor for _, tensor in unique.values()]
    places: dict[int, Array] = {}
    total = 0
    for group in _overlapping(tensors):
        start = tensors[group[0]].data_ptr()
        widest = max((tensors[index] for index in group), key=lambda tensor: tensor.element_size())
        padding = (start - widest.data_ptr()) % widest.element_size()
        shift = -(-total // _ALIGNMENT) * _ALIGNMENT + padding - start
        for index in group:
            tensor = tensors[index]
            shape, strides, offset = tuple(tensor.shape), tensor.stride(), tensor.data_ptr() + shift
            if _is_stored_whole(tensor):
                strides = torch.empty(shape, device="meta").stride()
                total = offset + tensor.numel() * tensor.element_size()
            else:
                total = max(total, _end_of(tensor) + shift)
            dtype = str(tensor.dtype).removeprefix("torch.")
            places[index] = _native.wrap(None, offset, HOST, dtype, shape, strides)
    return tuple(places[index] for index in range(len(places))), indices, max(total, 1)
