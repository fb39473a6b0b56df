"""The outline of a value: all of it but its arrays, as JSON's types and packed lists of numbers.

Nothing is pickled. docs/python.md gives the format.
"""

import base64
import collections
import dataclasses
import enum
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cushare import _classes
from cushare._array_copies import array_from, bytes_in
from cushare._arrays import Convert, adopter_for
from cushare._context import Context, stream_handle
from cushare._native import Array, pack_numbers

_PLAIN = (str, int, float, type(None))
_MAPPINGS_OF_ITEMS = (dict, collections.UserDict, types.MappingProxyType)


@dataclass(frozen=True)
class OnHost:
    """Marks a small array in a value, such as labels or lengths, to arrive in host memory."""

    array: Any


def is_lone_array(kind: type) -> bool:
    others = (*_PLAIN, list, tuple, Mapping, bytes, bytearray, enum.Enum)
    return not issubclass(kind, others) and not dataclasses.is_dataclass(kind)


def _key(key: Any) -> Any:
    if not isinstance(key, _PLAIN):
        raise TypeError(f"cannot send the dict key {key!r}; use a string or a number")
    return key


@dataclass
class Outliner:
    add_array: Callable[[Any], int]
    context: Context
    array_kinds: tuple[type, ...] = ()
    numbers: list[bytes] = dataclasses.field(default_factory=list)

    def outline(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return ["plain", value]
        if isinstance(value, _MAPPINGS_OF_ITEMS):
            pairs = [[_key(key), self.outline(item)] for key, item in value.items()]
            return ["dict", pairs] if kind is dict else ["dict", pairs, *self._class_of(value)]
        if isinstance(value, list | tuple):
            if packed := pack_numbers(value):
                self.numbers.append(packed)
                return ["numbers", len(self.numbers) - 1]
            entry = ["list" if isinstance(value, list) else "tuple", [*map(self.outline, value)]]
            return entry if kind in (list, tuple) else entry + self._class_of(value)
        if kind in self.array_kinds or is_lone_array(kind):
            return self.add_array(value)
        return self._outline_rare(value)

    def _outline_rare(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, enum.Enum):
            equals_value = isinstance(value, _PLAIN)
            if not equals_value:
                _classes.check_findable(kind)
            return ["enum", self.outline(value.value), _classes.name_of(kind), equals_value]
        if isinstance(value, _PLAIN):
            return ["plain", value]
        if isinstance(value, bytes | bytearray):
            return ["bytes" if isinstance(value, bytes) else "bytearray", self.add_array(value)]
        if isinstance(value, OnHost):
            stream = stream_handle(None, self.context._ordinal)
            array, _ = adopter_for(value.array.__class__)(value.array, self.context, stream)
            return ["host", array.dtype, array.shape, base64.b64encode(bytes_in(array)).decode()]
        _classes.check_findable(kind)
        return ["object", None, *self._class_of(value)]

    def _class_of(self, value: Any) -> list[Any]:
        kind = type(value)
        items = value if isinstance(value, _MAPPINGS_OF_ITEMS) else None
        attributes = []
        for name, item in _classes.attributes_of(value).items():
            is_item = items is not None and name in items and items[name] is item
            try:
                attributes.append([name, ["item"] if is_item else self.outline(item)])
            except TypeError as error:
                # A mapping's private attribute that cannot be sent arrives as None. A tokenizer's
                # output has such attributes, and its items are whole without them.
                if items is None or not name.startswith("_"):
                    raise TypeError(f"in {kind.__name__}.{name}: {error}") from None
                attributes.append([name, ["plain", None]])
        return [_classes.name_of(kind), _classes.fields_of(kind), attributes]


class Rebuilder:
    def __init__(
        self, arrays: Sequence[Array], numbers: list[Any], convert: Convert, convert_host: Convert
    ) -> None:
        self._arrays = arrays
        self._numbers = numbers
        self._convert = convert
        self._convert_host = convert_host
        self._converted: dict[int, Any] = {}

    def rebuild(self, outline: Any) -> Any:
        match outline:
            case int(index) if 0 <= index < len(self._arrays):
                if index not in self._converted:
                    self._converted[index] = self._convert(self._arrays[index])
                return self._converted[index]
            case ["plain", value]:
                return value
            case ["numbers", int(index)] if index >= 0:
                return self._numbers[index]
            case ["dict", list(pairs), *rest]:
                return self._of_class(self._dict(pairs), rest)
            case ["list", list(items), *rest]:
                return self._of_class([*map(self.rebuild, items)], rest)
            case ["tuple", list(items), *rest]:
                return self._of_class(tuple(map(self.rebuild, items)), rest)
            case ["object", None, str(name), list(fields), list(attributes)]:
                return _classes.rebuild_object(name, fields, self._dict(attributes))
            case ["enum", value, str(name), bool(equals_value)]:
                return _classes.rebuild_member(name, self.rebuild(value), equals_value)
            case ["bytes" | "bytearray" as kind, int(index)] if 0 <= index < len(self._arrays):
                data = bytes_in(self._arrays[index])
                return data if kind == "bytes" else bytearray(data)
            case ["host", str(dtype), list(shape), str(text)]:
                data = base64.b64decode(text, validate=True)
                return self._convert_host(array_from(data, dtype, shape))
        raise ValueError("unknown kind of entry")

    def _dict(self, pairs: list[Any], items: Any = None) -> dict[Any, Any]:
        # This is no comprehension, since before Python 3.12 one's frame in a traceback would keep
        # the arrays alive.
        made = {}
        for key, item in pairs:
            made[key] = items[key] if item == ["item"] else self.rebuild(item)
        return made

    def _of_class(self, plain: Any, described: list[Any]) -> Any:
        if not described:
            return plain
        name, fields, attributes = described
        return _classes.rebuild_container(plain, name, fields, self._dict(attributes, plain))
