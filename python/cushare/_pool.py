"""Pools: many cheap buffers in a few allocations."""

from dataclasses import dataclass
from typing import Any, NoReturn

from cushare import _native
from cushare._arrays import Arrays, Shape, blank
from cushare._buffer import _ALLOW_MAPPED, _DURABLE_NAME, Buffer
from cushare._context import Device, Transports, context_for, transport_set
from cushare._structure import escape
from cushare._typing import Self


@dataclass(frozen=True)
class PoolInfo:
    """The fields are those of cushare_pool_info."""

    reserved_bytes: int
    used_bytes: int


class Pool:
    """Hands out coherent buffers, and reuses each once every process has let go of it.

    They cost no descriptor, and are shared as any buffer is. Whoever opens one could see the pool's
    other buffers.
    """

    def __init__(
        self,
        *,
        device: Device = "auto",
        max_bytes: int = 0,
        arrays: Arrays = None,
        transports: Transports = None,
        allow_mapped: bool = False,
    ) -> None:
        self.context = context_for("host" if arrays == "numpy" and device == "auto" else device)
        self._arrays = arrays
        self._max_bytes = max_bytes
        self._handle = _native.pool_create(
            self.context._handle, max_bytes, _ALLOW_MAPPED * allow_mapped, transport_set(transports)
        )

    def buffer(
        self,
        shape: Shape,
        dtype: Any = "uint8",
        *,
        durable: bool = False,
        metadata: bytes = b"",
        timeout: float | None = 1.0,
    ) -> Buffer:
        """An array of zeros. At `max_bytes` this waits for room, then raises OutOfMemoryError."""
        array = blank(shape, dtype)
        made = Buffer.__new__(Buffer)
        made._configure(self.context, self._arrays)
        may_fit_later = 0 < array.nbytes <= self._max_bytes
        made._handle = _native.pool_buffer(
            self._handle,
            (array,),
            escape(metadata),
            _DURABLE_NAME * durable,
            timeout if may_fit_later else 0,
        )
        return made

    @property
    def info(self) -> PoolInfo:
        return PoolInfo(*_native.pool_info(self._handle))

    def close(self) -> None:
        """Its buffers stay valid."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Pool belongs to one process; pass its buffers' tickets instead")
