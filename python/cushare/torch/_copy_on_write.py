"""Shared tensors that stand in for a module's own: they never change, and a write copies one.

A tensor that has been copied is a plain one again. The module itself is left as it is.
"""

import os
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from cushare._buffer import Buffer
from cushare._errors import InvalidStateError
from cushare._guards.dynamo import allow_tracing, call_eagerly, is_being_traced, not_compiled_alone
from cushare._guards.torch_base import (
    COMPUTING,
    GET_DATA,
    SET_DATA,
    call_guarded,
    guarded_among,
    unguarded,
)
from cushare._native import buffer_memory
from cushare.torch._read_only import OUR_ATTRIBUTES, READING_NOTHING, ModuleTensor, attributes_of
from cushare.torch._switch import acquire
from cushare.torch._weights import (
    compare,
    flatten_recurrent_weights,
    is_state,
    point_at,
    refuse,
    slots_of,
    tensors_in,
)

# What these give is written in ways that no guard sees, so the tensor is copied first.
_EXPOSING = frozenset((GET_DATA, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__))
_FRAMES_TO_CALLER = 8

# One thread must not make a view of a tensor while another is copying that tensor.
_lock = threading.RLock()
_uses_gpu = False


def _note_fork() -> None:
    """The child cannot use its parent's GPU, nor even ask it about a capture."""
    global _lock, _uses_gpu
    _lock, _uses_gpu = threading.RLock(), False


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)


def _is_capturing() -> bool:
    return _uses_gpu and torch._C._cuda_isCurrentStreamCapturing()


def _is_for_ddp_broadcast() -> bool:
    """DistributedDataParallel overwrites what it detaches there, in C++."""
    frame: Any = sys._getframe()
    for _ in range(_FRAMES_TO_CALLER):
        frame = frame.f_back or frame
        if frame.f_code.co_name == "_sync_module_states":
            return True
    return False


class _Aliases:
    """A published tensor and its views, which all move to one copy."""

    def __init__(self, key: str, tensor: Any) -> None:
        self.key = key
        self.is_captured = False
        self.members: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._shared = tensor.untyped_storage()
        self._copy: Any = None

    def add(self, tensor: Any) -> None:
        self.members[id(tensor)] = tensor
        tensor._cushare_aliases = self
        tensor.__class__ = SharedTensor

    def make_own(self) -> None:
        """Each step can be repeated, and none is unguarded until all have moved, so a call that
        Ctrl-C interrupts is finished by the next write."""
        with _lock, unguarded(), torch.inference_mode(False), torch.no_grad():
            if self._copy is None:
                self._copy = self._shared.clone()
            members = list(self.members.values())
            for tensor in members:
                storage = tensor.untyped_storage()
                if not storage.resizable():
                    # set_() may have given it other memory that is not PyTorch's own.
                    is_ours = storage.data_ptr() == self._shared.data_ptr()
                    point_at(tensor, self._copy if is_ours else storage.clone())
            for tensor in members:
                self.release(tensor)

    def release(self, tensor: Any) -> None:
        if type(tensor) is SharedTensor:
            tensor.__class__ = torch.nn.Parameter if vars(tensor).get("_is_param") else Tensor
        self.members.pop(id(tensor), None)
        for attribute in OUR_ATTRIBUTES:
            vars(tensor).pop(attribute, None)


def _call_locked(function: Any, types: Any, args: Sequence[Any], kwargs: Any) -> Any:
    with _lock:
        if _is_capturing():
            for tensor in guarded_among((*args, *kwargs.values())):
                if type(tensor) is SharedTensor:
                    tensor._cushare_aliases.is_captured = True
        first = args[0] if args and type(args[0]) is SharedTensor else None
        if first is None:
            return call_guarded(function, types, args, kwargs)
        aliases = first._cushare_aliases
        if function in _EXPOSING and not aliases.is_captured:
            aliases.make_own()
            return function(*args, **kwargs)
        if function is Tensor.detach and _is_for_ddp_broadcast():
            first._make_writable()
        result = call_guarded(function, types, args, kwargs)
        # A cast or a move gives the tensor other memory.
        if function == SET_DATA and type(args[1]) is SharedTensor:
            args[1]._cushare_aliases.add(first)
            if first._cushare_aliases is not aliases:
                del aliases.members[id(first)]
        elif function == SET_DATA:
            aliases.release(first)
        return result


