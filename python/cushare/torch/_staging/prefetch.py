"""Fetches the next layers' weights while these compute, in the order of the module's last call.

An early copy would miss a later write, so none is kept across code that could make one or wait for
one. A run ends with its module's call, or as soon as that reaches a hook or the program's own code.
"""

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch

from cushare._transfer import after_fork, context_at
from cushare.torch import _gpu, _internals
from cushare.torch._staging.copies import Fetch, area_of, can_be_fetched, is_watched, is_worth_copying

# Nothing hides the first group's copy, so the groups start small. Two are on the GPU at a time.
_FIRST_GROUP_BYTES = 1 << 20
_LARGEST_GROUP_BYTES = 8 << 20
# A module can be given other weights at any time. Not knowing that yet only costs speed.
_RECHECK_SECONDS = 1


class _Plan:
    def __init__(self) -> None:
        self.weights: set[int] = set()
        """The id() of each of the module's tensors in `mapped` memory, if any is a matrix."""
        self.checked_at = self.generation = -1.0
        self.order: list[int] = []
        self.groups: list[list[weakref.ref[torch.Tensor]]] = []
        self.group_of: dict[int, int] = {}

    def learn(self, calls: list[list[torch.Tensor]]) -> None:
        """A group has whole calls. A weight that is used again is in the first that needs it."""
        order = [id(tensor) for call in calls for tensor in call]
        if order == self.order:
            return
        groups: list[list[weakref.ref[torch.Tensor]]] = []
        group_of: dict[int, int] = {}
        room = 0
        for call in calls:
            new = [tensor for tensor in call if id(tensor) not in group_of]
            if new and room <= 0:
                room = min(_FIRST_GROUP_BYTES << len(groups), _LARGEST_GROUP_BYTES)
                groups.append([])
            for tensor in new:
                groups[-1].append(weakref.ref(tensor))
                group_of[id(tensor)] = len(groups) - 1
                room -= tensor.nbytes
        self.order, self.groups, self.group_of = order, groups, group_of


_plans = weakref.WeakKeyDictionary[Any, _Plan]()
_generation = 0


def forget_weights() -> None:
    global _generation
    _generation += 1


def _plan_of(module: Any) -> _Plan:
    if (plan := _plans.get(module)) is None:
        plan = _plans[module] = _Plan()
    if plan.generation != _generation or time.monotonic() > plan.checked_at + _RECHECK_SECONDS:
        plan.generation, plan.checked_at = _generation, time.monotonic()
        tables = (table for each in module.modules() for table in (each._parameters, each._buffers))
        with _internals.DisableTorchFunction():
            mapped = list(filter(area_of, itertools.chain.from_iterable(each.values() for each in tables)))
            plan.weights = set(map(id, mapped)) if any(each.ndim > 1 for each in mapped) else set()
    return plan


def mapped_weights(module: Any) -> set[int]:
    return _plan_of(module).weights


class _Run:
    """One call of a module."""

    def __init__(self, plan: _Plan) -> None:
        self.plan = plan
        self.calls: list[list[torch.Tensor]] = []
        self._groups, self._group_of = plan.groups, plan.group_of
        self._position = -1
        self._current: Fetch | None = None
        self._next: Fetch | None = None

    def _prepare(self, position: int, device: torch.device) -> Fetch | None:
        group = self._groups[position] if position < len(self._groups) else []
        tensors = [each for reference in group if is_worth_copying(each := reference())]
        tensors = [each for each in tensors if each.device == device and can_be_fetched(each)]
        return Fetch(tensors) if tensors else None

    def _advance(self, position: int, device: torch.device) -> None:
        current = self._next if position == self._position + 1 else None
        self._position, self._current, self._next = position, None, None
        if current is None and (current := self._prepare(position, device)):
            current.start(current.stream)
        coming = self._prepare(position + 1, device)
        if coming:
            side = _gpu.side_stream(coming.ordinal, "weights")
            # This comes before the wait below, so that the bus need not pause between two groups.
            context_at(coming.ordinal).order(side, coming.stream)
        _settle()
        if coming:
            _state.under_way = coming
            coming.start(side)
        self._current, self._next = current, coming

    def fetch_with(self, tensors: list[torch.Tensor]) -> Fetch | None:
        if own := [tensor for tensor in tensors if id(tensor) in self.plan.weights]:
            self.calls.append(own)
            if (position := self._group_of.get(id(own[0]), -1)) > self._position:
                self._advance(position, own[0].device)
        fetch = self._current
        return fetch if fetch and fetch.stream == _gpu.current_stream(fetch.ordinal) else None


class _State(threading.local):
    run: _Run | None = None
    under_way: Fetch | None = None
    """Its memory must not be reused until its stream has been told to wait, even after Ctrl-C."""


_state = _State()
after_fork(lambda: vars(_state).clear())


def _settle() -> None:
    if fetch := _state.under_way:
        context_at(fetch.ordinal).order(fetch.stream, _gpu.side_stream(fetch.ordinal, "weights"))
        _state.under_way = None


def is_running() -> bool:
    return _state.run is not None


def stop() -> None:
    if run := _state.run:
        _state.run = None
        _settle()
        run.plan.learn(run.calls)


def during(module: Any, call: Callable[..., Any], *args: Any) -> Any:
    try:
        _state.run = _Run(_plan_of(module))
        return call(module, *args)
    finally:
        # A signal's handler can run as stop() begins, but not before this assignment.
        run, _state.run = _state.run, None
        if run:
            _settle()
            run.plan.learn(run.calls)


def copies_of(values: list[Any], alone: bool = False) -> dict[int, torch.Tensor]:
    """A device copy of each of the values that needs one, by its id().

    With `alone` they get a storage of their own.
    """
    copies: dict[int, torch.Tensor] = {}
    # Where there is no room for a copy, the shared tensor itself is slower but as right.
    with contextlib.suppress(torch.OutOfMemoryError):
        if not (tensors := list(filter(is_worth_copying, values))):
            return copies
        if is_watched() or not all(map(can_be_fetched, tensors)):
            return {id(tensor): tensor.clone() for tensor in tensors}
        run = None if alone else _state.run
        if fetch := run and run.fetch_with(tensors):
            copies = {id(tensor): fetch.copy_of(tensor) for tensor in tensors if fetch.has(tensor)}
        if len(copies) < len(tensors) and (rest := [each for each in tensors if id(each) not in copies]):
            fetch = Fetch(rest)
            fetch.start(fetch.stream)
            copies |= {id(tensor): fetch.copy_of(tensor) for tensor in rest}
    return copies
