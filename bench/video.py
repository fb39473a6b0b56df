"""Times the GStreamer elements beside GStreamer's own: video.py BUILD_DIR. It prints a report.

On a GPU the baseline is cudaipcsink, which drops what its reader is too slow for, so cusharesrc
takes the latest picture too. Where that does not load it is shmsink on the host, and both are
lossless. A size fails unless its pictures took the transport that its rows name, and
were copied as often as they claim: once on a GPU, which is the upload, and never on the host.
"""

import bisect
import contextlib
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rows import Report, empty_report, make_row

SIZES = (1920, 1080), (3840, 2160)
PATIENCE_S = 60
SKIPPED = 77
WARM_UP_PICTURES = 20
INTERVAL_US = 1_000_000 // 30
# Neither end keeps its last picture or waits for the clock, whichever elements it has.
AT_ONCE = "name=last sync=false enable-last-sample=false"
IN_CUDA = "video/x-raw(memory:CUDAMemory)"


class MeasurementError(Exception):
    """A pipeline broke, or did not do what its row would claim."""


@dataclass(frozen=True)
class Route:
    """The elements between videotestsrc and fakesink. Each {} stands for an empty folder."""

    sink: str
    source: str
    is_on_gpu: bool
    transport: str | None = None
    copies: int = 0


@dataclass(frozen=True)
class Effort:
    """Each round starts new processes, and sends a burst and then some pictures at 30 a second."""

    rounds: int = 3
    burst_bytes: int = 2 << 30
    paced_pictures: int = 20


@dataclass(frozen=True)
class Figures:
    pictures_a_second: float
    delay_us: float


def routes(is_on_gpu: bool) -> tuple[Route, list[Route]]:
    """cushare's route, and each way to set up the baseline, whose best figures count."""
    if not is_on_gpu:
        # shmsink hangs if its area fills up, and touches no more of it than its backlog needs.
        shm = f"shmsink socket-path={{}}/socket shm-size={3 << 30}"
        return (
            Route("cusharesink channel={}", "cusharesrc channel={}", False, "host"),
            [Route(shm, "shmsrc socket-path={}/socket", False)],
        )
    source = f"cusharesrc channel={{}} latest=true ! {IN_CUDA}"
    far = f"cudaipcsrc address={{}}/socket io-mode=import ! {IN_CUDA}"
    return Route("cudaupload ! cusharesink channel={}", source, True, "vmm", copies=1), [
        Route(f"cudaupload ! cudaipcsink address={{}}/socket ipc-mode={mode}", far, True)
        for mode in ("legacy", "mmap")
    ]


def environment(build: Path) -> dict[str, str]:
    return {**os.environ, "GST_PLUGIN_PATH": str(build / "lib" / "gstreamer-1.0")}


def has_elements(build: Path, *names: str) -> bool:
    program = build / "bin" / "bench_video"
    if not program.exists():
        return False
    command = [str(program), " ".join(names)]
    found = subprocess.run(command, env=environment(build), input=b"", capture_output=True)
    return found.returncode != SKIPPED


class End:
    """A pipeline in its own process, as integrations/gstreamer/bench.c runs it."""

    def __init__(self, process: subprocess.Popen[str], pipeline: str) -> None:
        self.process = process
        self.pipeline = pipeline
        self.pictures = 0
        self.on_gpu = 0
        self.copied = 0

    def read(self) -> list[int]:
        assert self.process.stdout
        is_ready = select.select([self.process.stdout], [], [], PATIENCE_S)[0]
        line = self.process.stdout.readline() if is_ready else ""
        if not line:
            raise MeasurementError(f"this {'ended' if is_ready else 'stalled'}: {self.pipeline}")
        report = json.loads(line)
        times: list[int] = report["times_ns"]
        self.pictures += len(times)
        self.on_gpu += report["on_gpu"]
        self.copied = report["copied"]
        return times

    def step(self, count: int = 0, interval_us: int = 0) -> list[int]:
        """Sends that many pictures, and gives the times of all since the last step."""
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # The read says that it has ended.
            os.write(self.process.stdin.fileno(), f"{count} {interval_us}\n".encode())
        return self.read()


