"""Builds the kernels with CMake. The build neither imports nor links torch: see docs/build.md."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

MODULES = ["baseline"]
if platform.machine().lower() in {"x86_64", "amd64"}:
    MODULES += ["avx2", "avx512"]

# Each serves the later GPUs of its generation too. Newer generations compile sm_80's PTX.
ARCHITECTURES = ["75-real", "80", "90-real", "100-real", "120-real"]


def find_nvcc() -> str | None:
    if os.environ.get("PCSSL_CUDA") == "0":
        return None
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    named = os.environ.get("CUDACXX") or ("CUDA_HOME" in os.environ and home / "bin" / "nvcc")
    return shutil.which(named or "nvcc") or shutil.which(home / "bin" / "nvcc")


def cuda_architectures(nvcc: str) -> list[str]:
    """In CMake's form, where "90" is machine code with PTX and "90-real" is machine code alone."""
    if chosen := os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split():
        matches = [re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry) for entry in chosen]
        if not all(matches):
            sys.exit(f"TORCH_CUDA_ARCH_LIST must look like '8.0 9.0+PTX', not {chosen}")
        return [f"{match[1]}{match[2]}{'' if match[3] else '-real'}" for match in matches]
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    return [name for name in ARCHITECTURES if f"sm_{name.removesuffix('-real')}" in known]


NVCC = find_nvcc()
if NVCC:
    MODULES.append("cuda")


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        output = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        for stale in output.glob("_pcssl_*"):  # or a module that is now left out would be packed
            stale.unlink()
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
        if NVCC:
            print(
                f"Building the CUDA kernels with {NVCC}. PCSSL_CUDA=0 leaves them out.", flush=True
            )
            configure.append(f"-DCMAKE_CUDA_COMPILER={NVCC}")
            configure.append(f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(cuda_architectures(NVCC))}")
        subprocess.run(["cmake", *configure], check=True)
        subprocess.run(["cmake", "--build", self.build_temp, "--parallel", jobs], check=True)


# The modules stand beside the package, not in it, so that the source folder finds them too.
setup(
    ext_modules=[Extension(f"_pcssl_{name}", sources=[]) for name in MODULES],
    cmdclass={"build_ext": CMakeBuild},
)
