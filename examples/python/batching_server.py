"""Serves a model to clients that have no GPU, with one forward pass for all that are waiting."""

import contextlib
import multiprocessing as mp
import os

import cushare
import numpy as np


def serve(name: str) -> None:
    import torch

    with cushare.Server(name, arrays="torch") as server, torch.inference_mode():
        device = "cpu" if server.context.device == "host" else server.context.device
        model = torch.nn.Linear(784, 10, device=device)
        for batch in server.batches(32, max_wait=0.002):
            with contextlib.suppress(ValueError, RuntimeError), batch:
                batch.reply(model(batch.stack()))


def ask(name: str) -> tuple[int, ...]:
    with cushare.Client(name, timeout=60, arrays="numpy") as client:
        for _ in range(100):
            scores = client.call(np.ones(784, np.float32), timeout=10)
        return tuple(scores.shape)


if __name__ == "__main__":
    name, spawn = f"digits-{os.getpid()}", mp.get_context("spawn")
    spawn.Process(target=serve, args=(name,), daemon=True).start()
    with spawn.Pool(4) as clients:
        print(clients.map(ask, [name] * 4))
