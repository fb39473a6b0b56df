"""Times a Python server on the host with 64 client processes, beside iceoryx2. It prints a report.

Each client has one 4 KiB request out. iceoryx2 has no wait of its own for a reply, so its clients
either poll and yield, or sleep on an event that the server sends. The baseline is the faster way
of those that serve every client: a server that starves most of them keeps its caches warm.
"""

import importlib.metadata
import json
import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import cushare
import numpy as np
from round_trips import BYTES, Payload, array_of, iceoryx_node
from rows import empty_report, make_row

CLIENTS = 64
TURNS = 5
STRETCH_S = 0.5
PATIENCE_S = 120

Answer = Callable[[], int | None]
"""Serves a request if there is one, and gives its client's number, which is its first byte."""
Call = Callable[[Any], int]
"""Sends an array, and gives the last byte of the reply."""


class Cushare:
    def server(self, name: str) -> Answer:
        server = cushare.Server(name, arrays="numpy", copy=False)

        def answer() -> int:
            request = server.receive(PATIENCE_S)
            array = request.value
            number = int(array[0])
            request.reply(array)
            return number

        return answer

    def client(self, name: str, number: int) -> Call:
        client = cushare.Client(name, PATIENCE_S, arrays="numpy", copy=False)
        if client.connection.transport != "host":
            raise RuntimeError(f"the transport is {client.connection.transport}, not host")
        return lambda array: int(client.call(array)[-1])


class Iceoryx:
    def __init__(self, has_events: bool) -> None:
        self.has_events = has_events

    def _open(self, name: str) -> tuple[Any, Callable[[int], Any]]:
        builder_of = iceoryx_node()
        builder = builder_of(name).request_response(Payload, Payload)
        requests = builder.max_clients(CLIENTS).max_nodes(CLIENTS + 1).open_or_create()
        return requests, lambda number: builder_of(f"{name}-{number}").event().open_or_create()

    def server(self, name: str) -> Answer:
        requests, events_of = self._open(name)
        server = requests.server_builder().create()
        numbers = range(CLIENTS if self.has_events else 0)
        notifiers = [events_of(number).notifier_builder().create() for number in numbers]

        def answer() -> int | None:
            if (request := server.receive()) is None:
                os.sched_yield()
                return None
            array = array_of(request)
            number = int(array[0])
            request.send_copy(Payload.from_buffer(array))
            request.delete()
            if notifiers:
                notifiers[number].notify()
            return number

        return answer

    def client(self, name: str, number: int) -> Call:
        requests, events_of = self._open(name)
        client = requests.client_builder().create()
        wait: Callable[[], object] = os.sched_yield
        if self.has_events:
            wait = events_of(number).listener_builder().create().blocking_wait

        def call(array: Any) -> int:
            pending = client.send_copy(Payload.from_buffer(array))
            while (response := pending.receive()) is None:
                wait()
            last = int(array_of(response)[-1])
            response.delete()
            pending.delete()
            return last

        return call


Library = Cushare | Iceoryx


def keep_calling(library: Library, name: str, number: int, opening: Any, start: Any) -> None:
    with opening:
        call = library.client(name, number)
    array = np.full(BYTES, number, np.uint8)
    start.wait(PATIENCE_S)
    while True:
        for step in range(256):
            array[-1] = step
            if call(array) != step:
                raise RuntimeError("a wrong reply came")


def rate_of(answer: Answer, seen: set[int]) -> float:
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < STRETCH_S:
        if (number := answer()) is not None:
            seen.add(number)
            count += 1
    return count / elapsed


def measure(library: Library) -> tuple[bool, float]:
    """Gives whether every client was served, and the requests a second."""
    name = f"bench-{os.getpid()}-{time.monotonic_ns()}"
    answer = library.server(name)
    processes = multiprocessing.get_context("forkserver")
    opening, start = processes.Lock(), processes.Barrier(CLIENTS + 1)
    clients = [
        processes.Process(target=keep_calling, args=(library, name, number, opening, start))
        for number in range(CLIENTS)
    ]
    try:
        for client in clients:
            client.start()
        start.wait(PATIENCE_S)
        rate_of(answer, set())
        seen: set[int] = set()
        rates = [rate_of(answer, seen) for _ in range(TURNS)]
        if not all(client.is_alive() for client in clients):
            raise RuntimeError("a client has failed")
    finally:
        for client in filter(multiprocessing.process.BaseProcess.is_alive, clients):
            client.kill()
            client.join()
    return len(seen) == CLIENTS, statistics.median(rates)


def main() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    served_all, ours = measure(Cushare())
    if not served_all:
        raise RuntimeError("a client was never served")
    (_, theirs), way = max(
        (measure(Iceoryx(has_events=False)), "polled"),
        (measure(Iceoryx(has_events=True)), "with events"),
    )
    peer = f"iceoryx2 {importlib.metadata.version('iceoryx2')}, {way}"
    name, figures = "python_64_clients", (ours, theirs)
    row = make_row(name, "host", BYTES, "requests/s", figures, peer, at_least=1)
    print(json.dumps(empty_report() | {"results": [row]}))


if __name__ == "__main__":
    main()
