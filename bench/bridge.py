"""Times cushare-bridge beside ucx_perftest, over TCP on loopback: bridge.py BUILD_DIR.

It prints a report. Both move 8 MiB messages of host memory, four at a time, and touch none.
"""

import json
import os
import re
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import cushare
import ucx_peer
from children import running
from rows import empty_report, make_row

BYTES = 8 << 20
WARM_UP, FRAMES, ROUNDS = 40, 400, 3


def write(writer: cushare.Writer) -> None:
    with writer:
        writer.wait_readers(1, 30)
        for _ in range(WARM_UP + FRAMES + 1):
            writer.acquire(BYTES, "uint8", 30).publish()
        writer.drain(30)


def bridge_rate(bridge: Path) -> float:
    name = f"bench-bridge-{os.getpid()}"
    writer = threading.Thread(
        target=write, args=(cushare.Writer(name, device="host", frame_bytes=BYTES),)
    )
    writer.start()
    host = ("--device", "host")
    with running(bridge, "serve", "--listen", "127.0.0.1:0", *host, name, errors=True) as server:
        assert server.stdout
        address = re.findall(r"127\.0\.0\.1:\d+", server.stdout.readline())[0]
        with (
            running(bridge, "pull", address, name, "--as", f"{name}-near", *host, errors=True),
            cushare.Reader(f"{name}-near", 30, device="host") as reader,
        ):
            times = [time.perf_counter() for _ in reader][WARM_UP:]
        writer.join()
    return FRAMES * BYTES / (times[-1] - times[0]) / 1e9


def perftest_rate(program: str) -> float:
    test = f"-t tag_bw -s {BYTES} -n {FRAMES} -w {WARM_UP} -O 4 -f -v -p {ucx_peer.free_port()}"
    with tempfile.TemporaryDirectory() as folder:
        command = ["stdbuf", "-oL", program, *test.split()]
        _, output = ucx_peer.run_pair(command, dict(os.environ), Path(folder))
    messages_a_second = float(output.splitlines()[-1].split(",")[-1])
    return messages_a_second * BYTES / 1e9


def main() -> None:
    bridge = Path(sys.argv[1]) / "bin" / "cushare-bridge"
    perftest = ucx_peer.find_program()
    report = empty_report()
    os.environ |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    if perftest and bridge.exists():
        rounds = [(bridge_rate(bridge), perftest_rate(perftest)) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        baseline = f"{ucx_peer.version(perftest)} tag_bw, TCP on loopback"
        report["results"].append(
            make_row("bridge", "host", BYTES, "GB/s", (ours, theirs), baseline, at_least=0.9)
        )
    else:
        report["skipped"].append(
            {"name": "bridge", "reason": "it needs cushare-bridge and ucx_perftest"}
        )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
