#!/usr/bin/env python3
"""Writes the files that derive from the public headers: the references, and vcpkg's version."""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADER = "include/cushare/cushare.h"
# Each page of reference, with its title and its header.
PAGES = {
    "api.md": ("C API reference", HEADER),
    "api-ipc.md": ("cushare/ipc.h reference", "include/cushare/ipc.h"),
    "api-vulkan.md": ("Vulkan API reference", "integrations/vulkan/include/cushare/vulkan.h"),
    "api-opengl.md": ("OpenGL API reference", "integrations/opengl/include/cushare/opengl.h"),
}
PORT = ROOT / "packaging/vcpkg/cushare/vcpkg.json"

SECTION = re.compile(r"^/\* == (.+) == \*/$", re.M)
# A comment at the start of a line, and the one declaration that follows it.
ENTRY = re.compile(
    r"^/\*\* (?P<comment>.*?) \*/\n"
    r"(?P<code>#define [^\n]*|typedef [^;{]*\{.*?^\} \w+;|[^;]*;)",
    re.M | re.S,
)
NAMES = (r"#define (\w+)", r"^\} (\w+);", r"\(\*(\w+)\)\(", r"(\w+)\(", r"(\w+);")
IDENTIFIER = re.compile(r"(?<![`\w])(?:cushare|CUSHARE)_\w+(?:\(\))?")


def name_of(code: str) -> str:
    return next(found[1] for pattern in NAMES if (found := re.search(pattern, code, re.M)))


def prose(comment: str, linked: set[str]) -> str:
    def mark_up(found: re.Match[str]) -> str:
        name = found[0].removesuffix("()")
        return f"[`{found[0]}`](#{name.lower()})" if name in linked else f"`{found[0]}`"

    text = re.sub(r"\n \*(?: {1,2}(?=\S)| +)?", "\n", comment)
    return IDENTIFIER.sub(mark_up, text.replace("*", r"\*"))


def reference(heading: str, path: str) -> str:
    header = (ROOT / path).read_text("utf-8")
    opening, *parts = SECTION.split(header)
    sections = {
        title: [(name_of(entry["code"]), entry) for entry in ENTRY.finditer(body)]
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    }
    names = {name for entries in sections.values() for name, _ in entries}
    declared = set(re.findall(r"^CUSHARE_\w*API [^(]*?(\w+)\(", header, re.M))
    if missing := declared - names:
        sys.exit(f"{path}: no /** comment */ on {', '.join(sorted(missing))}")

    blocks = [
        f"<!-- Generated from {path} by scripts/generate.py. -->\n# {heading}",
        prose(opening[len("/* ") : opening.index("\n */")], names),
        "## Contents",
        "\n".join(f"- [{title}](#{title.lower().replace(' ', '-')})" for title in sections),
    ]
    for title, entries in sections.items():
        blocks.append(f"## {title}")
        for name, entry in entries:
            blocks.append(f"### {name}")
            blocks.append(f"<!-- quote: {path} -->\n```c\n{entry['code']}\n```")
            blocks.append(prose(entry["comment"], names - {name}))
    return "\n\n".join(blocks) + "\n"


def port(header: str) -> str:
    version = ".".join(re.findall(r"#define CUSHARE_VERSION_\w+ (\d+)", header))
    return re.sub(r'"version": "[^"]*"', f'"version": "{version}"', PORT.read_text("utf-8"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a file is out of date")
    check = parser.parse_args().check
    files = {ROOT / "docs" / name: reference(*page) for name, page in PAGES.items()}
    files[PORT] = port((ROOT / HEADER).read_text("utf-8"))
    for path, text in files.items():
        if not check:
            path.write_text(text, "utf-8", newline="\n")
        elif not path.exists() or path.read_text("utf-8") != text:
            sys.exit(f"{path.relative_to(ROOT)} is out of date; run scripts/generate.py")


if __name__ == "__main__":
    main()
