"""Names that `typing` has only from Python 3.11."""

import sys

if sys.version_info >= (3, 11):
    from typing import Self, Unpack
else:
    from typing import Any as Self
    from typing import Optional as Unpack

__all__ = ["Self", "Unpack"]
