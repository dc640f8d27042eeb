import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import pcssl
from pcssl.encoders.tasks import Prediction
from pcssl.errors import PcsslError
from pcssl.evaluation.metrics import confusion_matrix
from tests.fixtures.shapes import cloud, write_box, write_cloud
from tests.fixtures.tasks import (
    scan,
    tiny_finetune,
    write_points,
    write_s3dis,
    write_scans,
    write_shapes,
)


@pytest.fixture(scope="module", autouse=True)
def _segmenters(root):
    tiny_finetune("partseg", write_shapes(root / "shapes"), root / "partseg", "dgcnn", epochs=1)
    tiny_finetune("semseg", write_s3dis(root / "rooms"), root / "blocks", epochs=1)
    scans = write_scans(root / "scans")
    tiny_finetune("semseg", scans, root / "semseg", epochs=1, point_labels="kind", ignore=[0])


def read_ply(path):
    """By another reader than pcssl's."""
    loaded = trimesh.load(path, process=False)
    return loaded, loaded.metadata["_ply_raw"]["vertex"]["data"]


def with_rule(path, rule):
    """The model, with a network whose best class for each of (B, N, C) points is rule(points)."""
    model = pcssl.load(path)
    classes = len(model.description.class_names)
    model.network.forward = lambda clouds, category=None: Prediction(
        torch.nn.functional.one_hot(rule(clouds).long(), classes).float()
    )
    return model


