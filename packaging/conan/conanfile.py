import re
from pathlib import Path
from typing import ClassVar

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.cmake import CMake, CMakeDeps, CMakeToolchain, cmake_layout
from conan.tools.files import copy, rmdir


class Cushare(ConanFile):
    name = "cushare"
    description = "Hands GPU memory between processes, zero-copy where CUDA allows"
    license = "MIT"
    topics = ("cuda", "ipc", "shared-memory")
    package_type = "library"
    languages = "C"
    settings = "os", "arch", "compiler", "build_type"
    options: ClassVar = {"shared": [True, False], "tools": [True, False]}
    default_options: ClassVar = {"shared": False, "tools": True}
    requires = "libuv/[>=1.44 <2]", "cjson/[>=1.7.15 <2]"

    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        header = (self._checkout / "include/cushare/cushare.h").read_text("utf-8")
        self.version = ".".join(re.findall(r"#define CUSHARE_VERSION_\w+ (\d+)", header))

    def export_sources(self) -> None:
        folders = ("cmake/*", "include/*", "src/*", "tools/*")
        for pattern in ("CMakeLists.txt", "LICENSE", "packaging/CPack.cmake", *folders):
            copy(self, pattern, self._checkout, self.export_sources_folder)

    def validate(self) -> None:
        if self.settings.os not in ("Linux", "Windows"):
            raise ConanInvalidConfiguration("cushare runs on Linux and Windows")

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["CUSHARE_BUILD_EXAMPLES"] = False
        toolchain.cache_variables["CUSHARE_BUILD_TESTS"] = False
        toolchain.cache_variables["CUSHARE_INSTALL_STANDALONE"] = False
        toolchain.cache_variables["CUSHARE_BUILD_TOOLS"] = bool(self.options.tools)
        toolchain.generate()
        CMakeDeps(self).generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        package = Path(self.package_folder)
        copy(self, "LICENSE", self.source_folder, package / "licenses")
        for folder in ("lib/cmake", "lib/pkgconfig", "share/doc"):
            rmdir(self, package / folder)

    def package_info(self) -> None:
        self.cpp_info.libs = ["cushare"]
        windows = self.settings.os == "Windows"
        self.cpp_info.system_libs = ["advapi32"] if windows else ["dl", "pthread"]
        if self.options.tools:
            self.runenv_info.define_path("CUSHARE_TOOLS_DIR", f"{self.package_folder}/bin")
