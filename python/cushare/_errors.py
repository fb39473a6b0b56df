"""One exception for each status of the C library."""

from typing import NoReturn

__all__ = [
    "CapturingError",
    "ClosedError",
    "CudaError",
    "DeniedError",
    "DeviceBusyError",
    "DeviceError",
    "EndOfStreamError",
    "Error",
    "EvictedError",
    "ForkedError",
    "IncompleteError",
    "InvalidArgumentError",
    "InvalidStateError",
    "LimitError",
    "NameInUseError",
    "NoDeviceError",
    "NoTransportError",
    "NotFoundError",
    "NotShareableError",
    "NotTakenError",
    "OutOfMemoryError",
    "PeerError",
    "PeerFaultError",
    "PeerLostError",
    "ProtocolError",
    "RejectedError",
    "SystemCallError",
    "TicketError",
    "TicketExpiredError",
    "TicketInvalidError",
    "TicketRevokedError",
    "TicketUsedError",
    "TimedOutError",
    "TooLargeError",
]

_BY_STATUS: dict[str, type["Error"]] = {}


class Error(Exception):
    """The base of cushare's exceptions. `status` is the C constant's name."""

    __module__ = "cushare"
    status = ""

    def __init_subclass__(cls, status: str = "") -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "cushare"
        if status:
            cls.status = f"CUSHARE_{status}"
            _BY_STATUS[cls.status] = cls


class TimedOutError(Error, TimeoutError, status="TIMEOUT"):
    """The time ran out. Nothing changed; call again."""


class EndOfStreamError(Error, EOFError, status="END"):
    """The writer closed, and nothing more will come."""


class ClosedError(Error, ValueError, status="CLOSED"):
    """The object has been closed, or the borrowed array given back."""


class InvalidArgumentError(Error, ValueError, status="INVALID_ARGUMENT"):
    """An argument or environment variable is wrong."""


class InvalidStateError(Error, RuntimeError, status="INVALID_STATE"):
    """The call does not apply to this object now."""


class NameInUseError(Error, status="NAME_IN_USE"):
    """A live process has this name."""


class NotFoundError(Error, LookupError, status="NOT_FOUND"):
    """Nobody serves this name, or a tool is missing."""


class TooLargeError(Error, ValueError, status="TOO_LARGE"):
    """A frame or its description is over the cap."""


class LimitError(Error, status="LIMIT"):
    """Too many readers, held frames, tickets or descriptors."""


class OutOfMemoryError(Error, MemoryError, status="OUT_OF_MEMORY"):
    """Host or device memory ran out."""


class NoTransportError(Error, status="NO_TRANSPORT"):
    """None of the allowed transports works here."""


class NotShareableError(Error, status="NOT_SHAREABLE"):
    """This kind of memory cannot be shared in the way asked."""


class ForkedError(Error, RuntimeError, status="FORKED"):
    """The object, or CUDA, belongs to the parent of a fork."""


class DeniedError(Error, PermissionError, status="DENIED"):
    """The peer is another user, and is not allowed."""


class SystemCallError(Error, OSError, status="SYSTEM"):
    """An operating system call failed."""


class PeerError(Error):
    """The base of the failures that the other process causes."""


class PeerLostError(PeerError, status="PEER_LOST"):
    """The peer died or left."""


class NotTakenError(PeerError, status="NOT_TAKEN"):
    """The server went without taking the request, which is safe to send again."""


class RejectedError(PeerError, status="REJECTED"):
    """The server answered the request with an error."""


class PeerFaultError(PeerError, status="PEER_FAULT"):
    """The peer lives, but its CUDA context has failed."""


class EvictedError(PeerError, status="EVICTED"):
    """The writer evicted this reader."""


class ProtocolError(PeerError, status="PROTOCOL"):
    """The peer sent nonsense, or speaks another version."""


class IncompleteError(PeerError, status="INCOMPLETE"):
    """A write of the buffer was cut short."""


class DeviceError(Error):
    """The base of the failures of the GPU and its driver."""


class NoDeviceError(DeviceError, status="NO_DEVICE"):
    """No working driver, or no such GPU."""


class DeviceBusyError(DeviceError, status="DEVICE_BUSY"):
    """The GPU's compute mode keeps this process out."""


class CapturingError(DeviceError, status="CAPTURING"):
    """The stream is being captured into a graph."""


class CudaError(DeviceError, status="CUDA"):
    """A driver call failed."""


class TicketError(Error):
    """The base of the reasons why a ticket does not open."""


class TicketInvalidError(TicketError, ValueError, status="TICKET_INVALID"):
    """The text is truncated, altered or no ticket at all."""


class TicketExpiredError(TicketError, status="TICKET_EXPIRED"):
    """The ticket's time to live has passed."""


class TicketUsedError(TicketError, status="TICKET_USED"):
    """The single-use ticket has been opened."""


class TicketRevokedError(TicketError, status="TICKET_REVOKED"):
    """The ticket was revoked."""


def raise_status(status: str, message: str) -> NoReturn:
    """Called by the extension."""
    raise _BY_STATUS.get(status, Error)(message)


def raise_read_only() -> NoReturn:
    raise InvalidStateError(
        "this array is borrowed, and others may be reading its memory; change a copy of it, "
        "or pass writable=True to the reader or to Buffer.open()"
    )


GIVEN_BACK = (
    "this memory was borrowed, and has been given back: its frame was published, its block has "
    "ended or its job has failed; copy the array before that, to keep it"
)


def raise_given_back() -> NoReturn:
    raise ClosedError(GIVEN_BACK)


def raise_closed(what: str) -> NoReturn:
    raise ClosedError(f"the {what} is closed")
