"""Keeps borrowed host arrays right in a forked child."""

import os
import sys
import threading

from cushare import _native

_forking = threading.local()


def _before() -> None:
    _forking.shared = None
    if coherent := _native.before_fork():
        _forking.shared = (coherent, *os.pipe())


def _hold_for_child(loans: list[_native.Loan], lifeline: int) -> None:
    """A pool would reuse a range that only the child still has, since it is no holder."""
    os.read(lifeline, 1)
    os.close(lifeline)


def _in_parent() -> None:
    _native.after_fork()
    if shared := vars(_forking).pop("shared", None):
        loans, lifeline, childs_end = shared
        os.close(childs_end)
        threading.Thread(
            target=_hold_for_child, args=(loans, lifeline), name="cushare.fork", daemon=True
        ).start()


def _in_child() -> None:
    _native.after_fork()
    if shared := vars(_forking).pop("shared", None):
        os.close(shared[1])


def watch_forks() -> None:
    if sys.platform == "linux":
        os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
