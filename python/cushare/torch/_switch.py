"""Always holds the version that a module's tensors show, and changes it when no thread is using it.

A thread adds its Use to `uses` and then reads `is_unsettled`. A thread that switches sets that flag
and then reads the set. So one of them sees the other, and an ordinary call takes no lock.
"""

import contextlib
import functools
import os
import selectors
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from cushare import _native
from cushare._buffer import READ, Buffer
from cushare._endpoint import Deadline, wait_any
from cushare._errors import (
    ClosedError,
    EvictedError,
    ForkedError,
    IncompleteError,
    InvalidStateError,
    NotFoundError,
    PeerLostError,
    TimedOutError,
    raise_status,
)
from cushare._guards.dynamo import breaks_graph, call_eagerly, current_tracer, not_compiled_alone
from cushare.torch._binding import Binding
from cushare.torch._read_only import this_thread

# How long a thread waits for others to leave an old version before it joins them, since they may
# be waiting for it. The time doubles until a switch succeeds, so that long calls cannot prevent it.
FIRST_WAIT_SECONDS = 5.0
LONGEST_NAP_SECONDS = 0.002

_is_tracing = torch._C._is_tracing
_graph_task, _next_node = torch._C._current_graph_task_id, torch._C._autograd._get_sequence_nr
_count_modes, _get_mode = torch._C._len_torch_dispatch_stack, torch._C._get_dispatch_mode
# torch.export runs a module on fake tensors.
_FAKE_MODE = torch._C._TorchDispatchModeKey.FAKE


def refuse_export() -> NoReturn:
    raise InvalidStateError(
        "a traced, scripted or exported module would not follow the publisher; give "
        "copy.deepcopy(module) for the weights of this moment, or use torch.compile()"
    )


class Use:
    """A thread's need for the mapped version to stay in place."""

    min_version = 0
    timeout: float | None = None
    wants_newest = True
    is_call = True
    is_overdue = False
    """Whether another thread has given up waiting for this use to end."""
    switch_count = -1
    """The number of switches that had been made when its thread last called the module."""
    last_node = 0
    """How many autograd nodes its thread had made by the end of its last call."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()


class _ThreadState(threading.local):
    @not_compiled_alone
    def __init__(self) -> None:
        # Older releases of torch.compile would read a class attribute in place of these.
        self.is_calling = self.is_in_block = False
        self.call = call_eagerly(Use)
        """The Use that each of this thread's outermost calls reuses."""


class Operation(Use, _native.Block):
    """One operation on a tensor, outside any call. It takes whichever version is there."""

    wants_newest = False

    def __init__(self, switch: "Switch") -> None:
        super().__init__()
        self._switch = switch

    def _enter(self) -> object:
        self._switch.uses.add(self)
        if self._switch.is_unsettled:
            self._switch.admit(self)
        return None

    def _leave(self, error: object) -> None:
        try:
            if error is None and self._switch.has_news():
                self._switch.check_whole(self)
        finally:
            self._switch.uses.discard(self)


def _is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _waits_for_a_thread(use: Use) -> bool:
    """Whether its thread is blocked in `threading` or an event loop, perhaps on this thread."""
    frame = sys._current_frames().get(use.thread)
    return bool(frame and frame.f_code.co_filename in (threading.__file__, selectors.__file__))


def acquire(buffer: Buffer) -> None:
    """Acquires the newest version for reading, until _release() or the buffer's close."""
    if buffer._access is None:
        buffer._hold(READ, 0, None, None).__enter__()


def _release(buffer: Buffer) -> None:
    """acquire() names no stream, so the next version is mapped only after every stream's work."""
    with contextlib.suppress(IncompleteError):
        buffer._end_access()


