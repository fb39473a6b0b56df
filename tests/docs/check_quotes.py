"""Checks that each code block in README.md and docs/ is quoted from a file that tests use.

The line before a C, C++, CUDA or Python block names its file: <!-- quote: examples/writer.cu -->.
The block is consecutive lines of that file, less their common indent. A line that holds only
/* ... */, // ... or # ... skips ahead.
"""

import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LANGUAGES = {"c", "h", "cpp", "c++", "cxx", "cu", "cuda", "python", "python3", "py", "pycon", "ini"}
BLOCK = re.compile(r"^(?P<fence> *```+)(?P<language>\S*).*\n(?P<code>(?s:.*?))^(?P=fence)$", re.M)
MARKER = re.compile(r"<!-- quote: (\S+) -->\s*\Z")
GAP = re.compile(r"^ *(?:/\* \.\.\. \*/|// \.\.\.|# \.\.\.)\n", re.M)


def is_quoted(code, source):
    lines = source.splitlines()
    start = 0
    for part in GAP.split(code):
        part = textwrap.dedent(part).strip("\n")
        count = len(part.splitlines())
        for first in range(start, len(lines) - count + 1):
            if textwrap.dedent("\n".join(lines[first : first + count])) == part:
                start = first + count
                break
        else:
            return False
    return True


def is_used(path):
    """Whether a build file or a test names the file, or a source beside it includes it."""
    if path.name.startswith("test_") or "include" in path.relative_to(ROOT).parts:
        return True
    users = [*path.parent.glob("CMakeLists.txt"), *path.parent.glob("*.c")]
    for folder in ("python/tests", "scripts", "tests"):
        users += (ROOT / folder).rglob("*")
    texts = (user.read_text("utf-8", "replace") for user in users if user.is_file())
    return any(path.name in text for text in texts)


def problem_with(block, before):
    marker = MARKER.search(before)
    if not marker:
        return "the block has no <!-- quote: PATH --> line before it"
    path = ROOT / marker[1]
    if not path.is_file():
        return f"{marker[1]} does not exist"
    if not is_quoted(block["code"], path.read_text("utf-8")):
        return f"the block differs from {marker[1]}"
    if not is_used(path):
        return f"no build file or test names {marker[1]}"
    return None


def main():
    assert is_quoted("b\n  # ...\nd\n", "a\n  b\n  c\n  d\n")
    assert not is_quoted("b\nd\n", "b\nc\nd\n")
    assert not is_quoted("d\n# ...\nb\n", "b\nc\nd\n")
    blocks = failures = 0
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")]):
        text = page.read_text("utf-8")
        for block in BLOCK.finditer(text):
            if block["language"].lower() not in LANGUAGES:
                continue
            blocks += 1
            before = text[: block.start()]
            if problem := problem_with(block, before):
                failures += 1
                line = before.count("\n") + 1
                print(f"{page.relative_to(ROOT)}:{line}: {problem}")
    print(f"{blocks} code blocks, {failures} not quoted")
    return 1 if failures or not blocks else 0


if __name__ == "__main__":
    sys.exit(main())
