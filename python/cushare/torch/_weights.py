"""What publishing and attaching share: a buffer's named tensors, and how two sets of them differ.

The buffer holds named tensors, and its metadata is a JSON object of strings, as in safetensors.
"""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from cushare import _native
from cushare._arrays import converter
from cushare._buffer import Buffer
from cushare._errors import InvalidArgumentError
from cushare._structure import unpack

STAMP_KEY = "cushare.stamp"
_MOST_SHOWN = 20


class MismatchError(InvalidArgumentError):
    """The weights do not fit. `differences` has a line for each."""

    differences: list[str]


def refuse(name: str, differences: list[str]) -> None:
    """Raises MismatchError if there are any differences."""
    if differences:
        left = len(differences) - _MOST_SHOWN
        lines = differences[:_MOST_SHOWN] + [f"and {left} more, in .differences"] * (left > 0)
        error = MismatchError("\n  ".join([f"the weights named {name!r} do not match:", *lines]))
        error.differences = differences
        raise error


def slots_of(module: Any) -> dict[str, tuple[Any, str]]:
    """Each parameter's and buffer's module and attribute, by its key."""
    return {
        f"{prefix}.{attribute}" if prefix else attribute: (owner, attribute)
        for prefix, owner in module.named_modules(remove_duplicate=False)
        for attribute, tensor in (*owner._parameters.items(), *owner._buffers.items())
        if tensor is not None
    }


def is_state(owner: Any, attribute: str) -> bool:
    """Whether state_dict() includes this parameter or buffer."""
    return attribute not in owner._non_persistent_buffers_set


def tensors_in(buffer: Buffer, name: str, memory: _native.Loan | None = None) -> dict[str, Any]:
    """Views of the buffer by name. A handle's address is fixed, so they serve every version."""
    convert = converter("torch", buffer.context._ordinal)
    value = unpack(
        _native.buffer_memory(buffer._handle, None) if memory is None else memory, convert
    )
    if not isinstance(value, dict) or not all(map(torch.is_tensor, value.values())):
        raise InvalidArgumentError(
            f"{name!r} holds no dict of tensors; make it with publish() or `cushare load`"
        )
    return value


def copy_into(to: Any, source: Any) -> None:
    """Like to.copy_(source), but it also works if `to` is expanded, which copy_() refuses."""
    for axis, stride in enumerate(to.stride()):
        if stride == 0 and to.shape[axis] > 1:
            to, source = to.narrow(axis, 0, 1), source.narrow(axis, 0, 1)
    to.copy_(source)


def point_at(tensor: Any, storage: Any) -> None:
    """Gives the tensor, and whatever refers to it, the same place in another storage."""
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    tensor.data = tensor.new_empty(0).set_(storage, *geometry)


def flatten_recurrent_weights(module: Any) -> None:
    """cuDNN copies recurrent weights into one block. This does it now, not in the first call."""
    for part in module.modules():
        if isinstance(part, torch.nn.RNNBase):
            part._init_flat_weights()


def have_same_bytes(one: Any, other: Any) -> bool:
    """Unlike torch.equal(), this takes a NaN to equal itself."""
    first, second = (t.detach().contiguous().view(-1).view(torch.uint8) for t in (one, other))
    return bool(torch.equal(first, second.to(first.device)))


def _describe(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def compare(
    ours: Mapping[str, Any], published: Mapping[str, Any], types_too: bool = True
) -> Iterable[str]:
    """Gives a line for each key that is in both, with a different shape or type."""
    for key, tensor in ours.items():
        other = published.get(key, tensor)
        if other.shape != tensor.shape or (types_too and other.dtype != tensor.dtype):
            yield f"{key!r} is {_describe(tensor)} here, and {_describe(other)} as published"


def compare_stamps(stamp: str | None, buffer: Buffer) -> Iterable[str]:
    published = None
    with contextlib.suppress(ValueError, AttributeError):
        published = json.loads(buffer.metadata).get(STAMP_KEY)
    if stamp != published:
        yield f"the stamp is {stamp!r} here, and {published!r} as published"
