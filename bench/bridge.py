"""Times cushare-bridge on loopback, beside a bare TLS stream and ucx_perftest: bridge.py BUILD_DIR.

It prints a report. All of them move 8 MiB messages, and neither fill nor check them.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cushare
import ucx_peer
from children import running
from rows import Row, empty_report, make_row

BYTES = 8 << 20
# A host channel of such frames has this many by default, and so has a pull.
SLOTS = 4
WARM_UP, FRAMES, ROUNDS = 40, 300, 5
CIPHER = "TLS_AES_128_GCM_SHA256"


def write(writer: cushare.Writer) -> None:
    with writer:
        writer.wait_readers(1, 30)
        for _ in range(WARM_UP + FRAMES + 1):
            writer.acquire(BYTES, "uint8", 30).publish()
        writer.drain(30)


def bridge_rate(bridge: Path, transport: str, uses_ucx: bool) -> float:
    """`transport` is how the writer and the reader must reach their ends of the bridge."""
    name = f"bench-bridge-{os.getpid()}"
    device: int | str = "host" if transport == "host" else 0
    source = cushare.Writer(
        name, device=device, frame_bytes=BYTES, slots=SLOTS, transports=transport
    )
    writer = threading.Thread(target=write, args=(source,))
    writer.start()
    options = ("--device", str(device), *(["--trusted-network"] if uses_ucx else []))
    with running(bridge, "serve", "--listen", "0", *options, name, errors=True) as server:
        assert server.stdout
        address = re.findall(r"127\.0\.0\.1:\d+", server.stdout.readline())[0]
        with (
            running(bridge, "pull", address, name, "--as", f"{name}-far", *options, errors=True),
            cushare.Reader(f"{name}-far", 30, device=device, transports=transport) as reader,
        ):
            times = [time.perf_counter() for _ in reader.frames()][WARM_UP:]
        writer.join()
        said = server.stdout.readline()
    assert ("over UCX tcp/lo" if uses_ucx else f"over TLS 1.3, {CIPHER}") in said, said
    return FRAMES * BYTES / (times[-1] - times[0]) / 1e9


def bare_tls_rate(program: Path) -> float:
    command = [str(word) for word in (program, BYTES, WARM_UP, FRAMES, SLOTS)]
    cipher, rate = subprocess.check_output(command, text=True, timeout=120).split()
    assert cipher == CIPHER
    return float(rate)


def perftest_rate(program: str) -> float:
    """With the bridge's window and segments, and like it able to outlive its peer (-e)."""
    test = f"-t tag_bw -s {BYTES} -n {FRAMES} -w {WARM_UP} -O 4 -e -f -v -p {ucx_peer.free_port()}"
    segments = {"UCX_TCP_TX_SEG_SIZE": "256k", "UCX_TCP_RX_SEG_SIZE": "256k"}
    with tempfile.TemporaryDirectory() as folder:
        command = ["stdbuf", "-oL", program, *test.split()]
        _, output = ucx_peer.run_pair(command, segments | dict(os.environ), Path(folder))
    messages_a_second = float(output.splitlines()[-1].split(",")[-1])
    return messages_a_second * BYTES / 1e9


def compare(
    name: str, transport: str, bridge: Path, baseline: Callable[[], float], baseline_name: str
) -> Row:
    uses_ucx = name == "bridge_ucx"
    rounds = [(bridge_rate(bridge, transport, uses_ucx), baseline()) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return make_row(name, transport, BYTES, "GB/s", (ours, theirs), baseline_name, at_least=0.9)


def main() -> None:
    programs = Path(sys.argv[1]) / "bin"
    bridge, bare_tls = programs / "cushare-bridge", programs / "bench_tls_stream"
    perftest = ucx_peer.find_program()
    report = empty_report()
    os.environ |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    if bridge.exists():
        report["results"] += [
            compare(
                "bridge",
                transport,
                bridge,
                partial(bare_tls_rate, bare_tls),
                "bare TLS, between rings",
            )
            for transport in (["host"] if cushare.Context().device == "host" else ["host", "vmm"])
        ]
    else:
        report["skipped"].append({"name": "bridge", "reason": "cushare-bridge was not built"})
    if bridge.exists() and perftest and "--no-ucx" not in sys.argv:
        baseline = f"{ucx_peer.version(perftest)} tag_bw, TCP on loopback"
        report["results"].append(
            compare("bridge_ucx", "host", bridge, partial(perftest_rate, perftest), baseline)
        )
    else:
        report["skipped"].append({"name": "bridge_ucx", "reason": "it needs ucx_perftest"})
    print(json.dumps(report))


if __name__ == "__main__":
    main()
