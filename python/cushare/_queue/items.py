"""Turns any picklable object into a short message and some cells, and back.

Arrays on each GPU are copied into one cell there. The pickle, and the bytes of host arrays, go in
a host cell unless they are short. The consumer copies everything into memory of its own.
"""

import functools
import importlib
import io
import pickle
import struct
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

from cushare import _native
from cushare._array_copies import own_array
from cushare._arrays import adopter_for, without_gaps
from cushare._context import HOST, Context, context_for, stream_handle
from cushare._native import Array
from cushare._queue.slabs import Cell, Slabs

_MOST_INLINE_BYTES = 2 << 10
_SMALLEST_OUT_OF_BAND = 512
_ALIGNMENT = 256


def _gpu_array(*facts: Any) -> Any:
    """Stands in a pickle for _Unpickler.copy_out()."""
    raise pickle.UnpicklingError("only a cushare.Queue can open this pickle")


def _cpu_tensor(data: bytearray, shape: Any, dtype: Any, strides: Any, requires_grad: bool) -> Any:
    torch = importlib.import_module("torch")
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.as_strided(shape, strides).detach().requires_grad_(requires_grad)


def _host_array(data: bytearray, dtype: str, shape: tuple[int, ...]) -> Array:
    source = _native.adopt(context_for("host")._handle, data, 0)
    return _native.wrap(source, source.address, HOST, dtype, shape)


def _as_buffer(owner: object, address: int, nbytes: int) -> Any:
    if not nbytes:
        return bytearray()
    return pickle.PickleBuffer(_native.wrap(owner, address, HOST, "uint8", (nbytes,)))


