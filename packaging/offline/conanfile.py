"""Stands in for Conan's packages with installed copies, so that tests need no remote.

Export it once for each, with --name and --version.
"""

import os

from conan import ConanFile


class Installed(ConanFile):
    settings = "os", "arch"

    def package_info(self) -> None:
        info, is_libuv = self.cpp_info, self.name == "libuv"
        if self.name not in ("libuv", "cjson"):  # Only headers, which the system has.
            info.includedirs, info.libdirs, info.bindirs = [], [], []
            return
        info.set_property("cmake_file_name", "libuv" if is_libuv else "cJSON")
        info.set_property("cmake_target_name", "libuv::uv_a" if is_libuv else "cjson")
        info.bindirs = []
        if self.settings.os == "Windows":
            prefix = os.environ["WINDOWS_PREFIX"]
            info.includedirs, info.libdirs = [f"{prefix}/include"], [f"{prefix}/lib"]
            info.libs = ["uv_a" if is_libuv else "cjson"]
            if is_libuv:
                info.system_libs = ["psapi", "user32", "advapi32", "iphlpapi", "userenv", "ws2_32"]
        else:
            info.includedirs, info.libdirs = [], [os.environ["SYSTEM_LIBDIR"]]
            info.libs = ["uv" if is_libuv else "cjson"]
