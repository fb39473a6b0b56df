"""Turns the places of a batch's tensors into tensors of the caller's own, on its device."""

from typing import Any

import torch

from cushare import InvalidArgumentError, _native
from cushare._array_copies import Piece
from cushare._context import HOST, Context, Device
from cushare._transfer import context_at
from cushare.torch import _gpu
from cushare.torch._loader.messages import Place
from cushare.torch._loader.slots import LoaderSlots

_CPU = torch.device("cpu")
# A new upload waits for the one this many before it. That bounds the slots in use, and how far the
# caller can run ahead of the GPU.
_LANES = 4
# The driver puts an upload of up to this size on the compute queue. From another stream, it would
# get in the way of the model's kernels.
_SMALL_UPLOAD_BYTES = 64 << 10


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
    """A batch's tensors, and the copies that fill them."""

    def __init__(
        self, places: tuple[Place | None, ...], slots: LoaderSlots, device: torch.device
    ) -> None:
        self.parts: list[Any] = [device] * len(places)
        self.pieces: list[Piece] = []
        self.lane = 0
        self.stream = 0
        """The stream that the tensors were allocated on."""
        self._places, self._slots = places, slots
        self._sources: set[int] = set()

    def make_tensors(self, ordinal: int) -> None:
        """On the host, a tensor that has a slot to itself stays there."""
        device = _gpu.device_at(ordinal)
        for number, place in enumerate(self._places):
            if place:
                slot, offset, nbytes, is_alone, name, shape, strides, requires_grad = place
                dtype = getattr(torch, name)
                if is_alone and ordinal == HOST:
                    storage = self._slots.lease(slot).storage(nbytes)
                    tensor = torch.empty(0, dtype=dtype, device=device).set_(
                        storage, 0, shape, strides
                    )
                else:
                    tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
                    source = self._slots.open(slot, ordinal).address + offset
                    self.pieces.append((tensor.data_ptr(), source, nbytes))
                    self._sources.add(slot)
                self.parts[number] = tensor.requires_grad_() if requires_grad else tensor

    def end_copies(self) -> None:
        self._slots.give_back(self._sources)


class HostDelivery:
    """A large tensor's worker has its slot back once the tensor is dropped."""

    looks_ahead = False

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def begin(self, places: tuple[Place | None, ...], slots: LoaderSlots) -> Batch:
        batch = Batch(places, slots, self._device)
        batch.make_tensors(HOST)
        _native.copy(context_at(HOST), batch.pieces, 0, True)
        batch.end_copies()
        return batch

    def finish(self, batch: Batch) -> list[Any]:
        if self._device == _CPU:
            return batch.parts
        return [each.to(self._device) if torch.is_tensor(each) else each for each in batch.parts]

    def close(self) -> None:
        pass


class GpuDelivery:
    """Uploads from the slots straight into the caller's tensors, on several streams in turn.

    The tensors belong to the caller's stream, so an upload starts behind the work that is queued
    there. That of the next batch thus runs beside the step that is about to be queued.
    """

    looks_ahead = True

    def __init__(self, device: torch.device) -> None:
        self._device, self._ordinal = device, int(device.index)
        self._context = context_at(self._ordinal)
        self._streams = [
            _gpu.side_stream(self._ordinal, f"loader {lane}") for lane in range(_LANES)
        ]
        self._under_way: list[Batch | None] = [None] * _LANES
        """Neither the slots of these, nor the tensors that they still have, may be reused yet."""
        self._lane = 0

    def _settle(self, lane: int) -> None:
        if batch := self._under_way[lane]:
            _native.finish(self._context, self._streams[lane])
            self._under_way[lane] = None
            batch.end_copies()

    def begin(self, places: tuple[Place | None, ...], slots: LoaderSlots) -> Batch:
        batch = Batch(places, slots, self._device)
        if torch.is_inference_mode_enabled():
            # The batch may be asked for after the mode has ended.
            with torch.inference_mode(False):
                self._context.relaxed(batch.make_tensors, self._ordinal)
        else:
            self._context.relaxed(batch.make_tensors, self._ordinal)
        batch.lane = self._lane = (self._lane + 1) % _LANES
        batch.stream, side = _gpu.current_stream(self._ordinal), self._streams[batch.lane]
        self._settle(batch.lane)
        self._under_way[batch.lane] = batch
        small = [piece for piece in batch.pieces if piece[2] <= _SMALL_UPLOAD_BYTES]
        large = [piece for piece in batch.pieces if piece[2] > _SMALL_UPLOAD_BYTES]
        try:
            _native.copy(self._context, small, batch.stream, False)
        finally:
            self._context.order(side, batch.stream)
        _native.copy(self._context, large, side, False)
        return batch

    def finish(self, batch: Batch) -> list[Any]:
        side, stream = self._streams[batch.lane], _gpu.current_stream(self._ordinal)
        if self._context.is_idle(side):
            self._under_way[batch.lane] = None
            batch.end_copies()
        else:
            self._context.order(stream, side)
        if stream != batch.stream:
            self._context.order(batch.stream, side)
            for tensor in filter(torch.is_tensor, batch.parts):
                tensor.record_stream(torch.cuda.current_stream(self._device))
        parts, batch.parts = batch.parts, []
        return parts

    def close(self) -> None:
        for lane in range(_LANES):
            self._settle(lane)


def delivery_to(device: torch.device) -> HostDelivery | GpuDelivery:
    return GpuDelivery(device) if device.type == "cuda" else HostDelivery(device)
