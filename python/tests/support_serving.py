"""Servers for the tests, on a thread or in a process."""

import contextlib
import threading

import cushare
from support import PATIENCE, program, started


@contextlib.contextmanager
def serving(name, handle, **options):
    """A server whose thread gives each request to `handle`."""

    def serve():
        with contextlib.suppress(cushare.ClosedError):
            for request in server:
                handle(request)

    server = cushare.Server(name, **{"device": "host"} | options)
    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield server
    finally:
        server.close()
        thread.join()


def client_of(name, **options):
    return cushare.Client(name, PATIENCE, **{"device": "host"} | options)


@contextlib.contextmanager
def pair(name, **options):
    with (
        cushare.Server(name, arrays="numpy") as server,
        client_of(name, arrays="numpy", **options) as client,
    ):
        yield server, client


@contextlib.contextmanager
def ready(source, *arguments):
    """A process that has printed its first line."""
    with started(*program(source), *arguments) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process
