"""Shares a buffer by ticket, and then updates it. It needs no GPU."""

import multiprocessing as mp

import cushare
import numpy as np


def follow(ticket: str) -> None:
    with (
        cushare.Buffer.open_ticket(ticket, arrays="numpy") as buffer,
        buffer.read(min_version=2) as weights,
    ):
        print("version", buffer.info.version, weights["bias"].tolist())


if __name__ == "__main__":
    with cushare.Buffer.from_value({"bias": np.zeros(3)}, arrays="numpy") as buffer:
        follower = mp.get_context("spawn").Process(target=follow, args=(buffer.ticket(),))
        follower.start()
        with buffer.write() as weights:
            weights["bias"] += 0.5
        follower.join()
