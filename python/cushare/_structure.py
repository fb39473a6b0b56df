"""Turns a value into arrays and metadata, and back.

A lone array needs nothing but its tensor description, as from a C program. Any other value puts
its outline before the caller's metadata: MARK, JSON, NUL.
"""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

from cushare._arrays import Adopter, Convert, Shape, adopter_for, blank, unconverted
from cushare._context import Context
from cushare._errors import Error, InvalidArgumentError, ProtocolError
from cushare._native import Array, Loan
from cushare._outline import Outliner, Rebuilder, is_lone_array

_MARK = b"cushare.outline\0"


@dataclass(frozen=True)
class Spec:
    """Stands for an array in a structure that is to be filled in place."""

    shape: Shape
    dtype: Any = "uint8"


def _with_outline(outline: Any, metadata: bytes) -> bytes:
    return _MARK + json.dumps(outline, separators=(",", ":")).encode() + b"\0" + metadata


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


@functools.lru_cache(maxsize=256)
def _adopter_if_lone(kind: type) -> Adopter | None:
    return adopter_for(kind) if is_lone_array(kind) else None


def _outline_of(value: Any, outliner: Outliner) -> Any:
    try:
        return outliner.outline(value)
    except RecursionError:
        raise TypeError("cannot send a value that contains itself, or nests so deeply") from None


def pack(
    value: Any, metadata: bytes, context: Context, stream: int, keeps_ties: bool = False
) -> tuple[tuple[Array, ...], bytes, bool]:
    """Also says whether the arrays stay as they are until the stream has copied them."""
    if adopter := _adopter_if_lone(value.__class__):
        array, stable = adopter(value, context, stream)
        return (array,), metadata if metadata == b"" else escape(metadata), stable
    adopted: list[tuple[Array, bool]] = []

    seen: dict[Any, tuple[int, Any]] = {}

    def add_array(source: Any) -> int:
        array, stable = adopter_for(source.__class__)(source, context, stream)
        index = len(adopted)
        if keeps_ties and array.nbytes:
            # One that is not compact was copied just now, and is known only by its object.
            place = array.address, array.shape, array.strides, array.dtype
            index, _ = seen.setdefault(place, (index, array))
            index, _ = seen.setdefault(id(source), (index, source))
        if index == len(adopted):
            adopted.append((array, stable))
        return index

    metadata = _with_outline(_outline_of(value, Outliner(add_array, context)), metadata)
    return tuple(array for array, _ in adopted), metadata, all(stable for _, stable in adopted)


def _is_structure(shape: Any) -> bool:
    if isinstance(shape, list | tuple):
        return any(map(_is_structure, shape))
    return isinstance(shape, Mapping) or is_dataclass(shape)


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

    metadata = _with_outline(_outline_of(shape, Outliner(add_array, context, (Spec,))), metadata)
    return tuple(blanks), metadata


def own_metadata(loan: Loan) -> bytes:
    metadata = loan.metadata
    return metadata[len(_MARK) :].partition(b"\0")[2] if metadata.startswith(_MARK) else metadata


def _outline_in(metadata: bytes) -> Any:
    return json.loads(metadata[len(_MARK) :].partition(b"\0")[0])


def unpack(loan: Loan, convert: Convert, convert_host: Convert | None = None) -> Any:
    """`convert_host` is for the arrays that the outline itself holds, which are no loan's."""
    arrays, metadata = loan.contents()
    if not metadata.startswith(_MARK):
        if len(arrays) == 1:
            return convert(arrays[0])
        return [convert(array) for array in arrays] if arrays else convert(loan.as_bytes())
    try:
        return Rebuilder(arrays, convert, convert_host or convert).rebuild(_outline_in(metadata))
    except Error:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ProtocolError(f"the sender's outline of its value is malformed: {error}") from error


def lone_array(loan: Loan) -> Array:
    """The memory of a value that is one array, or bytes."""
    arrays, metadata = loan.contents()
    is_bytes = metadata.startswith((_MARK + b'["bytes",', _MARK + b'["bytearray",'))
    value = arrays[0] if is_bytes and arrays else unpack(loan, unconverted)
    if not isinstance(value, Array):
        raise BufferError(f"this holds a {type(value).__name__}, not one array; use .value")
    return value
