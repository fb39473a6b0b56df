"""CuPy arrays that refuse a write if they are read-only, and expire with their loan."""

import importlib
from typing import Any

from cushare._errors import raise_read_only
from cushare._guards.expired import expired_class
from cushare._native import Loan

cupy = importlib.import_module("cupy")


def _check_writable(array: Any) -> None:
    if isinstance(array, BorrowedArray) and array._loan and array._loan.read_only:
        raise_read_only()


def _plain(value: Any) -> Any:
    return value.view(cupy.ndarray) if isinstance(value, BorrowedArray) else value


def _writing(name: str) -> Any:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        _check_writable(self)
        return getattr(_plain(self), name)(*args, **kwargs)

    return method


class BorrowedArray(cupy.ndarray):  # type: ignore[name-defined,misc]
    """Its views are guarded too. A copy that CuPy gives this class has no loan."""

    _loan: Loan | None = None

    def __array_finalize__(self, source: Any) -> None:
        loan = getattr(source, "_loan", None)
        if loan and self.data.mem is source.data.mem:
            _put_on_loan(self, loan)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        outputs = [*args[kernel.nin :], kwargs.get("out")]
        for output in outputs:
            _check_writable(output)
        result = kernel(*map(_plain, args), **{key: _plain(kwargs[key]) for key in kwargs})
        # So that `array += 1` leaves a guarded array in the variable.
        return outputs[0] if kernel.nout == 1 and isinstance(outputs[0], BorrowedArray) else result

    def copy(self, order: str = "C") -> Any:
        return _plain(self).copy(order)

    __setitem__ = _writing("__setitem__")
    fill = _writing("fill")
    partition = _writing("partition")
    put = _writing("put")
    set = _writing("set")
    sort = _writing("sort")


_Expired = expired_class(BorrowedArray, "cupy_override_elementwise_kernel")


def _expire(array: BorrowedArray) -> None:
    array.__class__ = _Expired


def _put_on_loan(array: BorrowedArray, loan: Loan) -> None:
    array._loan = loan
    if loan.expires:
        loan.at_end(_expire, array)


def guard(array: Any, loan: Loan) -> Any:
    if loan.expires or loan.read_only:
        array = array.view(BorrowedArray)
        _put_on_loan(array, loan)
    return array
