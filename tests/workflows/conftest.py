import pytest

from tests.fixtures.benchmarks import write_modelnet


@pytest.fixture
def data(tmp_path):
    write_modelnet(tmp_path / "blobs")
    return tmp_path / "blobs"
