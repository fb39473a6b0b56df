"""Wraps the methods of an attached module and its parts, so that an outer call has one version.

The wrappers are attributes of the instances. Classes stay as they are, for code that compares them.
"""

import collections
import contextlib
import copy
import functools
import inspect
import types
import weakref
from collections.abc import Callable, Generator
from multiprocessing.context import get_spawning_popen
from typing import Any

import torch
from torch import nn

from cushare._guards.dynamo import call_eagerly, is_being_traced, not_compiled_alone
from cushare._guards.torch_base import unguarded
from cushare.torch._current import newest_of, take_newest
from cushare.torch._read_only import ReadOnlyTensor
from cushare.torch._switch import Switch, refuse_export

_Method = Callable[..., Any]
_ORIGINALS = "_cushare_originals"
_MODULE_NAMES = frozenset(dir(torch.nn.Module))
# These layers only read their weights, so they can skip ReadOnlyTensor's check of each operation.
_READING_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.LayerNorm, nn.GroupNorm)


def _wrap(method: _Method, switch: Switch) -> _Method:
    thread = switch.thread

    def call(*args: Any, **kwargs: Any) -> Any:
        if thread.is_calling or switch.is_replaced or (is_being_traced() and thread.is_in_block):
            return method(*args, **kwargs)
        return switch.call(method, args, kwargs)

    def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with newest_of(switch):
            return (yield from method(*args, **kwargs))

    return generate if inspect.isgeneratorfunction(method) else not_compiled_alone(call)


def _wrap_reading_layer(layer: Any, method: _Method, switch: Switch) -> _Method:
    thread, parameters = switch.thread, layer._parameters
    otherwise = _wrap(_as_own_frame(method), switch)

    def call(input: Any) -> Any:
        if (
            is_being_traced()
            or not thread.is_calling
            or type(input) is not torch.Tensor
            or type(parameters.get("weight")) is not ReadOnlyTensor
        ):
            return otherwise(input)
        with unguarded():
            return method(input)

    return not_compiled_alone(call)


def _as_own_frame(forward: _Method) -> _Method:
    """torch.compile starts at no function of PyTorch's own, so give it one of ours to start at."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    # The compiler caps its cached graphs for each code object, so each layer gets its own.
    call.__code__ = call.__code__.replace()
    return call


def _is_pytorchs(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("torch.")


def _methods_of(kind: type) -> list[str]:
    """The names of the ordinary methods that the class adds to those of a Module."""
    added = {name for base in kind.__mro__ if not _is_pytorchs(base) for name in vars(base)}
    return [
        name
        for name in added - _MODULE_NAMES
        if not name.startswith("__")
        and isinstance(method := inspect.getattr_static(kind, name), types.FunctionType)
        and not (inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method))
    ]


def _state_of(module: Any) -> Any:
    """The module's state without our wrappers, which a copy or a pickle must not have."""
    get_state = getattr(type(module), "__getstate__", vars)
    state = get_state(module)
    if not isinstance(state, dict):
        return state
    return _remove_wrappers(dict(state))


def _remove_wrappers(state: dict[str, Any]) -> dict[str, Any]:
    for name, original in state.pop(_ORIGINALS, {}).items():
        if _is_wrapper(state.get(name)):
            state[name] = original
            if original is None:
                del state[name]
    return state


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__ is globals()


def _install(module: Any, name: str, wrapper: _Method) -> None:
    present = vars(module).get(name)
    if not _is_wrapper(present):
        vars(module).setdefault(_ORIGINALS, {})[name] = present
    vars(module)[name] = wrapper


def _wrap_method(module: Any, name: str, switch: Switch) -> None:
    method = getattr(module, name)
    while _is_wrapper(method) and hasattr(method, "_switch") and method._switch.is_replaced:
        method = method.__wrapped__
    if callable(method) and not isinstance(method, torch.nn.Module):
        needs_frame = name == "forward" and _is_pytorchs(method)
        if needs_frame and type(module) in _READING_LAYERS and not _is_wrapper(method):
            wrapper = _wrap_reading_layer(module, method, switch)
        else:
            wrapper = _wrap(_as_own_frame(method) if needs_frame else method, switch)
        vars(functools.update_wrapper(wrapper, method, updated=()))["_switch"] = switch
        _install(module, name, wrapper)


def _refuse_script() -> None:
    """_is_wrapper() recognises only this file's functions, so refuse_export() needs one."""
    refuse_export()


