"""DataLoader workers, forked after CUDA has started, feed the GPU through channels.

Each worker writes on the host, and the parent receives on the GPU.
"""

import os
from typing import Any

import cushare
import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

writer: cushare.Writer


def open_channel(worker: int) -> None:
    global writer
    name = f"batches-{os.getppid()}-{worker}"
    try:
        cushare.Context(device=0)
    except cushare.ForkedError as error:
        print(f"worker {worker} cannot have the GPU: {error}", flush=True)
    writer = cushare.Writer(name, device="host")
    writer.wait_readers(1)


def send_batch(samples: list[Any]) -> str:
    writer.send(default_collate(samples))
    return writer.name


if __name__ == "__main__":
    torch.zeros(1).cuda()
    dataset = TensorDataset(torch.ones(256, 3, 32, 32), torch.arange(256))
    loader = DataLoader(
        dataset,
        batch_size=16,
        num_workers=2,
        multiprocessing_context="fork",
        worker_init_fn=open_channel,
        collate_fn=send_batch,
    )
    channels = iter(loader)
    names = [f"batches-{os.getpid()}-{worker}" for worker in range(2)]
    readers = {name: cushare.Reader(name, timeout=60, arrays="torch") for name in names}

    seen = []
    for name in channels:
        images, labels = readers[name].receive()
        seen += labels.tolist()
    print(f"{len(seen)} samples on {images.device}, in order: {seen == list(range(256))}")
