"""A receiver is killed while it holds a 1 GiB tensor, and the memory comes back."""

import time
from typing import Any

import cushare.torch
import torch
import torch.multiprocessing as mp


def hold(pipe: Any) -> None:
    tensor = pipe.recv()
    pipe.send(int(tensor[-1]))
    time.sleep(600)


def report(moment: str) -> None:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    print(f"{moment}: {(total - free) >> 20} MiB in use on the GPU", flush=True)


if __name__ == "__main__":
    cushare.torch.install()
    mp.set_start_method("spawn")
    here, there = mp.Pipe()
    receiver = mp.Process(target=hold, args=(there,), daemon=True)
    receiver.start()
    torch.full((1,), 7, dtype=torch.uint8, device="cuda")
    report("before")

    tensor = torch.full((1 << 30,), 7, dtype=torch.uint8, device="cuda")
    here.send(tensor)
    print("the receiver sees", here.recv())
    del tensor
    time.sleep(1)
    report("held")

    receiver.kill()
    receiver.join()
    # A pool keeps empty memory for a second.
    time.sleep(3)
    report("after")
