"""Turns a value into arrays and the rest of their description, and back.

A lone array is one tensor, as from a C program, and a dict of arrays is tensors with names. Any
other value also needs an outline, which goes before the caller's metadata: MARK, JSON, any packed
numbers, NUL.
"""

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any, TypeAlias

from cushare._arrays import Adopter, Convert, Shape, adopter_for, blank, unconverted
from cushare._context import Context
from cushare._errors import Error, InvalidArgumentError, ProtocolError, TooLargeError
from cushare._native import Array, Loan, unpack_numbers
from cushare._outline import Outliner, Rebuilder, is_lone_array

Labels: TypeAlias = bytes | tuple[bytes, dict[str, int]] | tuple[bytes, dict[str, int], bytes]
"""A description's metadata; or that, each tensor's name with its array's index, and any image."""

Contents: TypeAlias = tuple[tuple[Array, ...], tuple[str, ...], bytes]
"""A frame's arrays, their names if they have any, and its metadata."""

_MARK = b"cushare.outline\0"
# JSON cannot hold this byte, so it shows where the packed numbers start.
_BEFORE_NUMBERS = b"\x1e"
# CUSHARE_MAX_DESCRIPTION_BYTES.
_LONGEST_OUTLINE = 16 << 20
# A name is a C string in UTF-8, which can hold neither a NUL nor half of a surrogate pair.
_NOT_IN_NAMES = re.compile("[\0\ud800-\udfff]")
# json.dumps() would make an encoder for every frame. An outline has no cycles to check for.
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


@dataclass(frozen=True)
class Spec:
    """Stands for an array in a structure that is to be filled in place."""

    shape: Shape
    dtype: Any = "uint8"


def _with_outline(outline: Any, numbers: list[bytes], metadata: bytes) -> bytes:
    packed = b"".join([_BEFORE_NUMBERS, *numbers]) if numbers else b""
    text = _to_json(outline).encode() + packed
    if len(text) > _LONGEST_OUTLINE:
        raise TooLargeError(
            f"the value's lists and strings take {len(text)} bytes, and a description holds "
            "16 MiB; send a long list as an array, and long text as bytes"
        )
    return _MARK + text + b"\0" + metadata


def labels_for(outline: Any, numbers: list[bytes], array_count: int, metadata: bytes) -> Labels:
    """Names the arrays if they are all items of one dict, and adds the outline if it says more.

    An array that is tied gets several names.
    """
    if type(outline) is not list or outline[0] != "dict":
        return _with_outline(outline, numbers, metadata)
    names = {key: item for key, item in outline[1] if type(item) is int and isinstance(key, str)}
    if not 0 < array_count == len(set(names.values())) or _NOT_IN_NAMES.search("".join(names)):
        return _with_outline(outline, numbers, metadata)
    is_flat_dict = len(names) == len(outline[1]) and len(outline) == 2
    if is_flat_dict and isinstance(metadata, bytes) and not metadata.startswith(_MARK):
        return metadata, names
    if len(names) > array_count:
        # The outline refers to a tensor by its array's index, so an array's other names go last.
        first_names = {index: key for key, index in reversed(names.items())}
        names = {first_names[index]: index for index in range(array_count)} | names
    return _with_outline(outline, numbers, metadata), names


def escape(metadata: bytes) -> bytes:
    """The metadata for a lone array, changed if a reader would mistake it for an outline."""
    if not isinstance(metadata, bytes):
        raise TypeError(f"metadata is bytes, not {type(metadata).__name__}")
    return _MARK + b"0\0" + metadata if metadata.startswith(_MARK) else metadata


def labels_for_image(image: bytes, metadata: bytes) -> Labels:
    """The library makes a tensor of each plane, so the arrays only give the frame's size."""
    if escape(metadata) != metadata:
        raise InvalidArgumentError(f"an image's metadata cannot start with {_MARK!r}")
    return metadata, {}, image


@functools.lru_cache(maxsize=256)
def _adopter_if_lone(kind: type) -> Adopter | None:
    return adopter_for(kind) if is_lone_array(kind) else None


def _outline_of(value: Any, outliner: Outliner) -> Any:
    try:
        return outliner.outline(value)
    except RecursionError:
        raise TypeError("cannot send a value that contains itself, or nests so deeply") from None


def _place_of(array: Array) -> tuple[Any, ...]:
    return array.address, array.shape, array.strides, array.dtype


