"""How the threads and tasks that share a client wait: in line for room, and for their replies."""

import asyncio
import collections
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from cushare._endpoint import Deadline
from cushare._errors import TimedOutError

# The first in line tries every few milliseconds. One that has not for this long is passed over,
# because its event loop is blocked, or an interruption has left it behind.
_STALE_SECONDS = 0.25
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.005

_Result = TypeVar("_Result")


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class ThreadWaiter:
    """A bare lock, because Ctrl-C can leave the one inside a threading.Event held."""

    def __init__(self) -> None:
        self._unwoken = threading.Lock()
        self._unwoken.acquire()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has been woken already.
            self._unwoken.release()

    def wait(self, seconds: float) -> None:
        self._unwoken.acquire(timeout=seconds)


class TaskWaiter:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.event = asyncio.Event()
        self.has_news = False

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # Its loop has closed.
            if running_loop() is self.loop:
                self.event.set()
            else:
                self.loop.call_soon_threadsafe(self.event.set)

    async def wait(self, seconds: float | None) -> None:
        timer = None if seconds is None else self.loop.call_later(seconds, self.event.set)
        try:
            await self.event.wait()
        finally:
            self.event.clear()
            if timer:
                timer.cancel()


Waiter = ThreadWaiter | TaskWaiter


class Line:
    """Callers that wait for room, in the order in which they came.

    It has no lock, which Ctrl-C could leave held. A race costs only a turn, or one pause.
    """

    def __init__(self) -> None:
        self.waiters: collections.deque[Waiter] = collections.deque()
        self._tried_at = 0.0

    def _first(self) -> Waiter | None:
        try:
            return self.waiters[0]
        except IndexError:
            return None

    def join(self, waiter: Waiter) -> None:
        if not self.waiters:
            self._tried_at = time.monotonic()
        self.waiters.append(waiter)

    def leave(self, waiter: Waiter) -> None:
        with contextlib.suppress(ValueError, IndexError):
            self.waiters.remove(waiter)
        self.wake_first()

    def wake_first(self) -> None:
        if first := self._first():
            first.wake()

    def is_turn_of(self, waiter: Waiter) -> bool:
        first, now = self._first(), time.monotonic()
        if first is waiter:
            self._tried_at = now
        return first is waiter or now > self._tried_at + _STALE_SECONDS

    def pause_for(self, waiter: Waiter, waited: float) -> float:
        if self.is_turn_of(waiter):
            return min(_SHORTEST_PAUSE + waited / 8, _LONGEST_PAUSE)
        # With many in line each looks less often, so that together they cost the same.
        return _STALE_SECONDS * max(1, len(self.waiters) / 256)


class Listeners:
    """Tasks that await replies. In each event loop the first watches the client for them all."""

    def __init__(self) -> None:
        self._of_loop: dict[asyncio.AbstractEventLoop, dict[TaskWaiter, None]] = {}

    async def wait(
        self,
        waiter: TaskWaiter,
        attempt: Callable[[], _Result],
        deadline: Deadline,
        watch: Callable[[TaskWaiter, float], Awaitable[None]],
    ) -> _Result:
        """Repeats `attempt` whenever the waiter has news, until it does not time out."""
        peers = self._of_loop.setdefault(waiter.loop, {})
        peers[waiter] = None
        try:
            while True:
                waiter.has_news = False
                try:
                    return attempt()
                except TimedOutError:
                    if deadline.left() == 0:
                        raise
                while not waiter.has_news and deadline.left() != 0:
                    if next(iter(peers)) is waiter:
                        await watch(waiter, deadline.next_slice())
                    else:
                        await waiter.wait(deadline.left())
        finally:
            was_first = next(iter(peers)) is waiter
            del peers[waiter]
            if not peers:
                del self._of_loop[waiter.loop]
            elif was_first:
                next(iter(peers)).wake()
