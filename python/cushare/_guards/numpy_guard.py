"""NumPy arrays that expire with their loan. NumPy itself refuses a write to a read-only one."""

from typing import Any

import numpy

from cushare._guards.expired import expired_class
from cushare._native import Loan

# numpy.asarray() bypasses a subclass, so an expired array's contents are replaced with this text.
_NOTICE = numpy.array("cushare: this borrowed array has been given back").__reduce__()[2]


class BorrowedArray(numpy.ndarray):  # type: ignore[misc]
    """Its views are guarded too. A copy that NumPy gives this class has no loan."""

    _loan: Loan | None = None

    def __array_finalize__(self, source: Any) -> None:
        loan = getattr(source, "_loan", None)
        if loan and numpy.may_share_memory(self, source):
            _put_on_loan(self, loan)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: Any = None) -> Any:
        # Before NumPy 2 there is no `return_scalar`.
        is_scalar = (
            array.ndim == 0 and array is not self if return_scalar is None else return_scalar
        )
        return array[()] if is_scalar else array

    @property
    def flat(self) -> Any:
        # An iterator must not find its array replaced by the notice.
        return numpy.asarray(self).flat

    @flat.setter
    def flat(self, value: Any) -> None:
        numpy.asarray(self).flat = value

    def copy(self, order: Any = "C") -> Any:
        return numpy.array(self, order=order)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.copy("K").__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(numpy.asarray(self))


_Expired = expired_class(BorrowedArray)


def _expire(array: BorrowedArray) -> None:
    # The array keeps its loan, and so the mapping that an unguarded view of it may point into.
    array.__class__ = _Expired
    numpy.ndarray.__setstate__(array, _NOTICE)


def _put_on_loan(array: BorrowedArray, loan: Loan) -> None:
    array._loan = loan
    loan.at_end(_expire, array)


def guard(array: Any, loan: Loan) -> Any:
    array = array.view(BorrowedArray)
    _put_on_loan(array, loan)
    return array
