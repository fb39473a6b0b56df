"""What readers and servers share."""

from collections.abc import Callable
from typing import Any

from cushare import _native
from cushare._arrays import Arrays, await_jax
from cushare._context import Device, Stream, Transports, transport_set
from cushare._endpoint import Connection, Endpoint
from cushare._errors import LimitError
from cushare._native import Loan

# JAX runs ahead of the GPU, and keeps each step's input until that step is done.
_JAX_MAX_HELD = 4

# A reader's roles, as in reader.c.
OPENS, OPENS_IN_BACKGROUND, OWNS_NAME, SERVES_REQUESTS = range(4)


def _is_transient(error: BaseException) -> bool:
    """Whether a receive that raised this could succeed if it were tried again."""
    is_interruption = not isinstance(error, Exception) or isinstance(error, TimeoutError)
    # PyTorch's OutOfMemoryError is no MemoryError.
    return is_interruption or "MemoryError" in type(error).__name__


class Receiver(Endpoint):
    """Takes the options that a Reader and a Server share. A subclass sets these first."""

    _role: int
    _open_timeout: float | None = None
    _is_latest = False
    _max_held = 0
    _follows = False

    def __init__(
        self,
        name: str,
        *,
        device: Device = "auto",
        arrays: Arrays = None,
        copy: bool = True,
        read_only: bool = False,
        writable: bool = False,
        stream: Stream = None,
        transports: Transports = None,
    ) -> None:
        super().__init__(device, arrays)
        self.name = name
        self._copies = copy
        self._stream = stream
        self._gives_jax_arrays = arrays == "jax"
        self._handle = _native.reader_open(
            self.context._handle,
            name,
            self._role,
            self._is_latest,
            self._max_held or (_JAX_MAX_HELD if self._gives_jax_arrays else 0),
            transport_set(transports),
            self._follows,
            bool(read_only),
            bool(writable),
            self._open_timeout,
        )

    def _receive(
        self,
        most: int,
        timeout: float | None,
        stream: Stream,
        copies: bool,
        take: Callable[[list[Loan], Stream], Any],
        releases: bool = False,
    ) -> Any:
        """Receives up to `most` frames, and gives what `take` makes of their loans.

        With `releases`, `take` copies the one frame, which is then released. If `take` is
        interrupted or runs out of memory, the next call gets the same frames.
        """
        on, handle = self._library.stream_for(stream, copies), self._handle
        loans: list[Loan] = []
        try:
            try:
                _native.receive(handle, most, on, timeout, loans)
            except LimitError:
                if copies or not self._gives_jax_arrays:
                    raise
                self._await_jax(timeout)
                _native.receive(handle, most, on, timeout, loans)
            taken = handle.relaxed(take, loans, stream) if releases else take(loans, stream)
        except BaseException as error:
            _native.put_back(handle, loans, not loans or _is_transient(error))
            raise
        if releases:
            loans[0].is_copied = True
        return taken

    def _await_jax(self, timeout: float | None) -> None:
        held = self.connection.held
        await_jax(lambda: self.connection.held < held, timeout)

    @property
    def connection(self) -> Connection:
        """With many peers, the one that the last receive was about."""
        return Connection(**self._handle.connection())
