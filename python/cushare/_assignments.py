"""Finds assignments to a value that is lent for writing.

Only its arrays are in the shared memory. Its lists, dicts and objects are made anew for each look,
so an item that is assigned there would be lost with no error.
"""

import enum
import functools
from collections.abc import Mapping
from typing import Any

from cushare._classes import attributes_of
from cushare._errors import InvalidStateError
from cushare._outline import is_lone_array

_IMMUTABLE = (str, int, float, bytes, type(None), enum.Enum)

# Each container of a value, with its path and the items that it had.
_Snapshot = list[tuple[str, Any, dict[Any, Any]]]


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


def _check(snapshot: _Snapshot) -> None:
    for path, container, before in snapshot:
        for key, item in _items_of(container).items():
            if key not in before or not _is_same(before[key], item):
                raise InvalidStateError(
                    f"item {key!r} of {path} was assigned, but only the contents of arrays can "
                    "change here; write into an array with `array[...] = new`, and keep a number "
                    "that changes in an array"
                )


class Assignments:
    """Watches the first and the latest look at one lent value, so that it needs bounded memory."""

    def __init__(self) -> None:
        self._snapshots: list[_Snapshot] = []

    def watch(self, value: Any) -> None:
        if _is_container(value.__class__):
            if len(self._snapshots) == 2:
                _check(self._snapshots[1])
            self._snapshots[1:] = [_snapshot(value)]

    def check(self) -> None:
        for snapshot in self._snapshots:
            _check(snapshot)
