"""Turns a value into arrays and metadata, and back. Nothing is pickled.

A lone array needs nothing but its tensor description, as from a C program. Any other value puts
its outline before the caller's metadata: MARK, JSON, NUL. In the JSON, a number is a tensor's
index, and the rest is ["dict", [[key, outline], ...]], ["list", [...]], ["tuple", [...]] or
["plain", value].
"""

import json
from collections.abc import Callable, Mapping
from typing import Any

from cushare._arrays import Convert, adopter_for
from cushare._context import Context
from cushare._errors import ProtocolError
from cushare._native import Array, Loan

_MARK = b"cushare.outline\0"
_PLAIN = (str, int, float, type(None))
_NOT_ARRAYS = (dict, list, tuple, *_PLAIN)


def _outline(value: Any, add_array: Callable[[Any], int]) -> Any:
    if isinstance(value, Mapping):
        return ["dict", [[_key(key), _outline(item, add_array)] for key, item in value.items()]]
    if isinstance(value, list | tuple):
        kind = "list" if isinstance(value, list) else "tuple"
        return [kind, [_outline(item, add_array) for item in value]]
    return ["plain", value] if isinstance(value, _PLAIN) else add_array(value)


def _key(key: Any) -> Any:
    if not isinstance(key, _PLAIN):
        raise TypeError(f"cannot send the dict key {key!r}; use a string or a number")
    return key


def _rebuild(outline: Any, arrays: list[Any]) -> Any:
    match outline:
        case int(index) if index >= 0:
            return arrays[index]
        case ["dict", list(pairs)]:
            return {key: _rebuild(item, arrays) for key, item in pairs}
        case ["list", list(items)]:
            return [_rebuild(item, arrays) for item in items]
        case ["tuple", list(items)]:
            return tuple(_rebuild(item, arrays) for item in items)
        case ["plain", value]:
            return value
    raise ValueError("unknown kind of entry")


def escape(metadata: bytes) -> bytes:
    """The metadata to go with a lone array."""
    if not isinstance(metadata, bytes):
        raise TypeError(f"metadata is bytes, not {type(metadata).__name__}")
    return _MARK + b"0\0" + metadata if metadata.startswith(_MARK) else metadata


def pack(
    value: Any, metadata: bytes, context: Context, stream: int
) -> tuple[tuple[Array, ...], bytes, bool]:
    """Also says whether the arrays stay as they are until the stream has copied them."""
    if not isinstance(value, _NOT_ARRAYS) and not hasattr(value, "keys"):
        array, stable = adopter_for(value.__class__)(value, context, stream)
        return (array,), metadata if metadata == b"" else escape(metadata), stable
    adopted: list[tuple[Array, bool]] = []

    def add_array(source: Any) -> int:
        adopted.append(adopter_for(source.__class__)(source, context, stream))
        return len(adopted) - 1

    outline = json.dumps(_outline(value, add_array), separators=(",", ":")).encode()
    return (
        tuple(array for array, _ in adopted),
        _MARK + outline + b"\0" + metadata,
        all(stable for _, stable in adopted),
    )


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
        return _rebuild(json.loads(metadata[len(_MARK) :].partition(b"\0")[0]), converted)
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        raise ProtocolError(f"the sender's outline of its value is malformed: {error}") from None
