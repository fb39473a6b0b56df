"""A pool of two gets a fresh CUDA tensor each round. Usage: pool_rounds.py [ROUNDS]"""

import sys

import cushare.torch
import torch
import torch.multiprocessing as mp


def element(matrix: torch.Tensor, index: int) -> float:
    return float(matrix[index, index])


def gpu_mib_in_use() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free) >> 20


if __name__ == "__main__":
    cushare.torch.install()
    mp.set_start_method("spawn")
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 2000

    with mp.Pool(2) as pool:
        for number in range(1, rounds + 1):
            matrix = torch.full((1000, 1000), float(number), device="cuda")
            answers = pool.starmap(element, [(matrix, 0), (matrix, 999)])
            assert answers == [number, number], answers
            del matrix
            if number % 250 == 0:
                print(f"round {number}: {gpu_mib_in_use()} MiB in use on the GPU", flush=True)
