"""Streams dicts of arrays from one process to another. It needs no GPU."""

import asyncio
import multiprocessing as mp
import os

import cushare
import numpy as np


def write(name: str) -> None:
    with cushare.Writer(name) as writer:
        writer.wait_readers(2)
        for step in range(3):
            writer.send({"step": step, "image": np.full((480, 640), step, np.uint8)})


def read(name: str) -> None:
    with cushare.Reader(name, arrays="numpy") as reader:
        for batch in reader:
            print("step", batch["step"], "mean", batch["image"].mean())


async def read_in_a_task(name: str) -> None:
    with cushare.Reader(name, arrays="numpy") as reader:
        async for batch in reader:
            print("task: step", batch["step"])


if __name__ == "__main__":
    name = f"camera-{os.getpid()}"
    others = [mp.get_context("spawn").Process(target=job, args=(name,)) for job in (write, read)]
    for process in others:
        process.start()
    asyncio.run(read_in_a_task(name))
    for process in others:
        process.join()
