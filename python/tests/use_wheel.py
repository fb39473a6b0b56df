"""Uses an installed wheel with nothing else in the environment, not even NumPy."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import cushare


def write(name):
    with cushare.Writer(name, device="host") as writer:
        writer.wait_readers(1, 60)
        for step in range(100):
            writer.send({"step": step, "data": bytes([step]) * 1000}, 60)


if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=write, args=("wheel",))
    process.start()
    with cushare.Reader("wheel", 60, device="host") as reader:
        got = [(value["step"], bytes(value["data"])) for value in reader]
    process.join()
    assert got == [(step, bytes([step]) * 1000) for step in range(100)]

    ticket = cushare.Buffer.from_value(b"kept", device="host").ticket(durable=True, ttl=60)
    command = [sys.executable, "-c", "from cushare._tools import cushare; cushare()"]
    assert subprocess.check_output([*command, "get", ticket, "--device=cpu"]) == b"kept"
    probe = Path(cushare.__file__).with_name("bin") / "cushare-probe"
    simulate = [*command, "run", "--simulate", "error-71", "--"]
    assert b'"staged"' in subprocess.check_output([*simulate, probe, "--json", "--require=gpu"])
    finder = "import sys; print(type(sys.meta_path[0]).__module__)"
    ended = subprocess.run([*simulate, sys.executable, "-c", finder], capture_output=True)
    # The loader complains on stderr of a library that it cannot preload.
    assert (ended.stdout.strip(), ended.stderr) == (b"sitecustomize", b""), ended
    if sys.platform == "linux":
        export = Path(__file__).parents[2] / "packaging" / "consumer" / "legacy_export.py"
        subprocess.check_call([*command, "run", "--simulate=vmm-only", sys.executable, export])
    for library in ("libuv", "cjson"):
        assert (Path(cushare.__file__).with_name("bin") / f"{library}.license").stat().st_size > 0
    print(f"moved {len(got)} frames on Python {sys.version.split()[0]}")