def _stream_of(context: Context, kind: str) -> int:
    if kind == "cupy":
        return int(importlib.import_module("cupy").cuda.get_current_stream().ptr)
    return stream_handle(None, context._ordinal)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        self.buffers: list[memoryview] = []
        # By GPU: each array's offset, the array, and its stream.
        self.on_gpus: dict[int, list[tuple[int, Array, int]]] = {}
        # The callback holds the list alone, so that no cycle keeps the caller's arrays.
        keep = functools.partial(_keep_out_of_band, self.buffers)
        super().__init__(file, 5, buffer_callback=keep)

    def _add(self, kind: str, source: Any, ordinal: int, *facts: Any) -> Any:
        context = context_for(ordinal)
        stream = _stream_of(context, kind)
        source_type: type = type(source)
        array, _ = adopter_for(source_type)(source, context, stream)
        arrays = self.on_gpus.setdefault(ordinal, [])
        offset = -(-_end_of(arrays) // _ALIGNMENT) * _ALIGNMENT
        arrays.append((offset, array, stream))
        return _gpu_array, (kind, ordinal, offset, array.nbytes, array.shape, *facts)

    def _reduce_tensor(self, torch: Any, tensor: Any) -> Any:
        if hasattr(tensor, "_unguarded"):
            tensor = tensor._unguarded()
        is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if (
            type(tensor) is not torch.Tensor
            or not is_dense
            or not (tensor.is_cuda or tensor.is_cpu)
        ):
            return tensor.__reduce_ex__(5)
        if tensor.is_cuda:
            plain = context_for(tensor.get_device())._handle.relaxed(without_gaps, torch, tensor)
            facts = tensor.dtype, plain.stride(), tensor.requires_grad
            return self._add("torch", plain, tensor.get_device(), *facts)
        plain = without_gaps(torch, tensor)
        data = _as_buffer(plain, plain.data_ptr(), plain.nbytes)
        return _cpu_tensor, (
            data,
            tuple(plain.shape),
            plain.dtype,
            plain.stride(),
            tensor.requires_grad,
        )

    def reducer_override(self, obj: Any) -> Any:
        torch, cupy, numpy = map(sys.modules.get, ("torch", "cupy", "numpy"))
        if torch and isinstance(obj, torch.Tensor):
            return self._reduce_tensor(torch, obj)
        if torch and isinstance(obj, torch.storage.TypedStorage | torch.UntypedStorage):
            return obj.__reduce_ex__(5)
        if (
            cupy
            and isinstance(obj, cupy.ndarray)
            and (type(obj) is cupy.ndarray or hasattr(obj, "_loan"))
        ):
            return self._add("cupy", obj, obj.device.id, obj.dtype)
        if numpy and type(obj) is numpy.ndarray and not obj.flags.writeable:
            # A pickle would keep it read-only.
            return obj.copy("K").__reduce_ex__(5)
        if isinstance(obj, Array) and obj.device != "host":
            return self._add("array", obj, obj.device, obj.dtype)
        if isinstance(obj, Array):
            copy = obj.to_host()
            return _host_array, (_as_buffer(copy, copy.address, copy.nbytes), obj.dtype, obj.shape)
        # Connections, sockets and the like, as multiprocessing sends them.
        reducer = vars(ForkingPickler)["_extra_reducers"].get(type(obj))
        return reducer(obj) if reducer else NotImplemented


def _keep_out_of_band(buffers: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    data = buffer.raw()
    if len(data) < _SMALLEST_OUT_OF_BAND:
        return True
    buffers.append(data)
    return False


def _end_of(arrays: list[tuple[int, Array, int]]) -> int:
    return arrays[-1][0] + arrays[-1][1].nbytes if arrays else 0


def _fill_gpu_cell(cell: Cell, arrays: list[tuple[int, Array, int]]) -> None:
    handle = cell.context._handle
    try:
        for offset, array, stream in arrays:
            _native.copy(handle, cell.address + offset, array.address, array.nbytes, stream, True)
    finally:
        for stream in {stream for _, _, stream in arrays}:
            _native.finish(handle, stream)


def _host_bytes(cell: Cell, nbytes: int) -> memoryview:
    return memoryview(_native.wrap(cell.slab, cell.address, HOST, "uint8", (nbytes,)))


def pack(item: Any, slabs: Slabs, cells: dict[int, Cell]) -> bytes:
    """Gives the message, and adds its cells, which the caller frees if it is not sent."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(item)
    body: Any = file.getvalue()
    for ordinal, arrays in pickler.on_gpus.items():
        _fill_gpu_cell(slabs.allocate(ordinal, _end_of(arrays), cells), arrays)
    if pickler.buffers or len(body) > _MOST_INLINE_BYTES:
        parts = [body, *pickler.buffers]
        parts.insert(0, struct.pack(f"<{len(parts)}Q", *map(len, parts)))
        nbytes = sum(map(len, parts))
        room, at = _host_bytes(slabs.allocate(HOST, nbytes, cells), nbytes), 0
        for part in parts:
            room[at : at + len(part)] = part
            at += len(part)
        body = len(parts) - 1, nbytes
    places = {ordinal: cell.place for ordinal, cell in cells.items()}
    return pickle.dumps((places, body))


class _Unpickler(pickle.Unpickler):
    def __init__(self, body: Any, buffers: list[bytearray], copy_out: Any) -> None:
        super().__init__(io.BytesIO(body), buffers=buffers)
        self._copy_out = copy_out

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == "_gpu_array":
            return self._copy_out
        return super().find_class(module, name)


def _allocate(kind: str, ordinal: int, shape: Any, dtype: Any, *more: Any) -> tuple[Any, int]:
    library = importlib.import_module(kind)
    if kind == "torch":
        strides, requires_grad = more
        made = library.empty_strided(shape, strides, dtype=dtype, device=ordinal)
        return made.requires_grad_(requires_grad), made.data_ptr()
    with library.cuda.Device(ordinal):
        made = library.empty(shape, dtype)
    return made, made.data.ptr


class Unpacking:
    """The cells of one message, and the copies out of them that may still be running."""

    def __init__(self, message: bytes, slabs: Slabs) -> None:
        self._places, self._body = pickle.loads(message)
        self._slabs = slabs
        self._cells: dict[int, Cell] = {}
        self._streams: set[tuple[Context, int]] = set()

    def cell(self, ordinal: int) -> Cell:
        if ordinal not in self._cells:
            self._cells[ordinal] = self._slabs.open(self._places[ordinal])
        return self._cells[ordinal]

    def copy_out(
        self, kind: str, ordinal: int, offset: int, nbytes: int, shape: Any, dtype: Any, *more: Any
    ) -> Any:
        cell = self.cell(ordinal)
        context, address = cell.context, cell.address + offset
        stream = _stream_of(context, kind)
        self._streams.add((context, stream))
        if kind == "array":
            source = _native.wrap(cell.slab, address, context._ordinal, dtype, shape)
            return own_array(source, context, stream)
        made, destination = context._handle.relaxed(
            _allocate, kind, context._ordinal, shape, dtype, *more
        )
        _native.copy(context._handle, destination, address, nbytes, stream, True)
        return made

    def load(self) -> Any:
        body, buffers = self._body, []
        if not self._places:
            return pickle.loads(body)
        if HOST in self._places:
            count, nbytes = body
            room, at = _host_bytes(self.cell(HOST), nbytes), 8 * count
            for length in struct.unpack_from(f"<{count}Q", room):
                buffers.append(bytearray(room[at : at + length]))
                at += length
            body = buffers.pop(0)
        return _Unpickler(body, buffers, self.copy_out).load()

    def await_copies(self) -> None:
        for context, stream in self._streams:
            _native.finish(context._handle, stream)

    def free(self) -> None:
        for cell in self._cells.values():
            cell.free()
        for ordinal in self._places.keys() - self._cells.keys():
            self._slabs.free_unopened(self._places.pop(ordinal))
