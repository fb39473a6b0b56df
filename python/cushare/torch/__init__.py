"""Makes CUDA tensors cross processes through cushare. See install()."""

from cushare.torch._hooks import install
from cushare.torch._move import pool, share
from cushare.torch._trial import FallbackWarning

__all__ = ["FallbackWarning", "install", "pool", "share"]
