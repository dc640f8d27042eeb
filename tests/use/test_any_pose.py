import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from scipy.spatial.transform import Rotation

import pcssl
from pcssl.data.geometry import principal_axes
from tests.fixtures.runs import tiny_run


def lopsided(seed, points=200):
    return np.random.default_rng(seed).exponential(size=(points, 3)) * [1, 3, 2]


@given(seed=st.integers(0, 999), flat=st.booleans())
def test_the_principal_frame_is_a_rotation_that_undoes_any_other(seed, flat):
    xyz = lopsided(seed) * [1 - flat, 1, 1]
    turned = Rotation.random(random_state=seed).apply(xyz)
    axes = principal_axes(turned)
    assert np.linalg.det(axes) == pytest.approx(1)
    np.testing.assert_allclose(turned @ axes, xyz @ principal_axes(xyz), atol=1e-6)
    spreads = np.linalg.svd(xyz - xyz.mean(0), compute_uv=False) ** 2
    np.testing.assert_allclose(np.cov((turned @ axes).T) * 199, np.diag(spreads), atol=1e-6)


@pytest.mark.parametrize("features", ["none", "normals"])
def test_a_model_without_an_upright_gives_the_same_results_in_any_pose(command, features):
    for n in range(12):
        Path(f"own/{n % 2}").mkdir(parents=True, exist_ok=True)
        np.save(
            f"own/{n % 2}/{n}.npy",
            np.hstack([lopsided(n), Rotation.random(200, n).apply([1, 0, 0])]),
        )
    model = tiny_run("own", "free", up="none", features=features).model
    pcssl.evaluate_probe("free", "own", name="linear", save="classes")
    table = np.load("own/0/0.npy")
    turned = Rotation.random(random_state=0).apply(table.reshape(-1, 3)).reshape(-1, 6)
    own, of_turned, of_mirrored = model.embed([table, turned, -table])
    np.testing.assert_allclose(of_turned, own, atol=1e-6)
    assert not np.allclose(of_mirrored, own, atol=1e-5)

    classifier = pcssl.load("classes")
    probabilities = classifier.predict([table, turned]).probabilities
    inputs = torch.tensor(next(classifier.reader().batches([table])).inputs[:, :200])
    with torch.no_grad():
        direct = classifier.network(inputs).logits.softmax(1)
    np.testing.assert_allclose(probabilities, direct.expand(2, -1), atol=1e-3)
    with safe_open("classes", "numpy") as file:
        assert json.loads(file.metadata()["pcssl"])["preprocessing"]["frame"] == "principal"


@pytest.mark.slow
def test_a_resampled_and_rotated_copy_finds_its_original_among_the_top_five(tmp_path):
    meshes = Path(os.environ.get("PCSSL_TEST_DATA", tmp_path), "modelnet10_meshes")
    if not meshes.is_dir():
        pytest.skip("needs PCSSL_TEST_DATA/modelnet10_meshes")
    budget = {"epochs": 20, "points": 256, "batch_size": 32}
    run = pcssl.pretrain("pointsmile", data=meshes, out=tmp_path / "run", up="none", **budget)
    originals, generator = sorted(meshes.rglob("*.off")), np.random.default_rng(0)
    copies = [
        Rotation.random(random_state=generator).apply(
            np.array(trimesh.sample.sample_surface(trimesh.load(path), 2048, seed=generator)[0])
        )
        for path in originals
    ]
    found = run.model.search(copies, meshes)
    hits = [str(p) in dict(each.matches) for p, each in zip(originals, found, strict=True)]
    assert np.mean(hits) >= 0.95
