"""A worker: PyTorch's own loop, with channels in place of its queues."""

import contextlib
import inspect
import pickle
import signal
import weakref
from typing import Any, NamedTuple

import torch

from cushare import EndOfStreamError, NotFoundError, PeerLostError, Reader, Writer, _native
from cushare._array_copies import Piece, dense_strides
from cushare._arrays import torch_dtype_name
from cushare._context import HOST
from cushare._transfer import aligned, context_at
from cushare.torch import _gpu, _internals
from cushare.torch._loader import pickling
from cushare.torch._loader.slots import Changes, Lease, WorkerSlots

# A tensor of this size has a slot to itself, and is collated there. Smaller ones share one.
_LARGE_BYTES = 256 << 10
# The loader's names are there before it starts a worker, so this only covers the handshake.
_OPEN_SECONDS = 10

BATCH, ERROR, EXHAUSTED, RESUMED = range(4)

Place = tuple[int, int, int, bool, str, tuple[int, ...], tuple[int, ...], bool]
"""A tensor's slot, offset and length, whether it has the slot to itself, and its type, shape,
strides and requires_grad."""


class Result(NamedTuple):
    """A worker's answer to one task. It crosses as a plain tuple, which pickles much faster."""

    worker: int
    kind: int
    pickled: bytes = b""
    places: tuple[Place | None, ...] = ()
    changes: Changes = ([], [])


def send(writer: Writer, pickled: memoryview, timeout: float | None) -> None:
    _native.send(writer._handle, (_native.adopt(context_at(HOST), pickled, 0),), b"", 0, timeout)


def receive(reader: Reader, timeout: float | None) -> Any:
    """Unpickles a frame where it lies."""
    loans: list[_native.Loan] = []
    _native.receive(reader._handle, 1, (0, True), timeout, loans)
    return pickle.loads(loans[0].as_bytes())


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The same tensor if its elements fill its bytes, in any order of axes."""
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.is_contiguous() or dense_strides(tuple(tensor.shape), tensor.stride(), 1):
        return tensor
    return tensor.contiguous()


class _Packer:
    """Puts a batch's tensors in slots."""

    def __init__(self, slots: WorkerSlots, may_hand_over: bool) -> None:
        """Without `may_hand_over`, collate_fn may keep what it has made, so that is copied."""
        self._slots = slots
        self._may_hand_over = may_hand_over
        self._collated = weakref.WeakValueDictionary[int, Lease]()

    def new_storage(self, nbytes: int, *, device: Any = "cpu") -> torch.UntypedStorage:
        """Replaces the shared memory that default_collate() asks for in a worker."""
        if nbytes < _LARGE_BYTES or torch.device(device).type != "cpu":
            return torch.UntypedStorage(nbytes, device=device)
        lease = self._slots.take(HOST, nbytes)
        if self._may_hand_over:
            self._collated[lease.memory.address] = lease
        return lease.storage(nbytes)

    def _source(self, tensor: torch.Tensor) -> tuple[int, torch.Tensor]:
        """A tensor on a GPU other than the loader's goes through the host."""
        if tensor.is_cuda and _gpu.uuid_of(tensor.get_device()) == self._slots.gpu_uuid:
            return tensor.get_device(), _dense(tensor)
        return HOST, _dense(tensor.cpu())

    def pack(self, parts: list[torch.Tensor | None]) -> tuple[tuple[Place | None, ...], Changes]:
        sources = [None if part is None else self._source(part) for part in parts]
        small_bytes: dict[int, int] = {}
        for ordinal, tensor in filter(None, sources):
            if tensor.nbytes < _LARGE_BYTES:
                small_bytes[ordinal] = small_bytes.get(ordinal, 0) + aligned(tensor.nbytes)
        shared = {each: self._slots.take(each, nbytes) for each, nbytes in small_bytes.items()}
        leases, places = list(shared.values()), list[Place | None]()
        pieces: dict[int, list[Piece]] = {}
        for source in sources:
            if source is None:
                places.append(None)
                continue
            ordinal, tensor = source
            address, nbytes, offset = tensor.data_ptr(), tensor.nbytes, 0
            if is_alone := nbytes >= _LARGE_BYTES:
                lease = self._collated.pop(address, None) or self._slots.take(ordinal, nbytes)
                leases.append(lease)
            else:
                lease = shared[ordinal]
                offset = small_bytes[ordinal] = small_bytes[ordinal] - aligned(nbytes)
            if address != lease.memory.address:
                pieces.setdefault(ordinal, []).append(
                    (lease.memory.address + offset, address, nbytes)
                )
            facts = torch_dtype_name(tensor.dtype), tuple(tensor.shape), tensor.stride()
            places.append((lease.number, offset, nbytes, is_alone, *facts, tensor.requires_grad))
        for ordinal, some in pieces.items():
            context, stream = context_at(ordinal), _gpu.current_stream(ordinal)
            _native.copy(context, some, stream, False)
            _native.finish(context, stream)
        return tuple(places), self._slots.lend(leases)


