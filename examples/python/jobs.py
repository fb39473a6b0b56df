"""A worker fails one job and goes on, and the queue sends that job again."""

import contextlib
import multiprocessing as mp
import os

import cushare
import numpy as np


def work(job: cushare.Frame) -> None:
    if job.sequence == 2 and not job.redeliveries:
        raise OSError("a passing failure")
    print("done", job.value[0], flush=True)


def serve(name: str) -> None:
    with cushare.Reader(name, arrays="numpy") as jobs:
        for job in jobs.frames():
            with contextlib.suppress(OSError), job:
                work(job)


if __name__ == "__main__":
    name = f"jobs-{os.getpid()}"
    worker = mp.get_context("spawn").Process(target=serve, args=(name,))
    worker.start()
    with cushare.Writer(name, device="host", queue=True, redeliveries=1) as writer:
        for number in range(3):
            writer.send(np.full(4, number))
        writer.drain()
    worker.join()
