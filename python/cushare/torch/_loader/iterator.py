"""The iterator of a loader with workers. Its base draws the seeds and indices, as for PyTorch's."""

import collections
import contextlib
import functools
import multiprocessing.util
import pickle
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import IterDataPipe, MapDataPipe

from cushare import InvalidArgumentError, InvalidStateError, PeerLostError, TicketError
from cushare.torch import _gpu, _internals
from cushare.torch._loader import delivery, pickling
from cushare.torch._loader.delivery import Batch
from cushare.torch._loader.messages import BATCH, ERROR, EXHAUSTED, RESUMED, Result
from cushare.torch._loader.workers import LoaderTimeoutError, Workers


class WorkersIterator(_internals.BaseIterator):  # type: ignore[misc]
    """Gives tasks to the workers in turn, and takes their results in the same order."""

    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        if loader.prefetch_factor < 1:
            raise InvalidArgumentError("prefetch_factor is 1 or more; leave it out to get 2")
        self.has_failed = False
        self._depth = loader.prefetch_factor * self._num_workers
        self._is_in_order = getattr(loader, "in_order", True)
        self._turns = collections.deque[int]()
        """The worker of each task that is out."""
        self._ahead: tuple[int, Batch] | None = None
        """The worker whose first result is being uploaded already, and that batch."""
        self._close_delivery: Callable[[], object] = lambda: None
        self._workers = Workers(self._timeout)
        self._guarded(self._start, loader)

    def _start(self, loader: Any) -> None:
        initialise = loader.worker_init_fn
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            shard = _internals.sharding_worker_init
            initialise = functools.partial(shard, initialise, self._world_size, self._rank)
        arguments = {
            "dataset_kind": self._dataset_kind,
            "auto_collation": self._auto_collation,
            "collate_fn": self._collate_fn,
            "drop_last": self._drop_last,
            "base_seed": self._base_seed,
            "init_fn": initialise,
            "num_workers": self._num_workers,
            "persistent_workers": self._persistent_workers,
            "shared_seed": self._shared_seed,
        }
        context = loader.multiprocessing_context or torch.multiprocessing
        for _ in range(self._num_workers):
            self._workers.start(context, self._dataset, arguments)
        # This may start CUDA, which workers that were forked afterwards could not use.
        device = delivery.resolve(loader._cushare_device)
        self._delivery = delivery.delivery_to(device)
        self._close_delivery = multiprocessing.util.Finalize(
            self, self._delivery.close, exitpriority=20
        )
        self._pins = self._pin_memory and device.type == "cpu"
        self._workers.gpu_uuid = _gpu.uuid_of(device.index) if device.type == "cuda" else ""
        self._workers.await_start()
        self._begin_epoch(loader, is_first=True)

    def _stop(self) -> None:
        self._turns.clear()
        try:
            self._close_delivery()
            self._ahead = None
        finally:
            self._workers.stop()

    def _guarded(self, step: Callable[..., Any], *args: Any, survives: Any = ()) -> Any:
        """After any other exception a result may be missing, so the workers are stopped."""
        try:
            return step(*args)
        except survives:
            raise
        except BaseException:
            self._shutdown_workers()
            raise

    def _shutdown_workers(self) -> None:
        """It has PyTorch's name, since programs call it."""
        self.has_failed = True
        self._stop()

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self._guarded(self._begin_epoch, loader, False)

    def _begin_epoch(self, loader: Any, is_first: bool) -> None:
        super()._reset(loader, is_first)
        if not is_first:
            self._resume()
        self._turns.clear()
        self._active = collections.deque(range(self._num_workers))
        for _ in range(self._depth):
            self._give_task()

    def _resume(self) -> None:
        """Drops what is left of the last epoch."""
        if self._ahead:
            self._workers.all[self._ahead[0]].results.popleft()
            self._ahead = None
        for number in range(self._num_workers):
            self._workers.send(number, _internals.ResumeIteration(self._shared_seed))
        for worker in self._workers.all:
            while True:
                deadline = self._workers.deadline()
                while not worker.results:
                    self._workers.await_result(deadline)
                if (result := worker.results.popleft()).kind == RESUMED:
                    break
                worker.slots.give_back({place[0] for place in result.places if place})

    def _give_task(self, idle: int | None = None) -> None:
        """Out of order, it goes to the worker that has just finished one."""
        try:
            indices = self._next_index()
        except StopIteration:
            return
        if idle is None or self._is_in_order:
            idle = self._active[0]
            self._active.rotate(-1)
        self._workers.send(idle, (0, indices))
        self._turns.append(idle)

    def _ready_worker(self) -> int | None:
        """The worker whose result comes next, if that has arrived."""
        if self._ahead:
            return self._ahead[0]
        workers = self._workers.all
        while self._turns:
            for number in (self._turns[0],) if self._is_in_order else self._turns:
                if workers[number].results:
                    return number
            if not self._workers.receive():
                break
        return None

    def _await_worker(self) -> int | None:
        """None at the end of the epoch. It passes over workers whose data have run out."""
        deadline = self._workers.deadline()
        while self._turns:
            if (number := self._ready_worker()) is None:
                self._workers.await_result(deadline)
            elif self._workers.all[number].results[0].kind != EXHAUSTED:
                return number
            else:
                self._workers.all[number].results.popleft()
                self._active.remove(number)
                self._turns = collections.deque(each for each in self._turns if each != number)
                if self._active:
                    self._give_task()
        return None

    def _begin(self, number: int) -> Batch:
        worker = self._workers.all[number]
        try:
            return self._delivery.begin(worker.results[0].places, worker.slots)
        except (PeerLostError, TicketError):
            self._workers.raise_lost(number)

    def _look_ahead(self) -> None:
        number = self._ready_worker()
        if number is not None and self._workers.all[number].results[0].kind == BATCH:
            # That batch's own turn will try again, and raise.
            with contextlib.suppress(torch.OutOfMemoryError):
                self._ahead = number, self._begin(number)

    def _take(self) -> tuple[Result, list[Any]] | None:
        if (number := self._await_worker()) is None:
            return None
        batch = self._ahead[1] if self._ahead else self._begin(number)
        self._ahead = None
        self._turns.remove(number)
        result = self._workers.all[number].results.popleft()
        if self._delivery.looks_ahead:
            self._look_ahead()
        parts = self._delivery.finish(batch)
        self._give_task(number)
        return result, parts

    def __next__(self) -> Any:
        # The base only adds a warning and a profiler's range, which costs a fifth of a small batch.
        is_watched = self._IterableDataset_len_called is not None or _internals.is_profiling()
        return super().__next__() if is_watched else self._next_data()

    def _next_data(self) -> Any:
        if self.has_failed:
            raise InvalidStateError(
                "this iterator's workers were stopped, as by an interruption or an error; iterate "
                "over the DataLoader again"
            )
        taken = self._guarded(self._take, survives=(LoaderTimeoutError, torch.OutOfMemoryError))
        if taken is None:
            if not self._persistent_workers:
                self._stop()
            raise StopIteration
        result, parts = taken
        if result.kind == ERROR:
            try:
                pickle.loads(result.pickled).reraise()
            except Exception as error:
                # That frame holds the exception, and the cycle would keep the workers running.
                traceback.clear_frames(error.__traceback__)
                raise
        batch = pickling.join(result.pickled, parts)
        return _internals.pin_memory(batch) if self._pins else batch
