"""How an endpoint gives out each library's arrays: as the caller's own, or borrowed and guarded."""

import functools
import importlib
from typing import Any

from cushare._array_copies import own_array
from cushare._arrays import Arrays, converter
from cushare._context import HOST, Context, Stream, stream_handle
from cushare._native import Array, Loan
from cushare._structure import unpack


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
        if self.ordinal == HOST:
            return 0, True
        if stream is None:
            return stream_handle(None, self.ordinal), copies or self._sees_streams
        return stream_handle(stream, self.ordinal), stream

    def own(self, array: Array, stream: Stream = None) -> Any:
        return self.convert(own_array(array, self._context, stream))

    def borrow(self, array: Array) -> Any:
        return self.convert(array)

    def value_of(self, loan: Loan, stream: Stream, copies: bool) -> Any:
        if not copies:
            return unpack(loan, self.borrow, self.convert)
        own = self.own if stream is None else functools.partial(self.own, stream=stream)
        return unpack(loan, own, self.convert)

    def share(self, array: Array) -> Any:
        """For a coherent buffer, which is borrowed for good."""
        return self.borrow(array)


class _NumPy(Library):
    def __init__(self, arrays: Arrays, context: Context) -> None:
        super().__init__(arrays, context)
        self._guard = importlib.import_module("cushare._guards.numpy_guard").guard

    def own(self, array: Array, stream: Stream = None) -> Any:
        return self.convert(array).copy("K")

    def borrow(self, array: Array) -> Any:
        converted = self.convert(array)
        return self._guard(converted, array._loan) if array._loan.expires else converted


class _PyTorch(Library):
    _sees_streams = True

    def __init__(self, arrays: Arrays, context: Context) -> None:
        super().__init__(arrays, context)
        self._guard = importlib.import_module("cushare._guards.torch_guard").guard
        self._cuda = importlib.import_module("torch.cuda")

    def own(self, array: Array, stream: Stream = None) -> Any:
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

    def borrow(self, array: Array) -> Any:
        return self._guard(self.convert(array), array._loan)

    def share(self, array: Array) -> Any:
        # multiprocessing would move a plain host tensor out of the buffer when it sent it.
        needs_guard = array.read_only or self.ordinal == HOST
        return self.borrow(array) if needs_guard else self.convert(array)


class _CuPy(Library):
    def __init__(self, arrays: Arrays, context: Context) -> None:
        super().__init__(arrays, context)
        self._guard = importlib.import_module("cushare._guards.cupy_guard").guard
        self._cuda = importlib.import_module("cupy.cuda")

    def stream_for(self, stream: Stream, copies: bool) -> tuple[int, object]:
        if stream is None and copies:
            stream = self._cuda.get_current_stream(self.ordinal)
        return super().stream_for(stream, copies)

    def own(self, array: Array, stream: Stream = None) -> Any:
        current = self._cuda.get_current_stream(self.ordinal).ptr
        if stream is not None and stream_handle(stream, self.ordinal) != current:
            # CuPy's pool would reuse the memory without waiting for that stream.
            return super().own(array, stream)
        with self._cuda.Device(self.ordinal):
            return self.convert(array).copy("K")

    def borrow(self, array: Array) -> Any:
        return self._guard(self.convert(array), array._loan)


def _delete(array: Any) -> None:
    array.delete()


class _JAX(Library):
    def borrow(self, array: Array) -> Any:
        converted = self.convert(array)
        if array._loan.expires:
            array._loan.at_end(_delete, converted)
        return converted


def library_for(arrays: Arrays, context: Context) -> Library:
    named = {"numpy": _NumPy, "torch": _PyTorch, "cupy": _CuPy, "jax": _JAX}
    return (named.get(arrays, Library) if isinstance(arrays, str) else Library)(arrays, context)
