"""A batch of requests: gathering their values into one, and answering them from one.

In a value for a whole batch, an array has a row and a list has an item for each request. Dicts,
tuples and dataclasses only hold such parts.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from cushare import _native
from cushare._array_copies import Piece, dense_strides
from cushare._arrays import blank, unconverted
from cushare._context import HOST, Stream, stream_handle
from cushare._errors import InvalidArgumentError
from cushare._native import Array
from cushare._outline import is_lone_array
from cushare._request import Request
from cushare._structure import pack, unpack
from cushare._typing import Self


@functools.lru_cache(maxsize=256)
def _item_bytes(dtype: str) -> int:
    return blank(1, dtype).nbytes


def _items_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _with_items(like: Any, items: dict[Any, Any]) -> Any:
    if isinstance(like, Mapping):
        return items
    if isinstance(like, list | tuple):
        return getattr(like, "_make", tuple)(items.values())
    made = copy.copy(like)
    for name, item in items.items():
        object.__setattr__(made, name, item)
    return made


def _holds(value: Any, is_wanted: Callable[[Any], bool]) -> bool:
    return is_wanted(value) or any(_holds(v, is_wanted) for v in (_items_of(value) or {}).values())


def _is_array(value: Any) -> bool:
    return isinstance(value, Array)


def _varies(value: Any) -> bool:
    return isinstance(value, list) or is_lone_array(type(value))


def _form_of(value: Any) -> object:
    """What must be equal for values to be stacked."""
    if isinstance(value, Array):
        return value.dtype, value.shape, value.strides
    items = _items_of(value)
    return None if items is None else (isinstance(value, list | tuple), set(items))


def _summary(value: Any) -> str:
    if isinstance(value, Array):
        return f"{value.dtype}{list(value.shape)} with strides {list(value.strides)}"
    items = _items_of(value)
    return f"a {type(value).__name__}" + ("" if items is None else f" of items {list(items)[:20]}")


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


def _check_rows(shape: tuple[int, ...], count: int) -> None:
    if not shape or shape[0] < count:
        raise InvalidArgumentError(
            f"an array of shape {tuple(shape)} has no row for each of {count} requests"
        )


def _rows(array: Array, count: int) -> list[Array]:
    """For an array without gaps."""
    shape, dtype, device = array.shape, array.dtype, array.device
    _check_rows(shape, count)
    address, step, item_bytes = array.address, array.nbytes // shape[0], _item_bytes(dtype)
    form = dtype, shape[1:], tuple(stride // item_bytes for stride in array.strides[1:])
    on = device if isinstance(device, int) else HOST
    return [_native.wrap(array, address + row * step, on, *form) for row in range(count)]


def _split(value: Any, count: int) -> list[Any]:
    if isinstance(value, list):
        if len(value) != count:
            raise InvalidArgumentError(
                f"a list in a batch's reply has an item for each request, but one has "
                f"{len(value)} for {count}"
            )
        return value
    if isinstance(value, Array):
        return _rows(value.to_host(), count)
    if is_lone_array(type(value)):
        _check_rows(value.shape, count)
        return [value[row, ...] for row in range(count)]
    if isinstance(value, tuple) and value and not _holds(value, _varies):
        raise InvalidArgumentError(
            "a tuple with no array or list would go whole to every request; make it a list, with "
            "an item for each"
        )
    if not (items := _items_of(value)):
        return [value] * count
    columns = {key: _split(item, count) for key, item in items.items()}
    return [_with_items(value, {k: c[row] for k, c in columns.items()}) for row in range(count)]


class Batch(list[Request]):
    """A list of requests, which can be gathered and answered together.

    Its `with` block rejects those that are left unanswered, with the text of any exception.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.ExitStack() as stack:
            for request in self:
                stack.callback(request._leave, error)

    def _collate(self, values: list[Any], gather: Callable[[list[Array]], Any], at: str) -> Any:
        first = values[0]
        if not _is_array(first) and not any(_holds(value, _is_array) for value in values):
            return values
        form = _form_of(first)
        for index, value in enumerate(values):
            if _form_of(value) != form:
                raise InvalidArgumentError(
                    f"request {index} of the batch, from process {self[index].peer_pid}, has "
                    f"{_summary(value)} as its value{at}, and the first has {_summary(first)}; "
                    "reject it, or stack it apart"
                )
        if _is_array(first):
            return gather(values)
        items = [_items_of(value) or {} for value in values]
        return _with_items(
            first,
            {k: self._collate([i[k] for i in items], gather, f"{at}[{k!r}]") for k in items[0]},
        )

    def _address_in(self, out: Any, row: Any, on: int) -> int:
        context = self[0]._context
        # An array with gaps is adopted as a copy, and two copies have different addresses.
        given, again = pack(out, b"", context, on)[0], pack(out, b"", context, on)[0]
        if _is_array(row) and is_lone_array(type(out)) and given[0].address == again[0].address:
            target = given[0]
            is_alike = (target.dtype, target.shape[1:]) == (row.dtype, row.shape) and all(
                ours == theirs or size == 1
                for ours, theirs, size in zip(
                    target.strides[1:], row.strides, row.shape, strict=True
                )
            )
            is_usable = target.device == context.device and not target.read_only
            if is_alike and is_usable and target.shape and target.shape[0] >= len(self):
                return target.address
        raise InvalidArgumentError(
            f"`out` must be one writable array on the server's device, with no gaps and at least "
            f"{len(self)} rows, each like a request's value, which is {_summary(row)}"
        )

    def stack(self, out: Any = None) -> Any:
        """The values as they were sent, as one. Each array gets a first axis, by one copy for each
        request, and whatever holds no array becomes a list. Answered requests leave the batch.

        `out` is an array to fill in place of a new one, such as a graph's input. The result is
        then its first rows. Arrays that differ in type or shape raise.
        """
        self[:] = [request for request in self if request._held]
        if not self:
            raise InvalidArgumentError("the batch has no request that is unanswered")
        library, context, stream = self[0]._library, self[0]._context, self[0]._stream
        loans = [request._loan() for request in self]
        values = [unpack(loan, unconverted, library.convert) for loan in loans]
        on = library.stream_to_fill(stream)
        given = None if out is None else (out, self._address_in(out, values[0], on))

        def gather(rows: list[Array]) -> Any:
            made, address = given or context._handle.relaxed(
                library.allocate, _stacked_blank(rows[0], len(rows)), stream
            )
            step = rows[0].nbytes
            pieces: list[Piece] = [
                (address + index * step, row.address, step) for index, row in enumerate(rows)
            ]
            _native.copy(context._handle, pieces, on, False)
            if stream is not None and (named := stream_handle(stream, library.ordinal)) != on:
                context._handle.order(named, on)
            if given:
                return out if _is_array(out) else out[: len(rows)]
            return library.convert(made) if _is_array(made) else made

        for loan in loans if library.ordinal != HOST else ():
            loan.use_on(on)
        return self._collate(values, gather, "")

    def reply(self, values: Any, *, metadata: bytes = b"", stream: Stream = None) -> None:
        """Answers each request that is open with its row of each array in `values`, and its item
        of each list. Further rows are ignored, and other items go to all."""
        if not self:
            return
        is_plain = is_lone_array(type(values)) or (
            type(values) is dict and all(is_lone_array(type(v)) for v in values.values())
        )
        if not is_plain:
            for request, value in zip(self, _split(values, len(self)), strict=True):
                if request._held:
                    request.reply(value, metadata=metadata, stream=stream)
            return
        context = self[0]._context
        on = stream_handle(self[0]._stream if stream is None else stream, context._ordinal)
        arrays, labels, stable = pack(values, metadata, context, on)
        rows = [_rows(array, len(self)) for array in arrays]
        for index, request in enumerate(self):
            if request._held:
                own = tuple(of_array[index] for of_array in rows)
                _native.answer(request._held, own, labels, on, False, None)
                request._held = None
        if not stable:
            context._handle.synchronize(on)
