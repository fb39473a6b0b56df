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
        on = self._library.stream_for(stream, copies)
        try:
            return _native.receive(self._handle, most, on, timeout, releases, take, stream)
        except LimitError:
            if copies or not self._gives_jax_arrays:
                raise
        held = self.connection.held
        await_jax(lambda: self.connection.held < held, timeout)
        return _native.receive(self._handle, most, on, timeout, releases, take, stream)

    @property
    def connection(self) -> Connection:
        """With many peers, the one that the last receive was about."""
        return Connection(**self._handle.connection())
