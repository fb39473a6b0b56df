from pathlib import Path
from typing import ClassVar

from conan import ConanFile
from conan.errors import ConanInvalidConfiguration
from conan.tools.cmake import CMake, CMakeDeps, CMakeToolchain, cmake_layout
from conan.tools.files import copy, rm, rmdir

required_conan_version = ">=2.4"

# The optional libraries, and the packages that have their APIs' headers.
GRAPHICS = {"vulkan": "vulkan-headers/[>=1.2]", "opengl": "opengl-registry/[*]"}


class Cushare(ConanFile):
    name = "cushare"
    description = "Hands GPU memory between processes, zero-copy where CUDA allows"
    license = "MIT"
    topics = ("cuda", "ipc", "shared-memory")
    package_type = "library"
    languages = "C"
    settings = "os", "arch", "compiler", "build_type"
    options: ClassVar = {
        "shared": [True, False],
        "fPIC": [True, False],
        "tools": [True, False],
        "vulkan": [True, False],
        "opengl": [True, False],
    }
    default_options: ClassVar = {
        "shared": False,
        "fPIC": True,
        "tools": True,
        "vulkan": False,
        "opengl": False,
    }
    implements = ("auto_shared_fpic",)

    @property
    def _apis(self) -> list[str]:
        return [api for api in GRAPHICS if self.options.get_safe(api)]

    # BEGIN checkout: scripts/registries.py puts a release's download in place of this part.
    @property
    def _checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        lines = (self._checkout / "include/cushare/cushare.h").read_text("utf-8").splitlines()
        defines = [line for line in lines if line.startswith("#define CUSHARE_VERSION_")]
        self.version = ".".join(line.split()[-1] for line in defines)

    def export_sources(self) -> None:
        folders = ("cmake/*", "include/*", "preload/*", "simulator/*", "src/*", "tools/*")
        folders += tuple(f"integrations/{part}/*" for part in ("graphics", *GRAPHICS))
        for pattern in ("CMakeLists.txt", "LICENSE", "packaging/CPack.cmake", *folders):
            copy(self, pattern, self._checkout, Path(self.export_sources_folder, "src"))

    # END checkout

    def requirements(self) -> None:
        self.requires("libuv/[>=1.44 <2]")
        self.requires("cjson/[>=1.7.15 <2]")
        for api in self._apis:
            self.requires(GRAPHICS[api], transitive_headers=api == "vulkan")

    def validate(self) -> None:
        if self.settings.os not in ("Linux", "Windows"):
            raise ConanInvalidConfiguration("cushare runs on Linux and Windows")
        if self.settings.arch not in ("x86_64", "armv8"):
            raise ConanInvalidConfiguration("cushare needs x86_64 or armv8, as CUDA does")

    def layout(self) -> None:
        cmake_layout(self, src_folder="src")

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables["CUSHARE_BUILD_EXAMPLES"] = False
        toolchain.cache_variables["CUSHARE_BUILD_TESTS"] = False
        # These would link whatever the building machine happens to have.
        toolchain.cache_variables["CUSHARE_BUILD_BRIDGE"] = False
        toolchain.cache_variables["CUSHARE_BUILD_GSTREAMER"] = False
        toolchain.cache_variables["CUSHARE_INSTALL_STANDALONE"] = False
        # The package moves between caches, so the library must not remember this one.
        toolchain.cache_variables["CUSHARE_INSTALL_BINDIR"] = False
        toolchain.cache_variables["CUSHARE_BUILD_TOOLS"] = bool(self.options.tools)
        for api in GRAPHICS:
            toolchain.cache_variables[f"CUSHARE_BUILD_{api.upper()}"] = api in self._apis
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
        for folder in ("lib/pkgconfig", "share"):
            rmdir(self, package / folder)
        # Conan writes the config itself, which leaves only the file of cushare_ship_tools().
        for pattern in ("cushareConfig*", "cushareTargets*", "Dependencies.cmake"):
            rm(self, pattern, package / "lib/cmake/cushare")

    def package_info(self) -> None:
        self.cpp_info.set_property("cmake_build_modules", ["lib/cmake/cushare/cushareTools.cmake"])
        core = self.cpp_info
        if self._apis:
            self.cpp_info.set_property("cmake_target_name", "cushare::all")
            core = self.cpp_info.components["cushare"]
            core.requires = ["libuv::libuv", "cjson::cjson"]
        for api in self._apis:
            headers = GRAPHICS[api].partition("/")[0]
            self.cpp_info.components[api].libs = [f"cushare_{api}"]
            self.cpp_info.components[api].requires = ["cushare", f"{headers}::{headers}"]
        core.libs = ["cushare"]
        core.builddirs = ["lib/cmake/cushare"]
        windows = self.settings.os == "Windows"
        core.system_libs = ["advapi32"] if windows else ["dl", "pthread"]
        if not self.options.shared and (not windows or self.settings.compiler == "gcc"):
            # A plug-in then keeps these archives to itself.
            names = ("uv", "uv_a", "cjson", "cushare", "cushare_opengl", "cushare_vulkan")
            core.sharedlinkflags = ["-Wl,--exclude-libs," + ":".join(f"lib{n}.a" for n in names)]
        if self.options.tools:
            self.runenv_info.define_path("CUSHARE_TOOLS_DIR", f"{self.package_folder}/bin")
            self.runenv_info.prepend_path("PATH", f"{self.package_folder}/bin")
