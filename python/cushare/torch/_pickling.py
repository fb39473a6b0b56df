"""How CUDA tensors are pickled for another process, and rebuilt there.

dumps() gathers a pickle's storages in one message. It wraps the pickle in another, which has the
message's manifest. Elsewhere each storage is a message of its own.
"""

import contextlib
import functools
import gc
import io
import multiprocessing
import pickle
import struct
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing import reductions

from cushare import Error
from cushare._arrays import torch_dtype_name
from cushare._transfer import after_fork
from cushare.torch import _gpu, _handles, _internals, _receiving
from cushare.torch._manifest import ENCODED, Manifest
from cushare.torch._receiving import HeldStorage
from cushare.torch._sending import Message

Reduced = tuple[Any, ...]

_stock_reduce_tensor: Callable[[Any], Reduced] = reductions.reduce_tensor
_stock_reduce_storage: Callable[[Any], Reduced] = reductions.reduce_storage

when_received: list[Callable[[], None]] = []
"""Run when the first tensor arrives, and again only if that was interrupted."""


class _ThreadState(threading.local):
    is_in_parts = False


_this_thread = _ThreadState()


class _Deferred:
    """Pickles as whatever its function then gives.

    In a manager it stands for a CUDA tensor or storage, so that CUDA is never started there.
    """

    def __init__(self, reduce: Callable[[], Reduced]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> Reduced:
        return self._reduce()

    def __repr__(self) -> str:
        return "<CUDA tensor>"


# == Whole pickles ==

# Each storage makes several objects and no garbage. Thousands would start a full collection, which
# in a process with PyTorch takes longer than sending them.
_MANY_STORAGES = 256
_LONG_MANIFEST_BYTES = 16 << 10
_paused_collector: list[None] = []


def _pause_collector() -> None:
    if gc.isenabled():
        _paused_collector.append(None)
        gc.disable()


def _resume_collector() -> None:
    if _paused_collector:
        gc.enable()
        _paused_collector.clear()


after_fork(_resume_collector)


def dump(pickler: Any, obj: Any) -> None:
    """ForkingPickler.dump(). It holds no tensor if pickling fails."""
    messages: list[Message] = []
    try:
        pickle.Pickler.dump(pickler, obj)
    except BaseException:
        for message in messages:
            message.cancel()
        raise


def dumps(pickler_class: Any, obj: Any, protocol: int | None = None) -> Any:
    """ForkingPickler.dumps(). It waits once for all tensors."""
    messages: list[Message] = []
    file = io.BytesIO()
    try:
        pickle.Pickler.dump(pickler_class(file, protocol), obj)
        if not messages:
            return file.getbuffer()
        manifest = messages[0].finish()
        _resume_collector()
        return memoryview(_wrapped(manifest, file.getvalue()))
    except BaseException as error:
        _resume_collector()
        for message in messages:
            message.cancel()
            if isinstance(error, Error) and message.destination.drops_errors:
                text = f"the sender could not send a tensor: {error}"
                return pickle.dumps(_Deferred(functools.partial(_raising, type(error)(text))))
        raise


_LENGTH = struct.Struct("<Q")
_CALL_OF_LOAD = b"".join(
    [
        pickle.PROTO + b"\4",
        pickle.GLOBAL + f"{__name__}\n_load\n".encode(),
        (pickle.BINBYTES8 + b"%b%b") * 2,
        pickle.TUPLE2 + pickle.REDUCE + pickle.STOP,
    ]
)


def _wrapped(manifest: bytes, pickled: bytes) -> bytes:
    """A pickle that calls _load(). Its opcodes are written here, which is several times faster."""
    first, second = _LENGTH.pack(len(manifest)), _LENGTH.pack(len(pickled))
    return _CALL_OF_LOAD % (first, manifest, second, pickled)


def _raising(error: Error) -> Reduced:
    return _raise, (error,)


def _raise(error: Error) -> None:
    raise error


def loads(pickled: Any, /, **options: Any) -> Any:
    """ForkingPickler.loads(). If it fails, it frees the tensors that it did not get to."""
    try:
        return pickle.loads(pickled, **options)
    except BaseException:
        with contextlib.suppress(ValueError, TypeError):
            for encoded in ENCODED.findall(pickled):
                _discard(encoded)
        raise


def _discard(encoded: bytes) -> None:
    manifest = Manifest.decode(encoded)
    # A program may try any other pickle again.
    if manifest.is_read_once:
        _receiving.discard(manifest)


def _only_passes_on() -> bool:
    """Whether this is a manager with none but the standard containers, which compute nothing."""
    server = _internals.manager_server_of(multiprocessing.current_process())
    return server is not None and server.registry.keys() <= _internals.standard_manager_types.keys()


def _note_arrival() -> None:
    if when_received:
        for call in when_received.copy():
            call()
        when_received.clear()


def _storages_of(encoded: bytes) -> dict[int, Any]:
    _note_arrival()
    manifest = Manifest.decode(encoded)
    if not _only_passes_on():
        return _receiving.receive(manifest)
    held = _receiving.hold(manifest).items()
    return {number: _Deferred(functools.partial(_reduce_ours, each)) for number, each in held}


def _load(encoded: bytes, pickled: bytes) -> Any:
    storages: dict[int, Any] = {}
    try:
        return pickle.loads(pickled)
    except BaseException:
        if not storages:
            _discard(encoded)
        # The traceback would keep them.
        storages.clear()
        raise
    finally:
        _resume_collector()


# == Storages ==


def _numbered_storage(number: int, depth: int = 1) -> Any:
    """Only _load() unpickles it. The modules that come earlier in the pickle may configure CUDA."""
    state = sys._getframe(depth).f_locals
    storages = state["storages"]
    if not storages:
        if len(state["encoded"]) > _LONG_MANIFEST_BYTES:
            _pause_collector()
        storages.update(_storages_of(state["encoded"]))
    return storages[number]


def _lone_storage(encoded: bytes) -> Any:
    return _storages_of(encoded)[0]


def _send_alone(storage: UntypedStorage | HeldStorage, messages: list[Message]) -> bytes:
    message = Message()
    try:
        messages.append(message)
        message.add(storage)
        return message.finish()
    except BaseException:
        message.cancel()
        raise


def _pickler_state() -> tuple[list[Message], bool]:
    """The messages of the pickle that is being made, and whether dumps() is making it.

    They are found on the stack, so that a pickle with no tensor pays nothing for them.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not dumps.__code__ and frame.f_code is not dump.__code__:
        frame = frame.f_back
    return (frame.f_locals["messages"], frame.f_code is dumps.__code__) if frame else ([], False)


def _add(storage: UntypedStorage | HeldStorage, messages: list[Message]) -> int:
    """Gives the storage's number in the message that dumps() is making."""
    if not messages:
        messages.append(Message())
    if (number := messages[0].add(storage)) == _MANY_STORAGES:
        _pause_collector()
    return number


def _reduce_ours(storage: UntypedStorage | HeldStorage) -> Reduced:
    messages, is_whole = _pickler_state()
    if is_whole:
        return _numbered_storage, (_add(storage, messages),)
    return _lone_storage, (_send_alone(storage, messages),)


def reduce_storage(storage: UntypedStorage) -> Reduced:
    """For a program that calls it, and may keep the result apart from any pickle."""
    if not _gpu.holds(storage):
        return _stock_reduce_storage(storage)
    return _lone_storage, (_send_alone(storage, []),)


def reduce_storage_for_pickler(storage: UntypedStorage) -> Reduced:
    return _reduce_ours(storage) if _gpu.holds(storage) else _stock_reduce_storage(storage)


# == Tensors ==


def build_or_pass_on(build: Callable[..., Any], *parts: Any) -> Any:
    return (
        _Deferred(lambda: (build_or_pass_on, (build, *parts)))
        if _only_passes_on()
        else build(*parts)
    )


def _tensor(
    storage: Any,
    dtype: str,
    geometry: tuple[int, tuple[int, ...], tuple[int, ...]],
    is_parameter: bool,
    requires_grad: bool,
    is_conj: bool,
    is_neg: bool,
) -> Any:
    if isinstance(storage, int):
        storage = _numbered_storage(storage, depth=2)
    if isinstance(storage, _Deferred):
        parts = storage, dtype, geometry, is_parameter, requires_grad, is_conj, is_neg
        return _Deferred(lambda: (_tensor, parts))
    tensor = torch.empty(0, dtype=getattr(torch, dtype), device=storage.device)
    tensor.set_(storage, *geometry)
    if is_conj:
        _internals.set_conj(tensor, True)
    if is_neg:
        _internals.set_neg(tensor, True)
    if is_parameter:
        return torch.nn.Parameter(tensor, requires_grad=requires_grad)
    return tensor.requires_grad_() if requires_grad else tensor


def _is_ours(tensor: torch.Tensor) -> bool:
    """PyTorch refuses a tensor in the middle of a graph, in its own words."""
    return _gpu.holds(tensor) and (tensor.is_leaf or not tensor.requires_grad)


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def reduce_for_pickler(tensor: torch.Tensor, is_part: bool = False) -> Reduced:
    if not _is_ours(tensor):
        return _stock_reduce_tensor(tensor)
    if not _is_dense(tensor):
        # PyTorch takes these apart, and calls reduce_tensor() with each dense part.
        _this_thread.is_in_parts = True
        try:
            build, parts = _stock_reduce_tensor(tensor)
        finally:
            _this_thread.is_in_parts = False
        return build_or_pass_on, (build, *parts)
    if _internals.backward_hooks(tensor):
        torch.utils.hooks.warn_if_has_hooks(tensor)
    storage, (messages, is_whole) = tensor.untyped_storage(), _pickler_state()
    return _tensor, (
        # A number is quicker to pickle, but only a function that _load() calls can look it up.
        _add(storage, messages) if is_whole and not is_part else storage,
        torch_dtype_name(tensor.dtype),
        (tensor.storage_offset(), tuple(tensor.shape), tensor.stride()),
        type(tensor) is not torch.Tensor and isinstance(tensor, torch.nn.Parameter),
        tensor.requires_grad,
        tensor.is_conj(),
        tensor.is_neg(),
    )


def _open_shared(*fields: Any) -> UntypedStorage:
    _note_arrival()
    return _handles.open_storage(*fields)


class SharedStorage:
    """The storage's class in rebuild_cuda_tensor()'s arguments. It needs no install()."""


setattr(SharedStorage, _internals.OPEN_METHOD, staticmethod(_open_shared))
setattr(SharedStorage, _internals.RELEASE_METHOD, staticmethod(_handles.release))


def reduce_tensor(tensor: torch.Tensor) -> Reduced:
    """PyTorch's own shape, for programs that change the arguments or pickle them themselves."""
    if _this_thread.is_in_parts:
        return reduce_for_pickler(tensor, is_part=True)
    if not (_is_ours(tensor) and _is_dense(tensor) and tensor.untyped_storage().nbytes()):
        return _stock_reduce_tensor(tensor)
    torch.utils.hooks.warn_if_has_hooks(tensor)
    geometry = type(tensor), tensor.size(), tensor.stride(), tensor.storage_offset()
    dtype, requires_grad = tensor.dtype, tensor.requires_grad
    # No call may follow this one, since Ctrl-C there would leave the tensor held for good.
    fields = _handles.send(tensor.untyped_storage(), Message())
    arguments = *geometry, SharedStorage, dtype, *fields[:4], requires_grad, *fields[4:]
    return reductions.rebuild_cuda_tensor, arguments
