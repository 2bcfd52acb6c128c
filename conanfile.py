"""The Conan 2 recipe. The package is what CMake installs, so a project finds the same targets and functions in it."""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.cmake import CMake, cmake_layout


class Tensorkit(ConanFile):  # type: ignore[misc]
    name = "tensorkit"
    description = "Fused tensor expressions for CPU and CUDA"
    license = "MIT"
    package_type = "header-library"
    settings = ("os", "compiler", "build_type", "arch")
    implements = ("auto_header_only",)
    generators = "CMakeToolchain"
    exports_sources = ("CMakeLists.txt", "LICENSE", "cmake/*", "include/*", "tools/gdb/*.py")
    test_package_folder = "tests/consumer"

    def set_version(self) -> None:
        header = Path(self.recipe_folder, "include/tensorkit/version.hpp").read_text()
        self.version = ".".join(re.findall(r"Version version\{(\d+), (\d+), (\d+)\}", header)[0])

    def layout(self) -> None:
        cmake_layout(self)

    def package(self) -> None:
        cmake = CMake(self)
        cmake.configure({"TENSORKIT_BUILD_EXAMPLES": "OFF"})
        cmake.install()

    def package_info(self) -> None:
        self.cpp_info.bindirs = self.cpp_info.libdirs = []
        self.cpp_info.builddirs = ["share/cmake/tensorkit"]
        self.cpp_info.set_property("cmake_find_mode", "none")
