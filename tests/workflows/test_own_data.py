"""From a user's folder to a score, with the options that travel with the model."""

import json
import shutil

import numpy as np
import pytest
import torch

import pcssl
from pcssl.augment.policy import ViewPolicy
from pcssl.augment.views import ViewMaker
from pcssl.data import DataOptions
from pcssl.data.packing import pack
from pcssl.data.rows import Rows
from pcssl.model.inference import encode_clouds
from pcssl.recipes.resolve import resolve
from pcssl.training import feed
from pcssl.workflows.evaluate import evaluate_probe
from tests.fixtures.runs import same_weights, tiny_run
from tests.fixtures.shapes import cloud, opened, write_box, write_cloud, write_parts, write_table


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return folder, write_parts(folder)


@pytest.fixture(scope="module")
def run(parts, tmp_path_factory):
    return tiny_run(
        parts[0], tmp_path_factory.mktemp("run") / "run", encoder="dgcnn", up="z", scale="keep"
    )


@pytest.fixture
def boxes(tmp_path):
    for number in range(12):
        write_box(
            tmp_path / "boxes" / "ab"[number % 2] / f"{number}.off", (1, 2 + number % 2, 3 + number)
        )
    return tmp_path / "boxes"


def test_a_file_its_points_and_its_cloud_in_the_set_embed_alike(parts, run):
    model, folder = pcssl.load(run.folder), parts[0]
    clouds = opened(folder, up="z", scale="keep").read("train").first_points(1024)
    paths = [folder / name for name in clouds.names]
    embeddings = model.embed(paths)
    np.testing.assert_allclose(embeddings, encode_clouds(model.encoder, clouds), atol=1e-4)
    np.testing.assert_allclose(
        model.embed([pcssl.read_points(paths[7])]), embeddings[7:8], atol=1e-5
    )
    np.testing.assert_allclose(model.embed(str(paths[0])), embeddings[:1], atol=1e-5)


def test_embed_turns_and_scales_as_training_did(run):
    xyz = cloud(30) / 500
    centred = (xyz - xyz.mean(axis=0)) / run.model.description.preprocessing.unit_radius
    upright = torch.tensor(centred[None][..., [0, 2, 1]] * [1, 1, -1])
    expected = run.model.encoder(upright).detach()
    np.testing.assert_allclose(run.model.embed([xyz]), expected, atol=1e-4)
    np.testing.assert_allclose(
        run.model.embed([xyz[:, [0, 2, 1]] * [1, 1, -1]], up="y"), expected, atol=1e-4
    )
    assert not np.allclose(run.model.embed([2 * xyz]), expected, atol=1e-2)


def test_few_labels_without_a_split_are_cross_validated_as_the_model_was_trained(
    tmp_path, parts, run
):
    table = write_table(tmp_path / "t.csv", list(parts[1].items())[:15])
    result = evaluate_probe(run.folder, parts[0], DataOptions(labels=table))
    assert (result.split, result.scored_clouds, result.up) == ("cross-validation", 15, "z")
    assert result.untrained.accuracy.value > 60
    assert result.interval[0] < 85


def test_copies_cannot_lift_a_score_on_labels_that_mean_nothing(tmp_path, run):
    generator = np.random.default_rng(0)
    for number in range(30):
        xyz = generator.normal(size=(12, 3)) * generator.uniform(1, 30, 3)
        for copy in range(3):
            write_cloud(
                tmp_path / str(number % 5) / f"{number}-{copy}.npy", xyz[::-1] if copy else xyz
            )
    assert evaluate_probe(run.folder, tmp_path).trained.accuracy.value < 50


def test_a_test_split_is_scored_without_its_copies_of_training_shapes(boxes, run):
    write_box(boxes / "a" / "test" / "new.stl", (1, 2, 40))
    write_box(boxes / "a" / "test" / "copy.stl", (1, 2, 3))
    (boxes / "a" / "test" / "bad.stl").touch()
    result = evaluate_probe(run.folder, boxes)
    assert (result.split, result.fit_clouds, result.scored_clouds) == ("test", 12, 1)
    assert result.to_json()["skipped"] == [{"name": "a/test/bad.stl", "reason": "is empty."}]
    assert evaluate_probe(run.folder, boxes, split="validation").scored_clouds == 12


@pytest.mark.parametrize(
    ("labelled", "cause"), [(0, "no labels"), (1, "one class"), (4, "Too few labels")]
)
def test_labels_that_allow_no_honest_score_are_refused(tmp_path, parts, run, labelled, cause):
    table = write_table(tmp_path / "t.csv", list(parts[1].items())[:labelled]) if labelled else None
    with pytest.raises(pcssl.PcsslError, match=cause):
        evaluate_probe(run.folder, parts[0], DataOptions(labels=table))


