"""Binds a module to published weights, and holds one version of them while it runs."""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from cushare._buffer import READ, Buffer
from cushare._context import Device, Stream, Transports
from cushare._endpoint import Deadline, wait_any
from cushare._errors import InvalidArgumentError, InvalidStateError, NoTransportError, TimedOutError
from cushare._typing import Self
from cushare.torch._weights import (
    compare,
    compare_stamps,
    is_legacy,
    is_state,
    refuse,
    slots_of,
    tensors_in,
)

# How long a thread waits for others to leave an old version before it joins them. They may be
# waiting for it.
_SWITCH_SECONDS = 5.0


class _Depth(threading.local):
    value = 0


class Weights:
    """A module's tie to published weights. See attach()."""

    def __init__(self, buffer: Buffer, name: str) -> None:
        self.buffer = buffer
        """For its `info` and `connection`."""
        self.name = name
        self._depth = _Depth()
        self._changed = threading.Condition()
        self._users = 0
        self._blocks = 0
        self._held = contextlib.ExitStack()

    @property
    def version(self) -> int:
        """The one in use inside current(), and else the newest."""
        return self.buffer.info.version

    def current(
        self, min_version: int = 0, timeout: float | None = None, *, stream: Stream = None
    ) -> contextlib.AbstractContextManager[int]:
        """Keeps the module on the newest version for the block, and gives that version's number.

        Blocks nest, and threads share one version.
        """
        return self._use(min_version, timeout, stream, True)

    def _is_stale(self) -> bool:
        with contextlib.suppress(TimedOutError):
            wait_any([self.buffer], 0)
            return self.buffer.connection.peer_status in ("CUSHARE_OK", "CUSHARE_END")
        return False

    def _join(
        self, min_version: int, timeout: float | None, stream: Stream, is_block: bool
    ) -> None:
        deadline = Deadline(timeout)
        if self._users and not self._depth.value:
            if self.version < min_version:
                self._changed.wait_for(
                    lambda: not self._users or self.version >= min_version, timeout
                )
            elif (is_block or not self._blocks) and self._is_stale():
                stale = self.version
                patience = _SWITCH_SECONDS if timeout is None else min(timeout, _SWITCH_SECONDS)
                self._changed.wait_for(lambda: not self._users or self.version != stale, patience)
        if not self._users:
            self._held.enter_context(self.buffer._hold(READ, min_version, deadline.left(), stream))
        elif self.version < min_version:
            kind = InvalidStateError if self._depth.value else TimedOutError
            raise kind(f"version {self.version} is still in use; leave the other block first")

    @contextlib.contextmanager
    def _use(
        self, min_version: int, timeout: float | None, stream: Stream, is_block: bool
    ) -> Iterator[int]:
        with self._changed:
            self._join(min_version, timeout, stream, is_block)
            self._users += 1
            self._blocks += is_block
            self._depth.value += 1
        try:
            yield self.version
        finally:
            with self._changed:
                self._depth.value -= 1
                self._blocks -= is_block
                self._users -= 1
                if not self._users:
                    self._changed.notify_all()
                    self._held.close()

    def close(self) -> None:
        """The module cannot be called afterwards."""
        self.buffer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Forward:
    """Stands in for a module's forward(), so that a call outside current() sees one version too."""

    def __init__(self, weights: Weights, module: Any) -> None:
        forward = module.forward
        self._forward: Callable[..., Any] = (
            forward._forward if isinstance(forward, _Forward) else forward
        )
        functools.update_wrapper(self, self._forward, updated=())
        self._weights = weights
        self._tracker = module if getattr(module, "track_running_stats", False) else None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._tracker is not None and self._tracker.training:
            raise InvalidStateError(
                f"a {type(self._tracker).__name__} in training mode would write to attached "
                "weights, which are read-only; call eval()"
            )
        if torch.compiler.is_compiling() or self._weights._depth.value:
            return self._forward(*arguments, **keywords)
        with self._weights._use(0, None, None, False):
            return self._forward(*arguments, **keywords)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._forward, memo)

    def __reduce__(self) -> Any:
        return self._forward.__reduce__()


def _open(
    name: str, timeout: float | None, device: Device | None, transports: Transports
) -> Buffer:
    if device is None:
        device = "auto" if torch.cuda.is_available() else "host"
        if device == "auto" and transports is None:
            with contextlib.suppress(NoTransportError, InvalidArgumentError):
                return Buffer.open(name, timeout, read_only=True, device="host", transports="host")
    return Buffer.open(name, timeout, read_only=True, device=device, transports=transports)


def _match(
    module: Any, published: dict[str, Any], strict: bool
) -> tuple[dict[str, Any], list[str]]:
    """Gives the tensor for each of the module's keys that has one, and the differences."""
    slots = slots_of(module)
    ours = {key: getattr(*slot) for key, slot in slots.items()}
    # A file has just one of the keys that the module ties together.
    by_tie = {id(ours[key]): published[key] for key in ours if key in published}
    found = {key: published.get(key, by_tie[id(t)]) for key, t in ours.items() if id(t) in by_tie}
    needed = {key: t for key, t in ours.items() if is_state(*slots[key]) or t.is_meta}
    differences = [*compare(needed, found)]
    for key in needed:
        if key not in found and not is_state(*slots[key]):
            differences.append(
                f"{key!r} is a buffer that no state dict has; make it off the meta device"
            )
        elif key not in found and (strict or needed[key].is_meta):
            differences.append(f"{key!r} was not published")
    spare = (key for key in published if key not in ours and not is_legacy(module, key))
    differences += [f"{key!r} is not in the module" for key in spare if strict]
    return {key: found[key] for key in needed if key in found}, differences


def _bind(module: Any, tensors: dict[str, Any], weights: Weights) -> None:
    parameters: dict[int, Any] = {}
    where = weights.buffer.context.device
    for key, (owner, attribute) in slots_of(module).items():
        old, new = getattr(owner, attribute), tensors.get(key)
        if new is None:
            old.data = old.data.to("cpu" if where == "host" else where)
        elif attribute in owner._parameters:
            if id(new) not in parameters:
                parameters[id(new)] = torch.nn.Parameter(new, requires_grad=False)
                vars(parameters[id(new)]).update(vars(old))
            setattr(owner, attribute, parameters[id(new)])
        else:
            # One that is no part of the state may be a cache, which the module writes.
            setattr(owner, attribute, new if is_state(owner, attribute) else new.clone())
    for part in module.modules():
        if type(part).forward is not torch.nn.Module.forward and (
            part._parameters or part._buffers or part._modules
        ):
            part.forward = _Forward(weights, part)
    module.eval()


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

    The module may be on the meta device, and ends up where the weights are, or on `device`. If
    they do not fit, it raises MismatchError and changes nothing. Without `strict`, either side may
    have keys that the other lacks. It waits up to `timeout` for the name.
    """
    buffer = _open(name, timeout, device, transports)
    try:
        weights = Weights(buffer, name)
        with torch.inference_mode(False), weights.current():
            tensors, differences = _match(module, tensors_in(buffer, name), strict)
            refuse(name, [*compare_stamps(stamp, buffer), *differences])
            _bind(module, tensors, weights)
    except BaseException:
        buffer.close()
        raise
    return weights
