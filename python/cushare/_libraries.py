"""How an endpoint gives out each library's arrays: as the caller's own, or borrowed and guarded."""

import importlib
from typing import Any

from cushare import _native
from cushare._arrays import Arrays, converter
from cushare._context import HOST, Context, Stream, stream_handle
from cushare._guards.lease import Lease
from cushare._native import Array


def own_array(array: Array, context: Context, stream: Stream) -> Array:
    """A copy in the context's kind of memory. On a GPU it is queued on the stream."""
    if context._ordinal == HOST:
        return _native.duplicate(array, None, None, None)
    on = stream_handle(stream, context._ordinal)
    return _native.duplicate(array, context._private_pool, on, stream)


class Library:
    """Gives a cushare.Array, or what a function makes of one."""

    # Whether its guard sees every stream that uses a borrowed array.
    _sees_streams = False

    def __init__(self, arrays: Arrays, context: Context) -> None:
        self.convert = converter(arrays, context._ordinal)
        self._context = context
        self.ordinal = context._ordinal

    def stream_for(self, stream: Stream, copies: bool) -> tuple[int, object]:
        """The handle to receive on, and if the release can trust that stream, what keeps it."""
        if stream is None:
            return stream_handle(None, self.ordinal), copies or self._sees_streams
        return stream_handle(stream, self.ordinal), stream

    def own(self, stream: Stream, array: Array) -> Any:
        return self.convert(own_array(array, self._context, stream))

    def borrow(self, lease: Lease, array: Array) -> Any:
        return self.convert(array)

    def share(self, lease: Lease, array: Array) -> Any:
        """For a coherent buffer, which is borrowed for good."""
        return self.borrow(lease, array)


class _NumPy(Library):
    def __init__(self, arrays: Arrays, context: Context) -> None:
        super().__init__(arrays, context)
        self._guard = importlib.import_module("cushare._guards.numpy_guard").guard

    def own(self, stream: Stream, array: Array) -> Any:
        return self.convert(array).copy("K")

    def borrow(self, lease: Lease, array: Array) -> Any:
        return self._guard(self.convert(array), lease)


class _PyTorch(Library):
    _sees_streams = True

    def __init__(self, arrays: Arrays, context: Context) -> None:
        super().__init__(arrays, context)
        self._guard = importlib.import_module("cushare._guards.torch_guard").guard
        self._cuda = importlib.import_module("torch.cuda")

    def own(self, stream: Stream, array: Array) -> Any:
        if stream is not None:
            on, current = stream_handle(stream, self.ordinal), stream_handle(None, self.ordinal)
            if on != current:
                return self._own_beside(on, current, array)
        return self.convert(array).clone()

    def _own_beside(self, on: int, current: int, array: Array) -> Any:
        """A copy that is made on another stream, and can be used on the current one too."""
        cuda, ordinal = self._cuda, self.ordinal
        named = cuda.ExternalStream(on, ordinal) if on > 1 else cuda.default_stream(ordinal)
        with cuda.stream(named):
            tensor = self.convert(array).clone()
        self._context._handle.order(current, on)
        tensor.record_stream(cuda.current_stream(ordinal))
        return tensor

    def borrow(self, lease: Lease, array: Array) -> Any:
        return self._guard(self.convert(array), lease, self.ordinal)

    def share(self, lease: Lease, array: Array) -> Any:
        # multiprocessing would move a plain host tensor out of the buffer when it sent it.
        needs_guard = lease.read_only or self.ordinal == HOST
        return self.borrow(lease, array) if needs_guard else self.convert(array)


class _CuPy(Library):
    def __init__(self, arrays: Arrays, context: Context) -> None:
        super().__init__(arrays, context)
        self._guard = importlib.import_module("cushare._guards.cupy_guard").guard
        self._cuda = importlib.import_module("cupy.cuda")

    def stream_for(self, stream: Stream, copies: bool) -> tuple[int, object]:
        if stream is None and copies:
            stream = self._cuda.get_current_stream(self.ordinal)
        return super().stream_for(stream, copies)

    def own(self, stream: Stream, array: Array) -> Any:
        current = self._cuda.get_current_stream(self.ordinal).ptr
        if stream is not None and stream_handle(stream, self.ordinal) != current:
            # CuPy's pool would reuse the memory without waiting for that stream.
            return super().own(stream, array)
        with self._cuda.Device(self.ordinal):
            return self.convert(array).copy("K")

    def borrow(self, lease: Lease, array: Array) -> Any:
        return self._guard(self.convert(array), lease)


def _delete(array: Any) -> None:
    array.delete()


class _JAX(Library):
    def borrow(self, lease: Lease, array: Array) -> Any:
        converted = self.convert(array)
        if lease.expires:
            lease.at_end(_delete, converted)
        return converted


def library_for(arrays: Arrays, context: Context) -> Library:
    named = {"numpy": _NumPy, "torch": _PyTorch, "cupy": _CuPy, "jax": _JAX}
    return (named.get(arrays, Library) if isinstance(arrays, str) else Library)(arrays, context)
