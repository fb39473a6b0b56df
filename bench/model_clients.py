"""The clients of model_serving.py. As a program it runs cushare's, which import no PyTorch.

A job is a folder that has each client's input, the model's output for it, and a count of replies.
"""

import itertools
import multiprocessing
import multiprocessing.connection
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cushare
import numpy as np

PATIENCE = 60
CHECK_EVERY = 64


def write_job(job: Path, inputs: Any, outputs: Any) -> None:
    np.save(job / "inputs.npy", inputs)
    np.save(job / "outputs.npy", outputs)
    np.save(job / "counts.npy", np.zeros(len(inputs), np.int64))


def counts_of(job: Path) -> Any:
    return np.asarray(np.load(job / "counts.npy", "r+"))


def input_of(job: Path, number: int) -> Any:
    return np.array(np.load(job / "inputs.npy", "r")[number])


def keep_calling(call: Callable[[], Any], job: Path, number: int) -> None:
    outputs, counts = np.load(job / "outputs.npy"), counts_of(job)
    tolerance = 0.01 * abs(outputs[number]).max()
    for count in itertools.count():
        reply = call()
        if count % CHECK_EVERY == 0:
            errors = abs(outputs - np.asarray(reply)).max(axis=1)
            if not (errors.argmin() == number and errors[number] <= tolerance):
                raise RuntimeError(f"client {number} got a wrong reply")
        del reply
        counts[number] += 1


def cushare_client(name: str, transport: str, job: Path, number: int) -> None:
    value = input_of(job, number)
    client = cushare.Client(name, PATIENCE, device="host", arrays="numpy", copy=False)
    client.call(value)
    if client.connection.transport != transport:
        raise RuntimeError(f"a client is not on {transport}: {client.connection}")
    if "torch" in sys.modules:
        raise RuntimeError("a client has imported PyTorch")
    keep_calling(lambda: client.call(value), job, number)


def main(name: str, transport: str, job: Path) -> None:
    """Ends when its input does, or any client."""
    fork = multiprocessing.get_context("fork")
    clients = [
        fork.Process(target=cushare_client, args=(name, transport, job, number))
        for number in range(len(counts_of(job)))
    ]
    for client in clients:
        client.start()
    multiprocessing.connection.wait([sys.stdin.fileno(), *(each.sentinel for each in clients)])
    for client in clients:
        client.kill()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
