"""Puts cushare between multiprocessing and PyTorch."""

import concurrent.futures.process
import multiprocessing.pool
import multiprocessing.queues
import multiprocessing.util
from multiprocessing import reduction
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch.multiprocessing import reductions

from cushare._transfer import outbox
from cushare.torch import (
    _events,
    _exports,
    _gpu,
    _graphs,
    _handles,
    _internals,
    _move,
    _pickling,
    _pipes,
    _spares,
    _trial,
)
from cushare.torch._blocks import check_swap, has_lost_an_owner, hook_record_stream, tables
from cushare.torch._internals import replace
from cushare.torch._search import storages_in
from cushare.torch._sending import free_group
from cushare.torch._settings import Settings, become_keeper, settings

# These leave the pickling to another thread, as the queues' put() does.
_DEFERRING_METHODS = (
    (multiprocessing.pool.Pool, "apply_async"),
    (multiprocessing.pool.Pool, _internals.MAP_METHOD),
    (multiprocessing.pool.Pool, "imap"),
    (multiprocessing.pool.Pool, "imap_unordered"),
    (concurrent.futures.process.ProcessPoolExecutor, "submit"),
)

_hooked = False


def _prepare(sent: Any) -> None:
    """Only the caller's thread knows its streams, and can move a tensor while it is not in use."""
    _gpu.mark_side_streams()
    if not settings.copy and (_trial.must_move() or has_lost_an_owner()):
        _move.make_shareable(storages_in(sent))


def _hook_put(queue_class: Any) -> None:
    stock = queue_class.put

    def put(self: Any, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        # The first test spares a short message several calls.
        if _trial.verdict is False and not tables.received:
            _gpu.mark_side_streams()
        elif _gpu.is_started():
            _prepare(obj)
        stock(self, obj, block, timeout)
        # The caller's next tensor can then have the memory of one that has come back.
        if outbox.entries:
            outbox.release_newest()

    replace(queue_class, "put", put)


def _hook_deferring(owner: type, name: str) -> None:
    method = getattr(owner, name)

    def prepared(self: Any, *args: Any, **keywords: Any) -> Any:
        if _gpu.is_started() and not isinstance(self, multiprocessing.pool.ThreadPool):
            _prepare((args, keywords))
        return method(self, *args, **keywords)

    replace(owner, name, prepared)


def _hook_queues() -> None:
    queue_class: Any = multiprocessing.queues.Queue
    stock_cancel = queue_class.cancel_join_thread

    def cancel_join_thread(self: Any) -> None:
        if group := _pipes.group_of(_internals.writer_of(self)):
            _spares.unflushed_groups.add(group)
        stock_cancel(self)

    replace(queue_class, "cancel_join_thread", cancel_join_thread)
    _hook_put(queue_class)
    _hook_put(multiprocessing.queues.JoinableQueue)
    for owner, name in _DEFERRING_METHODS:
        _hook_deferring(owner, name)


class _Inheritance:
    """Travels with a new process's configuration, and installs cushare there when unpickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (settings,)


def _inherit(parent: Settings) -> None:
    vars(settings).update(vars(parent))
    _hook()


def _hook_picklers() -> None:
    pickler: Any = reduction.ForkingPickler

    def dump(obj: Any, file: Any, protocol: int | None = None) -> None:
        if isinstance(obj, BaseProcess):
            _internals.config_of(obj)["cushare"] = _Inheritance()
        # Its reader must not see a tensor before the sender has waited for it.
        file.write(pickler.dumps(obj, protocol))

    pickler.dump = _pickling.dump
    pickler.dumps = classmethod(_pickling.dumps)
    pickler.loads = staticmethod(_pickling.loads)
    vars(reduction)["dump"] = dump
    for kind in (torch.Tensor, torch.nn.Parameter):
        pickler.register(kind, _pickling.reduce_for_pickler)
    pickler.register(torch.UntypedStorage, _pickling.reduce_storage_for_pickler)
    vars(reductions)["reduce_tensor"] = _pickling.reduce_tensor
    vars(reductions)["reduce_storage"] = _pickling.reduce_storage


def _hook() -> None:
    """Each step may be repeated, in case Ctrl-C cut an earlier call short."""
    global _hooked
    if not _hooked:
        _pipes.hook(free_group)
        _graphs.hook()
        _exports.hook()
        hook_record_stream()
        _handles.hook()
        _events.hook()
        _spares.save_at_exit()
        # A forked child starts by forgetting its parent's finalisers.
        multiprocessing.util.register_after_fork(settings, _spares.save_at_exit)
        _hook_queues()
        _hook_picklers()
        _hooked = True


def install(*, copy: bool = False) -> None:
    """Makes CUDA tensors cross processes through cushare, here and in this process's children.

    Sender and receiver share the tensor's storage. With `copy`, the receiver gets a snapshot,
    staged through host memory, instead. This does not initialise CUDA.
    """
    _internals.check()
    if not copy:
        check_swap()
    settings.copy = copy
    become_keeper()
    _hook()


# PyTorch cannot send on a tensor that cushare delivered, so a receiver needs the hooks too.
_pickling.when_received.append(lambda: install(copy=settings.copy))
