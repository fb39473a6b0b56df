"""A trainer publishes its weights, and a server runs on them with no copy of its own."""

import cushare.torch
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_model() -> torch.nn.Sequential:
    return torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU())


def serve(name: str) -> None:
    with torch.device("meta"):
        model = make_model()
    weights = cushare.torch.attach(model, name)
    with weights.current(min_version=2) as version:
        print("version", version, "bias", model[0].bias.tolist())


if __name__ == "__main__":
    model = make_model().to(DEVICE)
    with cushare.torch.publish(model, "policy") as publisher:
        server = torch.multiprocessing.get_context("spawn").Process(target=serve, args=("policy",))
        server.start()
        torch.nn.init.constant_(model[0].bias, 0.5)
        publisher.update()
        server.join()
