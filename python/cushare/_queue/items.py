"""Turns any picklable object into a short message and some ranges, and back.

The arrays on each GPU are copied into one range there. The pickle, and the bytes of host arrays, go
in a host range unless they are short. The consumer copies everything into memory of its own.
"""

import functools
import importlib
import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

from cushare import _native
from cushare._array_copies import Piece, own_array
from cushare._arrays import adopter_for, torch_dtype_name, without_gaps
from cushare._buffer import _ALLOW_MAPPED, ticket_info
from cushare._context import HOST, context_for, stream_handle
from cushare._endpoint import Deadline
from cushare._errors import PeerLostError, TicketError
from cushare._native import Array
from cushare._queue.keeper import Keeper
from cushare._queue.progress import Mark, Progress
from cushare._transfer import Range, aligned, context_at, discard_ticket, record

_MOST_INLINE_BYTES = 8 << 10
_SMALLEST_OUT_OF_BAND = 512
# This library reuses an array's memory in the order of its stream, so put() need not wait for it.
_STREAM_ORDERED = "torch"


_Array = tuple[int, int, int, int, Any, tuple[Any, ...]]
"""An array's ordinal, address, length, stream, owner and facts. Those are its library, shape and
type of element, and what else that library needs."""

_Entry = tuple[int, int, int, tuple[Any, ...]]
"""Where one of a pickle's buffers is: its ordinal, offset and length, and a GPU array's facts."""

_Batches = dict[tuple[Range, int], list[Piece]]
"""Copies that are yet to be queued, by their range and stream."""


def _queue_batches(batches: _Batches) -> None:
    for (memory, stream), pieces in batches.items():
        memory.copy(pieces, stream)


def _same(array: Any) -> Any:
    """Unpickles a GPU's array, which comes ready-made as one of the pickle's buffers."""
    return array


def _cpu_tensor(data: bytearray, shape: Any, name: str, strides: Any, requires_grad: bool) -> Any:
    torch = importlib.import_module("torch")
    dtype = getattr(torch, name)
    flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
    return flat.as_strided(shape, strides).detach().requires_grad_(requires_grad)


def _stream_of(library: str, ordinal: int) -> int:
    if library == "torch":
        # The caller has a tensor on this GPU, so PyTorch has initialised CUDA.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))
    if library == "cupy":
        return int(importlib.import_module("cupy").cuda.get_current_stream().ptr)
    return stream_handle(None, ordinal)


class _StandIn(bytearray):
    """Takes a GPU array's turn among a pickle's buffers."""

    array: _Array


def _keep_out_of_band(parts: list[Any], buffer: pickle.PickleBuffer) -> bool:
    data = buffer.raw()
    owner = memoryview(buffer).obj
    if isinstance(owner, _StandIn):
        parts.append(owner.array)
    elif len(data) >= _SMALLEST_OUT_OF_BAND:
        parts.append(data)
    else:
        return True
    return False


def _plain_tensor(torch: Any, tensor: Any) -> _Array | None:
    """None for a tensor that must pickle itself, and so hand over the plain ones inside it."""
    is_dense = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if type(tensor) is not torch.Tensor or not is_dense or not (tensor.is_cuda or tensor.is_cpu):
        return None
    plain, ordinal = tensor, tensor.get_device()
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        plain = context_at(ordinal).relaxed(without_gaps, torch, tensor)
    dtype = torch_dtype_name(plain.dtype)
    facts = "torch", tuple(plain.shape), dtype, plain.stride(), tensor.requires_grad
    stream = 0 if ordinal == HOST else _stream_of("torch", ordinal)
    return ordinal, plain.data_ptr(), plain.nbytes, stream, plain, facts


def _adopted(library: str, source: Any, ordinal: int) -> _Array:
    stream = _stream_of(library, ordinal)
    kind: type = type(source)
    array, _ = adopter_for(kind)(source, context_for(ordinal), stream)
    facts = library, array.shape, source.dtype
    return ordinal, array.address, array.nbytes, stream, array, facts


def _reduce(array: _Array) -> Any:
    ordinal, address, nbytes, _, owner, facts = array
    if ordinal == HOST:
        data = _native.wrap(owner, address, HOST, "uint8", (nbytes,))
        return _cpu_tensor, (pickle.PickleBuffer(data) if nbytes else b"", *facts[1:])
    stand_in = _StandIn()
    stand_in.array = array
    return _same, (pickle.PickleBuffer(stand_in),)


