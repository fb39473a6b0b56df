"""What is known of each module's weights. Where that is out of date, it only costs speed."""

import functools
import time
import weakref
from typing import Any

import torch

from cushare.torch import _internals
from cushare.torch._staging.copies import Fetch, area_of

# Nothing hides the first group's copy, so the groups start small. Two are on the GPU at a time.
_FIRST_GROUP_BYTES = 2 << 20
_LARGEST_GROUP_BYTES = 12 << 20
# A module can be given other weights, or take another branch, at any time.
_RECHECK_SECONDS = 2


class Group:
    """Weights that are fetched together."""

    def __init__(self) -> None:
        self.tensors: list[weakref.ref[torch.Tensor]] = []
        self.idle: list[Fetch] = []
        """Those of earlier calls, which have no memory."""


class Plan:
    def __init__(self, reference: weakref.ref[Any]) -> None:
        self.reference = reference
        self.weights: set[int] = set()
        """The id() of each tensor in `mapped` memory that the module or its children have."""
        self.has_matrix = False
        self.expires_at = 0.0
        self.needs_mode = False
        """Whether the module's own code has been seen to give such a tensor to a reader."""
        self.is_quiet = False
        """Whether it was seen not to, since the last check."""
        self.groups: list[Group] = []
        self.group_of: dict[int, int] = {}
        self._order: list[list[int]] = []

    def check(self, module: Any) -> None:
        # This comes first, since a child may have its parent as a child.
        self.expires_at, self.is_quiet = time.monotonic() + _RECHECK_SECONDS, False
        with _internals.DisableTorchFunction():
            own = list(filter(area_of, [*module._parameters.values(), *module._buffers.values()]))
            has_matrix = any(each.ndim > 1 for each in own)
        children = [plan_of(each) for each in module._modules.values() if each is not None]
        self.weights = set(map(id, own)).union(*(each.weights for each in children))
        self.has_matrix = has_matrix or any(each.has_matrix for each in children)

    def learn(self, calls: list[list[torch.Tensor]]) -> None:
        """A group has whole calls. A weight that is used again is in the first that needs it."""
        if (order := [list(map(id, call)) for call in calls]) == self._order:
            return
        groups: list[Group] = []
        group_of: dict[int, int] = {}
        room = 0
        for call in calls:
            new = [tensor for tensor in call if id(tensor) not in group_of]
            if new and room <= 0:
                room = min(_FIRST_GROUP_BYTES << len(groups), _LARGEST_GROUP_BYTES)
                groups.append(Group())
            for tensor in new:
                groups[-1].tensors.append(weakref.ref(tensor))
                group_of[id(tensor)] = len(groups) - 1
                room -= tensor.nbytes
        self._order, self.groups, self.group_of = order, groups, group_of

    def forget_order(self) -> None:
        """For when a weight has gone, since another may have its id()."""
        self._order = []


_plans: dict[int, Plan] = {}


def _forget(key: int, _: object) -> None:
    _plans.pop(key, None)


def plan_of(module: Any) -> Plan:
    plan = _plans.get(id(module))
    if plan is None or plan.reference() is not module:
        reference = weakref.ref(module, functools.partial(_forget, id(module)))
        plan = _plans[id(module)] = Plan(reference)
    if time.monotonic() > plan.expires_at:
        plan.check(module)
    return plan


def check_again() -> None:
    """For when a module may just have come to be in `mapped` memory."""
    for plan in list(_plans.values()):
        plan.expires_at = 0
