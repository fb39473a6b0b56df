"""A batch of requests: gathering their values into one, and answering them from one."""

import functools
from typing import Any

from cushare import _native
from cushare._array_copies import dense_strides
from cushare._arrays import blank
from cushare._context import HOST, Stream, stream_handle
from cushare._errors import InvalidArgumentError
from cushare._native import Array
from cushare._request import Request
from cushare._structure import Contents, contents_of, outline_in, pack, rebuild

_Form = tuple[str, tuple[int, ...], tuple[int, ...]]
"""An array's type, shape and strides."""


@functools.lru_cache(maxsize=256)
def _item_bytes(dtype: str) -> int:
    return blank(1, dtype).nbytes


def _forms(arrays: tuple[Array, ...]) -> list[_Form]:
    return [(array.dtype, array.shape, array.strides) for array in arrays]


def _summary(contents: Contents) -> str:
    arrays, names, _ = contents
    labels = [f"{name}: " for name in names] or [""] * len(arrays)
    return ", ".join(f"{n}{a.dtype}{list(a.shape)}" for n, a in zip(labels, arrays, strict=True))


def _stacked_blank(row: Array, count: int) -> Array:
    """Each row keeps the order of its axes, so that one copy fills it."""
    item_bytes = _item_bytes(row.dtype)
    strides = dense_strides(row.shape, row.strides, item_bytes)
    if not row.nbytes:
        return blank((count, *row.shape), row.dtype)
    if strides is None:
        raise InvalidArgumentError("the requests' arrays have gaps; stack each one's value instead")
    shape, strides = (count, *row.shape), (row.nbytes // item_bytes, *strides)
    return _native.wrap(None, 0, HOST, row.dtype, shape, strides)


def _rows(array: Array, count: int, device: int) -> list[Array]:
    shape, dtype = array.shape, array.dtype
    if not shape or shape[0] < count:
        raise InvalidArgumentError(
            f"an array of shape {shape} has no row for each of {count} requests"
        )
    address, step, item_bytes = array.address, array.nbytes // shape[0], _item_bytes(dtype)
    form = dtype, shape[1:], tuple(stride // item_bytes for stride in array.strides[1:])
    on = HOST if array.device == "host" else device
    return [_native.wrap(array, address + row * step, on, *form) for row in range(count)]


class Batch(list[Request]):
    """A list of requests, which can be gathered and answered together."""

    def _check_alike(self, contents: list[Contents]) -> None:
        first = contents[0]
        forms, outline = _forms(first[0]), outline_in(first[2])
        if not forms:
            raise InvalidArgumentError("the requests hold no arrays; use each one's value instead")
        for index, (arrays, names, metadata) in enumerate(contents):
            if _forms(arrays) != forms or names != first[1] or outline_in(metadata) != outline:
                raise InvalidArgumentError(
                    f"request {index} of the batch, from process {self[index].peer_pid}, has "
                    f"{_summary(contents[index]) or 'no array'}, and the first has "
                    f"{_summary(first)}; their types, shapes, layouts and other items must be the "
                    "same, so reject it or stack it apart"
                )

    def _address_in(self, out: Any, arrays: tuple[Array, ...], on: int) -> int:
        context = self[0]._context
        # An array with gaps is adopted as a copy, and two copies have different addresses.
        given, again = pack(out, b"", context, on)[0], pack(out, b"", context, on)[0]
        if len(arrays) == len(given) == 1 and given[0].address == again[0].address:
            target, row = given[0], arrays[0]
            is_alike = (target.dtype, target.shape[1:]) == (row.dtype, row.shape) and all(
                ours == theirs or size == 1
                for ours, theirs, size in zip(target.strides[1:], row.strides, row.shape)  # noqa: B905
            )
            is_usable = target.device == context.device and not target.read_only
            if is_alike and is_usable and target.shape and target.shape[0] >= len(self):
                return target.address
        raise InvalidArgumentError(
            f"`out` must be one writable array on the server's device, with no gaps and at least "
            f"{len(self)} rows, each of the type, shape and layout of a request, which has "
            f"{_summary((arrays, (), b''))}"
        )

    def stack(self, out: Any = None) -> Any:
        """The requests' values as one, with a new first axis on each array: one copy for each.

        `out` is an array to fill in place of a new one, such as a graph's input. The result is
        then its first rows. The requests must be alike, or this raises and changes nothing.
        """
        if not self:
            raise InvalidArgumentError("the batch is empty")
        library, context, stream = self[0]._library, self[0]._context, self[0]._stream
        loans = [request._loan() for request in self]
        contents = [contents_of(loan) for loan in loans]
        self._check_alike(contents)
        arrays, names, metadata = contents[0]
        on = library.stream_to_fill(stream)
        if out is None:
            blanks = [_stacked_blank(array, len(self)) for array in arrays]
            made = [context._handle.relaxed(library.allocate, each, stream) for each in blanks]
        else:
            made = [(out, self._address_in(out, arrays, on))]
        pieces = [
            (address + row * array.nbytes, array.address, array.nbytes)
            for row, each in enumerate(contents)
            for array, (_, address) in zip(each[0], made, strict=True)
        ]
        for loan in loans if library.ordinal != HOST else ():
            loan.use_on(on)
        _native.copy(context._handle, pieces, on, False)
        if stream is not None and (named := stream_handle(stream, library.ordinal)) != on:
            context._handle.order(named, on)
        if out is not None:
            return out if isinstance(out, Array) else out[: len(self)]
        # An empty array has no address of its own, so arrays are told apart as objects.
        stacked = {id(array): each for array, (each, _) in zip(arrays, made, strict=True)}

        def convert(array: Array) -> Any:
            each = stacked[id(array)]
            return library.convert(each) if isinstance(each, Array) else each

        return rebuild((arrays, names, metadata), convert, library.convert)

    def reply(self, values: Any, *, metadata: bytes = b"", stream: Stream = None) -> None:
        """Answers each request with its item of a list; or else with its row of each array in
        `values`, which may have more rows than there are requests."""
        if isinstance(values, list):
            if len(values) != len(self):
                raise InvalidArgumentError(f"{len(values)} replies for {len(self)} requests")
            for request, value in zip(self, values, strict=True):
                request.reply(value, metadata=metadata, stream=stream)
            return
        if not self:
            return
        context = self[0]._context
        on = stream_handle(self[0]._stream if stream is None else stream, context._ordinal)
        arrays, labels, stable = pack(values, metadata, context, on)
        rows = [_rows(array, len(self), context._ordinal) for array in arrays]
        for index, request in enumerate(self):
            own = tuple(of_array[index] for of_array in rows)
            _native.answer(request._loan(), own, labels, on, False, None)
            request._held = None
        if not stable:
            context._handle.synchronize(on)
