"""Contexts, devices and streams."""

import functools
import json
import math
import os
import re
import sys
import threading
from collections.abc import Iterable
from typing import Any, TypeAlias

from cushare import _native
from cushare._errors import InvalidArgumentError

Device: TypeAlias = Any
"""A GPU's ordinal, "cuda:N", "host", "auto", a torch.device, or a Context."""
Stream: TypeAlias = Any
"""A CUDA stream's handle, or a PyTorch, CuPy or cuda.core stream."""
Transports: TypeAlias = str | Iterable[str] | None

HOST = -1
_AUTO = -2
_LOCATIONS = {_AUTO: 0, HOST: 2}
_LOCATION_DEVICE = 1
_PER_THREAD_STREAM = 2
# CUSHARE_BUFFER_PRIVATE
_PRIVATE = 256


class Context:
    """Where endpoints live. Pass one as `device` to use options other than the defaults.

    It closes when it and its endpoints are gone.
    """

    def __init__(
        self,
        device: Device = "auto",
        *,
        transports: Transports = None,
        directory: str | os.PathLike[str] | None = None,
        allowed_users: str | None = None,
        max_pinned_bytes: int = 0,
    ) -> None:
        ordinal = _ordinal(device)
        self._handle, uuid, name, reason = _native.context_create(
            _LOCATIONS.get(ordinal, _LOCATION_DEVICE),
            max(ordinal, 0),
            transport_set(transports),
            max_pinned_bytes,
            None if directory is None else os.fspath(directory),
            allowed_users,
        )
        self._ordinal = self._handle.device
        named = os.environ.get("CUSHARE_DIR") if directory is None else directory
        self._directory = os.path.realpath(named) if named else None
        self.device: int | str = "host" if self._ordinal == HOST else self._ordinal
        self.device_uuid = uuid.decode()
        self.device_name = name.decode(errors="replace")
        self.reason = reason.decode(errors="replace")
        """Why "auto" chose the host."""

    def start_keeper(self, name: str) -> None:
        """Keeps the durable tickets that name this keeper, for as long as the context lives."""
        _native.keeper_start(self._handle, name)

    @functools.cached_property
    def _private_pool(self) -> _native.Handle:
        """GPU memory for copies that no array library allocates."""
        return _native.pool_create(self._handle, 0, _PRIVATE, 0)

    def __repr__(self) -> str:
        return f"<cushare.Context device={self.device!r}>"


_defaults: dict[int, Context] = {}
_defaults_lock = threading.Lock()


def _forget_defaults() -> None:
    global _defaults_lock
    _defaults_lock = threading.Lock()
    _defaults.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_defaults)


def _torch_using_cuda() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return sys.modules["torch"] if cuda is not None and cuda.is_initialized() else None


def _ordinal(device: Device) -> int:
    text = str(device).strip().lower()
    if text in ("host", "cpu"):
        return HOST
    if text in ("auto", "cuda"):
        torch = _torch_using_cuda()
        return int(torch.cuda.current_device()) if torch else _AUTO if text == "auto" else 0
    match = re.fullmatch(r"(?:cuda:)?([0-9]{1,4})", text)
    if not match:
        raise InvalidArgumentError(
            f"device={device!r} names no device; use a GPU's ordinal, 'host' or 'auto'"
        )
    return int(match[1])


def context_for(device: Device) -> Context:
    """The process's own context for a device, made on first use."""
    if isinstance(device, Context):
        return device
    ordinal = _ordinal(device)
    with _defaults_lock:
        if ordinal not in _defaults:
            made = Context("auto" if ordinal == _AUTO else "host" if ordinal == HOST else ordinal)
            _defaults[ordinal] = made
            if made._ordinal != HOST:
                _defaults[ordinal] = _defaults.setdefault(made._ordinal, made)
        return _defaults[ordinal]


def transport_set(transports: Transports) -> int:
    if transports is None:
        return 0
    return _native.parse_transports(
        transports if isinstance(transports, str) else ",".join(transports)
    )


def stream_handle(stream: Stream, ordinal: int) -> int:
    """None means PyTorch's current stream if PyTorch uses CUDA, else the legacy default stream."""
    if ordinal == HOST:
        return 0
    if stream is None:
        torch = _torch_using_cuda()
        return torch._C._cuda_getCurrentRawStream(ordinal) if torch else 0
    if isinstance(stream, int):
        return stream
    for attribute in ("cuda_stream", "ptr"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    raise TypeError(f"stream={stream!r} is neither a CUDA stream nor the handle of one")


def stream_owner(handle: int, ordinal: int) -> object:
    """What keeps a DLPack consumer's stream alive, or None if it may be destroyed at any time."""
    # CUDA's own two, and PyTorch's, last for good.
    if handle in (0, _PER_THREAD_STREAM, stream_handle(None, ordinal)):
        return True
    cupy = sys.modules.get("cupy")
    stream = cupy.cuda.get_current_stream() if cupy else None
    return stream if stream is not None and stream.ptr == handle else None


def milliseconds(seconds: float, what: str) -> int:
    if not 0 <= seconds < 1e12:
        raise ValueError(f"{what} is a finite number of seconds, 0 or more; not {seconds!r}")
    return math.ceil(seconds * 1000)


def probe() -> dict[str, Any]:
    """Tries every transport on every GPU, in child processes: `cushare-probe --json`."""
    report: dict[str, Any] = json.loads(_native.probe().decode(errors="replace"))
    return report


def list_names(timeout: float = 1.0, *, device: Device = "host") -> dict[str, Any]:
    """The live channels, named buffers and keepers: `cushare ls --json`."""
    text = _native.list_names(context_for(device)._handle, milliseconds(timeout, "timeout"))
    listing: dict[str, Any] = json.loads(text.decode(errors="replace"))
    return listing