class SharedTensor(ModuleTensor):
    """A parameter or buffer of a model from from_pretrained(), or a view of one."""

    _cushare_aliases: _Aliases

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if is_being_traced():
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        if function in READING_NOTHING or (
            function in COMPUTING
            and len(types) == 1
            and not (kwargs and "out" in kwargs)
            and not _is_capturing()
        ):
            with unguarded():
                return function(*args, **kwargs) if kwargs else function(*args)
        return call_eagerly(_call_locked, function, types, args, kwargs or {})

    def _make_writable(self) -> None:
        if self._cushare_aliases.is_captured or _is_capturing():
            self._refuse_write()
        self._cushare_aliases.make_own()

    def _refuse_write(self) -> NoReturn:
        raise InvalidStateError(
            f"{self._cushare_aliases.key!r} is shared, and a CUDA graph would not see a write to "
            "it; write it once before the capture, or use a copy.deepcopy()"
        )

    def _begin_use(self, function: Any) -> None:
        return None

    def _guard_view(self, view: Tensor) -> None:
        self._cushare_aliases.add(view)

    def __copy__(self) -> Tensor:
        alias = self.detach().requires_grad_(self.requires_grad)
        vars(alias).update(vars(self))
        return alias

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A pickle only reads the memory, so it needs no copy, and tied tensors stay tied."""
        with unguarded():
            plain = self.detach()
        if isinstance(self, torch.nn.Parameter):
            plain = torch.nn.Parameter(plain, False)
        vars(plain).update(attributes_of(self))
        return plain.requires_grad_(self.requires_grad).__reduce_ex__(protocol)

    def share_memory_(self) -> Tensor:
        """A program that asks for this will write from several processes."""
        with _lock:
            if type(self) is SharedTensor:
                self._make_writable()
        return Tensor.share_memory_(self)


not_compiled_alone(vars(SharedTensor)["__torch_function__"].__func__)


def _bind(module: Any, buffer: Buffer, name: str) -> None:
    acquire(buffer)
    memory = buffer_memory(buffer._handle, None)
    memory.keep_version(buffer._access)
    published, slots = tensors_in(buffer, name, memory), slots_of(module)
    ours = {key: getattr(*slot) for key, slot in slots.items() if key in published}
    missing = [
        f"{key!r} was not published"
        for key, slot in slots.items()
        if key not in published and getattr(*slot).is_meta
    ]
    refuse(name, [*compare(ours, published), *missing])
    made: dict[tuple[int, bool], Any] = {}
    for key, old in ours.items():
        (owner, attribute), source = slots[key], published[key]
        is_parameter = attribute in owner._parameters
        new = made.get((id(source), is_parameter))
        # A module may use a non-persistent buffer as a cache, and cuDNN moves recurrent weights.
        if new is None and (not is_state(owner, attribute) or isinstance(owner, torch.nn.RNNBase)):
            new = source.clone()
            new = torch.nn.Parameter(new, old.requires_grad) if is_parameter else new
        elif new is None:
            new = source.detach().requires_grad_(old.requires_grad)
            new._is_param = is_parameter
            _Aliases(key, source).add(new)
        vars(new).update(attributes_of(old))
        setattr(owner, attribute, made.setdefault((id(source), is_parameter), new))
    flatten_recurrent_weights(module)


def share_into(module: Any, buffer: Buffer, name: str) -> None:
    """Replaces the module's tensors with the buffer's, which keep its version from then on."""
    global _uses_gpu
    _uses_gpu = _uses_gpu or buffer.context.device != "host"
    allow_tracing(SharedTensor)
    with torch.inference_mode(False), unguarded():
        buffer._handle.relaxed(_bind, module, buffer, name)
