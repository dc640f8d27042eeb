"""Builds the modules that only tests use."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[2]


def build(folder, modules, *, source=ROOT, sanitize=False):
    """Compiles what has changed since the last build in `folder`."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    cmake = shutil.which("cmake", path=path)
    configure = [
        *(cmake, "-G", "Ninja", "-S", source, "-B", folder),
        f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja', path=path)}",
        f"-DCMAKE_BUILD_TYPE={'None' if sanitize else 'Release'}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={folder}",
        f"-DPCSSL_MODULES={';'.join(modules)}",
        f"-DPCSSL_SANITIZE={sanitize}",
    ]
    for command in (configure, [cmake, "--build", folder, "--parallel", str(os.cpu_count())]):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder
