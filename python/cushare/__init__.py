"""Hands GPU memory between processes: zero-copy where CUDA allows, staged where it does not.

Importing this does not initialise CUDA. For torch.multiprocessing, see cushare.torch.
"""

import copyreg

from cushare._array_copies import reduce_array
from cushare._batch import Batch
from cushare._buffer import (
    Buffer,
    BufferInfo,
    TicketInfo,
    remove_buffer,
    revoke_ticket,
    ticket_info,
)
from cushare._call import Call, StreamedCall
from cushare._client import Client
from cushare._context import Context, list_names, probe
from cushare._endpoint import Connection, wait_any
from cushare._errors import *  # noqa: F403
from cushare._errors import __all__ as _error_names
from cushare._fork import watch_forks
from cushare._frame import Frame, LostFrame, WritableFrame
from cushare._image import Color, Image, Plane
from cushare._native import VERSION, Array
from cushare._outline import OnHost
from cushare._pool import Pool, PoolInfo
from cushare._queue import Queue
from cushare._reader import Reader
from cushare._request import Request
from cushare._server import Server
from cushare._structure import Spec
from cushare._writer import Writer, WriterInfo

copyreg.pickle(Array, reduce_array)
watch_forks()

__version__ = VERSION
__all__ = [
    "Array",
    "Batch",
    "Buffer",
    "BufferInfo",
    "Call",
    "Client",
    "Color",
    "Connection",
    "Context",
    "Frame",
    "Image",
    "LostFrame",
    "OnHost",
    "Plane",
    "Pool",
    "PoolInfo",
    "Queue",
    "Reader",
    "Request",
    "Server",
    "Spec",
    "StreamedCall",
    "TicketInfo",
    "WritableFrame",
    "Writer",
    "WriterInfo",
    "list_names",
    "probe",
    "remove_buffer",
    "revoke_ticket",
    "ticket_info",
    "wait_any",
]
__all__ += _error_names