def _own_deep_copy(module: Any, memo: dict[int, Any]) -> Any:
    """A class's own method, such as a parametrised layer's, may copy our wrappers with the rest."""
    own = type(module).__deepcopy__(module, memo)
    _remove_wrappers(vars(own))
    return own


def _prepare_for_copies(module: Any) -> None:
    _install(module, "__getstate__", lambda: _state_of(module))
    _install(module, "__prepare_scriptable__", _refuse_script)
    if hasattr(type(module), "__deepcopy__"):
        _install(module, "__deepcopy__", lambda memo: _own_deep_copy(module, memo))


def _kept_while_spawning(own: Any) -> Any:
    """A copy's shared memory must last until the process that is being started has it."""
    if starting := get_spawning_popen():
        vars(starting).setdefault("_cushare_copies", []).append(own)
    return own


def _reduce_copy(own: Any, protocol: int) -> Any:
    function, arguments, *rest = _kept_while_spawning(own).__reduce_ex__(protocol)
    # A pickler refuses __newobj__ for a class other than the object's own, which may be a wrapper.
    return object.__new__ if function.__name__ == "__newobj__" else function, arguments, *rest


def _prepare_root_for_copies(root: Any, switch: Switch) -> None:
    """A deep copy or a pickle has the newest version, whatever other threads do meanwhile."""

    def deep_copy(memo: dict[int, Any]) -> Any:
        with newest_of(switch):
            if hasattr(type(root), "__deepcopy__"):
                return _own_deep_copy(root, memo)
            kind: Any = type(root)
            return copy._reconstruct(root, memo, *kind.__reduce_ex__(root, 4))  # type: ignore[attr-defined]

    _install(root, "__deepcopy__", deep_copy)
    _install(root, "__reduce_ex__", lambda protocol: _reduce_copy(deep_copy({}), protocol))
    _wrap_method(root, "__getstate__", switch)


def _wrap_listings(root: Any, switch: Switch) -> None:
    """parameters(), buffers() and their named forms take the newest version as they begin. They do
    not keep it in place, since their loop may never end."""

    def named_members(*args: Any, **kwargs: Any) -> Any:
        if not is_being_traced():
            call_eagerly(take_newest, switch)
        return type(root)._named_members(root, *args, **kwargs)

    _install(root, "_named_members", not_compiled_alone(named_members))


def _wrap_state_dict(root: Any, switch: Switch) -> None:
    """A state dict's tensors change with the module, but a pickle or copy of it has one version."""
    _wrap_method(root, "state_dict", switch)
    method = root.state_dict

    def reduce(reference: Any, protocol: int) -> Any:
        with contextlib.nullcontext() if switch.is_replaced else switch.hold():
            own = collections.OrderedDict(copy.deepcopy(list(reference().items())))
        vars(own).update({k: v for k, v in vars(reference()).items() if k != "__reduce_ex__"})
        return _kept_while_spawning(own).__reduce_ex__(protocol)

    def state_dict(*args: Any, **kwargs: Any) -> Any:
        state = method(*args, **kwargs)
        if type(state) is collections.OrderedDict and not is_being_traced():
            vars(state)["__reduce_ex__"] = functools.partial(reduce, weakref.ref(state))
        return state

    _install(root, "state_dict", functools.update_wrapper(not_compiled_alone(state_dict), method))


def _wrap_special_call(module: Any, switch: Switch) -> None:
    """Python looks __call__ up in the class, so a module that has its own gets a subclass."""
    kind = type(module)
    original = next(base for base in kind.__mro__ if not _is_wrapper(base.__call__))

    def reduce(self: Any, protocol: int) -> Any:
        return object.__new__, (original,), _state_of(self)

    members = {"__call__": _wrap(kind.__call__, switch), "__reduce_ex__": reduce}
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    module.__class__ = type(kind.__name__, (kind,), members | names)


def wrap_methods(root: Any, switch: Switch) -> None:
    methods = {kind: _methods_of(kind) for kind in set(map(type, root.modules()))}
    for module in root.modules():
        if not (module._parameters or module._buffers or module._modules):
            continue
        names = [*methods[type(module)]]
        if type(module).forward is not torch.nn.Module.forward:
            names.append("forward")
        # Hooks, such as that of weight_norm, read weights outside forward().
        if module is root or module._forward_pre_hooks or module._forward_hooks:
            names.append("_call_impl")
        for name in names:
            _wrap_method(module, name, switch)
        _prepare_for_copies(module)
    _wrap_listings(root, switch)
    _wrap_state_dict(root, switch)
    _prepare_root_for_copies(root, switch)
    if not _is_pytorchs(type(root).__call__):
        _wrap_special_call(root, switch)
