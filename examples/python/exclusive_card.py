"""A second process reads frames from a GPU, even one that admits a single process."""

import multiprocessing as mp
import os

import cushare
import numpy as np


def read(name: str) -> None:
    try:
        reader = cushare.Reader(name, device=0)
    except cushare.DeviceBusyError as error:
        print("the GPU is taken:", error)
        reader = cushare.Reader(name, device="host")
    with reader:
        for array in reader:
            print("received", np.asarray(array.to_host()).tolist())
        print("transport:", reader.connection.transport)


if __name__ == "__main__":
    name = f"exclusive-card-{os.getpid()}"
    with cushare.Writer(name, device=0) as writer:
        second = mp.get_context("spawn").Process(target=read, args=(name,))
        second.start()
        writer.wait_readers(1, timeout=60)
        writer.send(np.arange(4))
    second.join()