@pytest.mark.parametrize("kind", ["probe", "finetuned"])
def test_predictions_are_those_that_are_scored_and_the_same_in_any_company(command, kind):
    for n in range(60):
        split = "train" if n < 24 else "test"
        write_cloud(Path(f"noise/{split}/{'=b'[n % 2]}/{n}.npy"), cloud(9 + n % 11, n))
    if kind == "probe":
        command("evaluate linear run --data noise --save model")
    else:
        tiny_finetune("classify", "noise", "model", "dgcnn")
    found = json.loads(command("predict model noise --split test --json").stdout)["predictions"]
    truth = np.array(["=b".index(Path(each["name"]).parent.name) for each in found])
    predicted = np.array(["=b".index(each["label"]) for each in found])
    scored = json.loads(command("evaluate classify model --data noise --json").stdout)
    assert confusion_matrix(truth, predicted, 2).tolist() == scored["confusion"]

    model = pcssl.load("model")
    for each in found[::5]:
        assert model.predict(each["name"]).probabilities.tolist() == [each["probabilities"]]
    command("predict model noise/test --out classes.csv")
    rows = list(csv.DictReader(Path("classes.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == [["'=", "b"][n] for n in predicted]
    assert [float(r["p_="]) + float(r["p_b"]) for r in rows] == pytest.approx([1] * 36)


def test_a_probe_names_the_class_of_a_new_file(command):
    write_box(Path("new.obj"), (0.3, 0.3, 6))
    label, probability, name = command("predict probe new.obj").stdout.split()
    assert (label, name) == ("rod", "new.obj")
    assert 50 < float(probability.rstrip("%")) < 100


def test_every_row_of_a_shape_gets_its_own_label_at_its_own_coordinates(command):
    xyz = np.random.default_rng(0).normal(size=(2500, 3)) + np.array([5e6, 4e6, 0])
    xyz[7] = np.nan
    write_cloud(Path("rod.npy"), xyz)
    model = with_rule("partseg", lambda clouds: clouds[..., 1] > 0)
    pcssl.predict(model, "rod.npy", "rod.ply", category="Rod")
    _, vertices = read_ply("rod.ply")
    np.testing.assert_array_equal(np.column_stack([vertices[axis] for axis in "xyz"]), xyz)
    expected = 3 + (xyz[:, 1] > np.nanmean(xyz[:, 1]))
    expected[7] = -1
    np.testing.assert_array_equal(vertices["label"], expected)


def test_a_mesh_keeps_its_faces_and_its_vertices_follow_its_surface(command):
    mesh = trimesh.load(write_box(Path("box.off")), process=False)
    model = with_rule("partseg", lambda clouds: 2 + (clouds[..., 0] > 0))
    pcssl.predict(model, "box.off", category="plate")
    written, vertices = read_ply("predictions/box.ply")
    np.testing.assert_array_equal(written.triangles, mesh.triangles)
    np.testing.assert_array_equal(vertices["label"], np.where(vertices["x"] > 0, 9, 7))


def test_class_folders_give_the_category_and_the_output_mirrors_them(command):
    files = json.loads(command("predict partseg shapes --out out --json").stdout)["files"]
    assert len(files) == 20
    for name, parts in {"rod": {3, 4}, "plate": {7, 9}}.items():
        assert set(read_ply(f"out/{name}/0.ply")[1]["label"]) <= parts
    command("predict partseg shapes/rod/4.csv --category rod --out alone.ply")
    assert Path("alone.ply").read_bytes() == Path("out/rod/4.ply").read_bytes()


@pytest.mark.parametrize("up", ["z", "y"])
def test_every_point_of_a_scan_is_labelled_sparse_blocks_too(command, up):
    room = scan(0, 5000)
    room["x"][:3] += 40
    roof = room["z"]
    write_points(Path("room.csv"), **room | ({} if up == "z" else {"y": roof, "z": -room["y"]}))
    # The network has y up, and heights from the lowest point.
    model = with_rule("semseg", lambda clouds: clouds[..., 1] > 1)
    pcssl.predict(model, "room.csv", "room.ply", pcssl.DataOptions(up=up), points=512)
    _, vertices = read_ply("room.ply")
    np.testing.assert_array_equal(vertices["label"], np.where(roof > 91, 6, 2))
    np.testing.assert_array_equal(vertices["y"], pcssl.read_points("room.csv")[:, 1])


def test_stored_blocks_get_the_labels_that_are_scored(command):
    found = pcssl.load("blocks").segment("rooms")[-6:]
    truth = pcssl.data.open_data("rooms").read("test").point_fields["label"].ravel()
    counts = confusion_matrix(truth, np.concatenate([each.labels for each in found]), 13)
    assert (
        counts.tolist()
        == pcssl.evaluate_task("semseg", "blocks", "rooms").scores.confusion.tolist()
    )


def test_a_folder_of_s3dis_rooms_is_labelled_by_its_whole_room_files(command):
    room = np.random.default_rng(0).random((300, 6)) * [1, 1, 3, 255, 255, 255]
    for path in ("office_1.txt", "Annotations/wall_1.txt"):
        write_cloud(
            Path("s3dis/Area_5/office_1", path), np.hstack([room[:, :3], room[:, 3:].round()])
        )
    command("predict blocks s3dis")
    _, vertices = read_ply("predictions/Area_5/office_1/office_1.ply")
    np.testing.assert_array_equal(vertices["z"], room[:, 2])


@pytest.mark.parametrize(
    "paths", ["own/left own/right", "own/left/0.npy own/right/0.npy", "own.zip"]
)
def test_shapes_of_one_name_keep_the_folders_that_tell_them_apart(command, paths):
    for side, count in {"left": 40, "right": 50}.items():
        write_cloud(Path(f"own/{side}/0.npy"), cloud(count))
    shutil.make_archive("own", "zip", "own")
    command(f"predict partseg {paths} --category rod")
    assert [len(read_ply(f"predictions/{side}/0.ply")[1]) for side in ("left", "right")] == [40, 50]


def test_outputs_replace_neither_each_other_nor_an_input(command):
    for name in ("a.ply", "a.xyz", "a.npy"):
        write_cloud(Path("own", name), cloud())
    before = Path("own/a.ply").read_bytes()
    command("predict partseg own --category rod")
    assert sorted(p.name for p in Path("predictions").iterdir()) == [
        "a.ply",
        "a.ply.ply",
        "a.xyz.ply",
    ]
    for line, cause in {
        "own": "already exists",
        "own --out own --force": "among the inputs",
        "own/a.xyz own/a.ply --out own --force": "among the inputs",
        "own/a.ply --out own/a.ply --force": "is an input",
        "own --out one.ply": "several shapes",
        "own --out labels.csv": "Pass a folder",
    }.items():
        assert cause in command(f"predict partseg {line} --category rod", status=1).stderr
    assert Path("own/a.ply").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("partseg shapes/rod/0.csv", "Pass --category one of: plate, rod."),
        ("partseg shapes/rod/0.csv --category rods", "Did you mean 'rod'?"),
        ("partseg rooms", "takes whole shapes"),
        ("semseg scans/site_0.csv --block-size 0.001", "100% of its points in blocks of under"),
        ("blocks scans/site_0.csv", "or a model and --features without color"),
    ],
)
def test_what_a_segmenter_cannot_label_is_refused(command, line, cause):
    assert cause in command(f"predict {line}", status=1).stderr
    assert not Path("predictions").exists()


def test_each_kind_of_model_points_to_its_own_method(command):
    with pytest.raises(PcsslError, match="`segment`"):
        pcssl.load("partseg").predict([cloud()])
    with pytest.raises(PcsslError, match="`predict`"):
        pcssl.load("probe").segment([cloud()])
