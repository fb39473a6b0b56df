#!/usr/bin/env python3
"""Writes a tagged release's vcpkg port and ConanCenter recipe, laid out as in those registries.

They are the release's own files from packaging/, with its download in place of the checkout.
"""

import argparse
import hashlib
import io
import json
import re
import sys
import tarfile
import urllib.request
from dataclasses import dataclass
from pathlib import Path

CHECKOUT_PART = r"(?ms)^ *# BEGIN checkout.*?# END checkout\n"
# ConanCenter allows a version range for only a few packages, such as libuv and CMake.
CONAN_VERSIONS = {"cjson": "1.7.19", "opengl-registry": "20240721", "vulkan-headers": "1.4.313.0"}


@dataclass
class Release:
    repository: str
    version: str
    archive: bytes

    def read(self, path: str) -> str:
        with tarfile.open(fileobj=io.BytesIO(self.archive), mode="r:gz") as files:
            for member in files:
                if member.name.partition("/")[2] == path and (file := files.extractfile(member)):
                    return file.read().decode()
        sys.exit(f"error: the archive has no {path}; give that of a release from 1.2.0 on")


def homepage(repository: str) -> str:
    return f"https://github.com/{repository}"


def archive_url(repository: str, version: str) -> str:
    return f"{homepage(repository)}/archive/refs/tags/v{version}.tar.gz"


def replace(text: str, pattern: str, new: str) -> str:
    text, count = re.subn(pattern, lambda _: new, text)
    if count != 1:
        sys.exit(f"error: the release's recipe does not fit `{pattern}`; run its own script")
    return text


def vcpkg_port(release: Release) -> dict[str, str]:
    folder = "packaging/vcpkg/cushare"
    download = f"""\
vcpkg_from_github(
    OUT_SOURCE_PATH SOURCE_PATH
    REPO {release.repository}
    REF "v${{VERSION}}"
    SHA512 {hashlib.sha512(release.archive).hexdigest()}
    HEAD_REF main
)
"""
    portfile = replace(release.read(f"{folder}/portfile.cmake"), CHECKOUT_PART, download)
    # vcpkg shares its binaries between machines, so they may hold no absolute path.
    portfile = replace(portfile, r'"-DCUSHARE_INSTALL_BINDIR=.*"', "-DCUSHARE_INSTALL_BINDIR=OFF")

    manifest = {}
    for key, value in json.loads(release.read(f"{folder}/vcpkg.json")).items():
        manifest[key] = release.version if key == "version" else value
        if key == "description":
            manifest["homepage"] = homepage(release.repository)
    return {
        "portfile.cmake": portfile,
        "usage": release.read(f"{folder}/usage"),
        "vcpkg.json": json.dumps(manifest, indent=2) + "\n",
    }


def conan_recipe(release: Release) -> dict[str, str]:
    download = """\
    def source(self) -> None:
        get(self, **self.conan_data["sources"][self.version], strip_root=True)

    def build_requirements(self) -> None:
        self.tool_requires("cmake/[>=3.25 <5]")
"""
    addresses = f"""\
    url = "https://github.com/conan-io/conan-center-index"
    homepage = "{homepage(release.repository)}"
"""
    recipe = replace(release.read("packaging/conan/conanfile.py"), CHECKOUT_PART, download)
    recipe = replace(recipe, r"import copy, ", "import copy, get, ")
    recipe = replace(recipe, r"(?m)^(?=    topics = )", addresses)
    for package, version in CONAN_VERSIONS.items():
        recipe = replace(recipe, rf'"{package}/\[.*?\]"', f'"{package}/{version}"')

    sources = f"""\
sources:
  "{release.version}":
    url: "{archive_url(release.repository, release.version)}"
    sha256: "{hashlib.sha256(release.archive).hexdigest()}"
"""
    return {
        "config.yml": f'versions:\n  "{release.version}":\n    folder: all\n',
        "all/conandata.yml": sources,
        "all/conanfile.py": recipe,
        **{
            f"all/test_package/{name}": release.read(f"packaging/conan-center/{name}")
            for name in ("CMakeLists.txt", "conanfile.py", "test_package.c")
        },
    }


def load(repository: str, tag: str, archive: Path | None) -> Release:
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        sys.exit(f"error: {repository} is no GitHub repository; give it as OWNER/NAME")
    if not re.fullmatch(r"v\d+\.\d+\.\d+", tag):
        sys.exit(f"error: {tag} is no release's tag; give one such as v1.2.0")
    url = archive_url(repository, tag[1:])
    try:
        with archive.open("rb") if archive else urllib.request.urlopen(url, timeout=60) as file:
            release = Release(repository, tag[1:], file.read())
        header = release.read("include/cushare/cushare.h")
    except (OSError, EOFError, tarfile.TarError) as error:
        remedy = "give GitHub's .tar.gz of the tag" if archive else "push the tag first"
        sys.exit(f"error: cannot read {archive or url} ({error}); {remedy}")
    version = ".".join(re.findall(r"#define CUSHARE_VERSION_\w+ (\d+)", header))
    if version != release.version:
        sys.exit(f"error: {tag} holds version {version}; change cushare.h, or the tag")
    return release


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="on GitHub, as OWNER/NAME")
    parser.add_argument("tag", help="such as v1.2.0")
    parser.add_argument("--archive", type=Path, help="GitHub's .tar.gz of the tag, if you have it")
    parser.add_argument("--out", type=Path, default=Path("dist"), help="where to write (dist)")
    arguments = parser.parse_args()
    release = load(arguments.repository, arguments.tag, arguments.archive)
    folders = {
        arguments.out / "vcpkg/ports/cushare": vcpkg_port(release),
        arguments.out / "conan-center-index/recipes/cushare": conan_recipe(release),
    }
    for folder, files in folders.items():
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8", newline="\n")
        print(folder)


if __name__ == "__main__":
    main()
