"""torch.cuda.Event(interprocess=True), on the events of cushare/ipc.h.

Such an event is of a subclass, so the methods of ordinary events stay as they are.
"""

import functools
import threading
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from cushare import _native
from cushare.torch import _gpu, _internals, _pickling

_Stock: Any = torch.cuda.Event
_creating = threading.Lock()


class InterprocessEvent(_Stock):  # type: ignore[misc]
    """As in PyTorch, the first record or handle creates the event, and so picks its GPU."""

    _event: _native.Event | None = None
    _ordinal = 0

    def _created(self, ordinal: int) -> _native.Event:
        if not self._event:
            with _gpu.current(ordinal):
                event = _native.Event()
            with _creating:
                if not self._event:
                    self._ordinal, self._event = ordinal, event
        return self._event

    def record(self, stream: Any = None) -> None:
        ordinal, handle = _gpu.locate(stream)
        event = self._created(ordinal)
        if ordinal != self._ordinal:
            raise RuntimeError(
                f"the event is on cuda:{self._ordinal} and the stream on cuda:{ordinal}; record it "
                "on a stream of its own GPU"
            )
        with _gpu.current(ordinal):
            event.record(handle)

    def wait(self, stream: Any = None) -> None:
        if self._event:
            ordinal, handle = _gpu.locate(stream)
            with _gpu.current(ordinal):
                self._event.wait(handle)

    def query(self) -> bool:
        return not self._event or self._event.query()

    def synchronize(self) -> None:
        if self._event:
            self._event.synchronize()

    def ipc_handle(self) -> bytes:
        return (self._event or self._created(_gpu.current_ordinal())).handle()

    @property
    def device(self) -> torch.device | None:
        return torch.device("cuda", self._ordinal) if self._event else None

    @property
    def cuda_event(self) -> int:
        raise RuntimeError(
            "under cushare.torch.install(), an interprocess event has no cudaEvent_t; use its "
            "methods, or start the program with `cushare run --mend ipc` instead"
        )

    event_id = cuda_event

    def __repr__(self) -> str:
        return f"<torch.cuda.Event interprocess, on {self.device or 'no GPU yet'}>"


@functools.cache
def _interprocess_class(kind: type) -> type:
    """The methods of a program's own subclass come first, and reach ours through super()."""
    if issubclass(kind, InterprocessEvent):
        return kind
    if kind is _Stock:
        return InterprocessEvent
    return type(kind.__name__, (kind, InterprocessEvent), {"__module__": kind.__module__})


def _ordinary_class(kind: type) -> type:
    """A program may call from_ipc_handle() on one of our events, with a handle of CUDA's."""
    return next(each for each in kind.__mro__ if not issubclass(each, InterprocessEvent))


def _open(kind: type, device: Any, handle: bytes) -> Any:
    """None if the handle is not cushare's."""
    ordinal = _gpu.ordinal_named(device)
    with _gpu.current(ordinal):
        opened = _native.Event.open(handle)
    if not opened:
        return None
    event = _internals.new_event(_interprocess_class(kind))
    event._ordinal, event._event = ordinal, opened
    return event


def _reduce(event: InterprocessEvent) -> _pickling.Reduced:
    """Its receiver needs no install(), and a manager passes it on unopened."""
    handle = event.ipc_handle()
    return _pickling.build_or_pass_on, (_open, _Stock, event.device, handle)


ForkingPickler.register(InterprocessEvent, _reduce)


def hook() -> None:
    stock_open = _Stock.from_ipc_handle.__func__

    def new(
        cls: type,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        *args: Any,
        **keywords: Any,
    ) -> Any:
        # An event with both is left for CUDA to refuse.
        if interprocess and not enable_timing:
            cls = _interprocess_class(cls)
        # PyTorch's own __new__() only makes this call, and going through it would slow every event.
        return _internals.new_event(cls, enable_timing, blocking, interprocess, *args, **keywords)

    def from_ipc_handle(cls: type, device: Any, handle: bytes) -> Any:
        return _open(cls, device, handle) or stock_open(_ordinary_class(cls), device, handle)

    _internals.replace(_Stock, "__new__", new, staticmethod)
    _internals.replace(_Stock, "from_ipc_handle", from_ipc_handle, classmethod)
