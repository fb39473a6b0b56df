"""Times served models beside the model alone, PyTorch's queues and TorchRL. It prints a report.

Each client is a process on the host that has one request out, and counts and checks its replies.
A streamed part is timed beside a channel's frame. Without a GPU the models run on the CPU, with no
graph and no goal, and ResNet-50 sees a sample of the pixels.
"""

import argparse
import contextlib
import functools
import importlib
import importlib.util
import itertools
import json
import multiprocessing.forkserver
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cushare
import model_clients
import torch
from model_clients import PATIENCE, counts_of, input_of, keep_calling, write_job
from rows import Row, empty_report, make_row

BATCH, MAX_WAIT = 16, 0.005
ACTORS, OBSERVATION, HIDDEN, ACTIONS = 64, 64, 256, 8
# A policy's server waits up to POLICY_WAIT for this many requests. Each side takes its best.
LEAST_BATCHES, POLICY_WAIT = (1, 32, 64), 0.002
STRETCHES, SECONDS, TRIAL_SECONDS = 3, 0.4, 0.2
TURNS, ITEMS, FLOATS = 5, 2000, 1024
TOKEN = {"id": 1234, "text": " token"}
TORCHRL = "torchrl.modules.inference_server"
NEEDS = {
    "serve_resnet50": "torchvision",
    "serve_resnet50_queues": "torchvision",
    "serve_policy": "torchrl",
    "python_part": "torch",
}

Step = Callable[[], object]
forkserver = torch.multiprocessing.get_context("forkserver")
torch.set_num_threads(1)


@functools.cache
def has_gpu() -> bool:
    """Not a constant, as every client that imports this file would then start the driver."""
    return bool(torch.cuda.is_available())


def device() -> str:
    return "cuda:0" if has_gpu() else "cpu"


def goal(ratio: float) -> float | None:
    return ratio if has_gpu() else None


def synchronize() -> None:
    if has_gpu():
        torch.cuda.current_stream().synchronize()


