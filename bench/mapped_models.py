"""Times shared models where nothing can be exported: mapped_models.py BUILD_DIR.

One process, whose exports fail with error 71, has each model twice: in device memory, and shared.
They take turns, and each figure is the median of its turns.
"""

import copy
import json
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import cushare.torch
import torch
import torchvision
from cushare.torch._staging.copies import area_of
from rows import Row, empty_report, make_row
from torch import nn

TURNS, STEPS = 5, 15
Step = Callable[[], torch.Tensor]


def inference(model: nn.Module, inputs: torch.Tensor) -> Step:
    model.eval()
    return torch.no_grad()(lambda: model(inputs))  # type: ignore[no-any-return]


def training(model: nn.Module, inputs: torch.Tensor) -> Step:
    optimizer = torch.optim.SGD(model.parameters(), 0.001)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        output = model(inputs)
        output.square().mean().backward()
        optimizer.step()
        return output.detach()

    return step


def milliseconds(step: Step) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / STEPS * 1000


def compare(
    name: str, job: Callable[..., Step], model: nn.Module, inputs: torch.Tensor, most: float | None
) -> Row:
    shared = cushare.torch.share(copy.deepcopy(model.cuda()))
    if not all(map(area_of, shared.parameters())):
        raise RuntimeError("the shared model is not in mapped memory")
    steps = job(shared, inputs), job(model, inputs)
    for seed in range(3):
        torch.testing.assert_close(*[torch.manual_seed(seed) and step() for step in steps])
    turns = [milliseconds(step) for step in steps * TURNS]
    figures = statistics.median(turns[::2]), statistics.median(turns[1::2])
    nbytes, baseline = sum(each.nbytes for each in model.parameters()), "the model in device memory"
    return make_row(f"shared_{name}", "mapped", nbytes, "ms", figures, baseline, at_most=most)


def encoder() -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True), 6)


def measure() -> list[Row]:
    warnings.simplefilter("ignore", cushare.torch.FallbackWarning)
    tokens = torch.randn(32, 128, 768, device="cuda")
    pictures = torch.randn(64, 3, 224, 224, device="cuda")
    layers = nn.Linear(256, 2048), nn.Linear(2048, 2048), nn.Linear(2048, 1)
    embedding = nn.Sequential(nn.Embedding(40_000, 256), *layers)
    return [
        compare("encoder", inference, encoder().half(), tokens.half(), 2),
        compare("resnet50", inference, torchvision.models.resnet50().half(), pictures.half(), 1.2),
        compare("mlp_training", training, embedding, torch.randperm(40_000)[:1024].cuda(), 2.5),
        compare("encoder_training", training, encoder(), tokens, 1.2),
    ]


def main() -> None:
    if sys.argv[1] != "--measure":
        tool = str(Path(sys.argv[1]) / "bin" / "cushare")
        failing = ["run", "--simulate", "error-71", "--mend", "none", "--"]
        os.execv(tool, [tool, *failing, sys.executable, __file__, "--measure"])
    print(json.dumps(empty_report() | {"results": measure()}))


if __name__ == "__main__":
    main()
