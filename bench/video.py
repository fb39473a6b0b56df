"""Times the GStreamer elements beside GStreamer's own: video.py BUILD_DIR. It prints a report.

The baseline is cudaipcsink to cudaipcsrc, or where those do not load, shmsink to shmsrc on the
host. Pictures are stamped here as gst-launch-1.0 logs them, which adds the same to both delays.
"""

import bisect
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from children import running
from rows import empty_report, make_row

SECONDS = 3
SIZES = (1920, 1080), (3840, 2160)


def has_element(name: str) -> bool:
    program = shutil.which("gst-inspect-1.0")
    return bool(program and subprocess.run([program, name], capture_output=True).returncode == 0)


def stamp(process: subprocess.Popen[str], times: list[float]) -> None:
    with contextlib.suppress(ValueError):  # The pipe is closed when the pipeline is ended.
        for line in process.stdout or ():
            if "last-message = chain" in line:
                times.append(time.perf_counter())


def wait_for_more(times: list[float], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not times and time.monotonic() < deadline:
        time.sleep(0.01)


def stream(source: str, sink: str, far_source: str) -> tuple[list[float], list[float]]:
    """The times at which pictures left and arrived, without the first second."""
    sent: list[float] = []
    received: list[float] = []
    launch = "stdbuf", "-oL", "gst-launch-1.0", "-v"
    with running(*launch, *f"{source} ! identity silent=false ! {sink} sync=false".split()) as near:
        threading.Thread(target=stamp, args=(near, sent), daemon=True).start()
        wait_for_more(sent, 10)
        with running(*launch, *f"{far_source} ! fakesink silent=false sync=false".split()) as far:
            threading.Thread(target=stamp, args=(far, received), daemon=True).start()
            wait_for_more(received, 10)
            time.sleep(1 + SECONDS)
    steady = [each for each in received if each > received[0] + 1]
    if len(steady) < 2:
        raise TimeoutError(f"the stream from {sink.split()[0]} stalled")
    return sent, steady


def measure(caps: str, upload: str, sink: str, source: str) -> tuple[float, float]:
    """Pictures a second at full speed, and the microseconds that one takes at 30 a second."""
    picture = "videotestsrc pattern=black"
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        _, received = stream(
            f"{picture} ! {caps}{upload}", sink.format(first), source.format(first)
        )
        rate = (len(received) - 1) / (received[-1] - received[0])
        live = f"{picture} is-live=true ! {caps}{upload}"
        sent, received = stream(live, sink.format(second), source.format(second))
    # Half an interval of slack, since the two logs can be read in either order.
    delays = [each - sent[bisect.bisect(sent, each + 1 / 120) - 1] for each in received]
    return rate, statistics.median(delays) * 1e6


def main() -> None:
    os.environ["GST_PLUGIN_PATH"] = str(Path(sys.argv[1]) / "lib" / "gstreamer-1.0")
    report = empty_report()
    on_gpu = has_element("cudaipcsink")
    if not has_element("cusharesink") or not (on_gpu or has_element("shmsink")):
        reason = "it needs the GStreamer elements, and cudaipcsink or shmsink"
        report["skipped"].append({"name": "video", "reason": reason})
    for width, height in () if report["skipped"] else SIZES:
        caps = f"video/x-raw,format=NV12,width={width},height={height},framerate=30/1"
        upload, memory = (
            (" ! cudaupload", " ! video/x-raw(memory:CUDAMemory)") if on_gpu else ("", "")
        )
        nbytes = width * height * 3 // 2
        ours = measure(caps, upload, "cusharesink channel={}", "cusharesrc channel={}" + memory)
        if on_gpu:
            pair = (
                "cudaipcsink address={}/socket",
                "cudaipcsrc address={}/socket io-mode=import" + memory,
            )
        else:
            pair = (
                f"shmsink socket-path={{}}/socket shm-size={6 * nbytes}",
                "shmsrc socket-path={}/socket",
            )
        try:
            theirs = measure(caps, upload, *pair)
        except TimeoutError as error:
            report["skipped"].append({"name": "video", "bytes": nbytes, "reason": str(error)})
            continue
        where, peer = ("cuda", "cudaipcsink") if on_gpu else ("host", "shmsink")
        goal = 1 if on_gpu else None
        report["results"] += [
            make_row(
                "video_rate", where, nbytes, "pictures/s", (ours[0], theirs[0]), peer, at_least=goal
            ),
            make_row("video_delay", where, nbytes, "us", (ours[1], theirs[1]), peer, at_most=goal),
        ]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
