"""The encoders that come with the package, and their cards."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.distance import cdist

import pcssl
from pcssl.data import open_data
from pcssl.evaluation.baseline import untrained_encoder
from pcssl.model.description import bundled_models
from pcssl.recipes.resolve import resolve
from tests.fixtures.benchmarks import real_data
from tests.fixtures.pages import DOCS, run_commands, run_python
from tests.fixtures.shapes import write_box

WIDTHS = {"dgcnn-modelnet40": 2048, "pointnet-modelnet40": 1024}
every_model = pytest.mark.parametrize("name", WIDTHS)


def stated(name, row):
    card = bundled_models()[name].with_suffix(".md").read_text()
    return float(re.search(rf"^\| {row}.* \| ([\d.]+) \|$", card, re.M)[1])


@every_model
def test_a_file_is_embedded_with_no_option_and_no_result_is_replaced(command, name):
    trimesh.creation.box((1, 2, 3)).export("chair.ply")
    assert "academic research only" in command(f"embed {name} chair.ply").stderr
    before = Path("embeddings.npz").read_bytes()
    embeddings = np.load("embeddings.npz")["embeddings"]
    assert embeddings.shape == (1, WIDTHS[name])
    assert embeddings.std() > 0
    assert "already exists" in command(f"embed {name} parts", status=1).stderr
    assert Path("embeddings.npz").read_bytes() == before


@every_model
def test_it_is_a_small_encoder_by_the_recipe_best(name):
    model = pcssl.load(name)
    about, recipe = model.description, resolve("best", {"encoder": name.partition("-")[0]})
    assert bundled_models()[name].stat().st_size < 3e6
    assert (model.method_state, len(model.seen)) == ({}, 0)
    assert (about.origin.data, about.origin.clouds) == ("modelnet40", 9843)
    assert (about.encoder, about.method) == (recipe.encoder, recipe.method)
    wanted = recipe.model_dump(mode="json", exclude={"precision", "probe"})
    shared = wanted.keys() & about.origin.settings.keys()
    assert {"epochs", "coarse", "views", "optimizer"} <= shared
    assert {key: about.origin.settings[key] for key in shared} == {k: wanted[k] for k in shared}


@every_model
def test_a_turned_shape_finds_its_class_more_often_than_with_new_weights(name):
    test = open_data("demo").read("test").select(np.arange(96))
    xyz, (cos, sin) = np.asarray(test.xyz), (np.cos(1), np.sin(1))
    turned = xyz @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])

    def found(model):
        nearest = cdist(model.embed(turned), model.embed(xyz)).argmin(axis=1)
        return np.mean(test.labels[nearest] == test.labels)

    model = pcssl.load(name)
    untrained = untrained_encoder(model.description.encoder, xyz, 0, torch.device("cpu"))
    assert found(model) > found(replace(model, encoder=untrained)) + 0.1


@every_model
def test_the_card_has_the_kept_scores(name):
    family = name.partition("-")[0]
    page = (DOCS / "results.md").read_text()
    cells = r" +\| +([\d.]+) \(n = 1\)"
    validation, test = re.search(rf"^\| best +\| {family}{cells}{cells}", page, re.M).groups()
    assert (stated(name, "Five folds"), stated(name, "Test split, with")) == (
        float(validation),
        float(test),
    )


@every_model
def test_it_scores_on_modelnet40_what_its_card_says(name):
    result = pcssl.evaluate_probe(name, real_data("modelnet40"))
    assert result.trained.accuracy.value == pytest.approx(stated(name, "Test split, with"), abs=0.2)


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, sides in {"bolt": (1, 1, 9), "nut": (3, 3, 1)}.items():
        for number in range(5):
            write_box(Path(f"parts/{name}/{number}.stl"), np.add(sides, number / 10))
    trimesh.creation.box((1, 1, 8)).export("chair.ply")
    added = {"evaluate": "--repeats 1", "pretrain": "--epochs 1 --points 64", "reproduce": "--show"}
    printed = {words[0]: text for words, text in run_commands("models.md", added)}
    assert printed["search"].count("parts/bolt/") == 5
    run_python("models.md")
    assert pcssl.load("encoder.safetensors").description.origin.initialized_from.clouds == 9843
