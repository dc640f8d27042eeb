"""pcssl export as users meet it, and its page of the manual."""

import json
import subprocess
import sys
from contextlib import chdir

import numpy as np
import pytest
from typer.testing import CliRunner

import pcssl
from pcssl.cli import app
from pcssl.data import DataOptions
from pcssl.data.blocks import draw_blocks
from pcssl.data.preprocessing import Preprocessing
from pcssl.model.description import Blocks
from pcssl.model.export.base import Exportable
from pcssl.model.export.field_file import FieldFile
from pcssl.model.export.metadata import export_metadata
from pcssl.model.file import save
from pcssl.model.pretrained import Model
from pcssl.workflows.export import export_model
from pcssl.workflows.task_data import open_task_data
from tests.export.models import cosines, random_model
from tests.fixtures.pages import blocks_in, run_commands, run_python
from tests.fixtures.runs import same_weights, snapshot
from tests.fixtures.tasks import write_points


def described(model, **changes):
    return Model(model.encoder, model.description.model_copy(update=changes), network=model.network)


def invoke(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)


def scan(points):
    """Lopsided, and as far from the origin as a survey."""
    return np.random.default_rng(0).gamma(2, size=(points, 3)) * [3, 1, 2] + [5e5, 4e6, 90]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """After the page's commands."""
    folder = tmp_path_factory.mktemp("export")
    (folder / "runs/parts").mkdir(parents=True)
    model = described(random_model("dgcnn"), preprocessing=Preprocessing(points=64, up="z"))
    save(model, folder / "runs/parts/model.safetensors")
    np.savetxt(folder / "scan.xyz", scan(3000))
    with chdir(folder):
        run_commands("export.md")
    return folder


@pytest.fixture(scope="module")
def page(folder):
    with chdir(folder):
        return run_python("export.md")


def test_the_pages_python_gives_pcssls_embedding_where_pcssl_cannot_be_imported(folder):
    blocked = "import sys; sys.modules['pcssl'] = None"
    saving = "np.save('out.npy', np.concatenate([embeddings, same_embeddings.numpy()]))"
    script = "\n".join([blocked, *blocks_in("export.md"), saving])
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)
    wanted = pcssl.load(folder / "runs/parts").embed([folder / "scan.xyz"])
    np.testing.assert_allclose(np.load(folder / "out.npy"), wanted.repeat(2, 0), 1e-3, 1e-4)


@pytest.mark.parametrize("points", [40, 500, 3000])
@pytest.mark.parametrize(
    "steps",
    [
        {"up": "x"},
        {"up": "y", "unit_radius": 7.0},
        {"up": "z", "scale": "keep", "unit_radius": 7.0},
    ],
)
def test_the_pages_preprocessing_is_pcssls(page, steps, points):
    model = described(random_model("pointnet"), preprocessing=Preprocessing(points=64, **steps))
    exportable = Exportable(model)
    cloud = page["prepare"](scan(points), export_metadata(exportable)["preprocessing"])
    found = exportable(page["torch"].from_numpy(cloud[None])).numpy()
    np.testing.assert_allclose(found, model.embed([scan(points)]), rtol=1e-4, atol=1e-5)
    assert cosines(found, model.embed([scan(points)[::2, ::-1]]))[0] < 1 - 1e-6


@pytest.mark.parametrize(("up", "network_up"), [("z", "y"), ("z", "z"), ("y", "y"), ("x", "y")])
def test_the_pages_blocks_are_pcssls(page, tmp_path, up, network_up):
    xyz, colors = np.random.default_rng(0).random((2, 300, 3)).round(4)
    names = "x", "y", "z", "red", "green", "blue"
    columns = dict(zip(names, np.hstack([xyz * 2 + 50, colors]).T, strict=True))
    write_points(tmp_path / "scans/a.csv", **columns, label=np.arange(300) % 2)
    model = described(
        random_model("pointnet-semseg", "semseg"),
        preprocessing=Preprocessing(up=up, features=("color",)),
        blocks=Blocks(side=2.5, room_position=True, network_up=network_up),
    )
    source = open_task_data(
        "semseg", tmp_path / "scans", DataOptions(), model.description, 64, False
    )
    (wanted,) = np.asarray(source.read("train").inputs)
    rows = next(draw_blocks(xyz))[: len(wanted)]
    found = page["prepare_block"](xyz * 2 + 50, colors, rows, export_metadata(Exportable(model)))
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_json_and_text(folder, tmp_path):
    result = json.loads(
        invoke(folder / "runs/parts", "--out", tmp_path / "a/b.PTH", "--json").stdout
    )
    assert (result["format"], result["bytes"]) == ("pth", (tmp_path / "a/b.PTH").stat().st_size)
    assert result["check"]["cosine"] == pytest.approx(1)
    assert result["metadata"]["format_version"] == 1
    text = invoke(folder / "runs/parts", "--out", tmp_path / "a/b.PTH", "--force").stdout
    assert "k = 4 and pooling = max-mean" in text
    assert "turn z to y" in text


@pytest.mark.parametrize(
    ("model", "out", "cause"),
    [
        ("runs/parts", "parts.onnx", "already exists"),
        ("runs/parts", "parts.pt", "names no format"),
        ("runs/none", "new.onnx", "does not exist"),
        ("scan.xyz", "new.onnx", "is not a pcssl model"),
    ],
)
def test_a_mistake_changes_nothing(folder, model, out, cause):
    before = snapshot(folder)
    result = invoke(folder / model, "--out", folder / out)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert snapshot(folder) == before


def test_a_missing_library_names_the_extra(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "[onnx]" in invoke(folder / "runs/parts", "--out", tmp_path / "a.onnx").stderr


@pytest.mark.parametrize("factor", [1.1, float("nan")])
def test_a_file_that_computes_something_else_replaces_nothing(tmp_path, monkeypatch, factor):
    def spoilt(self, path):
        return lambda inputs: factor * self.model(**inputs)

    monkeypatch.setattr(FieldFile, "open", spoilt)
    (tmp_path / "old.pth").write_text("mine")
    with pytest.raises(pcssl.PcsslError, match="does not give the model's output"):
        export_model(random_model("pointnet"), tmp_path / "old.pth", force=True)
    assert snapshot(tmp_path) == {tmp_path / "old.pth": b"mine"}


def test_a_loaded_model_is_left_as_it_is(tmp_path):
    model = random_model("pointnet", "classify")
    model.network.train()
    export_model(model, tmp_path / "a.pth")
    assert model.network.training
    assert all(parameter.requires_grad for parameter in model.network.parameters())
    assert same_weights(model.network, random_model("pointnet", "classify").network)