class _Pickler(pickle.Pickler):
    @functools.cached_property
    def _reducers(self) -> Any:
        """For connections, sockets and the like, as multiprocessing sends them."""
        return ForkingPickler(io.BytesIO()).dispatch_table

    def reducer_override(self, obj: Any) -> Any:
        if obj is _same or isinstance(obj, type):
            return NotImplemented
        torch, cupy, numpy = map(sys.modules.get, ("torch", "cupy", "numpy"))
        if torch and isinstance(obj, torch.Tensor):
            tensor = obj._unguarded() if hasattr(obj, "_unguarded") else obj
            array = _plain_tensor(torch, tensor)
            return _reduce(array) if array else tensor.__reduce_ex__(5)
        if torch and isinstance(obj, torch.storage.TypedStorage | torch.UntypedStorage):
            return obj.__reduce_ex__(5)
        if (
            cupy
            and isinstance(obj, cupy.ndarray)
            and (type(obj) is cupy.ndarray or hasattr(obj, "_loan"))
        ):
            return _reduce(_adopted("cupy", obj, obj.device.id))
        if numpy and type(obj) is numpy.ndarray and not obj.flags.writeable:
            # A pickle would keep it read-only.
            return obj.copy("K").__reduce_ex__(5)
        if isinstance(obj, Array) and obj.device != "host":
            return _reduce(_adopted("cushare", obj, obj.device))
        reducer = self._reducers.get(type(obj))
        return reducer(obj) if reducer else NotImplemented


def _pickled(item: Any) -> tuple[bytes, list[Any]]:
    """The pickle and its buffers. A lone tensor on a GPU needs no pickle."""
    torch = sys.modules.get("torch")
    if torch and type(item) is torch.Tensor and item.is_cuda:
        array = _plain_tensor(torch, item)
        if array:
            return b"", [array]
    file = io.BytesIO()
    parts: list[Any] = []
    _Pickler(file, 5, buffer_callback=functools.partial(_keep_out_of_band, parts)).dump(item)
    return file.getvalue(), parts


class Outgoing(_native.Block):
    """A `with` block in which an item is copied and sent. Its end frees one that was not sent."""

    def __init__(self) -> None:
        self.outcomes: list[bool | None] = []
        """Ends with True once the message is in the queue."""
        self._ranges: dict[int, Range] = {}
        self._tickets: list[_native.Ticket] = []
        self._marks: list[Mark] = []
        self._contents: tuple[bytes, list[_Entry], bytes] | int = 0
        """The pickle, the index of its buffers, and the bytes of those on the host. If these are
        long they go in the host range, and this is where the pickle and the index start there."""

    def _enter(self) -> "Outgoing":
        return self

    def _leave(self, error: BaseException | None) -> None:
        if True in self.outcomes:
            for ticket in self._tickets:
                ticket.detach()
        self.withdraw()
        for memory in self._ranges.values():
            memory.close()

    def _copy_to_gpus(
        self, copies: list[tuple[_Array, int]], progress: Progress, deadline: Deadline
    ) -> None:
        """Copies each array to its offset in the range on its GPU."""
        must_wait = False
        batches: _Batches = {}
        for (ordinal, address, nbytes, stream, _, facts), offset in copies:
            must_wait |= facts[0] != _STREAM_ORDERED
            memory = self._ranges[ordinal]
            piece = memory.address + offset, address, nbytes
            batches.setdefault((memory, stream), []).append(piece)
        try:
            _queue_batches(batches)
        finally:
            for ordinal, memory in self._ranges.items():
                for stream in memory.streams:
                    if must_wait:
                        _native.finish(context_at(ordinal), stream)
                    elif mark := progress.mark(ordinal, stream, deadline):
                        self._marks.append(mark)

    def _copy_to_host(self, parts: list[Any]) -> None:
        memory = self._ranges[HOST] = Range.allocate(HOST, sum(map(len, parts)))
        view, offset = memory.view(), 0
        for part in parts:
            view[offset : offset + len(part)] = part
            offset += len(part)

    def pack(self, item: Any, progress: Progress, deadline: Deadline) -> None:
        body, parts = _pickled(item)
        index: list[_Entry] = []
        gpu_bytes: dict[int, int] = {}
        copies, on_host, host_bytes = [], [], 0
        for part in parts:
            if isinstance(part, tuple):
                ordinal, _, nbytes, _, _, facts = part
                offset = gpu_bytes.get(ordinal, 0)
                gpu_bytes[ordinal] = offset + aligned(nbytes)
                index.append((ordinal, offset, nbytes, facts))
                copies.append((part, offset))
            else:
                index.append((HOST, host_bytes, len(part), ()))
                on_host.append(part)
                host_bytes += len(part)
        for ordinal, nbytes in gpu_bytes.items():
            self._ranges[ordinal] = Range.allocate(ordinal, nbytes)
        self._copy_to_gpus(copies, progress, deadline)
        # A message has room to spare for one entry, so only a longer index is measured.
        index_bytes = len(pickle.dumps(index)) if len(index) > 1 else 0
        if len(body) + index_bytes + host_bytes <= _MOST_INLINE_BYTES:
            self._contents = body, index, b"".join(on_host)
        else:
            self._copy_to_host([*on_host, pickle.dumps((body, index))])
            self._contents = host_bytes

    def issue(self, keeper: Keeper, progress: Progress, deadline: Deadline) -> bytes:
        """The message, with new tickets."""
        tickets = []
        for ordinal, memory in self._ranges.items():
            self._tickets.append(keeper.ticket(memory.handle, deadline))
            tickets.append((ordinal, _uuid_of(ordinal), self._tickets[-1].text))
        # This comes after the tickets, since making one may have replaced a killed keeper.
        for mark in self._marks:
            progress.confirm(mark)
        return pickle.dumps((tickets, self._marks, self._contents))

    def withdraw(self) -> None:
        """Revokes the tickets, which would outlast a producer that was killed as it waited."""
        self._tickets.clear()


