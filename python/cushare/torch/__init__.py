"""For PyTorch: install() for multiprocessing, a DataLoader, and shared model weights."""

from cushare.torch._attach import Weights, attach
from cushare.torch._hooks import install
from cushare.torch._loader import DataLoader
from cushare.torch._move import pool, share
from cushare.torch._pretrained import from_pretrained
from cushare.torch._publish import Publisher, publish
from cushare.torch._trial import FallbackWarning
from cushare.torch._weights import MismatchError

__all__ = [
    "DataLoader",
    "FallbackWarning",
    "MismatchError",
    "Publisher",
    "Weights",
    "attach",
    "from_pretrained",
    "install",
    "pool",
    "publish",
    "share",
]
