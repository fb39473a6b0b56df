"""The class of a tuple, list, mapping, dataclass or enum, as it travels in an outline.

The reader imports nothing, and runs no constructor of the sender's choosing.
"""

import collections
import dataclasses
import enum
import functools
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from cushare._errors import NotFoundError

# In CPython's tp_flags: the class cannot be changed, as is so for those that are written in C.
_IMMUTABLE_TYPE = 1 << 8


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def find(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # getattr() would make a lazy module import what it lacks.
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def fields_of(kind: type) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ())) if issubclass(kind, tuple) else []


@functools.lru_cache(maxsize=256)
def _slots_of(kind: type) -> list[str]:
    bases = [base for base in kind.__mro__ if "__slots__" in vars(base)]
    return [
        name
        for base in bases
        for name, item in vars(base).items()
        if inspect.ismemberdescriptor(item)
    ]


def attributes_of(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    found = dict(vars(value)) if kind.__dictoffset__ else {}
    # Attributes such as __orig_class__ are Python's own, and no part of the value.
    found = {name: item for name, item in found.items() if not name.startswith("__")}
    if isinstance(value, collections.UserDict):
        del found["data"]
    return found | {name: getattr(value, name) for name in _slots_of(kind) if hasattr(value, name)}


def check_findable(kind: type) -> None:
    if find(name_of(kind)) is not kind:
        raise TypeError(
            f"cannot send a {kind.__qualname__}, since no reader could find that class by name; "
            "define it at the top of a module, or send a dict"
        )


def _with_attributes(made: Any, attributes: dict[str, Any]) -> Any:
    kind: type = type(made)
    slots = _slots_of(kind)
    for name, item in attributes.items():
        if name in slots:
            object.__setattr__(made, name, item)
        else:
            vars(made)[name] = item
    return made


def _matching(name: str, fields: list[str], bases: Any) -> Any:
    kind = find(name)
    is_of_its_kind = kind and (issubclass(kind, bases) or dataclasses.is_dataclass(kind))
    return kind if is_of_its_kind and fields_of(kind) == fields else None


def _not_found(name: str) -> NotFoundError:
    return NotFoundError(
        f"the value holds a {name!r}, and this process has no such class with the sender's fields; "
        "import it before receiving, or send a dict"
    )


@functools.lru_cache(maxsize=256)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name if name.isidentifier() else "Tuple", fields, rename=True)


def rebuild_container(plain: Any, name: str, fields: list[str], attributes: dict[str, Any]) -> Any:
    """Gives `plain` the sender's class. If this process lacks that class, it stays plain."""
    base = type(plain)
    kind = _matching(name, fields, (base, collections.UserDict))
    if kind is None or not issubclass(kind, base if base is not dict else Mapping):
        if base is tuple and fields:
            return _named_tuple(name.rpartition(":")[2].rpartition(".")[2], tuple(fields))(*plain)
        return plain
    if base is tuple:
        is_native = kind.__flags__ & _IMMUTABLE_TYPE or hasattr(kind, "n_sequence_fields")
        made = kind(plain) if is_native else tuple.__new__(kind, plain)
    elif base is list:
        made = list.__new__(kind)
        list.extend(made, plain)
    elif issubclass(kind, dict):
        storing: Any = (
            collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        )
        made = storing.__new__(kind)
        for key, item in plain.items():
            storing.__setitem__(made, key, item)
    else:
        made, attributes = object.__new__(kind), attributes | {"data": plain}
    return _with_attributes(made, attributes)


def rebuild_object(name: str, fields: list[str], attributes: dict[str, Any]) -> Any:
    kind = _matching(name, fields, Mapping)
    if kind is None:
        raise _not_found(name)
    return _with_attributes(object.__new__(kind), attributes)


def rebuild_member(name: str, value: Any, equals_value: bool) -> Any:
    kind = _matching(name, [], enum.Enum)
    if kind and issubclass(kind, enum.Enum):
        return kind(value)
    if not equals_value:
        raise _not_found(name)
    return value
