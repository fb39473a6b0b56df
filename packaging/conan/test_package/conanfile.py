from conan import ConanFile
from conan.tools.build import can_run, cross_building
from conan.tools.cmake import CMake, cmake_layout


class Consumer(ConanFile):
    settings = "os", "arch", "compiler", "build_type"
    generators = "CMakeDeps", "CMakeToolchain"

    def requirements(self) -> None:
        self.requires(self.tested_reference_str)

    def layout(self) -> None:
        cmake_layout(self, src_folder="../../consumer")

    def build(self) -> None:
        cmake = CMake(self)
        options = self.dependencies["cushare"].options
        has_graphics = bool(options.vulkan and options.opengl)
        cmake.configure({"EXPECT_TOOLS": self._has_tools, "EXPECT_GRAPHICS": has_graphics})
        cmake.build()

    @property
    def _has_tools(self) -> bool:
        return bool(self.dependencies["cushare"].options.tools)

    def test(self) -> None:
        if can_run(self):
            # A cross build's run environment is a script for the other system.
            environment = "" if cross_building(self) else "conanrun"
            command = f"ctest -C {self.settings.build_type} --output-on-failure --no-tests=error"
            self.run(command, cwd=self.build_folder, env=environment)
            if self._has_tools and not cross_building(self):
                self.run(
                    "cushare run --simulate error-71 -- cushare-probe --require staged",
                    env=environment,
                )
