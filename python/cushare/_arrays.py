"""Converts other libraries' arrays to cushare.Array, which is called adopting them, and back."""

import contextlib
import functools
import importlib
import operator
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from cushare import _native
from cushare._context import HOST, Context, stream_handle
from cushare._errors import InvalidArgumentError, TimedOutError
from cushare._native import Array

Convert: TypeAlias = Callable[[Array], Any]
Arrays: TypeAlias = Literal["torch", "numpy", "cupy", "jax"] | Convert | None
"""The library whose arrays an endpoint gives out, or a function of a cushare.Array."""
Shape: TypeAlias = int | Iterable[int]

# An adopter gives an Array without gaps that is ready on the stream. It also says whether the
# source's library leaves the memory alone until that stream's work is done; if not, senders wait.
Adopter: TypeAlias = Callable[[Any, Context, int], tuple[Array, bool]]

_DLPACK_CPU = 1
_LEGACY_STREAM = 1
# JAX frees a step's inputs on a thread of its own, a moment after the result is ready.
_JAX_SETTLES_SECONDS = 0.5
# A library that lacks this type gets its bytes.
_FLOAT4_PAIRS = "float4_e2m1fn_x2"
_MASKED = "cannot send a masked array; send its data and its mask"


def without_gaps(torch: Any, tensor: Any) -> Any:
    """Like contiguous(), but keeps a channels-last layout, on which a model's speed depends."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    channels_last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(plain.ndim)
    if channels_last and plain.is_contiguous(memory_format=channels_last):
        return plain
    return plain.contiguous()


def _adopt_torch(tensor: Any, context: Context, stream: int) -> tuple[Array, bool]:
    torch = sys.modules["torch"]
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise TypeError("cannot send a sparse or nested tensor; send its dense parts")
    if tensor.is_quantized or tensor.is_meta:
        raise TypeError("cannot send a quantised or meta tensor; send plain tensors of its data")
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        tensor = context._handle.relaxed(without_gaps, torch, tensor)
    array = _native.adopt(context._handle, torch._C._to_dlpack(tensor), stream, True)
    if not tensor.is_cuda:
        return array, False
    current = torch._C._cuda_getCurrentRawStream(context._ordinal)
    if current != stream:
        context._handle.order(stream, current)
    return array, current == stream


def _adopt_borrowed(tensor: Any, context: Context, stream: int) -> tuple[Array, bool]:
    return _adopt_torch(tensor._unguarded(), context, stream)


def _refuse_wrapper(tensor: Any, context: Context, stream: int) -> tuple[Array, bool]:
    raise TypeError(
        f"cannot send a {type(tensor).__name__}, which wraps other tensors and has no memory of "
        "its own; send the plain tensors inside it"
    )


def _adopt_buffer(source: Any, context: Context, stream: int) -> tuple[Array, bool]:
    return _native.adopt(context._handle, source, stream), False


def _adopt_numpy(source: Any, context: Context, stream: int) -> tuple[Array, bool]:
    if hasattr(source, "mask"):
        raise TypeError(_MASKED)
    dtype = source.dtype
    if dtype.kind in "biufc" and dtype.isbuiltin != 2:
        native = source if dtype.isnative else source.astype(dtype.newbyteorder("="))
        return _adopt_buffer(native, context, stream)
    if dtype.name.startswith(("bfloat16", "float8_")):
        array, _ = _adopt_buffer(source.view(f"u{dtype.itemsize}"), context, stream)
        return array.view(dtype.name), False
    raise TypeError(f"cannot share elements of type {dtype}; use a number type or bool")


def _adopt_dlpack(source: Any, context: Context, stream: int) -> tuple[Array, bool]:
    on_cpu = source.__dlpack_device__()[0] == _DLPACK_CPU
    consumer = None if on_cpu else stream or _LEGACY_STREAM
    try:
        capsule = source.__dlpack__(stream=consumer, max_version=(1, 1))
    except TypeError:
        capsule = source.__dlpack__(stream=consumer)
    return _native.adopt(context._handle, capsule, stream), False


def _adopt_cupy(source: Any, context: Context, stream: int) -> tuple[Array, bool]:
    if not source.flags.c_contiguous:
        source = context._handle.relaxed(source.copy)
    return _adopt_dlpack(source, context, stream)


def _adopt_cuda_interface(source: Any, context: Context, stream: int) -> tuple[Array, bool]:
    interface = source.__cuda_array_interface__
    if context._ordinal == HOST:
        raise ValueError("the array is on a GPU and this end is not; make it with device=0")
    if interface.get("mask") is not None:
        raise TypeError(_MASKED)
    typestr, shape = interface["typestr"], tuple(interface["shape"])
    facts = (source, interface["data"][0] or 0, context._ordinal, typestr, shape)
    array = _native.wrap(*facts)
    if strides := interface.get("strides"):
        item_bytes = int(typestr[2:])
        if any(stride % item_bytes for stride in strides):
            raise ValueError("the array's strides are not whole elements; make it contiguous")
        array = _native.wrap(*facts, tuple(stride // item_bytes for stride in strides))
    if interface.get("stream") is not None:
        context._handle.order(stream, stream_handle(interface["stream"], context._ordinal))
    return _native.adopt(context._handle, array._capsule(None), stream), False


def _adopt_other(source: Any, context: Context, stream: int) -> tuple[Array, bool]:
    if hasattr(source, "__dlpack__"):
        return _adopt_dlpack(source, context, stream)
    if hasattr(source, "__cuda_array_interface__"):
        return _adopt_cuda_interface(source, context, stream)
    with contextlib.suppress(TypeError):
        source = memoryview(source)
    if not isinstance(source, memoryview):
        raise TypeError(
            f"cannot send a {type(source).__name__}; send an array, or a mapping, list, tuple or "
            "dataclass of arrays, numbers, strings and bytes"
        )
    return _adopt_buffer(source, context, stream)


@functools.lru_cache(maxsize=256)
def adopter_for(kind: Any) -> Adopter:
    torch = sys.modules.get("torch")
    if torch and issubclass(kind, torch.Tensor):
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return _refuse_wrapper
        return _adopt_borrowed if hasattr(kind, "_unguarded") else _adopt_torch
    for module, name, adopter in (
        ("numpy", "ndarray", _adopt_numpy),
        ("numpy", "datetime64", _adopt_numpy),
        ("numpy", "timedelta64", _adopt_numpy),
        ("cupy", "ndarray", _adopt_cupy),
    ):
        if module in sys.modules and issubclass(kind, getattr(sys.modules[module], name)):
            return adopter
    return _adopt_other


def _to_numpy(numpy: Any, array: Array) -> Any:
    try:
        return numpy.asarray(array)
    except BufferError:
        if array.dtype == _FLOAT4_PAIRS:
            return numpy.asarray(array.view("uint8"))
        if not array.dtype.startswith(("bfloat16", "float8_")):
            raise
    dtype = getattr(importlib.import_module("ml_dtypes"), array.dtype)
    return numpy.asarray(array.view(f"uint{8 * numpy.dtype(dtype).itemsize}")).view(dtype)


def _torch_converter(torch: Any, ordinal: int) -> Convert:
    # torch.from_dlpack() does the same, several times more slowly.
    from_capsule = torch._C._from_dlpack

    def convert(array: Array) -> Any:
        try:
            return from_capsule(array._capsule(stream_handle(None, ordinal)))
        except RuntimeError:
            # Older releases of PyTorch have float8 types, but cannot take them through DLPack.
            if array.dtype == _FLOAT4_PAIRS:
                return convert(array.view("uint8")).view(getattr(torch, array.dtype, torch.uint8))
            if not (array.dtype.startswith("float8_") and hasattr(torch, array.dtype)):
                raise
            return convert(array.view("uint8")).view(getattr(torch, array.dtype))

    return convert


def await_jax(has_let_go: Callable[[], bool], timeout: float | None) -> None:
    """Waits while JAX's queued work may be what holds a frame."""
    jax = sys.modules["jax"]
    began = busy_at = time.monotonic()
    while not has_let_go():
        now = time.monotonic()
        if not all(array.is_deleted() or array.is_ready() for array in jax.live_arrays()):
            busy_at = now
            if timeout is not None and now - began > timeout:
                raise TimedOutError("JAX's queued work still holds the reader's frames")
        elif now - busy_at > _JAX_SETTLES_SECONDS:
            return
        time.sleep(0.0002)


