"""What the integration asks of torch.cuda. Tests replace these to run its policy on the CPU."""

import functools
from typing import Any

import torch

from cushare import NoDeviceError, _native
from cushare._context import _PER_THREAD_STREAM, HOST
from cushare.torch import _internals

UNKNOWN_STREAM = 2**64 - 1
DEVICE_TYPE = "cuda"

is_started = torch.cuda.is_initialized
current_ordinal = torch.cuda.current_device
current = torch.cuda.device
"""Makes a GPU the thread's current one, for the length of a `with` block."""

# For each GPU and side stream, the end of what was queued there at its last put().
_marks: dict[tuple[int, int], Any] = {}


def holds(tensor_or_storage: Any) -> bool:
    return bool(tensor_or_storage.is_cuda)


def ordinal_of(storage: torch.UntypedStorage) -> int:
    return int(storage.device.index)


def ordinal_named(device: Any) -> int:
    """`device` is a torch.device, its name or its index."""
    return int(_internals.device_index(device, optional=True))


@functools.cache
def device_at(ordinal: int) -> torch.device:
    return torch.device("cpu") if ordinal == HOST else torch.device("cuda", ordinal)


@functools.cache
def uuid_of(ordinal: int) -> str:
    return str(torch.cuda.get_device_properties(ordinal).uuid)


@functools.cache
def ordinal_with(uuid: str) -> int:
    for ordinal in _ordinals():
        if uuid_of(ordinal) == uuid:
            return ordinal
    raise NoDeviceError(
        f"the tensor is on GPU-{uuid}, which this process cannot see; add it to "
        "CUDA_VISIBLE_DEVICES, or send tensor.cpu()"
    )


@functools.cache
def _ordinals() -> range:
    return range(torch.cuda.device_count())


def ordinal_in_use() -> int | None:
    """A GPU that PyTorch has a context on, since making another costs about 500 MiB."""
    return next((each for each in _ordinals() if _internals.has_primary_context(each)), None)


def current_stream(ordinal: int) -> int:
    return 0 if ordinal == HOST else int(_internals.current_raw_stream(ordinal))


@functools.cache
def side_stream(ordinal: int, purpose: str) -> int:
    """A stream for copies. One of high priority would stall the kernels beside it."""
    return 0 if ordinal == HOST else handle_of(torch.cuda.Stream(ordinal))


def is_slow_to_reach(ordinal: int, transport: str) -> bool:
    return transport == "mapped" and not torch.cuda.get_device_properties(ordinal).is_integrated


def is_capturing() -> bool:
    return bool(torch.cuda.is_current_stream_capturing())


def handle_of(stream: Any) -> int:
    """A torch.Stream, unlike a torch.cuda.Stream, does not tell its handle."""
    if not hasattr(stream, "cuda_stream"):
        fields = ("stream_id", "device_index", "device_type")
        stream = torch.cuda.Stream(**{name: getattr(stream, name) for name in fields})
    return int(stream.cuda_stream)


def locate(stream: Any) -> tuple[int, int]:
    """A stream's GPU and handle. None is the current stream."""
    if stream is None:
        ordinal = current_ordinal()
        return ordinal, current_stream(ordinal)
    return stream.device_index, handle_of(stream)


def await_all_streams(context: _native.Handle) -> None:
    """Unlike torch.cuda.synchronize(), this ends no graph capture."""
    context.order(_PER_THREAD_STREAM, UNKNOWN_STREAM)


def mark_side_streams() -> None:
    """Notes the caller's streams for the thread that will pickle its message."""
    for ordinal in _ordinals():
        if stream := _internals.current_raw_stream(ordinal):
            with torch.cuda.device(ordinal):
                if not is_capturing():
                    event = _marks.get((ordinal, stream)) or torch.cuda.Event()
                    event.record()
                    _marks[ordinal, stream] = event


def await_side_streams(context: _native.Handle) -> None:
    for (ordinal, _), event in list(_marks.items()):
        if ordinal == context.device:
            context.relaxed(event.synchronize)
