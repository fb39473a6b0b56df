"""How an endpoint gives out each library's arrays: as the caller's own, or borrowed and guarded."""

import functools
import importlib
from typing import Any

from cushare import _native
from cushare._array_copies import Piece, dense_strides, own_array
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

    def stream_to_fill(self, stream: Stream) -> int:
        """The stream on which what allocate() gives can be written."""
        return self.stream_for(stream, True)[0]

    def allocate(self, blank: Array, stream: Stream) -> tuple[Any, int]:
        """With its address. A cushare.Array is to be converted once it is filled."""
        made = own_array(blank, self._context, stream)
        return made, made.address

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


class _Batch:
    """Copies out of one loan, into arrays that a GPU's library allocates.

    The library's own copy would be one call for each array, and would wait for a turn on the GPU.
    """

    def __init__(self, library: "_PyTorch | _CuPy", loan: Loan, stream: int) -> None:
        self._library, self._loan, self._stream = library, loan, stream
        self._pieces: list[Piece] = []
        self._made: list[Any] = []
        """The value may leave one out, whose memory must not be reused before its copy."""

    def own(self, array: Array) -> Any:
        """The array has its bytes once queue() has run."""
        made, address = self._library.empty_like(array)
        if not address:
            return self._library.clone(array)
        self._pieces.append((address, array.address, array.nbytes))
        self._made.append(made)
        return made

    def queue(self) -> None:
        if self._pieces:
            self._loan.use_on(self._stream)
            _native.copy(self._library._context._handle, self._pieces, self._stream, False)

    def value(self) -> Any:
        value = unpack(self._loan, self.own, self._library.convert)
        self.queue()
        return value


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
        self._torch = importlib.import_module("torch")
        self._device = "cpu" if self.ordinal == HOST else self.ordinal
        self._call_eagerly = importlib.import_module("cushare._guards.dynamo").call_eagerly

    def empty_like(self, array: Array) -> tuple[Any, int]:
        """With its address, which is 0 if one copy of the bytes could not fill it."""
        shape, dtype = array.shape, getattr(self._torch, array.dtype, None)
        if not isinstance(dtype, self._torch.dtype):
            return None, 0
        if (strides := dense_strides(shape, array.strides, dtype.itemsize)) is None:
            return None, 0
        made = self._torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
        return made, made.data_ptr()

    def clone(self, array: Array) -> Any:
        return self.convert(array).clone()

    def stream_to_fill(self, stream: Stream) -> int:
        return stream_handle(None, self.ordinal)

    def allocate(self, blank: Array, stream: Stream) -> tuple[Any, int]:
        made, address = self.empty_like(blank)
        return super().allocate(blank, None) if made is None else (made, address)

    def value_of(self, loan: Loan, stream: Stream, copies: bool) -> Any:
        if not copies or self.ordinal == HOST:
            return super().value_of(loan, stream, copies)
        current = stream_handle(None, self.ordinal)
        on = current if stream is None else stream_handle(stream, self.ordinal)
        # A compiled caller must not get an empty tensor as the output of a graph.
        if on == current:
            return self._call_eagerly(_Batch(self, loan, on).value)
        return self._call_eagerly(super().value_of, loan, stream, copies)

    def own(self, array: Array, stream: Stream = None) -> Any:
        if self.ordinal == HOST:
            return self.clone(array)
        # The copy is made on the other stream, and can be used on the current one too.
        cuda, ordinal = self._torch.cuda, self.ordinal
        on, current = stream_handle(stream, ordinal), stream_handle(None, ordinal)
        named = cuda.ExternalStream(on, ordinal) if on > 1 else cuda.default_stream(ordinal)
        with cuda.stream(named):
            batch = _Batch(self, array._loan, on)
            tensor = batch.own(array)
            batch.queue()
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
        self._cupy = importlib.import_module("cupy")
        self._cuda = self._cupy.cuda

    def stream_for(self, stream: Stream, copies: bool) -> tuple[int, object]:
        if stream is None and copies:
            stream = self._cuda.get_current_stream(self.ordinal)
        return super().stream_for(stream, copies)

    def empty_like(self, array: Array) -> tuple[Any, int]:
        """With its address, which is 0 if one copy of the bytes could not fill it."""
        source = self.convert(array)
        if not source.flags.c_contiguous:
            return None, 0
        made = self._cupy.empty_like(source)
        return made, made.data.ptr

    def clone(self, array: Array) -> Any:
        return self.convert(array).copy("K")

    def allocate(self, blank: Array, stream: Stream) -> tuple[Any, int]:
        return super().allocate(blank, self.stream_for(stream, True)[1])

    def value_of(self, loan: Loan, stream: Stream, copies: bool) -> Any:
        current = self._cuda.get_current_stream(self.ordinal).ptr
        # On another stream, CuPy's pool would reuse the memory without waiting for the copy.
        if not copies or (stream is not None and stream_handle(stream, self.ordinal) != current):
            return super().value_of(loan, stream, copies)
        with self._cuda.Device(self.ordinal):
            return _Batch(self, loan, current).value()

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
