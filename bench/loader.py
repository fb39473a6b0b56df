"""Times cushare.torch.DataLoader beside PyTorch's. It prints a report.

Both run the same dataset in as many workers, in order, and end with the batch on the same device.
PyTorch's pins its batches, and uploads each on a second stream while the model runs.
"""

import io
import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import cushare.torch
import torch
import torchvision
from PIL import Image
from rows import Row, empty_report, make_row

WORKERS, BATCH = 8, 128
STRETCHES, SECONDS = 3, 0.5
STOCK = f"PyTorch {torch.__version__.rsplit('.', 1)[0]}'s DataLoader"
Model = Callable[[torch.Tensor], object]


class Decoded(torch.utils.data.Dataset[Any]):  # type: ignore[misc]
    """As from a file that is mapped into memory."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, count: int = 10**8) -> None:
        self.samples, self.count = torch.ones(256, *shape, dtype=dtype), count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.samples[index % 256], index


class Jpegs(Decoded):
    def __init__(self) -> None:
        super().__init__((3, 224, 224), torch.float32)
        self.file = io.BytesIO()
        Image.effect_noise((500, 375), 30).convert("RGB").save(self.file, "JPEG", quality=90)
        steps = torchvision.transforms
        self.transform = steps.Compose([steps.RandomResizedCrop(224), steps.ToTensor()])

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(io.BytesIO(self.file.getvalue()))), index


def uploaded(loader: Iterable[Any]) -> Iterator[Any]:
    side = torch.cuda.Stream()
    for batch in loader:
        with torch.cuda.stream(side):
            tensors = [each.cuda(non_blocking=True) for each in batch]
        torch.cuda.current_stream().wait_stream(side)
        for each in tensors:
            each.record_stream(torch.cuda.current_stream())
        yield tensors


def stock_batches(dataset: Decoded, device: str) -> Iterator[Any]:
    on_gpu = device == "cuda"
    loader = torch.utils.data.DataLoader(dataset, BATCH, num_workers=WORKERS, pin_memory=on_gpu)
    return uploaded(loader) if on_gpu else iter(loader)


def our_batches(dataset: Decoded, device: str) -> Any:
    return iter(cushare.torch.DataLoader(dataset, BATCH, num_workers=WORKERS, device=device))


def transport_of(batches: Any) -> str:
    slots = [slot for each in batches._workers.all for slot in each.slots._opened.values()]
    [transport] = {slot.handle.connection()["transport"] for slot in slots}
    return str(transport)


def rate(step: Callable[[], object]) -> float:
    """Samples a second. A stretch takes as many batches from each worker, and at least two."""
    rates = []
    for _ in range(1 + STRETCHES):
        torch.cuda.synchronize()
        count, start = 0, time.perf_counter()
        while count % (2 * WORKERS) or time.perf_counter() - start < SECONDS:
            step()
            count += 1
        torch.cuda.synchronize()
        rates.append(count * BATCH / (time.perf_counter() - start))
    return statistics.median(rates[1:])


def fed_rate(batches: Iterator[Any], model: Model) -> float:
    for number in range(3 * WORKERS):
        if next(batches)[1].tolist() != list(range(number * BATCH, (number + 1) * BATCH)):
            raise RuntimeError("a batch came out of order")
    return rate(lambda: model(next(batches)[0]))


def compare(name: str, dataset: Decoded, model: Model, device: str, least: float) -> Row:
    batches = our_batches(dataset, device)
    ours, transport = fed_rate(batches, model), transport_of(batches)
    if transport != ("mapped" if device == "cuda" else "host"):
        raise RuntimeError(f"{name} used {transport}")
    del batches
    figures = ours, fed_rate(stock_batches(dataset, device), model)
    nbytes = BATCH * dataset.samples[0].nbytes
    return make_row(
        f"loader_{name}", transport, nbytes, "samples/s", figures, STOCK, at_least=least
    )


def feed(name: str, dataset: Decoded, model: Model) -> list[Row]:
    at_hand = dataset.samples[:BATCH].cuda()
    own = rate(lambda: model(at_hand))
    row = compare(name, dataset, model, "cuda", 1)
    facts = row["name"], row["transport"], row["bytes"], row["unit"], (row["value"], own)
    return [make_row(*facts, "the model with its batch at hand", at_least=0.97), row]


def model_rows(name: str, floats: Decoded, pixels: Decoded) -> list[Row]:
    last = torch.channels_last
    net = getattr(torchvision.models, name)().to("cuda", torch.half, memory_format=last).eval()
    return [
        *feed(f"{name}_float32", floats, lambda x: net(x.to(torch.half, memory_format=last))),
        *feed(f"{name}_uint8", pixels, lambda x: net(x.permute(0, 3, 1, 2).half())),
    ]


def short_epoch() -> Row:
    """Starting and ending the workers is counted."""
    dataset = Decoded((3, 224, 224), torch.float32, 4 * WORKERS * BATCH)

    def epoch_rate(batches_of: Callable[[Decoded, str], Iterator[Any]]) -> float:
        start = time.perf_counter()
        count = sum(len(batch[0]) for batch in batches_of(dataset, "cuda"))
        torch.cuda.synchronize()
        return count / (time.perf_counter() - start)

    ours, stock = zip(
        *((epoch_rate(our_batches), epoch_rate(stock_batches)) for _ in range(2)), strict=True
    )
    figures, nbytes = (ours[-1], stock[-1]), BATCH * dataset.samples[0].nbytes
    return make_row("loader_short_epoch", "mapped", nbytes, "samples/s", figures, STOCK, at_least=1)


@torch.no_grad()  # type: ignore[untyped-decorator]
def main() -> None:
    floats, pixels = Decoded((3, 224, 224), torch.float32), Decoded((224, 224, 3), torch.uint8)
    tokens = Decoded((512,), torch.int64)
    rows = [
        *model_rows("resnet50", floats, pixels),
        *model_rows("resnet18", floats, pixels),
        compare("alone_float32", floats, torch.sum, "cuda", 10),
        compare("alone_tokens", tokens, torch.sum, "cuda", 10),
        compare("jpeg", Jpegs(), torch.sum, "cuda", 1),
        compare("cpu_float32", floats, len, "cpu", 1),
        compare("cpu_tokens", tokens, len, "cpu", 1),
        short_epoch(),
    ]
    print(json.dumps(empty_report() | {"results": rows}))


if __name__ == "__main__":
    main()
