"""The open files that a queue's processes share."""

import mmap
import multiprocessing.context
import multiprocessing.reduction
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from cushare import _native
from cushare._transfer import record

if sys.platform == "win32":
    import msvcrt

_FIRST_BYTES = 64 << 10


class InheritedFile:
    """A file descriptor that passes to a new Process, with any start method."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def __getstate__(self) -> tuple[Any]:
        if sys.platform == "win32":
            child: Any = multiprocessing.context.get_spawning_popen()
            return (child.duplicate_for_child(msvcrt.get_osfhandle(self.descriptor)),)
        return (multiprocessing.reduction.DupFd(self.descriptor),)

    def __setstate__(self, state: tuple[Any]) -> None:
        if sys.platform == "win32":
            self.descriptor = msvcrt.open_osfhandle(state[0], 0)
        else:
            self.descriptor = state[0].detach()
        os.set_inheritable(self.descriptor, False)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        # It has none if making it failed.
        if hasattr(self, "descriptor"):
            close(self.descriptor)


class MessageFile(InheritedFile):
    """Holds the list of messages that native/fifo.c describes, and grows with it."""

    _mapping: mmap.mmap | None = None

    def __init__(self) -> None:
        if sys.platform == "win32":
            with tempfile.TemporaryFile() as file:
                super().__init__(os.dup(file.fileno()))
        else:
            super().__init__(_native.memory_file())

    def _grow(self, nbytes: int) -> mmap.mmap:
        """Neither call shortens a file that another process has grown further."""
        if sys.platform != "win32":
            os.posix_fallocate(self.descriptor, 0, nbytes)
        mapping = self._mapping = mmap.mmap(self.descriptor, nbytes)
        return mapping

    def read(self, function: Callable[[mmap.mmap], Any]) -> Any:
        """Calls _native.fifo_peek or _native.fifo_count, and gives its result."""
        mapping = self._mapping or self._grow(_FIRST_BYTES)
        while (result := function(mapping)) is None:
            mapping = self._grow(2 * len(mapping))
        return result

    def change(self, results: list[Any], function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls _native.fifo_push or _native.fifo_pop, and gives its result.

        That is also appended to `results`, where no signal can hide that the list has changed.
        """
        mapping = self._mapping or self._grow(_FIRST_BYTES)
        while True:
            record(results, function, mapping, *arguments)
            if results[-1] is not None:
                return results[-1]
            mapping = self._grow(2 * len(mapping))
