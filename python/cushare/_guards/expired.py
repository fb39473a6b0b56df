"""What is left of a NumPy or CuPy array once its memory has been given back."""

from typing import Any, NoReturn

from cushare._errors import raise_given_back

_HARMLESS = frozenset(("__class__", "__dict__", "_loan", "_ipython_display_"))
_SPECIAL = "array_function array_ufunc bool complex float getitem index int iter len setitem"


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise_given_back()


def _get_attribute(self: Any, name: str) -> Any:
    return object.__getattribute__(self, name) if name in _HARMLESS else raise_given_back()


def _describe(self: Any) -> str:
    return "<a borrowed array that has been given back>"


def expired_class(guard: type, *more_hooks: str) -> type:
    """A subclass to which instances can be moved, and on which every use raises."""
    refused = [f"__{name}__" for name in (*_SPECIAL.split(), *more_hooks)]
    methods = {"__getattribute__": _get_attribute, "__repr__": _describe, "__str__": _describe}
    return type("ExpiredArray", (guard,), dict.fromkeys(refused, _refuse) | methods)
