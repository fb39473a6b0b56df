"""Copies of a cushare.Array: in memory of its own, and as bytes."""

import functools
from collections.abc import Iterable
from typing import Any

from cushare import _native
from cushare._context import HOST, Context, Stream, context_for, stream_handle
from cushare._native import Array

Piece = tuple[int, int, int]
"""A copy's destination, source and length."""


@functools.lru_cache(maxsize=1024)
def dense_strides(
    shape: tuple[int, ...], strides: tuple[int, ...], item_bytes: int
) -> tuple[int, ...] | None:
    """Strides in bytes as strides in elements, if those fill their bytes in some order of axes."""
    step = item_bytes
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size != 1 and stride != step:
            return None
        step *= size
    return tuple(abs(stride) // item_bytes for stride in strides) if step else None


def own_array(array: Array, context: Context, stream: Stream) -> Array:
    """A copy in the context's kind of memory. On a GPU it is queued on the stream."""
    if context._ordinal == HOST:
        return _native.duplicate(array, None, None, None)
    on = stream_handle(stream, context._ordinal)
    return _native.duplicate(array, context._private_pool, on, stream)


def view_of_bytes(array: Array) -> memoryview:
    """For a dense array on the host, of any type."""
    return memoryview(_native.wrap(array, array.address, HOST, "uint8", (array.nbytes,)))


def bytes_in(array: Array) -> bytes:
    return bytes(view_of_bytes(array.to_host()))


def array_from(data: bytes, dtype: str, shape: Iterable[int], device: int | str = "host") -> Array:
    source = _native.adopt(context_for("host")._handle, memoryview(data), 0)
    array = _native.wrap(source, source.address, HOST, dtype, tuple(shape))
    if array.nbytes != len(data):
        raise ValueError("an array's bytes do not fit its shape")
    # `data` may be freed on return, since CUDA reads pageable memory before it queues the copy.
    return own_array(array, context_for(device), None)


def reduce_array(array: Array) -> tuple[Any, ...]:
    return array_from, (bytes_in(array), array.dtype, array.shape, array.device)
