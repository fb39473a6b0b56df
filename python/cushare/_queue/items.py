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
from cushare._arrays import adopter_for
from cushare._context import HOST, Context, context_for, stream_handle
from cushare._libraries import own_array
from cushare._native import Array
from cushare._queue.slabs import Cell, Slabs

_MOST_INLINE_BYTES = 2 << 10
_SMALLEST_OUT_OF_BAND = 512
_ALIGNMENT = 256


def _gpu_array(*facts: Any) -> Any:
    """Stands in a pickle for _Unpickler.copy_out()."""
    raise pickle.UnpicklingError("only a cushare.Queue can open this pickle")


def _cpu_tensor(data: bytearray, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    torch = importlib.import_module("torch")
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.view(shape).requires_grad_(requires_grad)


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
        is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
        if type(tensor) is not torch.Tensor or not is_dense:
            return tensor.__reduce_ex__(5)
        if tensor.is_cuda:
            facts = tensor.dtype, tensor.requires_grad
            return self._add("torch", tensor.detach(), tensor.get_device(), *facts)
        if tensor.device.type != "cpu":
            return tensor.__reduce_ex__(5)
        plain = tensor.detach().resolve_conj().resolve_neg().contiguous()
        data = _as_buffer(plain, plain.data_ptr(), plain.nbytes)
        return _cpu_tensor, (data, tensor.dtype, tuple(tensor.shape), tensor.requires_grad)

    def reducer_override(self, obj: Any) -> Any:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and isinstance(obj, torch.Tensor):
            return self._reduce_tensor(torch, obj)
        if torch and isinstance(obj, torch.storage.TypedStorage | torch.UntypedStorage):
            return obj.__reduce_ex__(5)
        if cupy and type(obj) is cupy.ndarray:
            return self._add("cupy", obj, obj.device.id, obj.dtype)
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


def pack(item: Any, slabs: Slabs) -> tuple[bytes, list[Cell]]:
    """Gives the message, and its cells, which the caller frees if it is not sent."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(item)
    body: Any = file.getvalue()
    cells: dict[int, Cell] = {}
    try:
        for ordinal, arrays in pickler.on_gpus.items():
            cells[ordinal] = slabs.allocate(ordinal, _end_of(arrays))
            _fill_gpu_cell(cells[ordinal], arrays)
        if pickler.buffers or len(body) > _MOST_INLINE_BYTES:
            parts = [body, *pickler.buffers]
            parts.insert(0, struct.pack(f"<{len(parts)}Q", *map(len, parts)))
            nbytes = sum(map(len, parts))
            cells[HOST] = slabs.allocate(HOST, nbytes)
            room, at = _host_bytes(cells[HOST], nbytes), 0
            for part in parts:
                room[at : at + len(part)] = part
                at += len(part)
            body = len(parts) - 1, nbytes
    except BaseException:
        for cell in cells.values():
            cell.free()
        raise
    places = {ordinal: cell.place for ordinal, cell in cells.items()}
    return pickle.dumps((places, body)), list(cells.values())


class _Unpickler(pickle.Unpickler):
    def __init__(self, body: Any, buffers: list[bytearray], copy_out: Any) -> None:
        super().__init__(io.BytesIO(body), buffers=buffers)
        self._copy_out = copy_out

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == "_gpu_array":
            return self._copy_out
        return super().find_class(module, name)


class _Unpacking:
    """The cells of one message, and the copies out of them that may still be running."""

    def __init__(self, places: dict[int, Any], slabs: Slabs) -> None:
        self._places = places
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
        library = importlib.import_module(kind)
        if kind == "torch":
            made = library.empty(shape, dtype=dtype, device=context._ordinal)
            destination = made.requires_grad_(*more).data_ptr()
        else:
            with library.cuda.Device(context._ordinal):
                made = library.empty(shape, dtype)
            destination = made.data.ptr
        _native.copy(context._handle, destination, address, nbytes, stream, True)
        return made

    def finish(self) -> None:
        for context, stream in self._streams:
            _native.finish(context._handle, stream)
        for ordinal, place in self._places.items():
            if ordinal in self._cells:
                self._cells[ordinal].free()
            else:
                self._slabs.free_unopened(place)


def unpack(message: bytes, slabs: Slabs) -> Any:
    places, body = pickle.loads(message)
    if not places:
        return pickle.loads(body)
    unpacking = _Unpacking(places, slabs)
    try:
        buffers = []
        if HOST in places:
            count, nbytes = body
            room, at = _host_bytes(unpacking.cell(HOST), nbytes), 8 * count
            for length in struct.unpack_from(f"<{count}Q", room):
                buffers.append(bytearray(room[at : at + length]))
                at += length
            body = buffers.pop(0)
        return _Unpickler(body, buffers, unpacking.copy_out).load()
    finally:
        unpacking.finish()
