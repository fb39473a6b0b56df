"""The loader's worker processes, and its channels to them."""

import collections
import contextlib
import multiprocessing.util
import os
import secrets
import signal
import time
from typing import Any, NoReturn

from cushare import Error, NoTransportError, PeerLostError, Reader, TimedOutError, Writer
from cushare._context import transport_set
from cushare._endpoint import Deadline
from cushare.torch._loader import messages, worker
from cushare.torch._loader.messages import Result
from cushare.torch._loader.slots import LoaderSlots

# A worker that is busy gets this long to finish its batch and exit, and is then killed.
_EXIT_SECONDS = 2


class Worker:
    def __init__(self, name: str) -> None:
        self.tasks = Writer(name, device="host")
        self.process: Any = None
        self.slots = LoaderSlots()
        self.unsent = collections.deque[memoryview]()
        self.results = collections.deque[Result]()

    def flush(self) -> None:
        """A send must not wait, since the worker may be waiting for the loader to receive."""
        try:
            while self.unsent:
                messages.send(self.tasks, self.unsent[0], 0)
                self.unsent.popleft()
        except TimedOutError:
            return


def _ending_of(exit_code: int | None) -> str:
    if exit_code is None:
        return "has stopped working, though a thread keeps it alive; its own output says why"
    if exit_code >= 0:
        return f"exited with status {exit_code}; its own output says why"
    if -exit_code == getattr(signal, "SIGKILL", None):
        return "was killed; if memory ran out, lower num_workers, prefetch_factor or batch_size"
    return f"ended on signal {-exit_code}; to debug the dataset, set num_workers=0"


def _stop(results: Reader, workers: list[Worker]) -> None:
    processes = [each.process for each in workers if each.process and each.process.pid]
    try:
        results.close()
        for each in workers:
            with contextlib.suppress(Error):
                each.tasks.close()
        deadline = time.monotonic() + _EXIT_SECONDS
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in processes:
            process.kill()
        for process in processes:
            process.join()
        for each in workers:
            each.slots.close()


class Workers:
    """They end with stop(), with this object, or with the program."""

    def __init__(self, timeout: float) -> None:
        allowed = os.environ.get("CUSHARE_TRANSPORT")
        if allowed and not transport_set(allowed) & transport_set("host"):
            raise NoTransportError(
                f"the DataLoader needs the `host` transport, and CUSHARE_TRANSPORT is {allowed!r}; "
                "add ',host' to it"
            )
        self.gpu_uuid = ""
        self.all: list[Worker] = []
        self._timeout = timeout
        self._name = f"cushare.loader-{os.getpid()}-{secrets.token_hex(4)}"
        self._results = Reader.create(self._name, device="host")
        self._finalizer = multiprocessing.util.Finalize(
            self, _stop, (self._results, self.all), exitpriority=10
        )

    def start(self, context: Any, dataset: Any, arguments: dict[str, Any]) -> None:
        number = len(self.all)
        self.all.append(Worker(f"{self._name}-{number}"))
        args = self._name, [dataset], arguments | {"worker_id": number}
        self.all[number].process = context.Process(target=worker.run, args=args, daemon=True)
        self.all[number].process.start()

    def stop(self) -> None:
        self._finalizer()

    def deadline(self) -> Deadline:
        return Deadline(self._timeout or None)

    def raise_lost(self, number: int) -> NoReturn:
        """A worker's links end a moment before its process does."""
        process = self.all[number].process
        process.join(_EXIT_SECONDS)
        ending = _ending_of(process.exitcode)
        raise PeerLostError(f"DataLoader worker {number} (process {process.pid}) {ending}")

    def _check_waiting(self, deadline: Deadline) -> None:
        for number, each in enumerate(self.all):
            if each.process.exitcode is not None:
                self.raise_lost(number)
        if deadline.left() == 0:
            raise LoaderTimeoutError(f"DataLoader timed out after {self._timeout} seconds")

    def await_start(self) -> None:
        """A channel's reader gets no frame that was sent before it came."""
        deadline = self.deadline()
        for each in self.all:
            while not each.tasks.info.readers:
                self._check_waiting(deadline)
                with contextlib.suppress(TimedOutError):
                    each.tasks.wait_readers(1, deadline.next_slice())

    def send(self, number: int, task: Any) -> None:
        receiver = self.all[number]
        message = receiver.slots.take_returns(), task, self.gpu_uuid
        receiver.unsent.append(messages.pickle_task(message))
        receiver.flush()

    def receive(self, seconds: float = 0) -> bool:
        """Adds one result to its worker's, and says whether one came."""
        try:
            result = Result(*messages.receive(self._results, seconds))
        except (TimedOutError, PeerLostError):
            return False
        sender = self.all[result.worker]
        sender.slots.apply(result.changes)
        sender.results.append(result)
        return True

    def await_result(self, deadline: Deadline) -> None:
        for each in self.all:
            if each.unsent:
                each.flush()
        if not self.receive(deadline.next_slice()):
            for number, each in enumerate(self.all):
                if not each.tasks.info.readers:
                    self.raise_lost(number)
            self._check_waiting(deadline)


class LoaderTimeoutError(RuntimeError):
    """No batch came within `timeout`. As under PyTorch, the iterator can be asked again."""
