"""A worker: PyTorch's own loop, with channels in place of its queues."""

import contextlib
import inspect
import pickle
import signal
from typing import Any

import torch

from cushare import EndOfStreamError, NotFoundError, PeerLostError, Reader, Writer
from cushare.torch import _internals
from cushare.torch._loader import pickling
from cushare.torch._loader.messages import BATCH, ERROR, EXHAUSTED, RESUMED, Result, receive, send
from cushare.torch._loader.packing import Packer
from cushare.torch._loader.slots import WorkerSlots

# The loader's names are there before it starts a worker, so this only covers the handshake.
_OPEN_SECONDS = 10


class _LoaderHasGoneError(BaseException):
    """Ends PyTorch's loop, which catches any Exception."""


class _Link:
    """Stands for the loop's queue of indices, its queue of results, and its event."""

    def __init__(self, number: int, tasks: Reader, results: Writer, may_hand_over: bool) -> None:
        self._number, self._tasks, self._results = number, tasks, results
        self._slots = WorkerSlots()
        self.packer = Packer(self._slots, may_hand_over)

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
