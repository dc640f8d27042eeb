import pytest

from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.runs import tiny_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_modelnet(folder / "blobs")
    return tiny_run(folder / "blobs", folder / "run", encoder="dgcnn")
