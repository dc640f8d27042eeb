import pytest
import torch

from bench import ratios
from pcssl import ops

_MEASUREMENTS = {}


@pytest.fixture
def measurements():
    return _MEASUREMENTS


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    result = yield  # pytest-benchmark's own tables come first
    if _MEASUREMENTS:
        setting = f"{ops.backend_name('cpu')}, {torch.get_num_threads()} threads"
        terminalreporter.section(f"ratios: {setting}, torch {torch.__version__}")
        for line in ratios.table(_MEASUREMENTS):
            terminalreporter.write_line(line)
    return result
