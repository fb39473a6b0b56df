"""Fails if a file of src/common includes from a later layer, or two include each other."""

import re
import sys
from pathlib import Path

# docs/architecture.md says what each holds. The slot state machine lies below the rest of ring/,
# and so do the link and the peer through which a ring reaches its other end.
LAYERS = [
    "base", "platform.h", "wire", "ring/ring", "cuda", "runtime", "memory", "staging",
    "session/link", "session/peer", "ring", "session", "pattern", "share", "buffer", "directory",
    "api", "ipc",
]  # fmt: skip
ROOT = Path(__file__).resolve().parent.parent / "src" / "common"


def layer_of(path: str) -> int:
    stem = path.rpartition(".")[0]
    return LAYERS.index(stem if stem in LAYERS else path.partition("/")[0])


def main() -> int:
    problems = []
    uses = set()
    for file in sorted(ROOT.rglob("*.[ch]")):
        path = file.relative_to(ROOT).as_posix()
        for header in re.findall(r'#include "(.+)"', file.read_text()):
            uses.add((path[:-2], header[:-2]))
            needs_platform = header == "platform.h" and path.startswith("base/")
            if layer_of(header) > layer_of(path) and not needs_platform:
                problems.append(f"{path} includes {header}, from a later layer")
    problems += [
        f"{one} and {other} include each other's headers"
        for one, other in sorted(uses)
        if one < other and (other, one) in uses and "platform" not in (one, other)
    ]
    print(*problems, sep="\n", end="\n" * bool(problems), file=sys.stderr)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
