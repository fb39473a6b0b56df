"""A queue's keeper: a process of its own, so that any user of the queue may stop or die.

The first item that needs it starts it. It ends, and frees whatever nobody received, when every
process has let go of the queue.
"""

import itertools
import multiprocessing.spawn
import os
import secrets
import subprocess
import sys
import threading

from cushare import _native
from cushare._buffer import _DURABLE, _TICKET_TIMEOUT
from cushare._context import Context
from cushare._endpoint import Deadline
from cushare._errors import NotFoundError, PeerLostError
from cushare._queue.files import InheritedFile

_PROGRAM = os.path.join(os.path.dirname(__file__), "keeper_main.py")


def _keep_here(context: Context, watched: InheritedFile) -> None:
    os.read(watched.descriptor, 1)


class Keeper:
    def __init__(self) -> None:
        self._name = f"queue-{secrets.token_hex(12)}"
        # Nothing is written to this pipe. The keeper reads its end when the last writer has gone.
        self._watched, self._in_use = map(InheritedFile, os.pipe())
        # A frozen program has no interpreter to start, so the queue's creator is the keeper.
        if getattr(sys, "frozen", False):
            context = Context("host")
            context.start_keeper(self._name)
            threading.Thread(target=_keep_here, args=(context, self._watched), daemon=True).start()

    def _start(self) -> bytes:
        """Gives what the program printed. Of several that start at once, one stays."""
        flags = getattr(subprocess, "CREATE_NO_WINDOW", 0)
        process = subprocess.Popen(
            [multiprocessing.spawn.get_executable(), "-S", _PROGRAM, _native.__file__, self._name],
            stdin=self._watched.descriptor,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            creationflags=flags,
        )
        assert process.stdout
        with process.stdout as output:
            lines = list(itertools.takewhile(lambda line: line != b"ready\n", output))
        # On Windows this process is the keeper itself, and needs no wait. Elsewhere it has forked.
        process.returncode = 0 if sys.platform == "win32" else process.wait()
        return b"".join(lines)

    def ticket(self, handle: _native.Handle, deadline: Deadline, flags: int = 0) -> _native.Ticket:
        """Raises TimedOutError if the keeper runs, but has not answered by the deadline."""
        start_by, output = None, b""
        while True:
            try:
                return _native.Ticket(handle, _DURABLE | flags, 0, self._name, 0, deadline.left())
            except (NotFoundError, PeerLostError):
                start_by = start_by or Deadline(_TICKET_TIMEOUT)
                has_failed = output and b"NameInUseError" not in output
                if has_failed or start_by.left() == 0 or getattr(sys, "frozen", False):
                    cause = output.decode(errors="replace")
                    raise NotFoundError(f"the queue's keeper is not running\n{cause}") from None
            output = self._start()
