from functools import partial

import pytest

from pcssl.training import keeping
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.runs import tiny_run

SETTINGS = {"epochs": 3, "batch_size": 6, "log_every": 2, "probe.every": 1}


@pytest.fixture(autouse=True)
def _every_epoch_is_saved(monkeypatch):
    """However slow the machine is."""
    monkeypatch.setattr(keeping, "_FREE_SECONDS", float("inf"))


@pytest.fixture
def data(tmp_path):
    write_modelnet(tmp_path / "blobs")
    return tmp_path / "blobs"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run(data, out):
    """Starts or resumes the run in `out`: 3 epochs of 5 steps, with a row after every second."""
    return partial(tiny_run, data, out, settings=SETTINGS, resume=True)


@pytest.fixture
def unbroken(data, tmp_path):
    return tiny_run(data, tmp_path / "unbroken", settings=SETTINGS).folder
