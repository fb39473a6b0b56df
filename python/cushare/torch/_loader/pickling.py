"""Pickles a batch apart from its tensors, so that those can be put on a device."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

from cushare.torch import _internals

_REDUCERS = ForkingPickler(io.BytesIO()).dispatch_table


def _same(value: Any) -> Any:
    return value


def _loaded_on(pickled: bytes, device: torch.device) -> Any:
    return pickle.loads(pickled).to(device)


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its elements' bytes are all that there is to it, apart from its class."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )


class _Pickler(pickle.Pickler):
    """Each part takes its turn among the pickle's buffers: a tensor, or None for the device."""

    dispatch_table = _REDUCERS

    def __init__(self, file: io.BytesIO, parts: list[torch.Tensor | None]) -> None:
        self._parts = parts
        self._stand_in = stand_in = bytearray()
        super().__init__(file, 5, buffer_callback=lambda each: memoryview(each).obj is not stand_in)

    def _part(self, part: torch.Tensor | None) -> pickle.PickleBuffer:
        self._parts.append(part)
        return pickle.PickleBuffer(self._stand_in)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, torch.Tensor):
            if obj.is_meta:
                return obj.__reduce_ex__(5)
            if _is_plain(obj):
                return self._reduce_plain(obj)
        elif not isinstance(obj, PackedSequence):
            return NotImplemented
        # These know best which of their parts belong on a device.
        return _loaded_on, (pickle.dumps(obj.to("cpu")), self._part(None))

    def _reduce_plain(self, tensor: Any) -> Any:
        if hasattr(tensor, "_unguarded"):
            tensor = tensor._unguarded()
        if type(tensor) is torch.Tensor and not vars(tensor):
            return _same, (self._part(tensor),)
        build, arguments, *rest = tensor.__reduce_ex__(5)
        if build is _internals.rebuild_subclass:
            _, kind, _, state = arguments
            bare = torch.Tensor.as_subclass(tensor, torch.Tensor)
            arguments = _same, kind, (self._part(bare),), state
        return build, arguments, *rest


def split(batch: Any) -> tuple[bytes, list[torch.Tensor | None]]:
    """The pickle, and the parts that join() needs again."""
    file = io.BytesIO()
    parts: list[torch.Tensor | None] = []
    _Pickler(file, parts).dump(batch)
    return file.getvalue(), parts


def join(pickled: bytes, parts: list[Any]) -> Any:
    """`parts` has a tensor for each that split() gave, and the device for each None."""
    return pickle.loads(pickled, buffers=parts)
