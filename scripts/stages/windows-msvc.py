"""Check the syntax of a mingw-w64 build's C files with clang-cl, aimed at MSVC.

usage: windows-msvc.py COMPILE_COMMANDS WINE_HEADERS JOBS
"""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

# Without the three GNU warnings, clang-cl accepts C that MSVC refuses.
COMPILER = shlex.split(
    "clang-cl-14 --target=x86_64-pc-windows-msvc /std:c11 /Zs /W4 /WX -Wvla -Wgnu -Wpointer-arith"
    " -Wno-missing-field-initializers -D_UCRT"
)
GAPS = Path(__file__).with_name("windows-msvc.h")


def preprocessor_options(command: str) -> list[str]:
    """Return a gcc command's macros and include folders, as clang-cl spells them."""
    words = shlex.split(command)
    options = [word for word in words if word.startswith(("-D", "-I"))]
    return options + [f"-imsvc{path}" for flag, path in pairwise(words) if flag == "-isystem"]


def main(database: str, headers: str, jobs: str) -> int:
    """Print every diagnostic, and return 1 if a file has any."""
    entries = json.loads(Path(database).read_text(encoding="utf-8"))
    sources = {entry["file"]: entry["command"] for entry in entries if entry["file"].endswith(".c")}
    system = [f"-imsvc{headers}/msvcrt", f"-imsvc{headers}/windows", f"/FI{GAPS}"]

    def passes(source: str) -> bool:
        command = [*COMPILER, *system, *preprocessor_options(sources[source]), "--", source]
        return subprocess.run(command, check=False).returncode == 0

    with ThreadPoolExecutor(int(jobs)) as pool:
        passed = sum(pool.map(passes, sources))
    print(f"clang-cl accepts {passed} of {len(sources)} files")
    return int(not sources or passed < len(sources))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
