"""Times a 4K frame from a CUDA writer into a Vulkan and an OpenGL texture: graphics.py BUILD_DIR.

It prints a report. Each time is that of one frame in a stream, until its copy is done.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from children import running
from rows import empty_report, make_row

WIDTH, HEIGHT = 3840, 2160


def time_frames(programs: Path, api: str, *settings: str) -> dict[str, str]:
    name = f"bench-graphics-{os.getpid()}"
    stream = ("blank", f"frames={10**9}", f"width={WIDTH}", f"height={HEIGHT}")
    with running(programs / "graphics-peer-plain", "write", name, *stream):
        command = [str(programs / f"graphics-peer-{api}"), "time", name, *settings, *sys.argv[2:]]
        output = subprocess.run(command, capture_output=True, text=True, timeout=120)
    lines = (line.partition(" ") for line in output.stdout.splitlines())
    return {"error": output.stderr} | {key: value for key, _, value in lines}


def microseconds(timed: dict[str, str]) -> float:
    return int(timed["median_ns"]) / 1000


def main() -> None:
    programs = Path(sys.argv[1]) / "bin"
    report = empty_report()
    for api in ("vulkan", "opengl"):
        if not (programs / f"graphics-peer-{api}").exists():
            report["skipped"].append({"name": api, "reason": "its integration is not built"})
            continue
        ours = time_frames(programs, api, "transports=vmm")
        if "median_ns" not in ours:
            report["skipped"].append({"name": api, "reason": ours["error"]})
            continue
        for name, setting, baseline, goal in (
            ("texture", "again", "the copy alone, from memory that is imported already", 1.1),
            ("texture_or_host", "transports=staged", "the same stream, through the host", 0.5),
        ):
            figures = microseconds(ours), microseconds(time_frames(programs, api, setting))
            report["results"].append(
                make_row(
                    f"{api}_{name}",
                    "vmm",
                    WIDTH * HEIGHT * 4,
                    "us",
                    figures,
                    baseline,
                    at_most=goal,
                )
            )
    print(json.dumps(report))


if __name__ == "__main__":
    main()