def test_features_travel_with_the_model_and_its_config(tmp_path, boxes):
    table = write_table(tmp_path / "t.csv", [(number, number % 2) for number in range(8)])
    run = tiny_run(boxes, tmp_path / "run", features="normals", labels=table)
    assert run.model.encoder.in_channels == 6
    assert str(tmp_path) not in run.model.description.model_dump_json()
    assert evaluate_probe(run.folder, boxes).scored_clouds == 12
    assert run.model.embed([boxes / "a" / "0.off", np.ones((9, 6))]).shape == (2, 16)
    again = pcssl.pretrain(recipe=run.folder / "config.toml", out=tmp_path / "again")
    assert same_weights(again.model.encoder, run.model.encoder)
    assert tiny_run(boxes, tmp_path / "on", init=run.folder).settings.features == ("normals",)
    with pytest.raises(pcssl.PcsslError, match=r"\(N, 6\): xyz, normals"):
        run.model.embed([cloud()])
    with pytest.raises(pcssl.PcsslError, match="takes xyz, normals"):
        evaluate_probe(run.folder, boxes, DataOptions(features="none"))


def test_features_follow_their_points_and_normals_stay_normal():
    policy = ViewPolicy(
        crop_probability=1,
        flip=(0.5, 0.5, 0.5),
        scale=(0.3, 3),
        scale_per_axis=True,
        rotation="any",
    )
    flat = torch.rand(4, 200, 2, generator=torch.Generator().manual_seed(0))
    xyz = torch.cat([flat, -flat.sum(2, keepdim=True)], dim=2)
    stored = torch.cat([xyz, torch.full_like(xyz, 3**-0.5), xyz], dim=2)
    maker = ViewMaker(policy, policy, 64, 0, features=("normals", "color"))
    arguments = torch.tensor([3, 1, 0]), torch.tensor(5), torch.tensor(0)
    points, normals, colors = maker.inputs(stored, *arguments).split(3, dim=3)
    plain = maker(xyz, *arguments)
    assert points.equal(plain.xyz)
    torch.testing.assert_close(colors @ plain.linear.mT, points)
    expected = torch.ones(64, 3) @ torch.linalg.inv(plain.linear)
    torch.testing.assert_close(normals, expected / expected.norm(dim=3, keepdim=True))
    assert (normals * points).sum(3).abs().max() < 1e-4


@pytest.mark.parametrize("recipe", [None, "pointsmile-paper"])
def test_no_upright_and_kept_sizes_change_the_views_unless_those_are_set(recipe):
    given = {"method": "pointsmile", "up": "none", "scale": "keep"}
    hard = resolve(recipe, given).views.hard_policy
    assert (hard.rotation, hard.normalize, hard.scale) == ("any", False, (1, 1))
    assert resolve(recipe, given | {"views.easy.rotation": "none"}).views.easy.rotation == "none"


def test_a_packed_file_trains_as_its_folder_with_the_options_it_was_packed_with(tmp_path, boxes):
    options = {"up": "none", "scale": "keep", "features": "normals"}
    packed = pack(boxes, tmp_path / "p.h5", DataOptions(**options)).path
    first, second = tiny_run(boxes, tmp_path / "a", **options), tiny_run(packed, tmp_path / "b")
    assert same_weights(first.model.encoder, second.model.encoder)
    assert first.model.description.preprocessing == second.model.description.preprocessing


def test_a_large_set_is_never_loaded_whole_and_trains_the_same(tmp_path, boxes, monkeypatch):
    monkeypatch.setattr("pcssl.evaluation.baseline.CALIBRATION_CLOUDS", 4)
    loaded = tiny_run(boxes, tmp_path / "a", batch_size=4, settings={"probe.enabled": False})
    sizes, read = [], Rows.__getitem__
    monkeypatch.setattr(
        Rows, "__getitem__", lambda rows, key: sizes.append(len(part := read(rows, key))) or part
    )
    monkeypatch.setattr(feed, "_MOST_LOADED_BYTES", 0)
    # The run's checksums read it in pieces, here of one cloud.
    monkeypatch.setattr("pcssl.data.rows._PIECE_BYTES", 1)
    streamed = tiny_run(boxes, tmp_path / "b", batch_size=4, settings={"probe.enabled": False})
    assert set(sizes) == {1, 4}
    assert same_weights(loaded.model.encoder, streamed.model.encoder)


def test_a_run_keeps_the_list_of_skipped_files_and_reads_no_test_file(tmp_path, boxes):
    for name in ("bad.ply", "test/bad.ply"):
        (boxes / "a" / name).parent.mkdir(exist_ok=True)
        (boxes / "a" / name).touch()
    run = tiny_run(boxes, tmp_path / "run")
    listing = json.loads((run.folder / "skipped.json").read_text())
    assert listing["skipped"] == [{"name": "a/bad.ply", "reason": "is empty."}]
    shutil.rmtree(boxes / "a")
    tiny_run(boxes, tmp_path / "run", force=True, batch_size=6)
    assert not (run.folder / "skipped.json").exists()


def test_modelnet_meshes_with_a_damaged_test_file_are_not_scored(tmp_path, run, caplog):
    for size, name in enumerate(("bed", "sofa"), 1):
        for split in ("train", "test"):
            write_box(tmp_path / name / split / f"{name}_{split}.off", (size, 2, 3))
    assert evaluate_probe(run.folder, tmp_path).scored_clouds == 2
    assert "has 4 files and ModelNet10 has 4,899" in caplog.text
    (tmp_path / "bed" / "test" / "bed_test.off").write_text("OFF")
    with pytest.raises(pcssl.PcsslError, match="never scored on a part"):
        evaluate_probe(run.folder, tmp_path)
