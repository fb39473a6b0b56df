"""Servers."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cushare import _native
from cushare._batch import Batch
from cushare._context import Stream
from cushare._endpoint import Deadline
from cushare._errors import ClosedError, Error
from cushare._native import Loan
from cushare._receiver import SERVES_REQUESTS, Receiver
from cushare._request import Request


class Server(Receiver):
    """Takes the name, and the requests of any number of clients. Its options are a Reader's.

    With `shared` it is one of the name's replicas, and can still answer what it took after it has
    closed. `replace` first closes whatever has the name in this process. Iterating ends when it is
    closed, which any thread or signal handler may do.
    """

    _role = SERVES_REQUESTS

    def __init__(
        self, name: str, *, shared: bool = False, replace: bool = False, **options: Any
    ) -> None:
        self._is_shared, self._replaces = bool(shared), replace
        super().__init__(name, **options)

    def receive(self, timeout: float | None = None) -> Request:
        request: Request = self._receive(1, timeout, self._stream, self._copies, self._request)
        return request

    def receive_batch(
        self, most: int, timeout: float | None = None, *, max_wait: float = 0
    ) -> Batch:
        """Waits for one request, and adds those that are ready or come within `max_wait`."""
        if max_wait:
            Deadline(max_wait)  # A bad one must raise before any request is taken.
        batch: Batch = self._receive(
            most, timeout, self._stream, self._copies, self._batch, False, max_wait
        )
        return batch

    def _request(self, loans: list[Loan], stream: Stream) -> Request:
        return Request(loans[0], self)

    def _batch(self, loans: list[Loan], stream: Stream) -> Batch:
        return Batch([Request(loan, self) for loan in loans])

    async def receive_async(self, timeout: float | None = None) -> Request:
        return await self._when_ready(lambda: self.receive(0), timeout)

    async def receive_batch_async(
        self, most: int, timeout: float | None = None, *, max_wait: float = 0
    ) -> Batch:
        Deadline(max_wait)
        batch = await self._when_ready(lambda: self.receive_batch(most, 0), timeout)
        deadline = Deadline(max_wait)
        try:
            with contextlib.suppress(Error):
                while len(batch) < most and (left := deadline.left()) != 0:
                    batch.extend(
                        await self._when_ready(
                            lambda: self.receive_batch(most - len(batch), 0), left
                        )
                    )
        except BaseException:
            _native.put_back(self._handle, [request._loan() for request in batch], True)
            raise
        return batch

    def batches(self, most: int, max_wait: float = 0) -> Iterator[Batch]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive_batch(most, max_wait=max_wait)

    def __iter__(self) -> Iterator[Request]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive()

    async def __aiter__(self) -> AsyncIterator[Request]:
        with contextlib.suppress(ClosedError):
            while True:
                yield await self.receive_async()
