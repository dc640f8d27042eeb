import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import pcssl
from tests.fixtures.pages import run_commands, run_python
from tests.fixtures.runs import tiny_run
from tests.fixtures.shapes import write_box


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """As the guide lays them out."""
    monkeypatch.chdir(tmp_path)
    generator = np.random.default_rng(0)
    for name, sides in {"bolt": (1, 1, 9), "nut": (3, 3, 1), "unlabelled": (2, 2, 2)}.items():
        for number in range(6):
            write_box(Path(f"parts/{name}/{number}.stl"), sides * generator.uniform(0.9, 1.1, 3))
    write_box(Path("new/d.stl"), (2, 2, 19))


def test_the_guide_leads_from_a_folder_to_onnx(folders):
    narrow = "--encoder pointnet --set encoder.widths=[16,32] --set method.hidden_width=32"
    smaller = {
        "pretrain": f"--epochs 4 --points 64 --batch-size 6 {narrow}",
        "evaluate": "--repeats 1",
    }
    printed = {words[0]: text for words, text in run_commands("guide-own-shapes.md", smaller)}
    assert printed["search"].count("parts/bolt/") == 5
    assert len(np.load("parts.npz")["names"]) == 18
    assert Path("report.html").is_file()

    (row,) = csv.DictReader(Path("classes.csv").read_text().splitlines())
    cloud = next(pcssl.load("runs/parts").reader().batches("new")).inputs
    (logits,) = onnxruntime.InferenceSession("classifier.onnx").run(None, {"clouds": cloud})
    expected = [float(row["p_bolt"]), float(row["p_nut"])]
    assert torch.tensor(logits[0]).softmax(0).tolist() == pytest.approx(expected, abs=0.01)


def test_the_python_page_runs(folders):
    names = run_python("python.md")
    assert names["embeddings"].shape == (2, 2048)
    assert names["classes"].labels == ["bolt"]
    assert json.dumps(names["written"].to_json())
    saved = pcssl.load("further.safetensors").encoder.pooled.weight
    assert saved.equal(names["run"].model.encoder.pooled.weight)
    assert not saved.equal(pcssl.load("runs/parts").encoder.pooled.weight)


def test_the_recipe_for_any_pose_gives_what_embed_gives(folders):
    model, recipe = tiny_run("parts", "free", up="none").model, run_python("using.md")
    xyz = np.random.default_rng(0).exponential(size=(300, 3)) * [1, 3, 2]
    unit = (xyz - xyz.mean(0)) / np.linalg.norm(xyz - xyz.mean(0), axis=1).max()
    found = recipe["embed_in_any_pose"](
        lambda x: model.encoder(torch.tensor(x)).detach(), unit, 1024
    )
    np.testing.assert_allclose(found, model.embed([xyz])[0], atol=1e-5)


def test_every_public_name_exists():
    assert all(getattr(pcssl, name) for name in dir(pcssl))


def test_using_a_model_waits_for_no_library_but_torch():
    code = "import sys, pcssl; pcssl.embed, pcssl.search, pcssl.predict; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "scipy", "matplotlib", "trimesh"} & set(loaded)
