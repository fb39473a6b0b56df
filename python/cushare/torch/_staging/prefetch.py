"""Fetches the next layers' weights while these compute, in the order of the module's last call.

An early copy would miss a later write, so none is kept across code that could make one or wait for
one. A run ends with its module's call, or as soon as that reaches a hook or the program's own code.
"""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch

from cushare._transfer import after_fork, context_at
from cushare.torch import _gpu, _internals
from cushare.torch._staging.copies import Fetch, area_of, can_be_fetched, is_watched, without_casts
from cushare.torch._staging.plans import Group, Plan


class _Run:
    """One call of a module."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._groups, self._group_of = plan.groups, plan.group_of
        self._calls: list[list[torch.Tensor]] = []
        self._position = -1
        self._fetches: dict[int, Fetch] = {}
        """That of the group at the position, and the next."""

    def _fetch_for(self, group: Group, device: torch.device) -> Fetch | None:
        tensors = [each for reference in group.tensors if (each := reference()) is not None]
        if len(tensors) < len(group.tensors):
            self._plan.forget_order()
        tensors = without_casts(tensors)
        with contextlib.suppress(IndexError):
            if (fetch := group.idle.pop()).renew(tensors):
                return fetch
        tensors = [
            each
            for each in tensors
            if area_of(each) and each.device == device and can_be_fetched(each)
        ]
        return Fetch(tensors) if tensors else None

    def _prepare(self, position: int, device: torch.device) -> Fetch | None:
        if position < len(self._groups) and (
            fetch := self._fetch_for(self._groups[position], device)
        ):
            self._fetches[position] = fetch
        return self._fetches.get(position)

    def _release(self, position: int) -> None:
        fetch = self._fetches.pop(position)
        if fetch is state.under_way:
            _settle()
        if fetch.is_reusable:
            fetch.release()
            self._groups[position].idle.append(fetch)

    def _advance(self, position: int, device: torch.device) -> None:
        for earlier in [each for each in self._fetches if each < position]:
            self._release(earlier)
        # Until its copy is queued, a fetch must not be found at the position.
        self._position = len(self._groups)
        if position not in self._fetches and (current := self._prepare(position, device)):
            current.start(current.stream)
        if coming := self._prepare(position + 1, device):
            side = _gpu.side_stream(coming.ordinal, "weights")
            # This comes before the wait below, so that the bus need not pause between two groups.
            context_at(coming.ordinal).order(side, coming.stream)
        _settle()
        if coming:
            state.under_way = coming
            coming.start(side)
        self._position = position

    def copies_of(self, tensors: list[torch.Tensor]) -> dict[int, torch.Tensor]:
        own, weights = tensors, self._plan.weights
        if not weights.issuperset(map(id, tensors)):
            own = [each for each in tensors if id(each) in weights]
        if not own:
            return {}
        self._calls.append(own)
        if (position := self._group_of.get(id(own[-1]), -1)) > self._position:
            self._advance(position, own[0].device)
        fetch = self._fetches.get(self._position)
        return (
            fetch.copies_of(own)
            if fetch and fetch.stream == _gpu.current_stream(fetch.ordinal)
            else {}
        )

    def end(self) -> None:
        for position in list(self._fetches):
            self._release(position)
        self._plan.learn(self._calls)


class _State(threading.local):
    run: _Run | None = None
    under_way: Fetch | None = None
    """Its memory must not be reused until its stream has been told to wait, even after Ctrl-C."""
    has_substituted = False
    """Whether the function mode has found a tensor to copy, in the current module's own code."""


state = _State()
after_fork(lambda: vars(state).clear())


def _settle() -> None:
    if fetch := state.under_way:
        context_at(fetch.ordinal).order(fetch.stream, _gpu.side_stream(fetch.ordinal, "weights"))
        state.under_way = None


def stop() -> None:
    run, state.run = state.run, None
    if run:
        run.end()


def during(plan: Plan, call: Callable[..., Any], *args: Any) -> Any:
    try:
        state.run = _Run(plan)
        return call(*args)
    finally:
        # A signal's handler could run as stop() begins, but cannot before this assignment.
        run, state.run = state.run, None
        if run:
            run.end()


def copies_of(tensors: list[torch.Tensor], alone: bool = False) -> dict[int, torch.Tensor]:
    """A device copy of each of the tensors that needs one, by its id().

    With `alone` they get a storage of their own.
    """
    copies: dict[int, torch.Tensor] = {}
    tensors = without_casts(tensors)
    try:
        if (run := state.run) and not (alone or _internals.dispatch_mode_count()):
            copies = run.copies_of(tensors)
        if len(copies) == len(tensors):
            return copies
        if rest := [each for each in tensors if id(each) not in copies and area_of(each)]:
            if is_watched() or not all(map(can_be_fetched, rest)):
                return copies | {id(tensor): tensor.clone() for tensor in rest}
            fetch = Fetch(rest)
            fetch.start(fetch.stream)
            copies |= fetch.copies_of(rest)
    except torch.OutOfMemoryError:
        # The shared tensor itself is slower, but as right.
        pass
    return copies
