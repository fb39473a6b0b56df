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


def _is_passing(error: BaseException) -> bool:
    """Whether a second try could succeed where one raised this."""
    is_interruption = not isinstance(error, Exception) or isinstance(error, TimeoutError)
    # PyTorch's OutOfMemoryError is no MemoryError.
    return is_interruption or "MemoryError" in type(error).__name__


class Receiver(Endpoint):
    def _open(
        self,
        name: str,
        role: int,
        timeout: float | None,
        *,
        device: Device,
        arrays: Arrays,
        copy: bool,
        read_only: bool,
        writable: bool,
        stream: Stream,
        transports: Transports,
        latest: bool = False,
        max_held: int = 0,
        follow: bool = False,
    ) -> None:
        Endpoint.__init__(self, device, arrays)
        self.name = name
        self._copies = copy
        self._stream = stream
        self._gives_jax_arrays = arrays == "jax"
        self._handle = _native.reader_open(
            self.context._handle,
            name,
            role,
            latest,
            max_held or (_JAX_MAX_HELD if self._gives_jax_arrays else 0),
            transport_set(transports),
            follow,
            bool(read_only),
            bool(writable),
            timeout,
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
        """Gives what `take` makes of the loans. If it is interrupted, the next call has them."""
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
            _native.put_back(handle, loans, not loans or _is_passing(error))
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
