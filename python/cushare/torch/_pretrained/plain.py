"""Writes options, configurations and a module's settings as JSON values, and reads them back.

It is not pickle, so equal values give equal text, and reading runs no code of the writer's choice.
"""

import importlib
import os
import sys
from typing import Any

import torch


class UnshareableError(Exception):
    """Says why Transformers must load this model for each process."""


_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, torch.Size, set, frozenset)}


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def find_class(name: str, may_be_remote: bool) -> Any:
    """It imports only Transformers' own modules, and remote code that the caller trusts."""
    module, _, path = name.partition(":")
    package = module.partition(".")[0]
    try:
        if may_be_remote and package == "transformers_modules":
            importlib.import_module("transformers.dynamic_module_utils").init_hf_modules()
            importlib.import_module(module)
        elif package == "transformers":
            importlib.import_module(module)
        found: Any = sys.modules[module]
        for part in path.split("."):
            found = getattr(found, part)
    except (ImportError, KeyError, AttributeError):
        raise UnshareableError(f"the class {name} cannot be found by its name") from None
    return found


def _is_settings(kind: Any) -> bool:
    """Transformers' configurations have this method, and keep all their state in attributes."""
    return isinstance(kind, type) and hasattr(kind, "to_dict")


def encode(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is dict:
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if kind in _COLLECTIONS.values():
        items = [encode(item) for item in value]
        return {
            kind.__name__: items if isinstance(value, list | tuple) else sorted(items, key=repr)
        }
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is torch.dtype:
        return {"dtype": str(value).removeprefix("torch.")}
    if _is_settings(kind) and hasattr(value, "__dict__"):
        # A GenerationConfig keeps a hash() of itself, which differs from process to process.
        state = {key: item for key, item in vars(value).items() if key != "_original_object_hash"}
        return {"settings": [class_name(kind), encode(state)]}
    raise UnshareableError(f"a {kind.__name__} cannot be compared between processes")


def decode(value: Any, may_be_remote: bool) -> Any:
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "dict":
        return {decode(key, may_be_remote): decode(item, may_be_remote) for key, item in content}
    if tag == "dtype":
        return getattr(torch, content)
    if tag == "settings":
        kind = find_class(content[0], may_be_remote)
        if not _is_settings(kind):
            raise UnshareableError(f"{content[0]} is no configuration")
        settings = object.__new__(kind)
        vars(settings).update(decode(content[1], may_be_remote))
        if "_from_model_config" in vars(settings):
            vars(settings)["_original_object_hash"] = hash(settings)
        return settings
    return _COLLECTIONS[tag]([decode(item, may_be_remote) for item in content])
