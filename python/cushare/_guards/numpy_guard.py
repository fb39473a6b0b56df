"""NumPy arrays that expire with their lease. NumPy itself refuses a write to a read-only one."""

from typing import Any

import numpy

from cushare._guards.expired import expired_class
from cushare._guards.lease import Lease

# numpy.asarray() asks no subclass, so an expired array holds this in place of the shared bytes.
_NOTICE = numpy.array("cushare: this borrowed array has been given back").__reduce__()[2]


class BorrowedArray(numpy.ndarray):  # type: ignore[misc]
    """Its views are guarded too. A copy that NumPy gives this class has no lease."""

    _lease: Lease | None = None

    def __array_finalize__(self, source: Any) -> None:
        lease = getattr(source, "_lease", None)
        if lease and numpy.may_share_memory(self, source):
            _put_on_lease(self, lease)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: Any = None) -> Any:
        # Before NumPy 2 there is no `return_scalar`.
        is_scalar = (
            array.ndim == 0 and array is not self if return_scalar is None else return_scalar
        )
        return array[()] if is_scalar else array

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
    # The array keeps its lease, and so the mapping that an unguarded view of it may point into.
    array.__class__ = _Expired
    numpy.ndarray.__setstate__(array, _NOTICE)


def _put_on_lease(array: BorrowedArray, lease: Lease) -> None:
    array._lease = lease
    lease.at_end(_expire, array)


def guard(array: Any, lease: Lease) -> Any:
    if lease.expires:
        array = array.view(BorrowedArray)
        _put_on_lease(array, lease)
    return array
