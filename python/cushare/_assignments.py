"""Finds assignments to a value that is lent for writing.

Only its arrays are in the shared memory. Its lists, dicts, objects and OnHost arrays are made anew
for each look, so a change to one of those would be lost with no error.
"""

import enum
import functools
from collections.abc import Mapping
from typing import Any

from cushare._array_copies import view_of_bytes
from cushare._arrays import Convert
from cushare._classes import attributes_of
from cushare._errors import InvalidStateError
from cushare._native import Array, Loan
from cushare._outline import is_lone_array
from cushare._structure import unpack

_IMMUTABLE = (str, int, float, bytes, type(None), enum.Enum)

# Each container of a value, with its path and the items that it had.
_Snapshot = list[tuple[str, Any, dict[Any, Any]]]

# The memory of each OnHost array of a value, with the bytes that it had.
_HostBytes = list[tuple[memoryview, bytes]]


@functools.lru_cache(maxsize=256)
def _is_container(kind: type) -> bool:
    return not issubclass(kind, _IMMUTABLE) and not is_lone_array(kind)


def _items_of(container: Any) -> dict[Any, Any]:
    if isinstance(container, bytearray):
        return {"bytes": bytes(container)}
    if isinstance(container, list | tuple):
        return dict(enumerate(container))
    return dict(container) if isinstance(container, Mapping) else attributes_of(container)


def _snapshot(value: Any) -> _Snapshot:
    found = [("value", value, _items_of(value))]
    for path, _, items in found:
        found.extend(
            (f"{path}[{key!r}]", item, _items_of(item))
            for key, item in items.items()
            if _is_container(item.__class__)
        )
    return found


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) and isinstance(old, _IMMUTABLE) and old == new)


def _is_cache(container: Any, key: Any) -> bool:
    found = getattr(type(container), key, None) if isinstance(key, str) else None
    return isinstance(found, functools.cached_property)


def _check(snapshot: _Snapshot, on_host: _HostBytes) -> None:
    for path, container, before in snapshot:
        for key, item in _items_of(container).items():
            if not (_is_same(before[key], item) if key in before else _is_cache(container, key)):
                raise InvalidStateError(
                    f"item {key!r} of {path} was assigned, but only the contents of arrays can "
                    "change here; write into an array with `array[...] = new`, and keep a number "
                    "that changes in an array"
                )
    if any(bytes(view) != before for view, before in on_host):
        raise InvalidStateError(
            "an OnHost array was changed, but it is a copy that no other holder sees; share an "
            "array that changes without OnHost"
        )


class Assignments:
    """Watches the first and the latest look at one lent value, so that it needs bounded memory."""

    def __init__(self) -> None:
        self._looks: list[tuple[_Snapshot, _HostBytes]] = []

    def look(self, loan: Loan, convert: Convert, convert_host: Convert) -> Any:
        if len(self._looks) == 2:
            _check(*self._looks[1])
        on_host: _HostBytes = []

        def record(array: Array) -> Any:
            view = view_of_bytes(array)
            on_host.append((view, bytes(view)))
            return convert_host(array)

        value = unpack(loan, convert, record)
        if _is_container(value.__class__):
            self._looks[1:] = [(_snapshot(value), on_host)]
        elif on_host:
            self._looks[1:] = [([], on_host)]
        return value

    def check_and_drop_latest(self) -> None:
        """For just before a look, which would check the latest one again as it replaced it."""
        self.check()
        del self._looks[1:]

    def check(self) -> None:
        for look in self._looks:
            _check(*look)
