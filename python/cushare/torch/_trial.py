"""Finds out how a GPU's memory can be shared, before any tensor is moved into it.

A shared tensor cannot be staged, so its receiver has no fallback: the sender must be right.
"""

import functools
import warnings

import torch

from cushare import NoDeviceError, NoTransportError, probe
from cushare._context import context_for
from cushare.torch._family import family

_COHERENT = ("vmm", "ipc", "mapped")


class FallbackWarning(UserWarning):
    """Shared tensors live in host memory, which the GPU reaches more slowly."""


@functools.cache
def gpu_uuid(ordinal: int) -> str:
    return str(torch.cuda.get_device_properties(ordinal).uuid)


@functools.cache
def gpu_ordinal(uuid: str) -> int:
    for ordinal in range(torch.cuda.device_count()):
        if gpu_uuid(ordinal) == uuid:
            return ordinal
    raise NoDeviceError(
        f"the tensor is on GPU-{uuid}, which this process cannot see; add it to "
        "CUDA_VISIBLE_DEVICES, or send tensor.cpu()"
    )


def verified_transports(ordinal: int) -> tuple[str, ...]:
    uuid = gpu_uuid(ordinal)
    if uuid not in family.verified:
        family.verified[uuid] = _try_transports(ordinal)
    return family.verified[uuid]


def _try_transports(ordinal: int) -> tuple[str, ...]:
    uuid = context_for(ordinal).device_uuid
    report = probe()
    gpu = next((gpu for gpu in report["devices"] if gpu["uuid"] == uuid), None)
    tried = [entry for entry in (gpu or report)["transports"] if entry["name"] in _COHERENT]
    usable = tuple(entry["name"] for entry in tried if gpu and entry["usable"])
    reasons = "; ".join(f"{e['name']}: {e['reason']}" for e in tried if not e["usable"])
    if not usable:
        raise NoTransportError(
            f"no memory on cuda:{ordinal} can be shared with another process ({reasons}). "
            "cushare.torch.install(copy=True) sends copies instead"
        )
    if usable == ("mapped",) and not (gpu and gpu["integrated"]):
        warnings.warn(
            f"the memory of cuda:{ordinal} cannot be shared ({reasons}), so shared tensors use "
            "`mapped` host memory, which is slower for the GPU. If they need not stay shared, "
            "cushare.torch.install(copy=True) sends copies instead",
            FallbackWarning,
            stacklevel=1,
        )
    return usable
