"""Times a round trip on the host from Python, beside iceoryx2 and ZeroMQ. It prints a report.

Each side copies a 4 KiB NumPy array into its message, and gets the other's as an array; or it sends
a list of numbers, which ZeroMQ pickles. iceoryx2 and ZeroMQ are polled without sleeping, which is
their fastest way.
"""

import contextlib
import ctypes
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import pickle
import random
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
LIST_LENGTH = 2048

Call = Callable[[Any], Any]


class Payload(ctypes.Structure):
    _fields_ = (("data", ctypes.c_uint8 * BYTES),)


def cushare_server(name: str) -> None:
    for request in cushare.Server(name, arrays="numpy", copy=False):
        request.reply(request.value)


def cushare_client(name: str) -> Call:
    client = cushare.Client(name, 30, arrays="numpy", copy=False)
    if client.connection.transport != "host":
        raise RuntimeError(f"the transport is {client.connection.transport}, not host")
    return client.call


def iceoryx_node() -> Callable[[str], Any]:
    """Makes a node, and gives a function from a service's name to its builder."""
    iox = importlib.import_module("iceoryx2")
    iox.set_log_level(iox.LogLevel.Error)
    builder = iox.NodeBuilder.new().signal_handling_mode(iox.SignalHandlingMode.Disabled)
    node = builder.create(iox.ServiceType.Ipc)
    return lambda name: node.service_builder(iox.ServiceName.new(name))


def _iceoryx_service(name: str) -> Any:
    return iceoryx_node()(name).request_response(Payload, Payload).open_or_create()


def array_of(message: Any) -> Any:
    return np.frombuffer(message.payload().contents, np.uint8)


def iceoryx2_server(name: str) -> None:
    server = _iceoryx_service(name).server_builder().create()
    while True:
        if (request := server.receive()) is not None:
            request.send_copy(Payload.from_buffer(array_of(request)))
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
        return array_of(response)

    held: list[Any] = []
    return call


def _poll(zmq: Any, socket: Any) -> Any:
    while not socket.get(zmq.EVENTS) & zmq.POLLIN:
        os.sched_yield()
    return socket.recv()


def _as_array(data: bytes) -> Any:
    return np.frombuffer(data, np.uint8)


def _as_it_is(array: Any) -> Any:
    return array


def pyzmq_server(name: str, pack: Call = _as_it_is, unpack: Call = _as_array) -> None:
    zmq = importlib.import_module("zmq")
    socket = zmq.Context().socket(zmq.REP)
    socket.bind(f"ipc://@{name}")
    while True:
        socket.send(pack(unpack(_poll(zmq, socket))))


def pyzmq_client(name: str, pack: Call = _as_it_is, unpack: Call = _as_array) -> Call:
    zmq = importlib.import_module("zmq")
    socket = zmq.Context().socket(zmq.REQ)
    socket.connect(f"ipc://@{name}")

    def call(value: Any) -> Any:
        socket.send(pack(value))
        return unpack(_poll(zmq, socket))

    return call


def pickled_server(name: str) -> None:
    pyzmq_server(name, pickle.dumps, pickle.loads)


def pickled_client(name: str) -> Call:
    return pyzmq_client(name, pickle.dumps, pickle.loads)


def microseconds(library: str, value: Any) -> float:
    name = f"bench-{os.getpid()}-{time.monotonic_ns()}"
    server = multiprocessing.get_context("spawn").Process(
        target=globals()[f"{library}_server"], args=(name,), daemon=True
    )
    server.start()
    try:
        call, times, kind = globals()[f"{library}_client"](name), [], type(value[-1])
        for _ in range(1 + TURNS):
            start = time.perf_counter()
            for step in range(TRIPS):
                value[-1] = last = kind(step & 255)
                if call(value)[-1] != last:
                    raise RuntimeError("a wrong reply came")
            times.append((time.perf_counter() - start) / TRIPS * 1e6)
    finally:
        server.kill()
        server.join()
    return statistics.median(times[1:])


def main() -> None:
    report = empty_report()
    array = np.zeros(BYTES, np.uint8)
    tokens = random.choices(range(128_000), k=LIST_LENGTH)
    floats = [random.random() for _ in range(LIST_LENGTH)]
    for name, value, library, package, title in (
        ("python_request", array, "iceoryx2", "iceoryx2", "iceoryx2"),
        ("python_request", array, "pyzmq", "pyzmq", "ZeroMQ, pyzmq"),
        ("python_integers", tokens, "pickled", "pyzmq", "pickle and ZeroMQ, pyzmq"),
        ("python_floats", floats, "pickled", "pyzmq", "pickle and ZeroMQ, pyzmq"),
    ):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            peer = f"{title} {importlib.metadata.version(package)}"
            figures = microseconds("cushare", value), microseconds(library, value)
            nbytes = np.asarray(value).nbytes
            report["results"].append(make_row(name, "host", nbytes, "us", figures, peer, at_most=1))
            continue
        report["skipped"].append({"name": name, "reason": f"it needs {package}"})
    print(json.dumps(report))


if __name__ == "__main__":
    main()
