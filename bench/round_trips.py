"""Times a round trip on the host from Python, beside iceoryx2 and ZeroMQ. It prints a report.

Each side copies a 4 KiB NumPy array into its message, and gets the other's as an array. iceoryx2
and ZeroMQ are polled without sleeping, which is their fastest way.
"""

import contextlib
import ctypes
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import cushare
import numpy as np
from rows import empty_report, make_row

BYTES = 4096
TURNS = 9
TRIPS = 3000

Call = Callable[[Any], Any]


class Payload(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint8 * BYTES),)


def cushare_server(name: str) -> None:
    for request in cushare.Server(name, arrays="numpy", copy=False):
        request.reply(request.value)


def cushare_client(name: str) -> Call:
    return cushare.Client(name, 30, arrays="numpy", copy=False).call


def _iceoryx_service(name: str) -> Any:
    iox = importlib.import_module("iceoryx2")
    iox.set_log_level(iox.LogLevel.Error)
    node = iox.NodeBuilder.new().signal_handling_mode(iox.SignalHandlingMode.Disabled)
    builder = node.create(iox.ServiceType.Ipc).service_builder(iox.ServiceName.new(name))
    return builder.request_response(Payload, Payload).open_or_create()


def _array_of(message: Any) -> Any:
    return np.frombuffer(message.payload().contents, np.uint8)


def iceoryx2_server(name: str) -> None:
    server = _iceoryx_service(name).server_builder().create()
    while True:
        if (request := server.receive()) is not None:
            request.send_copy(Payload.from_buffer(_array_of(request)))
            request.delete()


def iceoryx2_client(name: str) -> Call:
    client = _iceoryx_service(name).client_builder().create()

    def call(array: Any) -> Any:
        while not (pending := client.send_copy(Payload.from_buffer(array))).is_connected:
            pending.delete()
        while (response := pending.receive()) is None:
            pass
        held[:] = [response]
        pending.delete()
        return _array_of(response)

    held: list[Any] = []
    return call


def _poll(zmq: Any, socket: Any) -> Any:
    while not socket.get(zmq.EVENTS) & zmq.POLLIN:
        os.sched_yield()
    return np.frombuffer(socket.recv(), np.uint8)


def pyzmq_server(name: str) -> None:
    zmq = importlib.import_module("zmq")
    socket = zmq.Context().socket(zmq.REP)
    socket.bind(f"ipc://@{name}")
    while True:
        socket.send(_poll(zmq, socket))


def pyzmq_client(name: str) -> Call:
    zmq = importlib.import_module("zmq")
    socket = zmq.Context().socket(zmq.REQ)
    socket.connect(f"ipc://@{name}")

    def call(array: Any) -> Any:
        socket.send(array)
        return _poll(zmq, socket)

    return call


def microseconds(library: str) -> float:
    name = f"bench-{os.getpid()}-{time.monotonic_ns()}"
    server = multiprocessing.get_context("spawn").Process(
        target=globals()[f"{library}_server"], args=(name,), daemon=True
    )
    server.start()
    try:
        call, array, times = globals()[f"{library}_client"](name), np.zeros(BYTES, np.uint8), []
        for _ in range(1 + TURNS):
            start = time.perf_counter()
            for step in range(TRIPS):
                array[-1] = step & 255
                if call(array)[-1] != step & 255:
                    raise RuntimeError("a wrong reply came")
            times.append((time.perf_counter() - start) / TRIPS * 1e6)
    finally:
        server.kill()
        server.join()
    return statistics.median(times[1:])


def main() -> None:
    report = empty_report()
    for library, title in (("iceoryx2", "iceoryx2"), ("pyzmq", "ZeroMQ, pyzmq")):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            peer = f"{title} {importlib.metadata.version(library)}"
            figures = microseconds("cushare"), microseconds(library)
            row = make_row("python_request", "host", BYTES, "us", figures, peer, at_most=1)
            report["results"].append(row)
            continue
        report["skipped"].append({"name": "python_request", "reason": f"it needs {library}"})
    print(json.dumps(report))


if __name__ == "__main__":
    main()
