import shlex

import pytest
from typer.testing import CliRunner

from pcssl import evaluate_probe
from pcssl.cli import app
from tests.fixtures.runs import tiny_run
from tests.fixtures.shapes import write_parts


@pytest.fixture(scope="package")
def root(tmp_path_factory):
    """Boxes in every format, with an encoder and a saved probe."""
    root = tmp_path_factory.mktemp("use")
    write_parts(root / "parts", by_class=True)
    tiny_run(root / "parts", root / "run", encoder="dgcnn")
    evaluate_probe(root / "run", root / "parts", name="linear", points=72, save=root / "probe")
    return root


@pytest.fixture
def command(root, tmp_path, monkeypatch):
    """Runs pcssl in a folder of the test's own, which has links to all of `root`."""
    monkeypatch.chdir(tmp_path)
    for path in root.iterdir():
        (tmp_path / path.name).symlink_to(path)

    def run(line, status=0):
        result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
