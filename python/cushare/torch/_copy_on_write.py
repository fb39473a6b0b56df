"""Shared tensors that stand in for a module's own: they never change, and a write copies one."""

import collections
import threading
from typing import Any

import torch

from cushare._guards.torch_base import unguarded
from cushare.torch._binding import Binding, address_of, point_at
from cushare.torch._read_only import switch_of, unguard


class CopyOnWrite(Binding):
    follows = False

    def __init__(self, name: str, published: dict[str, Any]) -> None:
        super().__init__(name, published)
        self._lock = threading.RLock()
        self._by_address: dict[int, list[Any]] | None = None

    def follow(self) -> None:
        """Only a forked child comes here, and its private tensors stay as the parent left them."""
        self._lock, self._by_address = threading.RLock(), None

    def _sharing_with(self, tensor: Any) -> list[Any]:
        """The tensor, and the module's tensors and their views that have the same memory."""
        if self._by_address is None:
            self._by_address = collections.defaultdict(list)
            for slot in self._slots:
                self._by_address[address_of(slot.bound)].append(slot.bound)
        address = address_of(tensor)
        views: list[Any] = [reference() for reference in self._views.valuerefs()]
        found = {
            id(other): other for other in (*self._by_address[address], *views) if switch_of(other)
        }
        same = [other for other in found.values() if other.numel() and address_of(other) == address]
        return [*(other for other in same if other is not tensor), tensor]

    def make_own(self, tensor: Any) -> None:
        """Each one is unguarded last, so after Ctrl-C no write can reach the shared memory."""
        with self._lock, unguarded(), torch.inference_mode(False), torch.no_grad():
            if not switch_of(tensor):
                return
            storage = tensor.untyped_storage()
            group = self._sharing_with(tensor) if tensor.numel() else [tensor]
            # After a cast or a move the memory is PyTorch's own already.
            own = storage if storage.resizable() else storage.clone()
            for member in group:
                point_at(member, own)
                unguard(member)
