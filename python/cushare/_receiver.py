"""What readers and servers share."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from cushare import _native
from cushare._arrays import Arrays, await_jax
from cushare._context import Device, Stream, Transports, transport_set
from cushare._endpoint import Connection, Deadline, Endpoint
from cushare._errors import Error, LimitError, PeerLostError
from cushare._names import take_name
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
    _is_shared = False
    _writers = 0
    _replaces = False
    _on_lost: Callable[[PeerLostError], object] | None = None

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
        open_reader = functools.partial(
            _native.reader_open,
            self.context._handle,
            name,
            self._role,
            self._is_latest,
            self._max_held or (_JAX_MAX_HELD if self._gives_jax_arrays else 0),
            transport_set(transports),
            self._follows,
            bool(read_only),
            bool(writable),
            self._is_shared,
            self._writers,
            self._open_timeout,
        )
        owns_name = self._role >= OWNS_NAME
        self._handle = (
            take_name(self, name, self._replaces, open_reader) if owns_name else open_reader()
        )

    def _receive(
        self,
        most: int,
        timeout: float | None,
        stream: Stream,
        copies: bool,
        take: Callable[[list[Loan], Stream], Any],
        releases: bool = False,
        max_wait: float = 0,
    ) -> Any:
        """Receives up to `most` frames, and gives what `take` makes of their loans.

        With `releases`, `take` copies the one frame, which is then released. If `take` is
        interrupted or runs out of memory, the next call gets the same frames. After the first frame
        it waits up to `max_wait` for the rest.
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
            except PeerLostError as error:
                if self._on_lost is None:
                    raise
                self._receive_past(error, most, on, timeout, loans)
            if max_wait:
                self._fill(most, on, Deadline(max_wait), loans)
            taken = handle.relaxed(take, loans, stream) if releases else take(loans, stream)
        except BaseException as error:
            _native.put_back(handle, loans, not loans or _is_transient(error))
            raise
        if releases:
            loans[0].is_copied = True
        return taken

    def _receive_past(
        self,
        loss: PeerLostError,
        most: int,
        on: tuple[int, object],
        timeout: float | None,
        loans: list[Loan],
    ) -> None:
        while self._on_lost and not loans:
            self._on_lost(loss)
            try:
                _native.receive(self._handle, most, on, timeout, loans)
            except PeerLostError as error:
                loss = error

    def _fill(
        self, most: int, on: tuple[int, object], deadline: Deadline, loans: list[Loan]
    ) -> None:
        # What has been taken must reach the caller, so the next receive reports any error.
        with contextlib.suppress(Error):
            while len(loans) < most and (left := deadline.left()) != 0:
                _native.receive(self._handle, most - len(loans), on, left, loans)

    def _await_jax(self, timeout: float | None) -> None:
        held = self.connection.held
        await_jax(lambda: self.connection.held < held, timeout)

    @property
    def connection(self) -> Connection:
        """With many peers, the one that the last receive was about."""
        return Connection(**self._handle.connection())
