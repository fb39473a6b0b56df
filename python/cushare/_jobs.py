"""When a work queue's job is done: once the thread or task that received it has finished it.

That is when the worker asks for more, closes the reader or ends, with no exception on the way.
A job that is let go without an acknowledgement is sent again.
"""

import asyncio
import contextlib
import sys
import threading
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import Any

from cushare._errors import ClosedError, Error
from cushare._stack import callers, ends_a_loop, has_stopped_short


def current_task() -> asyncio.Task[Any] | None:
    return asyncio.current_task() if asyncio._get_running_loop() else None


def current_worker() -> object:
    return current_task() or threading.get_ident()


@dataclass
class _Job:
    held: Any
    """A Loan or a FrameInLoop. Both have acknowledge() and release()."""
    call: FrameType
    """The stack frame of the receive, whose callers later show whether an exception ended them."""
    handled_error: BaseException | None
    """An exception that the worker was handling before the job came, and so is not the job's."""


class Worker:
    """The jobs that one thread or task has from one reader."""

    def __init__(self) -> None:
        self.jobs: list[_Job] = []

    def add(self, held: Any, call: FrameType) -> None:
        self.jobs.append(_Job(held, call, sys.exc_info()[1]))

    def finish(self, is_running: bool = True, error: BaseException | None = None) -> None:
        """Acknowledges each job, unless an exception has ended a function that it went through."""
        running = set(callers(sys._getframe(1))) if is_running and self.jobs else ()
        while self.jobs:
            job = self.jobs[-1]
            ended = (frame for frame in callers(job.call) if frame not in running)
            is_done = error in (None, job.handled_error) and not any(map(has_stopped_short, ended))
            self._end_last(is_done)

    def fail(self) -> None:
        while self.jobs:
            self._end_last(False)

    def _end_last(self, is_done: bool) -> None:
        held = self.jobs[-1].held
        # An interrupted receive has put its job back, and a failed job has nothing to report.
        with contextlib.suppress(ClosedError if is_done else Error):
            (held.acknowledge if is_done else held.release)()
        self.jobs.pop()

    def __del__(self) -> None:
        # The worker's thread has ended. At exit this module's globals may be gone, so allow errors.
        if self.jobs:
            with contextlib.suppress(Exception):
                self.finish(is_running=False)


class Workers:
    """The Worker of each thread and task that uses one reader."""

    def __init__(self) -> None:
        self.has_seen_jobs = False
        self._of_thread = threading.local()
        self._of_task: dict[asyncio.Task[Any], Worker] = {}
        self._all: weakref.WeakSet[Worker] = weakref.WeakSet()

    def get(self, task: asyncio.Task[Any] | None) -> Worker:
        """The task's, or with None this thread's."""
        self.has_seen_jobs = True
        worker = self._of_task.get(task) if task else getattr(self._of_thread, "worker", None)
        if worker is None:
            worker = Worker()
            self._all.add(worker)
            if task:
                task.add_done_callback(self._end_task)
                self._of_task[task] = worker
            else:
                self._of_thread.worker = worker
        return worker

    def _end_task(self, task: asyncio.Task[Any]) -> None:
        worker = self._of_task.pop(task, None) or Worker()
        # Task.exception() would keep asyncio from logging an exception that nobody retrieves.
        if not task.cancelled() and task._exception is None:
            with contextlib.suppress(Error):
                worker.finish()
        worker.fail()

    def abandon_all(self) -> None:
        """Forgets the jobs without releasing them, since workers may still use their arrays."""
        for worker in list(self._all):
            worker.jobs.clear()


def abandon_current(reference: weakref.ref[Workers], error: type[BaseException]) -> None:
    """Fails this worker's jobs, because an exception has left the loop that they came from."""
    workers = reference()
    if workers and workers.has_seen_jobs and not ends_a_loop(error):
        workers.get(current_task()).fail()
