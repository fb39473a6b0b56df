"""Three processes train one CUDA model at once, and their parent sees the trained weights."""

import cushare.torch
import torch
import torch.multiprocessing as mp


def batch_loss(model: torch.nn.Module) -> torch.Tensor:
    inputs = torch.randn(256, 4, device="cuda")
    targets = inputs @ torch.tensor([[1.0], [2.0], [3.0], [4.0]], device="cuda")
    return torch.nn.functional.mse_loss(model(inputs), targets)


def train(model: torch.nn.Module) -> None:
    for _ in range(100):
        model.zero_grad()
        batch_loss(model).backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.05 * parameter.grad


if __name__ == "__main__":
    cushare.torch.install()
    mp.set_start_method("spawn")

    model = torch.nn.Linear(4, 1).cuda()
    workers = [mp.Process(target=train, args=(model,)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print("exit codes:", [worker.exitcode for worker in workers])
    print("weights:", [round(weight, 2) for weight in model.weight[0].tolist()])
