"""Builds the kernels with CMake. The build neither imports nor links torch: see docs/build.md."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MODULES = ["baseline"]
if platform.machine().lower() in {"x86_64", "amd64"}:
    MODULES += ["avx2", "avx512"]


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        output = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        # --fresh: the tools of an earlier isolated build, which its cache names, are gone.
        configure = [
            *("--fresh", "-G", "Ninja", "-S", str(Path(__file__).resolve().parent)),
            *("-B", self.build_temp),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={output}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            f"-DPCSSL_MODULES={';'.join(MODULES)}",
        ]
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
        subprocess.run(["cmake", *configure], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "--parallel", jobs], check=True)


# The modules stand beside the package, not in it, so that the source folder finds them too.
setup(
    ext_modules=[Extension(f"_pcssl_{name}", sources=[]) for name in MODULES],
    cmdclass={"build_ext": CMakeBuild},
)
