"""Turns a value into arrays and metadata, and back. Nothing is pickled.

A lone array needs nothing but its tensor description, as from a C program. Any other value puts
its outline before the caller's metadata: MARK, JSON, NUL. In the JSON, a number is a tensor's
index, and the rest is ["dict", [[key, outline], ...]], ["list", [...]], ["tuple", [...]],
["plain", value] or ["host", dtype, shape, base64].
"""

import base64
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cushare import _native
from cushare._arrays import Convert, Shape, adopter_for, blank
from cushare._context import HOST, Context, context_for, stream_handle
from cushare._errors import InvalidArgumentError, ProtocolError
from cushare._native import Array, Loan

_MARK = b"cushare.outline\0"
_PLAIN = (str, int, float, type(None))


@dataclass(frozen=True)
class Spec:
    """Stands for an array in a structure that is to be filled in place."""

    shape: Shape
    dtype: Any = "uint8"


@dataclass(frozen=True)
class OnHost:
    """Marks a small array in a value, such as labels or lengths, to arrive in host memory."""

    array: Any


_NOT_ARRAYS = (dict, list, tuple, OnHost, *_PLAIN)


def _outline(value: Any, add_array: Callable[[Any], int], context: Context) -> Any:
    if isinstance(value, Mapping):
        pairs = value.items()
        return ["dict", [[_key(key), _outline(item, add_array, context)] for key, item in pairs]]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_outline(item, add_array, context) for item in value]]
    if isinstance(value, OnHost):
        stream = stream_handle(None, context._ordinal)
        array, _ = adopter_for(value.array.__class__)(value.array, context, stream)
        return ["host", array.dtype, array.shape, base64.b64encode(_bytes_of(array)).decode()]
    return ["plain", value] if isinstance(value, _PLAIN) else add_array(value)


def _bytes_of(array: Array) -> bytes:
    copy = array.to_host()
    return bytes(memoryview(_native.wrap(copy, copy.address, HOST, "uint8", (copy.nbytes,))))


def _host_array(dtype: str, shape: list[int], text: str) -> Array:
    data = memoryview(base64.b64decode(text, validate=True))
    if blank(shape, dtype).nbytes != len(data):
        raise ValueError("a host array does not fit its shape")
    source = _native.adopt(context_for("host")._handle, data, 0)
    return _native.wrap(source, source.address, HOST, dtype, tuple(shape)).to_host()


def _with_outline(outline: Any, metadata: bytes) -> bytes:
    return _MARK + json.dumps(outline, separators=(",", ":")).encode() + b"\0" + metadata


def _key(key: Any) -> Any:
    if not isinstance(key, _PLAIN):
        raise TypeError(f"cannot send the dict key {key!r}; use a string or a number")
    return key


def _rebuild(outline: Any, arrays: list[Any], convert: Convert) -> Any:
    match outline:
        case int(index) if index >= 0:
            return arrays[index]
        case ["dict", list(pairs)]:
            return {key: _rebuild(item, arrays, convert) for key, item in pairs}
        case ["list", list(items)]:
            return [_rebuild(item, arrays, convert) for item in items]
        case ["tuple", list(items)]:
            return tuple(_rebuild(item, arrays, convert) for item in items)
        case ["plain", value]:
            return value
        case ["host", str(dtype), list(shape), str(text)]:
            return convert(_host_array(dtype, shape, text))
    raise ValueError("unknown kind of entry")


def escape(metadata: bytes) -> bytes:
    """The metadata to go with a lone array."""
    if not isinstance(metadata, bytes):
        raise TypeError(f"metadata is bytes, not {type(metadata).__name__}")
    return _MARK + b"0\0" + metadata if metadata.startswith(_MARK) else metadata


def escape_for_image(metadata: bytes) -> bytes:
    if escape(metadata) != metadata:
        raise InvalidArgumentError(f"an image's metadata cannot start with {_MARK!r}")
    return metadata


def named(indices: Mapping[str, int], metadata: bytes) -> bytes:
    """The metadata for a dict of these arrays."""
    return _with_outline(["dict", list(indices.items())], metadata)


def pack(
    value: Any, metadata: bytes, context: Context, stream: int, keeps_ties: bool = False
) -> tuple[tuple[Array, ...], bytes, bool]:
    """Also says whether the arrays stay as they are until the stream has copied them."""
    if not isinstance(value, _NOT_ARRAYS) and not hasattr(value, "keys"):
        array, stable = adopter_for(value.__class__)(value, context, stream)
        return (array,), metadata if metadata == b"" else escape(metadata), stable
    adopted: list[tuple[Array, bool]] = []

    seen: dict[Any, tuple[int, Any]] = {}

    def add_array(source: Any) -> int:
        array, stable = adopter_for(source.__class__)(source, context, stream)
        index = len(adopted)
        if keeps_ties and array.nbytes:
            # One that is not compact was copied just now, and is known only by its object.
            index, _ = seen.setdefault((array.address, array.shape, array.dtype), (index, array))
            index, _ = seen.setdefault(id(source), (index, source))
        if index == len(adopted):
            adopted.append((array, stable))
        return index

    metadata = _with_outline(_outline(value, add_array, context), metadata)
    return tuple(array for array, _ in adopted), metadata, all(stable for _, stable in adopted)


def _is_structure(shape: Any) -> bool:
    if isinstance(shape, list | tuple):
        return any(map(_is_structure, shape))
    return isinstance(shape, Spec | OnHost | Mapping)


def pack_blanks(
    shape: Any, dtype: Any, metadata: bytes, context: Context
) -> tuple[tuple[Array, ...], bytes]:
    """Describes one array, or a structure of Specs."""
    if isinstance(shape, Spec):
        shape, dtype = shape.shape, shape.dtype
    if not _is_structure(shape):
        return (blank(shape, dtype),), escape(metadata)
    blanks: list[Array] = []

    def add_array(spec: Any) -> int:
        if not isinstance(spec, Spec):
            raise TypeError(
                f"a structure to fill in place has a cushare.Spec, not a {type(spec).__name__}"
            )
        blanks.append(blank(spec.shape, spec.dtype))
        return len(blanks) - 1

    metadata = _with_outline(_outline(shape, add_array, context), metadata)
    return tuple(blanks), metadata


def own_metadata(loan: Loan) -> bytes:
    _, metadata = loan.contents()
    return metadata[len(_MARK) :].partition(b"\0")[2] if metadata.startswith(_MARK) else metadata


def unpack(loan: Loan, convert: Convert) -> Any:
    arrays, metadata = loan.contents()
    if not metadata.startswith(_MARK):
        if len(arrays) == 1:
            return convert(arrays[0])
        return [convert(array) for array in arrays] if arrays else convert(loan.as_bytes())
    converted = [convert(array) for array in arrays]
    try:
        outline = json.loads(metadata[len(_MARK) :].partition(b"\0")[0])
        return _rebuild(outline, converted, convert)
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise ProtocolError(f"the sender's outline of its value is malformed: {error}") from None
