"""How a writer ends when nobody closes it: cleanly, unless its thread or process is failing."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.process
import sys
import threading
import warnings
import weakref
from types import FrameType

from cushare import _native
from cushare._errors import Error
from cushare._stack import has_stopped_short

_THREAD_START = vars(threading.Thread)["_bootstrap_inner"].__code__
_PROCESS_START = vars(multiprocessing.process.BaseProcess)["_bootstrap"].__code__
# The library flushes for this long on closing.
_FLUSH_SECONDS = 10


def is_failure(error: object) -> bool:
    """Whether this exception, on leaving a writer's block, has cut its stream short."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None


class Watch:
    """Belongs to one writer, and ends its handle if the writer goes, or the program, without it."""

    def __init__(self, handle: _native.Handle, name: str) -> None:
        self._handle = handle
        self._name = name
        self.block_thread: threading.Thread | None = None
        _watches.add(self)
        _note_main_frame()

    def _warn(self) -> None:
        message = f"the writer of {self._name!r} was never closed; use `with`, close() or abort()"
        warnings.warn(message, ResourceWarning, stacklevel=3)

    def __del__(self) -> None:
        if self._handle.closed:
            return
        # At exit this module's globals may be gone, so allow errors.
        with contextlib.suppress(Exception):
            if _is_dropping_a_failure(sys._getframe(1)):
                self._handle.abort()
        with contextlib.suppress(AttributeError, NameError, TypeError):
            self._warn()

    def end_with_program(self, has_failed: bool) -> None:
        if self._handle.closed:
            return
        # A daemon thread that is still in the writer's `with` block has not sent everything.
        if has_failed or (self.block_thread and self.block_thread.daemon):
            self._handle.abort()
            return
        # After sys.exit(), only the exit status says whether the stream is whole, so it ends then.
        # That would deadlock with a child that reads to the end, since children are joined first.
        if _was_exit_called() and not multiprocessing.active_children():
            _native.flush(self._handle, _FLUSH_SECONDS)
            _native.end_at_exit(self._handle)
        self._handle.close()
        self._warn()


_watches: weakref.WeakSet[Watch] = weakref.WeakSet()
_main_frame: FrameType | None = None


def _note_main_frame() -> None:
    global _main_frame
    if _main_frame is None:
        _main_frame = sys._current_frames().get(threading.main_thread().ident or 0)
        while _main_frame and _main_frame.f_back:
            _main_frame = _main_frame.f_back


def _was_exit_called() -> bool:
    """Whether the program's outermost frame stopped short of its return."""
    return _main_frame is not None and has_stopped_short(_main_frame)


def _is_dropping_a_failure(frame: FrameType) -> bool:
    """Whether `frame` is freeing the traceback of a failed thread or process, and so its locals."""
    if frame.f_code is _PROCESS_START:
        return bool(frame.f_locals.get("exitcode"))
    return frame.f_code is _THREAD_START


@atexit.register
def _end_writers() -> None:
    is_interactive = hasattr(sys, "ps1")
    uncaught = None if is_interactive else getattr(sys, "last_value", None)
    for watch in list(_watches):
        with contextlib.suppress(Error, ResourceWarning):
            watch.end_with_program(is_failure(uncaught))