_ordinals: dict[str, int] = {"": HOST}


@functools.cache
def _uuid_of(ordinal: int) -> str:
    return "" if ordinal == HOST else context_for(ordinal).device_uuid


def _ordinal_of(uuid: str, ticket: str) -> int:
    if uuid not in _ordinals:
        # A ticket's GPU has an ordinal here only once CUDA is initialised.
        default = context_for("cuda") if ticket_info(ticket).device is None else None
        ordinal = ticket_info(ticket).device
        _ordinals[uuid] = default._ordinal if default and ordinal is None else ordinal or 0
    return _ordinals[uuid]


def _allocate(library: str, ordinal: int, facts: tuple[Any, ...]) -> tuple[Any, int]:
    module = sys.modules.get(library) or importlib.import_module(library)
    if library == "torch":
        _, shape, dtype, strides, requires_grad = facts
        made = module.empty_strided(shape, strides, dtype=getattr(module, dtype), device=ordinal)
        return made.requires_grad_() if requires_grad else made, made.data_ptr()
    _, shape, dtype = facts
    with module.cuda.Device(ordinal):
        made = module.empty(shape, dtype)
    return made, made.data.ptr


def _copy_from_gpu(
    memory: Range, offset: int, nbytes: int, facts: tuple[Any, ...], batches: _Batches
) -> Any:
    """The copy is for the library's current stream, and may be left in `batches`."""
    library, ordinal, address = facts[0], memory.handle.device, memory.address + offset
    if library == "cushare":
        memory.streams.add(stream := _stream_of(library, ordinal))
        source = _native.wrap(memory, address, ordinal, facts[2], facts[1])
        return own_array(source, context_for(ordinal), stream)
    made, destination = context_at(ordinal).relaxed(_allocate, library, ordinal, facts)
    pieces = batches.setdefault((memory, _stream_of(library, ordinal)), [])
    pieces.append((destination, address, nbytes))
    return made


class Incoming:
    """A message, and how far its item has come. Each step may be tried again after Ctrl-C."""

    def __init__(self, message: bytes) -> None:
        self.message = message
        self._tickets, self.marks, self._contents = pickle.loads(message)
        self.outcomes: list[bool | None] = []
        """Ends with True once this process has removed the message from the queue."""
        self.item: list[Any] = []
        self._copied: tuple[bytes, list[Any]] | None = None
        self._handles: list[_native.Handle] = []
        self._ranges: dict[int, Range] = {}

    def is_untouched(self) -> bool:
        """Whether the message is still good for another process, since no ticket has been used."""
        return not self._handles

    def _open(self, deadline: Deadline) -> None:
        handles = self._handles
        for number, (key, uuid, ticket) in enumerate(self._tickets):
            if number == len(handles):
                context, left = context_at(_ordinal_of(uuid, ticket)), deadline.left()
                try:
                    record(
                        handles, _native.buffer_open, context, ticket, True, _ALLOW_MAPPED, 0, left
                    )
                # A keeper that was started in place of the killed one does not know the ticket.
                except (PeerLostError, TicketError) as error:
                    raise PeerLostError(
                        "an item was lost, because the queue's helper process, which held its "
                        "memory, was killed; the queue still works, so put the item again"
                    ) from error
            if key not in self._ranges:
                self._ranges[key] = Range(handles[number])

    def _read(self, deadline: Deadline) -> tuple[bytes, list[Any]]:
        """The item's pickle, and its buffers."""
        self._open(deadline)
        if isinstance(self._contents, int):
            on_host = self._ranges[HOST].view()
            body, index = pickle.loads(on_host[self._contents :])
        else:
            body, index, on_host = self._contents
        buffers = []
        batches: _Batches = {}
        for key, offset, nbytes, facts in index:
            if key == HOST:
                buffers.append(bytearray(on_host[offset : offset + nbytes]))
            else:
                buffers.append(_copy_from_gpu(self._ranges[key], offset, nbytes, facts, batches))
        _queue_batches(batches)
        return body, buffers

    def load(self, deadline: Deadline) -> None:
        """Sets `item`. The ranges go first, since unpickling runs the program's own code."""
        body, buffers = self._copied = self._copied or self._read(deadline)
        self.close()
        if body:
            record(self.item, functools.partial(pickle.loads, body, buffers=buffers))
        else:
            self.item = buffers

    def close(self) -> None:
        for memory in self._ranges.values():
            memory.close()
        for _, _, ticket in self._tickets[len(self._handles) :]:
            discard_ticket(ticket)