def pinned_like(tensor: Any) -> Any:
    return torch.zeros(tensor.shape, dtype=tensor.dtype, pin_memory=has_gpu())


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Graph:
    """A model at a fixed batch, with an input for each client and its own output for that."""

    def __init__(self, model: Callable[[Any], Any], inputs: Any, batch: int) -> None:
        # The graph has only the addresses of the model's weights.
        self.model, self.inputs, self.batch = model, inputs, batch
        self.input = inputs[:batch].to(device(), copy=True)
        self.replay: Step
        if has_gpu():
            side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    model(self.input)
            torch.cuda.synchronize()
            with torch.cuda.graph(graph):
                self.output = model(self.input)
            self.replay = graph.replay
        else:
            self.output = model(self.input)
            self.replay = lambda: self.output.copy_(model(self.input))
        self.outputs = torch.cat([self._run(each) for each in inputs.split(batch)])

    def _run(self, inputs: Any) -> Any:
        self.input.copy_(inputs)
        self.replay()
        return self.output.to("cpu", torch.float32, copy=True)

    def own_rate(self) -> float:
        replays, rates = 200 if has_gpu() else 2, []
        for _ in range(1 + STRETCHES):
            start = time.perf_counter()
            for _ in range(replays):
                self.replay()
            synchronize()
            rates.append(replays * self.batch / (time.perf_counter() - start))
        return statistics.median(rates[1:])

    @contextlib.contextmanager
    def job(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            write_job(Path(folder), self.inputs.numpy(), self.outputs.numpy())
            yield Path(folder)


class Clients:
    """Gives the rate at which replies reach the clients, while it repeats a server's step."""

    def __init__(self, job: Path, are_alive: Callable[[], bool]) -> None:
        self._counts, self._are_alive = counts_of(job), are_alive

    def _check(self) -> None:
        if not self._are_alive():
            raise RuntimeError("a client has ended")

    def _stretch(self, step: Step, seconds: float) -> float:
        before, start = self._counts.sum(), time.perf_counter()
        while time.perf_counter() - start < seconds:
            step()
        rate = float(self._counts.sum() - before) / (time.perf_counter() - start)
        self._check()
        return rate

    def best_rate(self, label: str, steps: dict[int, Step]) -> float:
        """Tries each setting briefly, and then measures the best afresh."""
        warm, deadline = self._counts + 2, time.monotonic() + PATIENCE
        while (self._counts < warm).any():
            self._stretch(next(iter(steps.values())), 0.1)
            if time.monotonic() > deadline:
                raise RuntimeError("a client gets no replies")
        trials = {key: round(self._stretch(step, TRIAL_SECONDS)) for key, step in steps.items()}
        best = steps[max(trials, key=trials.__getitem__)]
        rate = statistics.median(self._stretch(best, SECONDS) for _ in range(STRETCHES))
        note(f"{label}: {rate:.0f} requests/s, after trials by batch of {trials}")
        return rate


@contextlib.contextmanager
def running(processes: list[Any]) -> Iterator[None]:
    try:
        for process in processes:
            process.start()
        yield
    finally:
        started = [process for process in processes if process.pid]
        for process in started:
            process.kill()
        for process in started:
            process.join()


@contextlib.contextmanager
def torch_clients(graph: Graph, target: Callable[..., None], ends: list[Any]) -> Iterator[Clients]:
    with graph.job() as job:
        processes = [
            forkserver.Process(target=target, args=(end, job, number), daemon=True)
            for number, end in enumerate(ends)
        ]
        with running(processes):
            yield Clients(job, lambda: all(process.is_alive() for process in processes))


@contextlib.contextmanager
def served(graph: Graph, transport: str) -> Iterator[tuple[cushare.Server, Clients]]:
    name, where = f"models-{os.getpid()}", "host" if transport == "host" else device()
    with graph.job() as job, cushare.Server(name, device=where, arrays="torch") as server:
        command = [sys.executable, "-B", model_clients.__file__, name, transport, str(job)]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
            yield server, Clients(job, lambda: process.poll() is None)
            if server.connection.transport != transport:
                raise RuntimeError(f"the server is not on {transport}: {server.connection}")


def serve_batch(server: cushare.Server, graph: Graph, most: int, max_wait: float) -> None:
    batch = server.receive_batch(most, PATIENCE, max_wait=max_wait)
    batch.stack(out=graph.input)
    graph.replay()
    batch.reply(graph.output)


def resnet50(batch: int) -> Graph:
    import torchvision

    last = torch.channels_last
    dtype, step = (torch.half, 1) if has_gpu() else (torch.float32, 7)
    net = torchvision.models.resnet50().to(device(), dtype, memory_format=last).eval()
    # An untrained network gives much the same scores for any noise of one contrast.
    contrasts = torch.linspace(0.25, 1, 2 * batch).view(-1, 1, 1, 1)
    pictures = (torch.randn(2 * batch, 3, 224, 224) * contrasts).half()
    return Graph(
        lambda x: net(x[..., ::step, ::step].to(dtype).contiguous(memory_format=last)),
        pictures,
        batch,
    )


def queue_client(queues: tuple[Any, Any], job: Path, number: int) -> None:
    """Its picture stays in shared memory, so it copies nothing, where ours copy each request."""
    requests, replies = queues
    picture = torch.from_numpy(input_of(job, number)).share_memory_()

    def call() -> Any:
        requests.put((number, picture))
        return replies.get()

    keep_calling(call, job, number)


def queues_rate(graph: Graph) -> float:
    """Like ours, this server gathers a batch while the GPU works on the one before."""
    requests, replies = forkserver.Queue(), [forkserver.Queue() for _ in graph.inputs]
    stages: Iterator[tuple[Any, Any, Any]] = itertools.cycle(
        (pinned_like(graph.input), pinned_like(graph.output), has_gpu() and torch.cuda.Event())
        for _ in range(2)
    )
    under_way: list[tuple[Any, Any, Any]] = []

    def step() -> None:
        batch = [requests.get(timeout=PATIENCE)]
        deadline = time.monotonic() + MAX_WAIT
        with contextlib.suppress(queue.Empty):
            while len(batch) < graph.batch:
                batch.append(requests.get(timeout=max(deadline - time.monotonic(), 0)))
        numbers, pictures = zip(*batch, strict=True)
        inputs, outputs, done = next(stages)
        torch.stack(pictures, out=inputs[: len(batch)])
        graph.input.copy_(inputs, non_blocking=True)
        graph.replay()
        outputs.copy_(graph.output, non_blocking=True)
        if has_gpu():
            done.record()
        under_way.append((numbers, outputs, done))
        if len(under_way) == 2:
            numbers, outputs, done = under_way.pop(0)
            if has_gpu():
                done.synchronize()
            for number, row in zip(numbers, outputs.clone().share_memory_(), strict=False):
                replies[number].put(row)

    with torch_clients(graph, queue_client, [(requests, each) for each in replies]) as clients:
        rate = clients.best_rate("ResNet-50 behind queues", {graph.batch: step})
        # Killing a client while it fetches a reply's descriptor prints an error in this process.
        time.sleep(0.5)
        return rate


def resnet50_rows(wanted: list[str], batch: int) -> Iterator[Row]:
    graph, transport = resnet50(batch), "staged" if has_gpu() else "host"
    with served(graph, transport) as (server, clients):
        step = functools.partial(serve_batch, server, graph, batch, MAX_WAIT)
        ours = clients.best_rate("ResNet-50", {batch: step})
    alone = f"the model replaying its graph, at batch {batch}"
    stock = f"PyTorch {torch.__version__.rsplit('.', 1)[0]} queues"
    for name, measure, baseline, least in (
        ("serve_resnet50", Graph.own_rate, alone, 0.9),
        ("serve_resnet50_queues", queues_rate, stock, 10),
    ):
        if name in wanted:
            facts = name, transport, graph.inputs[0].nbytes, "requests/s", (ours, measure(graph))
            yield make_row(*facts, baseline, at_least=goal(least))


def policy_rate(graph: Graph, transport: str) -> float:
    """A server on the host moves each batch through pinned memory itself, as TorchRL's does."""
    inputs, outputs = pinned_like(graph.input), pinned_like(graph.output)
    input_rows, output_rows = inputs.numpy(), outputs.numpy()

    def serve_from_host(server: cushare.Server, graph: Graph, most: int, max_wait: float) -> None:
        batch = server.receive_batch(most, PATIENCE, max_wait=max_wait)
        batch.stack(out=input_rows)
        graph.input.copy_(inputs, non_blocking=True)
        graph.replay()
        outputs.copy_(graph.output, non_blocking=True)
        synchronize()
        batch.reply(output_rows)

    serve = serve_from_host if transport == "host" else serve_batch
    with served(graph, transport) as (server, clients):
        steps: dict[int, Step] = {
            least: functools.partial(
                serve, server, graph, *((ACTORS, 0) if least == 1 else (least, POLICY_WAIT))
            )
            for least in LEAST_BATCHES
        }
        return clients.best_rate(f"the policy on {transport}", steps)


def torchrl_actor(client: Any, job: Path, number: int) -> None:
    observation = torch.from_numpy(input_of(job, number))
    request = importlib.import_module("tensordict").TensorDict(observation=observation)

    def call() -> Any:
        while True:
            try:
                return client(request)["action"]
            except RuntimeError as error:
                # The actors outlast each server, which ends only once they leave it in peace.
                if "shutting down" not in str(error):
                    raise
                time.sleep(0.2)

    keep_calling(call, job, number)


def torchrl_rates(graph: Graph, kind: str) -> Iterator[tuple[float, str]]:
    torchrl, tensordict = importlib.import_module(TORCHRL), importlib.import_module("tensordict")
    policy = tensordict.nn.TensorDictModule(graph.model, ["observation"], ["action"])
    request = tensordict.TensorDict(observation=torch.zeros(OBSERVATION))
    reply = tensordict.TensorDict(action=torch.zeros(ACTIONS))
    transport = getattr(torchrl, kind)(
        request, reply, num_slots=ACTORS, ctx=forkserver, copy_result=False
    )

    def step(server: Any, least: int) -> None:
        """The server has its own thread."""
        server.min_batch_size = least
        time.sleep(0.05)

    with torch_clients(graph, torchrl_actor, [transport.client() for _ in range(ACTORS)]) as actors:
        for static_batch in (None, ACTORS) if has_gpu() else (None,):
            with torchrl.InferenceServer(
                policy,
                transport,
                request_spec=request,
                max_batch_size=ACTORS,
                static_batch_size=static_batch,
                timeout=POLICY_WAIT,
                collate_fn=torch.stack,
                policy_device=device(),
                output_device="cpu",
                collect_stats=False,
                policy_version_key=None,
            ) as server:
                label = kind + (" with a graph" if static_batch else "")
                steps: dict[int, Step] = {
                    least: functools.partial(step, server, least) for least in LEAST_BATCHES
                }
                yield actors.best_rate(label, steps), label


def policy_rows() -> Iterator[Row]:
    """TorchRL's other transports are for threads or clusters, or pickle every tensor."""
    nn = torch.nn
    layers = nn.Linear(OBSERVATION, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, HIDDEN), nn.Tanh()
    policy = nn.Sequential(*layers, nn.Linear(HIDDEN, ACTIONS)).to(device())
    graph = Graph(policy, torch.randn(ACTORS, OBSERVATION), ACTORS)
    ours = {each: policy_rate(graph, each) for each in ["host", *["staged"] * has_gpu()]}
    kinds = "ProcessSlotTransport", "SharedMemoryTransport"
    theirs, label = max(each for kind in kinds for each in torchrl_rates(graph, kind))
    version = importlib.import_module("torchrl").__version__.rsplit(".", 1)[0]
    for transport, rate in ours.items():
        facts = "serve_policy", transport, 4 * OBSERVATION, "requests/s", (rate, theirs)
        yield make_row(*facts, f"TorchRL {version}'s {label}", at_least=goal(1))


def part_places() -> list[str]:
    return ["host", *[device()] * has_gpu()]


def send_items(name: str) -> None:
    """Each request asks for a run of items, as parts of its reply or on a channel."""
    for number, where in enumerate(part_places()):
        value = TOKEN if where == "host" else torch.ones(FLOATS, device=where)
        with (
            cushare.Server(f"{name}-{number}", device=where) as server,
            cushare.Writer(f"{name}-{number}-channel", device=where) as writer,
        ):
            for request in server:
                way = request.value
                if way == "parts":
                    for _ in range(ITEMS):
                        request.send(value)
                request.reply()
                if way == "frames":
                    writer.wait_readers(1, PATIENCE)
                    for _ in range(ITEMS):
                        writer.send(value)
                if way == "end":
                    break


def item_microseconds(items: Iterator[Any]) -> float:
    next(items)
    start = time.perf_counter()
    [last] = itertools.islice(items, ITEMS - 2, None)
    synchronize()
    elapsed = time.perf_counter() - start
    if not (last == TOKEN if isinstance(last, dict) else last.sum().item() == FLOATS):
        raise RuntimeError("a wrong item came")
    return elapsed * 1e6 / (ITEMS - 1)


def part_rows(name: str) -> Iterator[Row]:
    for number, where in enumerate(part_places()):
        options: dict[str, Any] = {"device": where, "arrays": "torch"}
        with (
            cushare.Client(f"{name}-{number}", PATIENCE, **options) as client,
            cushare.Reader(f"{name}-{number}-channel", PATIENCE, **options) as reader,
        ):
            parts, frames = [], []
            for _ in range(1 + TURNS):
                parts.append(item_microseconds(client.stream("parts", PATIENCE)))
                client.call("frames", PATIENCE)
                frames.append(item_microseconds(reader.receive(PATIENCE) for _ in range(ITEMS)))
            transport = client.connection.transport
            is_expected = (transport == "host") == (where == "host")
            if transport != reader.connection.transport or not is_expected:
                raise RuntimeError(f"parts use {client.connection}, frames {reader.connection}")
            client.call("end", PATIENCE)
        nbytes = len(json.dumps(TOKEN)) if where == "host" else 4 * FLOATS
        figures = statistics.median(parts[1:]), statistics.median(frames[1:])
        yield make_row(
            "python_part", transport, nbytes, "us", figures, "a channel's frame", at_most=1.25
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(NEEDS)}")
    parser.add_argument("--batch", type=int, default=BATCH, help="ResNet-50's")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(NEEDS):
        parser.error(f"there is no row {min(unknown)}")
    if arguments.batch < 1:
        parser.error("the batch must be at least 1")

    report, wanted = empty_report(), []
    for name in arguments.rows or NEEDS:
        if importlib.util.find_spec(NEEDS[name]):
            wanted.append(name)
        else:
            report["skipped"].append({"name": name, "reason": f"it needs {NEEDS[name]}"})

    # Children take seconds to import PyTorch, so they begin while the first model is built.
    os.environ["OMP_NUM_THREADS"] = "1"
    forkserver.set_forkserver_preload(["torch", "cushare", *[TORCHRL] * ("serve_policy" in wanted)])
    multiprocessing.forkserver.ensure_running()
    items, spawn = f"items-{os.getpid()}", multiprocessing.get_context("spawn")
    sender = spawn.Process(target=send_items, args=(items,), daemon=True)
    torch.manual_seed(0)
    with running([sender] if "python_part" in wanted else []), torch.no_grad():
        for prefix, rows in (
            ("serve_resnet50", resnet50_rows(wanted, arguments.batch)),
            ("serve_policy", policy_rows()),
            ("python_part", part_rows(items)),
        ):
            if any(name.startswith(prefix) for name in wanted):
                started = time.monotonic()
                try:
                    report["results"].extend(rows)
                except Exception as error:
                    traceback.print_exc()
                    report["failed"].append({"name": prefix, "reason": str(error)})
                note(f"{prefix} took {time.monotonic() - started:.0f} s")
    print(json.dumps(report))
    return 1 if report["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