class Switch:
    """Holds the version that one attached module has, and switches the module to newer ones.

    Every step of a switch can be repeated, so one that Ctrl-C interrupts is finished later.
    """

    def __init__(
        self, buffer: Buffer, name: str, binding: Binding, reopen: Callable[[Binding], Buffer]
    ) -> None:
        """`buffer` must be acquired. `reopen` opens whichever buffer has the name by then."""
        self.buffer = buffer
        self.binding = binding
        self.version = buffer.info.version
        self.has_news: Callable[[], bool] = buffer._handle.is_ready
        """A cheap check for a new version, an eviction or the publisher's end."""
        self.thread = _ThreadState()
        self.uses: set[Use] = set()
        self.is_unsettled = False
        self._is_on_gpu = buffer.context.device != "host"
        self._is_captured = False
        self.is_replaced = False
        """Whether a later attach() has taken over the module."""
        self.stale_since: float | None = None
        self._name = name
        self._reopen = functools.partial(reopen, binding)
        self._lock = threading.RLock()
        self._successor: Buffer | None = None
        """A restarted publisher's buffer, to which the next switch moves."""
        self._is_half_switched = False
        self._is_inherited = False
        self._closed_by: int | None = None
        self._switch_count = 0
        self._first_nodes: dict[Use, int] = {}
        """For each thread, the number of its first autograd node on this version."""
        self._switcher: int | None = None
        self._wait_seconds = FIRST_WAIT_SECONDS
        self._status_at_switch = "OK"
        _switches.add(self)

    def hold(self) -> Operation:
        return Operation(self)

    @breaks_graph("an attached module takes its newest version here; call it inside current()")
    def call(self, method: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Makes an outermost call on one version.

        A _native.Block would slow a small model down. The `finally` clause is as safe from Ctrl-C,
        because Python runs no signal handler there until its one call has returned.
        """
        if _is_tracing() or (_count_modes() and _get_mode(_FAKE_MODE)):
            refuse_export()
        thread = self.thread
        use = thread.call
        try:
            self.uses.add(use)
            if self.is_unsettled or self.has_news():
                call_eagerly(self.admit, use)
            if _graph_task() != -1:
                call_eagerly(self._check_recomputation)
            elif use.switch_count != self._switch_count:
                use.switch_count, self._first_nodes[use] = self._switch_count, _next_node()
            if self._is_on_gpu and torch._C._cuda_isCurrentStreamCapturing():
                self._is_captured = True
            thread.is_calling = this_thread.is_calling = True
            result = method(*args, **kwargs)
            use.last_node = _next_node()
            if self.has_news():
                call_eagerly(self.check_whole, use)
            return result
        finally:
            thread.is_calling = this_thread.is_calling = use.is_overdue = False
            self.uses.discard(use)

    def is_due_a_switch(self) -> bool:
        """Whether a newer version may be waiting, outside any call, compilation or export."""
        is_idle = self._closed_by is None and not (self.thread.is_calling or self.is_replaced)
        return (
            is_idle
            and self.has_news()
            and not (current_tracer() or _count_modes() or _is_tracing())
        )

    def _check_recomputation(self) -> None:
        """Raises if a backward pass calls the module on another version than its forward pass did.

        Gradient checkpointing makes such calls, and autograd's own version check misses them.
        """
        node = torch._C._current_autograd_node()
        firsts = [first for use, first in tuple(self._first_nodes.items()) if use.last_node]
        # A reentrant checkpoint makes its node just before it calls the module, hence the 1.
        if node and self._switch_count and not any(n <= node._sequence_nr() + 1 for n in firsts):
            raise InvalidStateError(
                f"the weights named {self._name!r} have changed since this forward pass; run it "
                "and its backward pass inside one current() block"
            )

    def is_nested(self, use: Use) -> bool:
        return any(other is not use and other.thread == use.thread for other in tuple(self.uses))

    def _status(self) -> str:
        return str(self.buffer._handle.connection()["peer_status"]).removeprefix("CUSHARE_")

    def has_newer_version(self) -> bool:
        with self._lock:
            return self._is_old()

    def check_whole(self, use: Use) -> None:
        if self._closed_by is not None:
            if self._closed_by != use.thread:
                raise ClosedError(f"another thread closed {self._name!r} while this one used it")
        elif self._status() == "EVICTED":
            raise EvictedError(
                f"the publisher of {self._name!r} has evicted this process, so a write may have "
                "overlapped; call the module again"
            )

    def admit(self, use: Use) -> None:
        """Adds `use` to `uses`, first switching if that is due and other threads allow it."""
        self.uses.discard(use)
        deadline, began = Deadline(use.timeout), time.monotonic()
        if self._switcher == threading.get_ident():
            raise InvalidStateError(
                f"a signal handler used {self._name!r} in the middle of a change of version; let "
                "the handler set a flag, and call the module afterwards"
            )
        is_free = not (self.is_nested(use) or _is_capturing()) and _graph_task() == -1
        may_switch = use.wants_newest and is_free
        first_count = None
        while True:
            with self._lock:
                if self._closed_by is not None:
                    raise ClosedError(
                        f"the weights named {self._name!r} are closed; attach() again"
                    )
                first_count = self._switch_count if first_count is None else first_count
                is_enough = self._switch_count != first_count and self.version >= use.min_version
                is_due = self._is_half_switched or (may_switch and not is_enough and self._is_old())
                is_blocked = is_due and not self._try_switch()
                waited = time.monotonic() - began
                if self.version >= use.min_version and (
                    not is_blocked or self._must_join(use, waited, deadline)
                ):
                    self.is_unsettled = False
                    self.uses.add(use)
                    return
                if not is_due:
                    self._check_can_reach(use.min_version, may_switch)
                buffer = self.buffer
            if deadline.next_slice() == 0 and not self._is_half_switched:
                state = "still in use by another thread" if is_blocked else "the newest"
                raise TimedOutError(
                    f"version {use.min_version} of {self._name!r} did not come in time; version "
                    f"{self.version} is {state}"
                )
            if is_blocked:
                time.sleep(min(waited / 4, LONGEST_NAP_SECONDS))
            elif not is_due:
                with contextlib.suppress(TimedOutError, ClosedError):
                    wait_any([buffer], deadline.next_slice())

    def _check_can_reach(self, version: int, may_switch: bool) -> None:
        if not may_switch:
            raise InvalidStateError(
                f"version {self.version} is still in use; leave the outer block or call first"
            )
        if self._status_at_switch != "OK" and self.has_news() and not self._is_old():
            raise_status(
                f"CUSHARE_{self._status_at_switch}",
                f"the publisher of {self._name!r} has ended, so version {version} will not come",
            )

    def _must_join(self, use: Use, waited: float, deadline: Deadline) -> bool:
        """Whether to stop waiting for other threads to leave the old version, and use it too."""
        others = tuple(self.uses)
        if self._is_half_switched:
            return False
        if deadline.next_slice() == 0 or any(other.is_overdue for other in others):
            return True
        is_first_try = use.is_call and self._wait_seconds == FIRST_WAIT_SECONDS
        if waited < self._wait_seconds and not (
            is_first_try and any(map(_waits_for_a_thread, others))
        ):
            return False
        for other in others:
            other.is_overdue = True
        self._wait_seconds *= 2
        return True

    def _is_old(self) -> bool:
        """Whether a switch may bring another version."""
        if self._successor is not None:
            return True
        if not self.has_news():
            return False
        status = self._status()
        if status in ("OK", "PEER_FAULT"):
            return status == "OK" or status != self._status_at_switch
        try:
            found = self._reopen()
        except (NotFoundError, PeerLostError):
            # The publisher may have made one more version before it ended.
            return status == "EVICTED" or status != self._status_at_switch
        if status == "END" and found.info.id == self.buffer.info.id:
            found.close()
        elif self._is_captured:
            found.close()
            raise InvalidStateError(
                f"{self._name!r} has moved, but a CUDA graph was captured on its old addresses; "
                "attach() and capture again, or publish with durable=True, which keeps them"
            )
        else:
            self._successor = found
        return True

    def _try_switch(self) -> bool:
        if not self._is_half_switched:
            (self._successor or self.buffer)._handle.relaxed(self.binding.check_unchanged)
        self.is_unsettled = True
        if not self.uses:
            self._is_half_switched = True
            if self._is_inherited and self._successor is None:
                self._successor = self._reopen_in_child()
            try:
                self._switcher = threading.get_ident()
                (self._successor or self.buffer)._handle.relaxed(self._switch)
            finally:
                self._switcher = None
            self._wait_seconds = FIRST_WAIT_SECONDS
            self._is_half_switched = self.is_unsettled = False
            return True
        self.is_unsettled = self._is_half_switched
        return False

    def _reopen_in_child(self) -> Buffer:
        try:
            return self._reopen()
        except NotFoundError as error:
            raise ForkedError(
                f"a forked process must open {self._name!r} anew, and its publisher has ended; "
                "give the process a copy.deepcopy() of the module"
            ) from error

    def _switch(self) -> None:
        if self._successor is not None:
            self._change_buffer(self._successor)
        else:
            self._change_version()
        self.binding.follow()
        self.version = self.buffer.info.version
        self._first_nodes = {}
        self._switch_count += 1

    def _change_version(self) -> None:
        status = self._status()
        try:
            _release(self.buffer)
        finally:
            if self.buffer.info.version != self.version:
                self.binding.mark_changed()
        try:
            acquire(self.buffer)
        except EvictedError:
            self._successor = self._reopen()
            self._change_buffer(self._successor)
        else:
            self._status_at_switch = status

    def _change_buffer(self, buffer: Buffer) -> None:
        acquire(buffer)
        self.binding.mark_changed()
        self.binding.move_to(buffer)
        old, self.buffer, self.has_news = self.buffer, buffer, buffer._handle.is_ready
        self._successor, self._is_inherited, self._status_at_switch = None, False, "OK"
        if old is not buffer:
            old.close()

    def close(self) -> None:
        with self._lock:
            self._closed_by = threading.get_ident()
            self.is_unsettled, self.has_news = True, lambda: True
            if not self.is_replaced:
                self.binding.mark_changed()
            if self._successor is not None:
                self._successor.close()
            self.buffer.close()

    def _note_fork(self) -> None:
        """The child has none of the parent's mappings, so its first use opens the name."""
        self._lock, self._switcher = threading.RLock(), None
        self.uses.clear()
        self.thread.is_calling = self.thread.is_in_block = False
        self._successor, self.has_news = None, bool
        self._is_inherited = self._is_half_switched = self.is_unsettled = True


_switches: weakref.WeakSet[Switch] = weakref.WeakSet()


def _note_fork() -> None:
    this_thread.is_calling = False
    for switch in _switches:
        switch._note_fork()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_note_fork)
