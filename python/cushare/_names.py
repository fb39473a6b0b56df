"""The names that this process holds, so that a notebook's cell can take one back."""

import os
import weakref
from collections.abc import Callable
from typing import TypeVar

from cushare._context import Context
from cushare._endpoint import Endpoint
from cushare._errors import NameInUseError

_Result = TypeVar("_Result")
_owners: weakref.WeakValueDictionary[tuple[int, str | None, str], Endpoint] = (
    weakref.WeakValueDictionary()
)


def _key(context: Context, name: str) -> tuple[int, str | None, str]:
    return os.getpid(), context._directory, str(name)


def _owner(context: Context, name: str) -> Endpoint | None:
    owner = _owners.get(_key(context, name))
    return owner if owner is not None and not owner._handle.closed else None


def note_owner(endpoint: Endpoint, name: str) -> None:
    _owners[_key(endpoint.context, name)] = endpoint


def free_name(context: Context, name: str) -> None:
    if (owner := _owner(context, name)) is not None:
        owner._give_way()


def take_name(endpoint: Endpoint, name: str, replace: bool, take: Callable[[], _Result]) -> _Result:
    """Calls `take`. With `replace`, this process's owner of the name is closed first."""
    earlier = _owner(endpoint.context, name)
    if replace and earlier is not endpoint:
        free_name(endpoint.context, name)
    try:
        taken = take()
    except NameInUseError:
        if earlier is None or replace:
            raise
        raise NameInUseError(
            f"the name {name!r} is in use by a {type(earlier).__name__} of this process; close "
            "that, or pass replace=True"
        ) from None
    note_owner(endpoint, name)
    return taken
