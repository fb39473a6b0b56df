"""Finds out how a GPU's memory can be shared, and keeps a pool for tensors whose own cannot.

A shared tensor cannot be staged, so its receiver has no fallback: the sender must be right.
"""

import functools
import platform
import sys
import warnings

import torch

from cushare import NoTransportError, NotShareableError, _native, probe
from cushare._buffer import _ALLOW_MAPPED
from cushare._context import HOST, context_for, transport_set
from cushare._transfer import after_fork, context_at
from cushare.torch import _gpu
from cushare.torch._settings import settings

_COHERENT = ("vmm", "ipc", "mapped")
_COPY_INSTEAD = "cushare.torch.install(copy=True) sends copies instead"

UNSHAREABLE = (NoTransportError, NotShareableError)


class FallbackWarning(UserWarning):
    """A slower or larger way was taken: tensors moved or in host memory, or a model not shared."""


def _may_share_zeros() -> bool:
    """These drivers can accept an export and then fail its import. Others fail the export."""
    return sys.platform == "win32" or "microsoft" in platform.release().lower()


def _usable(ordinal: int) -> tuple[str, ...]:
    if ordinal == HOST:
        return ("host",)
    if not _may_share_zeros():
        return _COHERENT
    uuid = context_for(ordinal).device_uuid
    if uuid not in settings.verified:
        report = probe()
        gpu = next((gpu for gpu in report["devices"] if gpu["uuid"] == uuid), None)
        tried = [entry for entry in (gpu or report)["transports"] if entry["name"] in _COHERENT]
        usable = tuple(entry["name"] for entry in tried if gpu and entry["usable"])
        if not usable:
            reasons = "; ".join(f"{entry['name']}: {entry['reason']}" for entry in tried)
            raise NoTransportError(
                f"no memory on cuda:{ordinal} can be shared ({reasons}). {_COPY_INSTEAD}"
            )
        settings.verified[uuid] = usable
    return settings.verified[uuid]


def new_storage(ordinal: int, nbytes: int) -> torch.UntypedStorage:
    """PyTorch's own memory, allocated without ending another thread's graph capture."""
    allocate = functools.partial(torch.UntypedStorage, nbytes, device=_gpu.device_at(ordinal))
    return context_at(ordinal).relaxed(allocate)


@functools.cache
def obstacle(ordinal: int) -> str:
    """Why PyTorch's own memory cannot be shared as it is; empty if it can."""
    sample = new_storage(ordinal, 1)
    try:
        transports = transport_set(_usable(ordinal))
        _native.export_range(context_at(ordinal), sample.data_ptr(), 1, transports).close()
    except UNSHAREABLE as error:
        # Its remedy is for callers of the C API.
        return str(error).partition("; use CUSHARE_")[0]
    return ""


# Whether PyTorch's own memory cannot be shared; None until that has been tried.
verdict: bool | None = None


def must_move() -> bool:
    """The trial allocates, so it waits for a GPU to be in use, and for a capture to end."""
    global verdict
    if verdict is None and (ordinal := _gpu.ordinal_in_use()) is not None:
        verdict = None if _gpu.is_capturing() else bool(obstacle(ordinal))
    return bool(verdict)


@functools.cache
def _in_place_transports(ordinal: int) -> int:
    """Where PyTorch's kind has failed, only the pool's is tried: each failure frees memory."""
    return transport_set(_pool_at(ordinal)[1] if obstacle(ordinal) else _usable(ordinal))


def export(ordinal: int, address: int, nbytes: int) -> _native.Handle:
    """A new handle on this process's own memory, whose holders are counted apart."""
    return _native.export_range(context_at(ordinal), address, nbytes, _in_place_transports(ordinal))


@functools.cache
def _pool_at(ordinal: int) -> tuple[_native.Handle, str]:
    """The pool, and its transport. That is `mapped` only where nothing else works."""
    transports = transport_set(_usable(ordinal))
    try:
        pool = _native.pool_create(context_at(ordinal), 0, _ALLOW_MAPPED, transports)
        sample = _native.pool_range(pool, 1)
    except NoTransportError as error:
        raise NoTransportError(
            f"no memory on cuda:{ordinal} can be shared ({error}). {_COPY_INSTEAD}"
        ) from None
    transport = sample.connection()["transport"]
    _native.range_close(sample, None)
    return pool, transport


@functools.cache
def is_over_bus(ordinal: int) -> bool:
    """Whether the pool is in use, and is host memory that this GPU is slow to reach."""
    return bool(obstacle(ordinal)) and _gpu.is_slow_to_reach(ordinal, _pool_at(ordinal)[1])


def pool_at(ordinal: int) -> _native.Handle:
    pool, transport = _pool_at(ordinal)
    if transport == "mapped" and not settings.has_warned and is_over_bus(ordinal):
        settings.has_warned = True
        warnings.warn(
            f"the memory of cuda:{ordinal} cannot be shared ({obstacle(ordinal)}), so shared "
            "tensors use `mapped` host memory, which is slower for the GPU. A module's layers get "
            "device copies by themselves; in a plain function, multiply by weight.clone(). If "
            f"the tensors need not stay shared, {_COPY_INSTEAD}",
            FallbackWarning,
            stacklevel=1,
        )
    return pool


def warn_if_expandable(refusal: Exception) -> None:
    """Of the causes of a move, this alone is a setting that the user has reason to think safe."""
    if "the pointer is virtual memory" in str(refusal):
        warnings.warn(
            "PyTorch's expandable segments have fabric handles here, or none, which cushare cannot "
            "share. So a tensor must move when it is first sent, which changes its data_ptr() and "
            "doubles its memory. Set expandable_segments:False in PYTORCH_CUDA_ALLOC_CONF, or make "
            "the tensors inside `with cushare.torch.pool():`",
            FallbackWarning,
            stacklevel=1,
        )


def _forget() -> None:
    global verdict
    verdict = None
    for cached in (obstacle, _in_place_transports, _pool_at, is_over_bus):
        cached.cache_clear()


after_fork(_forget)
