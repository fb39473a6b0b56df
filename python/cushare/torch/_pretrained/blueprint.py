"""Records a model that Transformers has loaded, so that another process can build it unloaded.

The class's own constructor builds it, since that also registers the class for its outputs and
kernels. What the loading changed afterwards is found by comparing the two, and set again.
"""

import inspect
from typing import Any

import torch
import transformers

from cushare.torch._pretrained.plain import UnshareableError, class_name, decode, encode, find_class
from cushare.torch._pretrained.request import Request
from cushare.torch._weights import slots_of

Blueprint = dict[str, Any]

# share_into() renews the list that a recurrent layer keeps of its weights.
_MODULE_STATE = frozenset([*vars(torch.nn.Module()), "_flat_weights"])
_ABSENT = object()


class _NoInitialising(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Skips torch.nn.init on meta tensors, where it only takes time."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        tensor = kwargs.get("tensor") if kwargs else None
        if tensor is not None and function.__module__ == "torch.nn.init" and tensor.is_meta:
            return tensor
        return function(*args, **kwargs or {})


def _decode(value: Any, request: Request) -> Any:
    return decode(value, bool(request.options.get("trust_remote_code")))


def _construct(blueprint: Blueprint, request: Request) -> Any:
    kind = request.model_class
    if class_name(kind) != blueprint["class"]:
        kind = find_class(blueprint["class"], bool(request.options.get("trust_remote_code")))
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise UnshareableError(f"{blueprint['class']} is no PreTrainedModel")
    config = _decode(blueprint["config"], request)
    config.name_or_path = request.name_or_path
    arguments = {name: request.options[name] for name in blueprint["arguments"]}
    with torch.device("meta"), _NoInitialising():
        return kind._from_config(config, **arguments)


def _form(module: Any) -> tuple[Any, ...]:
    tensors = {**module._parameters, **module._buffers}
    shapes = {name: tensor.shape for name, tensor in tensors.items() if tensor is not None}
    hooks = len(module._forward_hooks), len(module._forward_pre_hooks)
    return class_name(type(module)), [*module._modules], shapes, hooks


def _has_meta_tensor(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_has_meta_tensor, value.values() if isinstance(value, dict) else value))
    return bool(torch.is_tensor(value) and value.is_meta)


def _changes(loaded: Any, built: Any, seen: set[int]) -> dict[str, Any]:
    """The attributes of one module that the loading has set."""
    changes = {}
    for name, value in vars(loaded).items():
        ours = vars(built).get(name, _ABSENT)
        if name in _MODULE_STATE or (name == "config" and id(value) in seen):
            continue
        seen.add(id(value))
        try:
            encoded = encode(value)
        except UnshareableError:
            is_code_or_data = callable(value) or torch.is_tensor(value)
            is_lost = _has_meta_tensor(ours) and not _has_meta_tensor(value)
            if is_lost or (is_code_or_data and (ours is _ABSENT or ours is None)):
                raise UnshareableError(f"its {type(loaded).__name__} has its own {name}") from None
            continue
        try:
            if ours is not _ABSENT and repr(encoded) == repr(encode(ours)):
                continue
        except UnshareableError:
            pass
        changes[name] = encoded
    return changes


def _kind(tensor: Any) -> tuple[Any, bool]:
    return tensor.dtype, tensor.requires_grad


def record(loaded: Any, info: dict[str, Any], request: Request) -> Blueprint:
    """Raises UnshareableError unless build() will give the same model."""
    parameters = inspect.signature(type(loaded).__init__).parameters
    blueprint: Blueprint = {
        "class": class_name(type(loaded)),
        "config": encode(loaded.config),
        "arguments": [
            name
            for name in request.options
            if name in parameters and name != "config" and not hasattr(loaded.config, name)
        ],
        "info": encode(dict(info)),
    }
    try:
        built = _construct(blueprint, request)
    except Exception as error:
        raise UnshareableError(f"it cannot be built from its configuration: {error}") from error
    blueprint["changes"], seen = {}, set[int]()
    for path, module in loaded.named_modules():
        other = built.get_submodule(path)
        if _form(module) != _form(other):
            raise UnshareableError(f"loading changes its {type(other).__name__} {path!r}")
        if changes := _changes(module, other, seen):
            blueprint["changes"][path] = changes
    ours = slots_of(built)
    tensors = {key: getattr(*slot) for key, slot in slots_of(loaded).items()}
    blueprint["tensors"] = {
        key: encode(_kind(tensor))
        for key, tensor in tensors.items()
        if _kind(tensor) != _kind(getattr(*ours[key]))
    }
    new_keys = {*info["missing_keys"], *(key for key, *_ in info["mismatched_keys"])}
    new_tensors = {id(tensors[key]) for key in new_keys if key in tensors}
    blueprint["new_keys"] = [key for key, tensor in tensors.items() if id(tensor) in new_tensors]
    return blueprint


def _initialise(model: Any, keys: list[str], device: Any) -> None:
    """What the checkpoint lacks, such as a new head, is this caller's own to draw and to train."""
    slots = slots_of(model)
    made: dict[Any, Any] = {}
    for key in keys:
        old = getattr(*slots[key])
        if old not in made:
            new = torch.zeros_like(old, device=device)
            is_parameter = isinstance(old, torch.nn.Parameter)
            made[old] = torch.nn.Parameter(new, old.requires_grad) if is_parameter else new
        setattr(*slots[key], made[old])
    for module in model.modules():
        module._is_hf_initialized = False
    model.initialize_weights()


def build(blueprint: Blueprint, request: Request, device: Any) -> Any:
    """Gives the model, in which only the tensors that the checkpoint lacks have their values."""
    model = _construct(blueprint, request)
    slots = slots_of(model)
    for slot in slots.values():
        # Transformers marks what it has loaded, so that no later initialisation overwrites it.
        getattr(*slot)._is_hf_initialized = True
    for key, kind in blueprint["tensors"].items():
        dtype, requires_grad = _decode(kind, request)
        tensor = getattr(*slots[key]).requires_grad_(False)
        tensor.data = tensor.data.to(dtype)
        tensor.requires_grad_(requires_grad)
    if blueprint["new_keys"]:
        _initialise(model, blueprint["new_keys"], device)
    modules = dict(model.named_modules(remove_duplicate=False))
    for path, changes in blueprint["changes"].items():
        state = vars(modules[path])
        for name, value in changes.items():
            if name == "config" and "config" in state:
                # Many modules share this object, so it stays the same one.
                vars(state[name]).update(_own_values(_decode(value, request)))
            else:
                state[name] = _decode(value, request)
    return model


def _own_values(config: Any) -> dict[str, Any]:
    """A configuration's values, without its parts' configurations, which their modules set."""
    return {
        k: v for k, v in vars(config).items() if k not in (*config.sub_configs, "_name_or_path")
    }


def loading_info(blueprint: Blueprint, request: Request) -> Any:
    return _decode(blueprint["info"], request)
