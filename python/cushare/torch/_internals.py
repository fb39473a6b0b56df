"""The private names of PyTorch and multiprocessing that install() and the DataLoader rely on.

A name that is missing is only noted here, so that publish() and attach() still work. check() raises
for it, and says which.
"""

import functools
import inspect
import multiprocessing.connection
import multiprocessing.managers
import multiprocessing.pool
import multiprocessing.process
import multiprocessing.queues
import multiprocessing.reduction
import multiprocessing.spawn
import operator
import platform
import re
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.multiprocessing.reductions

_OLDEST_TORCH = (2, 5)
_missing: list[str] = []


def _find(path: str, *, is_needed: bool = True) -> Any:
    root, _, rest = path.partition(".")
    try:
        return operator.attrgetter(rest)(sys.modules[root])
    except AttributeError:
        if is_needed:
            _missing.append(path)
        return None


def _field(function: str, name: str) -> Callable[[Any], Any]:
    """Reads an attribute of instances, which the function must be seen to use."""
    found = inspect.unwrap(_find(function))
    # A tracer may have put a function of its own there, which shows nothing.
    is_stock = found and found.__module__.partition(".")[0] == function.partition(".")[0]
    if is_stock and name not in found.__code__.co_names:
        _missing.append(f"{name} in {function}")
    return lambda owner: getattr(owner, name, None)


def _code(function: str) -> Any:
    return getattr(_find(function), "__code__", None)


def check() -> None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        raise RuntimeError(
            f"cushare.torch needs PyTorch 2.5 or later, and this is {torch.__version__}; upgrade "
            "it, or use cushare.Buffer and cushare.Writer"
        )
    if _missing:
        raise RuntimeError(
            f"cushare.torch needs {', '.join(_missing)}, which PyTorch {torch.__version__} on "
            f"Python {platform.python_version()} does not have; upgrade cushare, or use "
            "cushare.Queue"
        )


def replace(
    owner: object, name: str, wrapper: Any, kind: Callable[[Any], Any] | None = None
) -> None:
    """Wraps a function only once, so that an install() that was interrupted can be repeated.

    `kind` is staticmethod, classmethod or property, if the attribute is one.
    """
    stock = getattr(owner, name)
    stock = getattr(stock, "fget", getattr(stock, "__func__", stock))
    if not hasattr(stock, "cushare_wraps"):
        functools.update_wrapper(wrapper, stock).cushare_wraps = True  # type: ignore[attr-defined]
        setattr(owner, name, kind(wrapper) if kind else wrapper)


# == PyTorch ==

storage_at = _find("torch._C._construct_storage_from_data_pointer")
has_storage = _find("torch._C._has_storage")
set_conj = _find("torch._C._set_conj")
set_neg = _find("torch._C._set_neg")
sparse_indices = _find("torch.Tensor._indices")
sparse_values = _find("torch.Tensor._values")
StorageWeakRef = _find("torch.multiprocessing.reductions.StorageWeakRef")
storage_from_weak = _find("torch.UntypedStorage._new_with_weak_ptr")
untyped_storage = _field("torch.TypedStorage.untyped", "_untyped_storage")
backward_hooks = _field("torch.utils.hooks.warn_if_has_hooks", "_backward_hooks")

_find("torch.UntypedStorage._cdata")
storage_object = operator.attrgetter("_cdata")
"""The address of a storage's C++ object."""

# rebuild_cuda_tensor() calls the first two of a storage class. The rest are UntypedStorage's.
OPEN_METHOD, RELEASE_METHOD = "_new_shared_cuda", "_release_ipc_counter"
UNTYPED_RELEASE_METHOD = "_release_ipc_counter_cuda"
SHARE_METHOD = "_share_cuda_"
_find(f"torch.UntypedStorage.{SHARE_METHOD}")
_find(f"torch.UntypedStorage.{OPEN_METHOD}")
_find(f"torch.UntypedStorage.{UNTYPED_RELEASE_METHOD}")

new_event = _find("torch._C._CudaEventBase.__new__")
device_index = _find("torch.cuda._get_device_index")

_HAS_CUDA = torch.backends.cuda.is_built()
current_raw_stream = _find("torch._C._cuda_getCurrentRawStream", is_needed=_HAS_CUDA)
has_primary_context = _find("torch._C._cuda_hasPrimaryContext", is_needed=_HAS_CUDA)
custom_allocator = _find("torch._C._cuda_customAllocator", is_needed=_HAS_CUDA)

# == PyTorch's DataLoader ==

BaseIterator: Any = _find("torch.utils.data.dataloader._BaseDataLoaderIter") or object
SingleProcessIterator: Any = (
    _find("torch.utils.data.dataloader._SingleProcessDataLoaderIter") or object
)
sharding_worker_init = _find("torch.utils.data.dataloader._sharding_worker_init_fn")
worker_loop = _find("torch.utils.data._utils.worker._worker_loop")
ResumeIteration = _find("torch.utils.data._utils.worker._ResumeIteration")
DatasetExhausted = _find("torch.utils.data._utils.worker._IterableDatasetStopIteration")
is_profiling = _find("torch.autograd._profiler_enabled")
pin_memory = _find("torch.utils.data._utils.pin_memory.pin_memory")
ExceptionWrapper = _find("torch._utils.ExceptionWrapper")
rebuild_subclass = _find("torch._tensor._rebuild_from_type_v2")

NEW_SHARED_METHOD = "_new_shared"
_find(f"torch.UntypedStorage.{NEW_SHARED_METHOD}")

# == Modules and function modes ==

global_hooks = [
    _find(f"torch.nn.modules.module._global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]
current_mode = _find("torch.overrides._get_current_function_mode")
push_mode = _find("torch._C._push_on_torch_function_stack")
pop_mode = _find("torch._C._pop_torch_function_stack")
DisableTorchFunction = _find("torch._C.DisableTorchFunction")
dispatch_mode_count = _find("torch._C._len_torch_dispatch_stack")
are_transforms_active = _find("torch._C._are_functorch_transforms_active")
tracing_state = _find("torch._C._get_tracing_state")

# == multiprocessing ==

ConnectionBase = _find("multiprocessing.connection._ConnectionBase")
extra_reducers = _find("multiprocessing.reduction.ForkingPickler._extra_reducers")
on_feeder_error = _find("multiprocessing.queues.Queue._on_queue_feeder_error")
standard_manager_types = _find("multiprocessing.managers.SyncManager._registry")

# These functions pickle messages, and are recognised on the stack.
SEND_CODE = _code("multiprocessing.connection._ConnectionBase.send")
FEED_CODE = _code("multiprocessing.queues.Queue._feed")
HANDLE_TASKS_CODE = _code("multiprocessing.pool.Pool._handle_tasks")

# Pool's map() and its kin all end in this method.
MAP_METHOD = "_map_async"
_find(f"multiprocessing.pool.Pool.{MAP_METHOD}")

writer_of = _field("multiprocessing.queues.SimpleQueue.__init__", "_writer")
popen_of = _field("multiprocessing.process.BaseProcess.start", "_popen")
config_of = _field("multiprocessing.process.BaseProcess.__init__", "_config")
is_inheriting = _field("multiprocessing.spawn._main", "_inheriting")
manager_server_of = _field("multiprocessing.managers.Server.serve_forever", "_manager_server")
arguments_of = _field("threading.Thread.run", "_args")
_find("multiprocessing.process._children")


def children() -> list[Any]:
    """Unlike active_children(), this polls none of them, and so cannot race with join()."""
    return list(vars(multiprocessing.process)["_children"])