@contextlib.contextmanager
def launch(build: Path, pipeline: str) -> Iterator[End]:
    with subprocess.Popen(
        [build / "bin" / "bench_video", f"{pipeline} {AT_ONCE}"],
        env=environment(build),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            end = End(process, pipeline)
            end.read()
            yield end
        finally:
            # It gets a moment to stop in order, since a killed shmsink leaves its area behind.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            process.kill()


def find_transport(build: Path, channel: str) -> str | None:
    command = [str(build / "bin" / "cushare"), "ls", "--json", "--timeout", str(PATIENCE_S)]
    entries = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["entries"]
    return next((each["transport"] for each in entries if each["name"] == channel), None)


def deliver(near: End, far: End, count: int, interval_us: int) -> tuple[list[int], list[int]]:
    """The times at which pictures left and arrived. A dropping route still delivers the last."""
    sent = near.step(count, interval_us)
    received = far.step()
    deadline = time.monotonic() + PATIENCE_S
    while not received or received[-1] < sent[-1]:
        if time.monotonic() > deadline:
            raise MeasurementError(f"the last picture did not arrive: {far.pipeline}")
        time.sleep(0.005)
        received += far.step()
    return sent, [each for each in received if each > sent[0]]


def picture_bytes(size: tuple[int, int]) -> int:
    return size[0] * size[1] * 3 // 2


def check_claims(route: Route, near: End, far: End, transport: str | None) -> None:
    if far.on_gpu != far.pictures * route.is_on_gpu:
        raise MeasurementError(f"{far.on_gpu} of {far.pictures} pictures arrived in CUDA memory")
    if transport != route.transport:
        raise MeasurementError(f"the transport was {transport}, not {route.transport}")
    # The sink's count was taken before it had finished with the last picture.
    least, most = (near.pictures - 1) * route.copies, near.pictures * route.copies
    if far.copied or not least <= near.copied <= most:
        raise MeasurementError(
            f"of {near.pictures} pictures the sink copied {near.copied} and the source "
            f"{far.copied}, not {most} and 0"
        )


def run_round(build: Path, route: Route, size: tuple[int, int], effort: Effort) -> Figures:
    caps = "video/x-raw,format=NV12,width={},height={},framerate=30/1".format(*size)
    picture = f"videotestsrc name=first pattern=black ! {caps}"
    with (
        tempfile.TemporaryDirectory() as folder,
        launch(build, f"{picture} ! {route.sink.format(folder)}") as near,
        launch(build, f"{route.source.format(folder)} ! fakesink") as far,
    ):
        deliver(near, far, WARM_UP_PICTURES, 0)
        sent, received = deliver(near, far, effort.burst_bytes // picture_bytes(size), 0)
        rate = len(received) / (received[-1] - sent[0]) * 1e9
        sent, received = deliver(near, far, effort.paced_pictures, INTERVAL_US)
        delays = [each - sent[bisect.bisect(sent, each) - 1] for each in received]
        check_claims(route, near, far, find_transport(build, folder))
    return Figures(rate, statistics.median(delays) / 1000)


def compare(
    build: Path, ours: Route, theirs: list[Route], size: tuple[int, int], effort: Effort
) -> Report:
    """The routes take turns, so that a machine that drifts treats them alike."""
    nbytes = picture_bytes(size)
    try:
        rounds = [
            [run_round(build, route, size, effort) for route in (ours, *theirs)]
            for _ in range(effort.rounds)
        ]
    except MeasurementError as error:
        failure = {"name": "video", "bytes": nbytes, "reason": str(error)}
        return {**empty_report(), "failed": [failure]}
    by_route = list(zip(*rounds, strict=True))
    rate, *rates = (statistics.median(one.pictures_a_second for one in each) for each in by_route)
    delay, *delays = (statistics.median(one.delay_us for one in each) for each in by_route)
    peer, goal = ("cudaipcsink", 1) if ours.is_on_gpu else ("shmsink", None)
    via = str(ours.transport)
    results = [
        make_row("video_rate", via, nbytes, "pictures/s", (rate, max(rates)), peer, at_least=goal),
        make_row("video_delay", via, nbytes, "us", (delay, min(delays)), peer, at_most=goal),
    ]
    return {**empty_report(), "results": results}


def main() -> None:
    build = Path(sys.argv[1])
    report = empty_report()
    is_on_gpu = has_elements(build, "cudaupload", "cudaipcsink")
    if not has_elements(build, "videotestsrc", "cusharesink", *["shmsink"] * (not is_on_gpu)):
        reason = "it needs bench_video, videotestsrc, and cudaipcsink or shmsink"
        report["skipped"].append({"name": "video", "reason": reason})
    for size in () if report["skipped"] else SIZES:
        part = compare(build, *routes(is_on_gpu), size, Effort())
        for key in report:
            report[key] += part[key]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
