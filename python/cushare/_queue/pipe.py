"""A pipe of short messages that any number of processes send to and receive from.

Each message moves in one system call, so there is no lock for a killed process to leave held.
A call that moves one notes that in a list, through note(), so that no signal can hide it.
"""

import contextlib
import itertools
import sys
from collections.abc import Callable
from typing import Any

from cushare._endpoint import Deadline

MOST_BYTES = 16 << 10


def note(results: list[Any], function: Callable[..., Any], *arguments: Any) -> None:
    """Appends the result of a built-in function, with no moment between for a signal's handler."""
    results.extend(itertools.starmap(function, [arguments]))


if sys.platform == "win32":
    import _winapi
    import multiprocessing.connection

    from cushare import _native

    class _Read(_native.Block):
        """An overlapped read, which ends with its message in `received` or still in the pipe."""

        def __init__(self, pipe: int, received: list[bytes]) -> None:
            self._pipe = pipe
            self._received = received
            self._started: list[Any] = []

        def _enter(self) -> Any:
            note(self._started, _winapi.ReadFile, self._pipe, MOST_BYTES, True)
            return self._started[0][0].event

        def _leave(self, error: BaseException | None) -> None:
            if self._started and not self._received:
                read = self._started[0][0]
                read.cancel()
                if not read.GetOverlappedResult(True)[1]:
                    note(self._received, read.getbuffer)

    class Pipe:
        def __init__(self) -> None:
            self._reader, self._writer = multiprocessing.connection.Pipe(duplex=False)

        def try_send(self, message: bytes, sent: list[Any]) -> bool:
            """A named pipe cannot say that a write would wait."""
            return False

        def send(self, message: bytes) -> None:
            self._writer.send_bytes(message)

        def has_message(self) -> bool:
            return bool(_winapi.PeekNamedPipe(self._reader.fileno())[0])

        def receive(self, deadline: Deadline, received: list[bytes]) -> None:
            with _Read(self._reader.fileno(), received) as event:
                while (
                    _winapi.WaitForSingleObject(event, int(deadline.next_slice() * 1000))
                    == _winapi.WAIT_TIMEOUT
                    and deadline.left() != 0
                ):
                    pass

else:
    import select
    import socket

    class Pipe:
        def __init__(self) -> None:
            self._reader, self._writer = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            # Whatever socket.setdefaulttimeout() says.
            self._reader.setblocking(False)
            self._writer.setblocking(False)

        def __setstate__(self, state: dict[str, socket.socket]) -> None:
            vars(self).update(state)
            for end in state.values():
                end.setblocking(False)

        def __del__(self) -> None:
            for end in vars(self).values():
                end.close()

        @staticmethod
        def _wait(end: socket.socket, event: int, seconds: float | None) -> bool:
            poll = select.poll()
            poll.register(end, event)
            return bool(poll.poll(None if seconds is None else min(seconds, 1e6) * 1000))

        def try_send(self, message: bytes, sent: list[Any]) -> bool:
            try:
                note(sent, self._writer.send, message)
            except BlockingIOError:
                return False
            return True

        def send(self, message: bytes) -> None:
            while not self.try_send(message, []):
                self._wait(self._writer, select.POLLOUT, None)

        def has_message(self) -> bool:
            return self._wait(self._reader, select.POLLIN, 0)

        def receive(self, deadline: Deadline, received: list[bytes]) -> None:
            while True:
                with contextlib.suppress(BlockingIOError):
                    note(received, self._reader.recv, MOST_BYTES)
                if received or deadline.left() == 0:
                    return
                self._wait(self._reader, select.POLLIN, deadline.left())
