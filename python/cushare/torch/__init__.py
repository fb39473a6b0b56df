"""For PyTorch: install() for multiprocessing, and publish() and attach() for a model's weights."""

from cushare.torch._attach import Weights, attach
from cushare.torch._hooks import install
from cushare.torch._move import pool, share
from cushare.torch._publish import Publisher, publish
from cushare.torch._trial import FallbackWarning
from cushare.torch._weights import MismatchError

__all__ = [
    "FallbackWarning",
    "MismatchError",
    "Publisher",
    "Weights",
    "attach",
    "install",
    "pool",
    "publish",
    "share",
]
