"""A worker puts a CUDA tensor on a queue and exits. Its parent reads the tensor afterwards."""

from typing import Any

import cushare.torch
import torch
import torch.multiprocessing as mp


def work(queue: Any) -> None:
    queue.put(torch.tensor([1.0, 2.0, 3.0]).cuda())


def fetch_through(queue: Any) -> torch.Tensor:
    worker = mp.Process(target=work, args=(queue,))
    worker.start()
    worker.join()
    return queue.get(timeout=10)


if __name__ == "__main__":
    cushare.torch.install()
    mp.set_start_method("spawn")

    tensor = fetch_through(mp.Queue())
    print("Queue:", tensor.tolist(), tensor.device)
    with mp.Manager() as manager:
        tensor = fetch_through(manager.Queue())
    print("Manager:", tensor.tolist(), tensor.device)
