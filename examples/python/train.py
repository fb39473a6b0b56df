"""A training script whose only change from PyTorch's is the DataLoader's import."""

import torch
from cushare.torch import DataLoader
from torch import nn

Sample = tuple[torch.Tensor, int]


class Blotches(torch.utils.data.Dataset[Sample]):  # type: ignore[misc]
    """Noisy pictures, whose label is their brightest channel."""

    def __len__(self) -> int:
        return 2048

    def __getitem__(self, index: int) -> Sample:
        picture = torch.randn(3, 32, 32)
        picture[index % 3] += 1
        return picture, index % 3


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 3))
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=0.02)
    loader: DataLoader[Sample] = DataLoader(Blotches(), 64, shuffle=True, num_workers=2)
    for epoch in range(3):
        total = 0.0
        for pictures, labels in loader:
            loss = nn.functional.cross_entropy(model(pictures), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch} on {pictures.device}: loss {total / len(loader):.4f}")