class _LoaderHasGoneError(BaseException):
    """Ends PyTorch's loop, which catches any Exception."""


class _Link:
    """Stands for the loop's queue of indices, its queue of results, and its event."""

    def __init__(self, number: int, tasks: Reader, results: Writer, may_hand_over: bool) -> None:
        self._number, self._tasks, self._results = number, tasks, results
        self._slots = WorkerSlots()
        self.packer = _Packer(self._slots, may_hand_over)

    def get(self, timeout: float) -> Any:
        try:
            returns, task, self._slots.gpu_uuid = receive(self._tasks, None)
        except (EndOfStreamError, PeerLostError):
            raise _LoaderHasGoneError from None
        if not self._results.info.readers:
            raise _LoaderHasGoneError
        self._slots.take_back(returns)
        return task

    def _result_of(self, index: Any, data: Any) -> Result:
        if isinstance(index, _internals.ResumeIteration):
            return Result(self._number, RESUMED)
        if isinstance(data, _internals.DatasetExhausted):
            return Result(self._number, EXHAUSTED)
        if not isinstance(data, _internals.ExceptionWrapper):
            try:
                pickled, parts = pickling.split(data)
                return Result(self._number, BATCH, pickled, *self.packer.pack(parts))
            except Exception:
                where = f"while DataLoader worker process {self._number} was sending a batch"
                data = _internals.ExceptionWrapper(where=where)
        try:
            return Result(self._number, ERROR, pickle.dumps(data))
        except Exception:
            # The class has no name that can be imported. The text still has it.
            data.exc_type = RuntimeError
            return Result(self._number, ERROR, pickle.dumps(data))

    def put(self, answer: tuple[Any, Any]) -> None:
        message = pickle.dumps(tuple(self._result_of(*answer)), 5)
        try:
            send(self._results, memoryview(message), None)
        except PeerLostError:
            raise _LoaderHasGoneError from None

    def is_set(self) -> bool:
        return False


def run(name: str, datasets: list[Any], arguments: dict[str, Any]) -> None:
    """`arguments` are for PyTorch's loop. It alone is to hold the dataset, hence the list."""
    # Ctrl-C reaches the whole process group, and the loader decides whether it ends the workers.
    signal.signal(signal.SIGINT, lambda *_: None)
    number = arguments["worker_id"]
    with (
        contextlib.suppress(_LoaderHasGoneError, NotFoundError, PeerLostError),
        Writer.open(name, _OPEN_SECONDS, device="host") as results,
        Reader(f"{name}-{number}", _OPEN_SECONDS, device="host") as tasks,
    ):
        is_default = arguments["collate_fn"] is torch.utils.data.default_collate
        link = _Link(number, tasks, results, may_hand_over=is_default)
        setattr(torch.UntypedStorage, _internals.NEW_SHARED_METHOD, link.packer.new_storage)
        if "dataset_holder" in inspect.signature(_internals.worker_loop).parameters:
            arguments["dataset_holder"] = datasets
        else:
            arguments["dataset"] = datasets.pop()
        _internals.worker_loop(index_queue=link, data_queue=link, done_event=link, **arguments)
