"""Makes published tensors a module's own, and brings those that are no longer shared up to date."""

import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from cushare._buffer import Buffer
from cushare._context import context_for
from cushare._errors import InvalidStateError
from cushare._guards.torch_base import unguarded
from cushare._stack import callers
from cushare.torch._gpu import UNKNOWN_STREAM
from cushare.torch._read_only import attributes_of, guard, switch_of
from cushare.torch._weights import (
    compare,
    copy_into,
    flatten_recurrent_weights,
    have_same_bytes,
    is_state,
    point_at,
    refuse,
    slots_of,
    tensors_in,
)


@dataclass
class _Slot:
    """One parameter or buffer of the module. `bound` is the tensor that attach() put there."""

    key: str
    owner: Any
    attribute: str
    published_key: str
    bound: Any
    shared_at: int | None = None
    """The data_ptr() of `bound` when it was last found to be shared, to skip the slower check."""
    copied_to: int | None = None
    """Where the last version was copied, if the tensor is not shared."""

    def tensor(self) -> Any:
        """What the module has in this place now, or None."""
        return self.owner._parameters.get(self.attribute, self.owner._buffers.get(self.attribute))


def _is_in_functional_call() -> bool:
    return any(frame.f_code.co_name == "_functional_call" for frame in callers(sys._getframe()))


def _tensors_under(module: Any) -> list[Any]:
    """Every parameter and buffer. Calling parameters() here would start another switch."""
    tables = [table for part in module.modules() for table in (part._parameters, part._buffers)]
    return [tensor for table in tables for tensor in table.values()]


def _is_cast_of(tensor: Any, source: Any) -> bool:
    """Whether `tensor` is `source` in another type, perhaps by way of a narrower one."""
    if tensor.shape != source.shape:
        return False
    narrower = (torch.float16, torch.bfloat16, torch.float32) if source.is_floating_point() else ()
    casts = (
        source.to(tensor.device, dtype).to(tensor.dtype) for dtype in (source.dtype, *narrower)
    )
    return any(have_same_bytes(tensor, cast) for cast in casts)


def _form(tensor: Any) -> tuple[Any, ...]:
    return tensor.device, tensor.dtype, tensor.stride()


def _address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


