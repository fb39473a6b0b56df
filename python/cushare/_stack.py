"""Reads Python's stack frames, to tell whether a function or a loop ended by an exception."""

import contextlib
import dis
import inspect
import itertools
import signal
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame itself, and those that called it. One that has ended still knows its caller."""
    while frame:
        yield frame
        frame = frame.f_back


def last_instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def has_stopped_short(frame: FrameType) -> bool:
    """Whether an exception ended this frame, which must not be running on this thread."""
    instruction = last_instruction(frame)
    if frame.f_code.co_flags & _SUSPENDABLE and instruction.startswith(("YIELD", "RESUME")):
        return False
    return "RETURN" not in instruction


def ends_a_loop(error: type[BaseException]) -> bool:
    """Whether this exception, now under way, is only how a loop ends.

    A generator is closed alike by a `break` in the loop over it, and by an exception there.
    """
    if not issubclass(error, GeneratorExit):
        return issubclass(error, StopIteration | StopAsyncIteration)
    frames = itertools.dropwhile(lambda frame: not _is_generator(frame), callers(sys._getframe()))
    loop = next(itertools.dropwhile(_is_generator, frames), None)
    return loop is not None and last_instruction(loop).startswith(("POP_TOP", "POP_ITER", "RETURN"))


def is_a_plain_loop(frame: FrameType) -> bool:
    """Whether it is starting a `for` statement, and not in a generator, which may yield items."""
    return last_instruction(frame) == "GET_ITER" and not _is_generator(frame)


def _is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_GENERATOR)


def forget_locals(error: BaseException) -> None:
    """Clears this package's locals in a traceback, or a notebook would keep their loans alive."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if str(frame.f_globals.get("__name__")).startswith("cushare."):
            # clear() raises RuntimeError for a frame that is still running.
            with contextlib.suppress(RuntimeError):
                frame.clear()
                # Before Python 3.13, reading this empties the copy that a debugger may have made.
                _ = frame.f_locals


def is_in_signal_handler() -> bool:
    handlers = map(signal.getsignal, signal.valid_signals())
    codes = {getattr(getattr(each, "func", each), "__code__", None) for each in handlers}
    return any(frame.f_code in codes for frame in callers(sys._getframe()))