def pack(
    value: Any, metadata: bytes, context: Context, stream: int, keeps_ties: bool = False
) -> tuple[tuple[Array, ...], Labels, bool]:
    """Gives the arrays, their labels, and whether they stay unchanged until the stream has copied
    them. With `keeps_ties`, an array that appears twice is stored once."""
    if adopter := _adopter_if_lone(value.__class__):
        array, stable = adopter(value, context, stream)
        return (array,), metadata if metadata == b"" else escape(metadata), stable
    adopted: list[tuple[Array, bool]] = []
    seen: dict[Any, tuple[int, Any]] = {}

    def add_array(source: Any) -> int:
        array, stable = adopter_for(source.__class__)(source, context, stream)
        index = len(adopted)
        if keeps_ties and array.nbytes:
            # An array with gaps was just copied to a new address, so compare objects too.
            index, _ = seen.setdefault(_place_of(array), (index, array))
            index, _ = seen.setdefault(id(source), (index, source))
        if index == len(adopted):
            adopted.append((array, stable))
        return index

    outliner = Outliner(add_array, context)
    outline = _outline_of(value, outliner)
    labels = labels_for(outline, outliner.numbers, len(adopted), metadata)
    return tuple(array for array, _ in adopted), labels, all(stable for _, stable in adopted)


def _is_structure(shape: Any) -> bool:
    if isinstance(shape, list | tuple):
        return any(map(_is_structure, shape))
    return isinstance(shape, Mapping) or is_dataclass(shape)


def pack_blanks(
    shape: Any, dtype: Any, metadata: bytes, context: Context
) -> tuple[tuple[Array, ...], Labels]:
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

    outliner = Outliner(add_array, context, (Spec,))
    outline = _outline_of(shape, outliner)
    return tuple(blanks), labels_for(outline, outliner.numbers, len(blanks), metadata)


def own_metadata(loan: Loan) -> bytes:
    """The sender's own metadata, without any outline."""
    metadata = loan.metadata
    return metadata[len(_MARK) :].partition(b"\0")[2] if metadata.startswith(_MARK) else metadata


def _by_name(names: tuple[str, ...], arrays: tuple[Array, ...], convert: Convert) -> dict[str, Any]:
    """Tensors that describe the same elements are tied, and so become one object."""
    value: dict[str, Any] = {}
    converted = {}
    for name, array in zip(names, arrays, strict=True):
        if name in value:
            raise ProtocolError(
                f"the sender has named two tensors {name!r}; give each its own name"
            )
        place = _place_of(array) if array.nbytes else name
        if place not in converted:
            converted[place] = convert(array)
        value[name] = converted[place]
    return value


def contents_of(loan: Loan) -> Contents:
    """A frame that describes nothing is one array of bytes."""
    arrays, names, metadata = contents = loan.contents()
    return (
        contents if arrays or metadata.startswith(_MARK) else ((loan.as_bytes(),), names, metadata)
    )


def unpack(loan: Loan, convert: Convert, convert_host: Convert | None = None) -> Any:
    """Gives the value. `convert_host` converts OnHost arrays, whose bytes are in the outline."""
    arrays, names, metadata = contents = loan.contents()
    if len(arrays) == 1 and not names and not metadata:
        return convert(arrays[0])
    return rebuild(contents if arrays else contents_of(loan), convert, convert_host)


def rebuild(contents: Contents, convert: Convert, convert_host: Convert | None = None) -> Any:
    arrays, names, metadata = contents
    if not metadata.startswith(_MARK):
        if names:
            return _by_name(names, arrays, convert)
        if len(arrays) == 1:
            return convert(arrays[0])
        return [convert(array) for array in arrays]
    try:
        text, _, packed = metadata[len(_MARK) :].partition(b"\0")[0].partition(_BEFORE_NUMBERS)
        rebuilder = Rebuilder(arrays, unpack_numbers(packed), convert, convert_host or convert)
        return rebuilder.rebuild(json.loads(text.decode()))
    except Error:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ProtocolError(f"the sender's outline of its value is malformed: {error}") from error


def lone_array(loan: Loan) -> Array:
    """The memory of a value that is one array, or bytes."""
    arrays, _, metadata = loan.contents()
    is_bytes = metadata.startswith((_MARK + b'["bytes",', _MARK + b'["bytearray",'))
    value = arrays[0] if is_bytes and arrays else unpack(loan, unconverted)
    if not isinstance(value, Array):
        raise BufferError(f"this holds a {type(value).__name__}, not one array; use .value")
    return value
