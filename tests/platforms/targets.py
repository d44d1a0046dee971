"""Cross-compiles the package on Debian x86-64, and runs each target's Python on this host."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field

from tests.platforms.tools import (
    BUILD_DIRECTORY,
    MACOS_VERSION,
    ROOT,
    capture_output,
    create_conda_environment,
    run_command,
)


@dataclass(frozen=True)
class Target:
    name: str  # the platform's name in conda-forge, which supplies its Python
    uv_platform: str
    cmake_settings: dict[str, str]
    python_version: str = "3.14"
    emulator: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def is_windows(self):
        return self.name.startswith("win")

    @property
    def prefix(self):
        return BUILD_DIRECTORY / self.name / "python"

    @property
    def build_directory(self):
        return BUILD_DIRECTORY / self.name / "cmake"

    @property
    def site_directory(self):
        return BUILD_DIRECTORY / self.name / "site"

    def build(self):
        create_conda_environment(self.prefix, f"python={self.python_version}", self.name)
        settings = {
            "CMAKE_COMPILE_WARNING_AS_ERROR": "ON",
            "CUSVM_CUDA": "OFF",
            "CUSVM_EXERCISE": "ON",
            "pybind11_DIR": capture_output(sys.executable, "-m", "pybind11", "--cmakedir").strip(),
            "PYBIND11_USE_CROSSCOMPILING": "ON",
            "PYTHON_IS_DEBUG": "OFF",
            "PYTHON_MODULE_DEBUG_POSTFIX": "",
            "PYTHON_MODULE_EXTENSION": ".pyd" if self.is_windows else ".so",
            "Python_INCLUDE_DIR": next(self.prefix.glob("include/**/Python.h")).parent,
            **self.cmake_settings,
        }
        if self.is_windows:
            settings["Python_LIBRARY"] = next(self.prefix.glob("libs/python3??.lib"))
        defines = [f"-D{name}={value}" for name, value in settings.items()]
        run_command("cmake", "-S", ROOT, "-B", self.build_directory, "-G", "Ninja", *defines)
        run_command("cmake", "--build", self.build_directory)

    def install(self):
        platform = "--python-version", self.python_version, "--python-platform", self.uv_platform
        requirements = "-r", "pyproject.toml", "--extra", "plot", "hypothesis", "pandas", "pytest"
        install_command = "uv", "pip", "install", "-q", "--no-build"
        run_command(*install_command, "--target", self.site_directory, *platform, *requirements)
        shutil.rmtree(self.site_directory / "cusvm_plates", ignore_errors=True)
        shutil.copytree(ROOT / "python" / "cusvm_plates", self.site_directory / "cusvm_plates")
        run_command("cmake", "--install", self.build_directory, "--prefix", self.site_directory)
        # Byte-compile on the host, which is many times faster.
        if self.emulator:
            compile_command = sys.executable, "-m", "compileall", "-q", "-x", "/tests?/"
            run_command(*compile_command, self.site_directory, self.prefix)
        if self.is_windows:
            self.run_program("winecfg", "-v", "win10")

    def run_program(self, program, *arguments):
        """Run `program` and return its output. Python under Wine needs a pipe, not a file."""
        overrides = {
            "PYTHONPATH": str(self.site_directory),
            "CUSVM_TEST_DEVICES": "cpu",
            **self.environment,
        }
        inherited = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
        pipes = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [*self.emulator, program, *arguments]
        process = subprocess.run(command, cwd=ROOT, env=inherited | overrides, **pipes)
        print(process.stdout)
        process.check_returncode()
        return process.stdout

    def run_exercise(self):
        """Run the native checks, and return the instruction sets that they ran on."""
        program = self.build_directory / ("exercise.exe" if self.is_windows else "exercise")
        return self.run_program(program, "cpu").split()

    def run_python(self, *arguments):
        self.run_program(
            self.prefix / ("python.exe" if self.is_windows else "bin/python"), *arguments
        )


def make_zig_settings(system, processor, triple):
    """Return CMake settings for Zig, which bundles Clang, libc++ and Windows and macOS headers."""
    return {
        "CMAKE_SYSTEM_NAME": system,
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_CXX_COMPILER": f"{sys.executable};-m;ziglang;c++;-target;{triple}",
        # A thread's stack has only 512 KB on macOS.
        "CMAKE_CXX_FLAGS": "-g0 -Wframe-larger-than=65536",
        "CMAKE_CXX_LINKER_DEPFILE_SUPPORTED": "OFF",
        "CMAKE_AR": shutil.which("llvm-ar-16"),
        "CMAKE_RANLIB": shutil.which("llvm-ranlib-16"),
        "CMAKE_INSTALL_NAME_TOOL": shutil.which("llvm-install-name-tool-16"),
    }


CLANG = Target(
    "linux-64",
    "x86_64-manylinux_2_28",
    {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "x86_64",
        "CMAKE_CXX_COMPILER": "clang++-16",
        "CMAKE_CXX_FLAGS": "-stdlib=libc++",
    },
    python_version="3.15",
)
ARM = Target(
    "linux-aarch64",
    "aarch64-manylinux_2_28",
    {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
    },
    emulator=("qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"),
)
WINDOWS = Target(
    "win-64",
    "x86_64-pc-windows-msvc",
    make_zig_settings("Windows", "AMD64", "x86_64-windows-gnu")
    # With Zig's runtime, __builtin_cpu_supports always returns false.
    | {"CMAKE_CXX_STANDARD_LIBRARIES": "/usr/lib/gcc/x86_64-w64-mingw32/12-win32/libgcc.a"},
    emulator=("wine",),
    environment={
        "WINEPREFIX": str(BUILD_DIRECTORY / "win-64" / "wine"),
        "WINEDEBUG": "-all",
        # Use Microsoft's C runtime, which comes with Python: Wine's lacks functions that NumPy
        # calls. Disable WMI, which aborts in Wine 8; Python's `platform` has a fallback.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;wbemprox=;mscoree=;mshtml=",
        "LC_ALL": "C.UTF-8",
    },
)
MACOS = Target(
    "osx-arm64",
    "aarch64-apple-darwin",
    make_zig_settings("Darwin", "arm64", f"aarch64-macos.{MACOS_VERSION}")
    | {"CMAKE_MODULE_LINKER_FLAGS": "-shared"},  # Zig does not support -bundle
)