class Binding:
    """Which of a module's tensors follow which published ones."""

    def __init__(self, name: str, published: dict[str, Any]) -> None:
        self._name = name
        self._published = published
        self._addresses = {_address(tensor) for tensor in published.values()}
        self._slots: list[_Slot] = []
        self._views: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._switch: Any = None
        self._parts: list[tuple[Any, str, Any]] = []
        """Each link between the root and a published tensor: a parent, a name and a child."""

    def bind(self, module: Any, keys: dict[str, str], switch: Any, device: Any) -> None:
        """`keys` gives the published key for each of the module's that has one. The whole module
        goes to `device`, and without one each tensor stays on its own."""
        self._switch = switch
        made: dict[tuple[int, bool], Any] = {}
        for key, (owner, attribute) in slots_of(module).items():
            old = getattr(owner, attribute)
            place = device or old.device
            if key not in keys:
                old.data = old.data.to(place)
                continue
            source = self._published[keys[key]]
            if not is_state(owner, attribute):
                # A non-persistent buffer may be a cache that the module writes, so copy it.
                setattr(owner, attribute, source.to(place, copy=True))
                continue
            is_parameter = attribute in owner._parameters
            new = made.get((id(source), is_parameter))
            if new is None:
                new = made[id(source), is_parameter] = source.detach().to(place)
                vars(new).update(attributes_of(old), _is_param=is_parameter)
                guard(new, switch)
            setattr(owner, attribute, new)
            self._slots.append(_Slot(key, owner, attribute, keys[key], new))
        owners = {id(slot.owner) for slot in self._slots}
        self._parts = [
            (parent, name, child)
            for parent in module.modules()
            for name, child in parent.named_children()
            if any(id(part) in owners for part in child.modules())
        ]
        flatten_recurrent_weights(module)

    def add_view(self, view: Any) -> None:
        self._views[id(view)] = view

    def is_in_use(self) -> bool:
        """Whether any of the module's tensors has not been taken over by a later attach()."""
        return any(switch_of(slot.tensor()) in (None, self._switch) for slot in self._slots)

    def mark_changed(self) -> None:
        """Makes autograd refuse to go back through what was computed from the tensors so far."""
        torch.autograd.graph.increment_version([slot.bound for slot in self._slots])
        torch.clear_autocast_cache()

    def _needed(self) -> dict[str, Any]:
        return {slot.published_key: self._published[slot.published_key] for slot in self._slots}

    def differences_from(self, buffer: Buffer) -> list[str]:
        needed, published = self._needed(), tensors_in(buffer, self._name)
        missing = [f"{key!r} is no longer published" for key in needed if key not in published]
        return [*compare(needed, published), *missing]

    def move_to(self, buffer: Buffer) -> None:
        """Changes to another buffer of the same name, whose tensors lie at other addresses."""
        with torch.inference_mode(False), unguarded():
            published = tensors_in(buffer, self._name)
            successors = {
                _address(old): published[key]
                for key, old in self._needed().items()
                if _form(old) == _form(published[key]) and old.numel()
            }
            views = [reference() for reference in self._views.valuerefs()]
            tensors = [slot.bound for slot in self._slots] + [t for t in views if t is not None]
            for tensor, successor in [(t, successors.get(_address(t))) for t in tensors]:
                if successor is not None:
                    point_at(tensor, successor.untyped_storage())
            for slot in self._slots:
                slot.shared_at = None
            self._published, self._addresses = published, set(map(_address, published.values()))

    def _follower_in(self, slot: _Slot) -> Any:
        """The tensor that should get each version, or None if a later attach() has taken it."""
        tensor = slot.tensor()
        if tensor is None:
            # Pruning and parametrisations keep the tensor under another name.
            if any(kept is slot.bound for kept in _tensors_under(slot.owner)):
                return slot.bound
            raise InvalidStateError(
                f"{slot.key!r} has been removed from the attached module, so it cannot follow "
                f"{self._name!r}; make that change before attach(), in the publisher too"
            )
        if tensor is not slot.bound and _is_in_functional_call():
            return slot.bound
        return tensor if switch_of(tensor) in (None, self._switch) else None

    def _maybe_unshared(self) -> Iterator[tuple[_Slot, Any]]:
        """The tensors that may need a copy of each version, since they may not be shared."""
        for slot in self._slots:
            if slot.tensor() is slot.bound and slot.bound.data_ptr() == slot.shared_at:
                continue
            tensor = self._follower_in(slot)
            if tensor is not None and not tensor.is_meta:
                yield slot, tensor

    def _refuse_change(self, key: str) -> NoReturn:
        raise InvalidStateError(
            f"{key!r} was replaced after attach(), so it cannot follow {self._name!r}; keep layers "
            "of your own outside the attached module, or change a copy.deepcopy() of it"
        )

    def check_unchanged(self) -> None:
        """Raises if a switch would overwrite the program's own values, or leave a part behind."""
        for parent, name, child in self._parts:
            found = parent._modules.get(name)
            if found is child or found is None or not found.state_dict():
                continue
            # An adapter may wrap the submodule, which then still follows the publisher.
            if not any(part is child for part in found.modules()):
                self._refuse_change(name)
        with unguarded(), torch.no_grad():
            for slot, tensor in self._maybe_unshared():
                if _address(tensor) in self._addresses:
                    continue
                is_ours = switch_of(tensor) is self._switch and tensor.data_ptr() == slot.copied_to
                if not (is_ours or _is_cast_of(tensor, self._published[slot.published_key])):
                    self._refuse_change(slot.key)

    def follow(self) -> None:
        """Copies the version that is mapped into every tensor that does not share its memory."""
        with unguarded():
            copies, followers = {}, []
            for slot, tensor in self._maybe_unshared():
                if _address(tensor) in self._addresses:
                    slot.shared_at = tensor.data_ptr()
                    continue
                source = self._published[slot.published_key]
                refuse(self._name, [*compare({slot.key: tensor}, {slot.key: source}, False)])
                copies[id(tensor)] = tensor, source
                followers.append((slot, tensor))
            if copies:
                _copy_all(list(copies.values()))
            for slot, tensor in followers:
                slot.copied_to = tensor.data_ptr()


def _copy_all(pairs: list[tuple[Any, Any]]) -> None:
    """Copies each (tensor, source) after the work of every stream, and waits for the copies.

    It does not break a graph capture on another thread.
    """
    gpus = {tensor.get_device() for pair in pairs for tensor in pair if tensor.is_cuda}
    streams = [
        (context_for(gpu)._handle, torch.cuda.current_stream(gpu).cuda_stream) for gpu in gpus
    ]

    def copy() -> None:
        for handle, stream in streams:
            handle.order(stream, UNKNOWN_STREAM)
        for tensor, source in pairs:
            with torch.inference_mode(tensor.is_inference()), torch.no_grad():
                # Memory that PyTorch did not allocate may be shared or read-only, so replace it.
                if not tensor.untyped_storage().resizable():
                    tensor.data = torch.empty_like(tensor)
                copy_into(tensor, source)
        for handle, stream in streams:
            handle.synchronize(stream)

    streams[0][0].relaxed(copy) if streams else copy()
