"""The blocks of Weights.current(), for threads and for asyncio's tasks."""

import asyncio
import contextlib
import contextvars
import threading
import time
from typing import Any

from cushare._endpoint import Deadline
from cushare._errors import InvalidStateError
from cushare._guards.dynamo import call_eagerly, not_compiled_alone
from cushare._jobs import current_task
from cushare.torch._switch import FIRST_WAIT_SECONDS, LONGEST_NAP_SECONDS, Operation, Switch, Use

# The blocks that this task, or one that started it, has entered.
_blocks_of_task = contextvars.ContextVar[tuple[Any, ...]]("cushare blocks", default=())


class Current(Operation):
    """A block of current(). Those of tasks and generators end in any order, and on any thread."""

    wants_newest = True
    is_call = False

    def __init__(self, switch: "Switch", min_version: int, timeout: float | None) -> None:
        super().__init__(switch)
        self.min_version, self.timeout = min_version, timeout
        self._thread_state: dict[str, bool] = {}

    @not_compiled_alone
    def _enter(self) -> int:
        self.thread, self._thread_state = threading.get_ident(), vars(self._switch.thread)
        call_eagerly(self._switch.admit, self)
        self._thread_state["is_in_block"] = True
        call_eagerly(self._join_task)
        return self._switch.version

    def _join_task(self) -> None:
        """Notes the block for its task. If the blocks of one thread's tasks always overlap, no
        switch can happen, so after a while on an old version this raises."""
        switch, is_stale = self._switch, self._must_wait_for_tasks()
        switch.stale_since = (switch.stale_since or time.monotonic()) if is_stale else None
        if switch.stale_since and time.monotonic() - switch.stale_since > FIRST_WAIT_SECONDS:
            raise InvalidStateError(
                "other tasks' blocks keep these weights on an old version; use "
                "`async with weights.current()`, which takes turns"
            )
        if current_task():
            _blocks_of_task.set((*self._outer_blocks(), self))

    def _outer_blocks(self) -> list[Use]:
        return [block for block in _blocks_of_task.get() if block in block._switch.uses]

    def _must_wait_for_tasks(self) -> bool:
        switch = self._switch
        if not (current_task() and switch.has_news() and switch.is_nested(self)):
            return False
        is_nested = any(block in switch.uses for block in _blocks_of_task.get())
        return not is_nested and switch.has_newer_version()

    async def __aenter__(self) -> int:
        """Waits for other tasks to leave an old version, for as long as a thread would."""
        limit = FIRST_WAIT_SECONDS if self.timeout is None else self.timeout
        deadline, self.thread = Deadline(min(limit, FIRST_WAIT_SECONDS)), threading.get_ident()
        while deadline.left() and self._must_wait_for_tasks():
            await asyncio.sleep(LONGEST_NAP_SECONDS)
        self._switch.stale_since = None
        return int(self.__enter__())

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    @not_compiled_alone
    def _leave(self, error: object) -> None:
        self._thread_state["is_in_block"] = call_eagerly(self._switch.is_nested, self)
        call_eagerly(super()._leave, error)


def newest_of(switch: Switch | None) -> contextlib.AbstractContextManager[Any]:
    """A block on the newest version. It does nothing if a later attach() has replaced this one."""
    if switch is None or switch.is_replaced:
        return contextlib.nullcontext()
    return Current(switch, 0, None)


def take_newest(switch: Switch) -> None:
    if switch.is_due_a_switch():
        with Current(switch, 0, None):
            pass
