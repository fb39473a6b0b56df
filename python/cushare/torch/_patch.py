"""Replaces functions of PyTorch and multiprocessing."""

import functools
from collections.abc import Callable
from typing import Any


def replace(
    owner: object, name: str, wrapper: Any, kind: Callable[[Any], Any] | None = None
) -> None:
    """Wraps a function only once, so that an install() that was interrupted can be repeated.

    `kind` is staticmethod or property, if the attribute is one.
    """
    stock = getattr(owner, name)
    stock = getattr(stock, "fget", stock)
    if not hasattr(stock, "cushare_wraps"):
        functools.update_wrapper(wrapper, stock).cushare_wraps = True  # type: ignore[attr-defined]
        setattr(owner, name, kind(wrapper) if kind else wrapper)
