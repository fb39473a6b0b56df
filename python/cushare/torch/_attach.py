"""Binds a module to published weights, whose versions it then follows."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from cushare._buffer import Buffer
from cushare._context import Context, Device, Stream, Transports
from cushare._endpoint import Closeable
from cushare._errors import InvalidArgumentError, NoTransportError
from cushare._guards.dynamo import allow_tracing
from cushare._guards.torch_base import unguarded
from cushare.torch._binding import Binding
from cushare.torch._current import Current
from cushare.torch._keys import is_legacy, match_keys, plain_keys, unwrapped
from cushare.torch._meta_buffers import compute_buffers
from cushare.torch._methods import wrap_methods
from cushare.torch._read_only import ReadOnlyTensor, switch_of
from cushare.torch._switch import Switch, acquire
from cushare.torch._weights import (
    compare,
    compare_stamps,
    is_state,
    refuse,
    slots_of,
    tensors_in,
)


class Weights(Closeable):
    """A module's attachment to published weights. See attach()."""

    def __init__(
        self, switch: Switch, name: str, missing_keys: list[str], unexpected_keys: list[str]
    ) -> None:
        self._switch = switch
        self.name = name
        self.missing_keys = missing_keys
        """The module's keys that were not published, and so keep their values."""
        self.unexpected_keys = unexpected_keys
        """The published keys that the module lacks."""

    @property
    def buffer(self) -> Buffer:
        """For its `info` and `connection`."""
        return self._switch.buffer

    @property
    def version(self) -> int:
        """The one that the module's tensors have now."""
        return self._switch.version

    def current(
        self, min_version: int = 0, timeout: float | None = None, *, stream: Stream = None
    ) -> Current:
        """Keeps the module on the newest version for the block, and gives that version's number.

        Blocks nest, and threads share one version. Tasks take turns with `async with`. Work on any
        stream is safe, so `stream` has no effect.
        """
        return Current(self._switch, min_version, timeout)

    def close(self) -> None:
        """Lets go of the version. The module cannot be called afterwards, nor its tensors read."""
        self._switch.close()


def _open(
    name: str, timeout: float | None, device: Device | None, transports: Transports
) -> Buffer:
    if device is None:
        device = "auto" if torch.cuda.is_available() else "host"
        if device == "auto" and transports is None:
            with contextlib.suppress(NoTransportError, InvalidArgumentError):
                return Buffer.open(name, timeout, read_only=True, device="host", transports="host")
    return Buffer.open(name, timeout, read_only=True, device=device, transports=transports)


@dataclass
class _Fit:
    keys: dict[str, str]
    """The published key for each of the module's that has one."""
    computed: dict[tuple[Any, str], Any]
    """The values of its meta buffers that were not published."""
    missing: list[str]
    unexpected: list[str]
    differences: list[str]
    """Those that forbid attaching."""


def _fit(module: Any, published: dict[str, Any], strict: bool) -> _Fit:
    slots = slots_of(module)
    ours = {key: getattr(*slot) for key, slot in slots.items()}
    needed = {key: t for key, t in ours.items() if is_state(*slots[key]) or t.is_meta}
    match = match_keys(plain_keys(module, slots), published, module)
    # A file stores tied weights under only one of their keys, which then stands for them all.
    by_tie = {id(ours[key]): found for key, found in match.keys.items()}
    keys = {key: match.keys.get(key, by_tie[id(t)]) for key, t in needed.items() if id(t) in by_tie}
    missing = [key for key in needed if key not in keys]
    computed = {}
    if not all(is_state(*slots[key]) for key in missing):
        values = compute_buffers(module)
        computed = {slots[key]: values[slots[key]] for key in missing if slots[key] in values}
        missing = [key for key in missing if slots[key] not in computed]
    used = set(match.keys.values())
    unexpected = [key for key in published if key not in used and not is_legacy(module, key)]
    differences = [*compare(needed, {key: published[found] for key, found in keys.items()})]
    if not keys and not strict:
        differences.append(
            "no key is in both, so nothing would be attached; do the prefixes differ?"
        )
        strict = True
    for key in missing:
        if not is_state(*slots[key]):
            differences.append(
                f"{key!r} is a buffer that no state dict has; make it off the meta device"
            )
        elif strict or needed[key].is_meta:
            differences.append(f"{key!r} was not published")
    if strict:
        spare = (key for key in unexpected if not match.is_of_head(key))
        differences += [f"{key!r} is not in the module" for key in spare]
    if differences and hasattr(unwrapped(module), "base_model_prefix"):
        differences[0] += " (cushare.torch.from_pretrained() converts a checkpoint as needed)"
    return _Fit(keys, computed, missing, unexpected, differences)


def _device_of(tensors: list[Any]) -> Device | None:
    """The device of the largest tensor, or None if the module has meta tensors or none at all."""
    if not tensors or any(tensor.is_meta for tensor in tensors):
        return None
    return max(tensors, key=lambda tensor: tensor.numel()).device


def attach(
    module: Any,
    name: str,
    timeout: float | None = None,
    *,
    stamp: str | None = None,
    strict: bool = True,
    device: Device | None = None,
    transports: Transports = None,
) -> Weights:
    """Makes the weights published as `name` the module's own, read-only, and puts it in eval mode.

    Each outermost call of the module, or of one of its methods, then has the newest version.

    The module stays on its device, or moves to `device`. One on the meta device ends up where the
    weights are. If they do not fit, it raises MismatchError and changes nothing. Without `strict`,
    either side may have keys that the other lacks, which the result lists. It waits up to `timeout`
    for the name.
    """
    before = [(*slot, getattr(*slot)) for slot in slots_of(module).values()]
    tensors = [tensor for _, _, tensor in before]
    own_device = _device_of(tensors) if device is None else None
    buffer = _open(name, timeout, own_device or device, transports)
    where = buffer.context.device

    def reopen(binding: Binding) -> Buffer:
        found = _open(name, 0, device if isinstance(device, Context) else where, transports)
        if differences := [*compare_stamps(stamp, found), *binding.differences_from(found)]:
            found.close()
            refuse(name, differences)
        return found

    def bind() -> Weights:
        acquire(buffer)
        published = tensors_in(buffer, name)
        fit = _fit(module, published, strict)
        refuse(name, [*compare_stamps(stamp, buffer), *fit.differences])
        switch = Switch(buffer, name, Binding(name, published), reopen)
        place = "cpu" if where == "host" else torch.device("cuda", where)
        try:
            for slot, value in fit.computed.items():
                setattr(*slot, value)
            switch.binding.bind(module, fit.keys, switch, None if own_device else place)
            for earlier in {switch_of(tensor) for tensor in tensors} - {None}:
                if not earlier.binding.is_in_use():
                    earlier.is_replaced = True
                    earlier.close()
            wrap_methods(module, switch)
            module.eval()
        except BaseException:
            switch.is_replaced = True
            for owner, attribute, tensor in before:
                setattr(owner, attribute, tensor)
            raise
        return Weights(switch, name, fit.missing, fit.unexpected)

    try:
        allow_tracing(ReadOnlyTensor)
        with torch.inference_mode(False), unguarded():
            weights: Weights = buffer._handle.relaxed(bind)
    except BaseException:
        buffer.close()
        raise
    return weights