def unconverted(array: Array) -> Array:
    return array


def converter(arrays: Arrays, ordinal: int) -> Convert:
    if arrays is None:
        return unconverted
    if arrays == ("cupy" if ordinal == HOST else "numpy"):
        where = "the host" if ordinal == HOST else "a GPU"
        raise InvalidArgumentError(
            f"{arrays} has no arrays on {where}; change `device` or `arrays`"
        )
    if callable(arrays):
        return arrays
    if arrays == "torch":
        return _torch_converter(importlib.import_module("torch"), ordinal)
    if arrays == "numpy":
        return functools.partial(_to_numpy, importlib.import_module("numpy"))
    if arrays == "cupy":
        cupy, numpy = importlib.import_module("cupy"), importlib.import_module("numpy")
        return lambda array: (
            _to_numpy(numpy, array) if array.device == "host" else cupy.from_dlpack(array)
        )
    if arrays == "jax":
        convert: Convert = importlib.import_module("jax.numpy").from_dlpack
        return convert
    raise InvalidArgumentError(
        f"arrays={arrays!r} is unknown; use 'torch', 'numpy', 'cupy', 'jax' or a function"
    )


@functools.lru_cache(maxsize=256, typed=True)
def dtype_name(dtype: Any) -> str:
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")


torch_dtype_name = functools.cache(dtype_name)
"""PyTorch's types can be hashed, unlike some things that a caller may give as a type."""


def blank(shape: Shape, dtype: Any) -> Array:
    """An Array with a shape and a type but no memory, to describe a frame or buffer to be made."""
    sizes = tuple(shape) if isinstance(shape, Iterable) else (operator.index(shape),)
    return _native.wrap(None, 0, HOST, dtype_name(dtype), sizes)
