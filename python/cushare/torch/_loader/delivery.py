"""Turns the places of a batch's tensors into tensors of the caller's own, on its device."""

from typing import Any

import torch

from cushare import InvalidArgumentError, _native
from cushare._array_copies import Piece
from cushare._context import HOST, Context, Device
from cushare._transfer import context_at
from cushare.torch import _gpu
from cushare.torch._loader.slots import Lease, LoaderSlots
from cushare.torch._loader.worker import Place

_CPU = torch.device("cpu")


def check_device(device: Device) -> torch.device | None:
    """None for "auto". This does not start CUDA."""
    named = device.device if isinstance(device, Context) else device
    if named == "auto":
        return None
    try:
        if isinstance(named, int):
            return torch.device("cuda", named)
        return _CPU if named == "host" else torch.device(named)
    except (RuntimeError, TypeError):
        raise InvalidArgumentError(
            f"device={device!r} names no device; use 'auto', 'cpu', 'cuda:1' or a torch.device"
        ) from None


def resolve(device: Device) -> torch.device:
    chosen = check_device(device) or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if chosen.type != "cuda":
        return chosen
    # This raises PyTorch's own error for a GPU that is not there.
    return torch.empty(0, device=chosen).device


class Batch:
    """A batch's tensors, and what their copies need."""

    def __init__(self, places: tuple[Place | None, ...], device: torch.device) -> None:
        self.places = places
        self.parts: list[Any] = [device] * len(places)
        self.leases: dict[int, Lease] = {}
        self.pieces: list[Piece] = []
        self.lane = 0
        self.stream = 0
        """The stream that the tensors were allocated on."""

    def allocate(self, device: torch.device, adopts_large: bool) -> None:
        for number, place in enumerate(self.places):
            if place and not (adopts_large and place[3]):
                dtype, shape, strides = getattr(torch, place[4]), place[5], place[6]
                self.parts[number] = torch.empty_strided(shape, strides, dtype=dtype, device=device)

    def locate(self, slots: LoaderSlots, ordinal: int) -> None:
        """Finds the bytes of each tensor. One that was not allocated is put on its slot."""
        for number, place in enumerate(self.places):
            if place:
                slot, offset, nbytes, _, dtype, shape, strides, _ = place
                if slot not in self.leases:
                    self.leases[slot] = slots.lease(slot, ordinal)
                lease, part = self.leases[slot], self.parts[number]
                if isinstance(part, torch.Tensor):
                    self.pieces.append((part.data_ptr(), lease.memory.address + offset, nbytes))
                else:
                    tensor = torch.empty(0, dtype=getattr(torch, dtype), device=_CPU)
                    self.parts[number] = tensor.set_(lease.storage(nbytes), 0, shape, strides)

    def take_parts(self) -> list[Any]:
        parts, self.parts = self.parts, []
        for part, place in zip(parts, self.places, strict=True):
            if place and place[-1]:
                part.requires_grad_()
        return parts


class HostDelivery:
    """A large tensor stays in its slot, which its worker has back once the tensor is dropped."""

    looks_ahead = False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def begin(self, places: tuple[Place | None, ...], slots: LoaderSlots) -> Batch:
        batch = Batch(places, self.device)
        batch.allocate(_CPU, adopts_large=True)
        batch.locate(slots, HOST)
        _native.copy(context_at(HOST), batch.pieces, 0, True)
        batch.leases.clear()
        if self.device != _CPU:
            batch.parts = [
                part.to(self.device) if place else part
                for part, place in zip(batch.parts, places, strict=True)
            ]
        return batch

    def finish(self, batch: Batch, was_ahead: bool) -> list[Any]:
        return batch.take_parts()

    def close(self) -> None:
        pass


class GpuDelivery:
    """Uploads from the slots straight into the caller's tensors, on two streams in turn.

    The tensors belong to the caller's stream, so an upload starts behind the work that is queued
    there. That of the next batch thus runs beside the step that is about to be queued.
    """

    looks_ahead = True

    def __init__(self, device: torch.device, ordinal: int) -> None:
        self.device, self._ordinal = device, ordinal
        self._context = context_at(ordinal)
        self._streams = [_gpu.side_stream(ordinal, f"loader {lane}") for lane in range(2)]
        self._under_way: list[Batch | None] = [None, None]
        """Neither the tensors nor the slots of these may be reused yet."""
        self._lane = 0

    def _settle(self, lane: int) -> None:
        if batch := self._under_way[lane]:
            _native.finish(self._context, self._streams[lane])
            batch.leases.clear()
            self._under_way[lane] = None

    def _allocate(self, batch: Batch) -> None:
        if not torch.is_inference_mode_enabled():
            return batch.allocate(self.device, adopts_large=False)
        # The batch may be asked for after the mode has ended.
        with torch.inference_mode(False):
            return batch.allocate(self.device, adopts_large=False)

    def begin(self, places: tuple[Place | None, ...], slots: LoaderSlots) -> Batch:
        batch = Batch(places, self.device)
        self._context.relaxed(self._allocate, batch)
        batch.lane = self._lane = 1 - self._lane
        batch.stream, side = _gpu.current_stream(self._ordinal), self._streams[batch.lane]
        self._settle(batch.lane)
        batch.locate(slots, self._ordinal)
        self._under_way[batch.lane] = batch
        self._context.order(side, batch.stream)
        _native.copy(self._context, batch.pieces, side, False)
        return batch

    def finish(self, batch: Batch, was_ahead: bool) -> list[Any]:
        """Waiting for an earlier call's upload keeps the caller within two steps of the GPU, and
        frees the slots in time for the worker's next task."""
        if was_ahead:
            self._settle(batch.lane)
        else:
            self._context.order(batch.stream, self._streams[batch.lane])
        if _gpu.current_stream(self._ordinal) != batch.stream:
            for part, place in zip(batch.parts, batch.places, strict=True):
                if place:
                    part.record_stream(torch.cuda.current_stream(self.device))
        return batch.take_parts()

    def close(self) -> None:
        for lane in range(2):
            self._settle(lane)


def delivery_to(device: torch.device) -> HostDelivery | GpuDelivery:
    return GpuDelivery(device, device.index) if device.type == "cuda" else HostDelivery(device)
