"""The operator tests under AddressSanitizer and UBSan, and proof that they catch planted faults."""

import os
import shutil
import subprocess
import sys

import pytest

from pcssl.native import instruction_sets
from tests.native.builds import ROOT, build

pytestmark = pytest.mark.instrumented


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in ("csrc", "tests/emulator"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "CMakeLists.txt", copy)
    return copy


def sanitized_tests(source, modules, *selection):
    folder = build(source / "build", modules, source=source, sanitize=True)
    # Python itself is not instrumented, so the runtimes must be loaded ahead of it.
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "PYTHONPATH": str(folder),
    }
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", *selection]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_every_kernel_is_clean(source):
    modules = [*instruction_sets(), "wide", "emulated"]
    status, output = sanitized_tests(source, modules, "tests/ops", "-k", "not gpu and not opcheck")
    assert status == 0, output.lstrip(".")[-6000:]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "tests", "symptom"),
    [
        pytest.param(
            "edge_conv/resident_cuda.cu",
            "of_q_(of_p_ + plane()),",
            "of_q_(of_p_ + plane() + 1),",
            "emulated and edge_conv and matches",
            "heap-buffer-overflow",
            id="an index out of bounds",
        ),
        pytest.param(
            "dense/product_max_cuda.cu",
            "__syncthreads();",
            "",
            "emulated and standard_widths and max",
            "1 failed",
            id="a removed barrier",
        ),
    ],
)
def test_a_planted_fault_is_caught(source, file, right, wrong, tests, symptom):
    path = source / "csrc" / file
    text = path.read_text()
    assert text.count(right) == 1
    path.write_text(text.replace(right, wrong))
    try:
        status, output = sanitized_tests(source, ["emulated"], "tests/ops", "-k", tests)
    finally:
        path.write_text(text)
    assert status != 0
    assert symptom in output, output.lstrip(".")[-6000:]
