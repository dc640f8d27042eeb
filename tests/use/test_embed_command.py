import csv
import json
import os
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import pcssl
from pcssl.data import reader
from pcssl.model import description
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.runs import snapshot
from tests.fixtures.shapes import cloud, write_box, write_cloud


def by_name(path):
    with np.load(path) as arrays:
        return dict(zip(arrays["names"].tolist(), arrays["embeddings"], strict=True))


@pytest.mark.parametrize(
    "options", ["", "--points 70", "--points 3000", "--points all", "--up none"]
)
def test_a_file_gives_the_same_bits_in_its_folder_in_a_list_and_alone(command, options):
    files = sorted(map(str, Path("parts").glob("*/*")))
    files = files[::3] if "3000" in options else files
    command(f"embed run parts --out folder.npz {options}")
    command(f"embed run {' '.join(reversed(files))} --out list.npz {options}")
    command(f"embed run {files[3]} --out alone.npz {options}")
    folder = by_name("folder.npz")
    assert len(folder) == 24
    assert list(by_name("list.npz")) == files[::-1]
    for name, embedding in (*by_name("list.npz").items(), *by_name("alone.npz").items()):
        np.testing.assert_array_equal(embedding, folder[name])


def test_all_points_is_the_encoder_on_the_whole_cloud(command):
    xyz = np.random.default_rng(0).normal(size=(2500, 3))
    write_cloud(Path("big.npy"), 7 * xyz + 1e6)
    command("embed run big.npy --out all.npz --points all")
    unit = (xyz - xyz.mean(0)) / np.linalg.norm(xyz - xyz.mean(0), axis=1).max()
    expected = pcssl.load("run").encoder(torch.tensor(unit)[None])[0].detach()
    np.testing.assert_allclose(by_name("all.npz")["big.npy"], expected, atol=1e-4)


def test_csv_holds_the_same_numbers_and_keeps_names_as_text(command):
    names = ['=HYPERLINK("x"),1.stl', "@a\nb.stl", "écrou <b>.stl"]
    for number, name in enumerate(names):
        write_box(Path(name), (1, 2, 3 + number))
    pcssl.embed("run", names, "e.csv"), pcssl.embed("run", names, "e.npz")
    with Path("e.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[:2] == ["name", "e0"]
    assert [row[0] for row in rows] == [f"'{names[0]}", f"'{names[1]}", names[2]]
    assert list(by_name("e.npz")) == names
    numbers = np.array([row[1:] for row in rows], dtype=np.float32)
    np.testing.assert_array_equal(numbers, list(by_name("e.npz").values()))


def test_data_sets_stacks_and_archives_are_named_by_where_they_are(command):
    write_modelnet(Path("blobs"))
    np.save("stack.npy", np.stack([cloud(seed=1), cloud(seed=2)]))
    shutil.make_archive("parts", "zip", "parts")
    command("data pack parts --out packed.h5")
    command("embed run stack.npy parts parts.zip packed.h5 --out e.npz")
    found = by_name("e.npz")
    assert list(found)[:2] == ["stack.npy#0", "stack.npy#1"]
    for source in ("parts.zip", "packed.h5"):
        np.testing.assert_array_equal(
            found[f"{source}/rod/part_00.ply"], found["parts/rod/part_00.ply"]
        )
    test = pcssl.data.open_data("blobs").read("test")
    command("embed run blobs --split test --out test.npz")
    expected = pcssl.load("run").encoder(torch.tensor(test.xyz)).detach()
    np.testing.assert_allclose(list(by_name("test.npz").values()), expected, atol=1e-4)


@pytest.mark.parametrize("points", ["", "--points all"])
@pytest.mark.parametrize(
    "paths", ["mixed gone.ply", "mixed/{a.stl mixed/bad.ply mixed/c.step gone.ply"]
)
def test_bad_files_are_named_and_skipped_and_the_status_says_so(command, paths, points):
    write_box(Path("mixed/{a.stl"))
    Path("mixed/bad.ply").write_text("ply\nnonsense"), Path("mixed/c.step").write_text("ISO")
    result = command(f"embed run {paths} --out e.npz --json {points}", status=3)
    bad = ["mixed/bad.ply", "mixed/c.step", "gone.ply"]
    assert [each["name"] for each in json.loads(result.stdout)["skipped"]] == bad
    assert all(name in result.stderr for name in bad)
    assert list(by_name("e.npz")) == ["mixed/{a.stl"]


@pytest.mark.parametrize("points", ["", "--points all"])
def test_an_empty_folder_or_a_damaged_archive_among_others_is_skipped(command, points):
    Path("empty").mkdir(), Path("cut.zip").write_text("PK")
    result = command(f"embed run empty parts/rod cut.zip --out e.npz --json {points}", status=3)
    assert [each["name"] for each in json.loads(result.stdout)["skipped"]] == ["empty", "cut.zip"]
    assert len(by_name("e.npz")) == 8
    assert command("embed run empty --out f.npz", status=1).stderr.startswith("Error: The folder")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("embed run parts --out mine.npz", "already exists"),
        ("embed run mine.npz --out mine.npz --force", "is an input"),
        ("embed run gone.ply --out mine.npz --force", "gone.ply cannot be read"),
        ("embed run damaged --out e.npz", "damaged/a.ply is empty"),
        ("search run parts --in damaged", "damaged/a.ply is empty"),
        ("embed run parts --out e.txt", ".npz or .csv"),
        ("embed run parts --out e.npz --points 2", "from 4 to"),
        ("embed run parts --out e.npz --points many", "whole number, or all"),
        ("embed run parts --out e.npz --split test", "no test split"),
        ("embed run parts --out e.npz --features normals", "Leave out --features"),
        ("embed newer parts --out e.npz", "newer has model format 2"),
        ("predict run parts", "--save"),
        ("predict probe parts --up none", "upright"),
        ("predict probe parts --category rod", "Leave out --category"),
        ("search run gone.stl --in parts", "gone.stl does not exist"),
        ("search run parts --in nowhere", "nowhere does not exist"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(command, line, cause):
    write_cloud(Path("mine.npz"), cloud())
    newer = {"pcssl": json.dumps({"format_version": 2})}
    safetensors.numpy.save_file({"a": np.zeros(1)}, "newer", newer)
    Path("damaged").mkdir(), Path("damaged/a.ply").touch()
    before = snapshot(Path())
    result = command(f"{line} --json", status=1)
    assert cause in result.stderr
    assert not result.stdout
    assert snapshot(Path()) == before


@pytest.mark.parametrize("out", ["e.npz", "e.csv"])
def test_memory_does_not_grow_with_the_number_of_files(command, monkeypatch, out):
    monkeypatch.setattr(reader, "_BATCH_BYTES", 100_000)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    model, peaks = pcssl.load("run"), []
    write_cloud(Path("a.npy"), cloud())
    for count in (1, 20, 140):
        tracemalloc.start()
        pcssl.embed(model, ["a.npy"] * count, out, force=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # A sampled cloud takes 12 kB.
    assert peaks[2] - peaks[1] < 120 * 2000


def test_embeddings_among_the_shapes_are_not_taken_for_a_cloud(command):
    shutil.copytree("parts", "own")
    command("embed run own --out own/e.npz")
    assert "holds embeddings" in command("embed run own --out e.npz", status=3).stderr


def test_predictions_among_the_shapes_are_not_taken_for_a_cloud(command):
    for name in ("rod", "plate"):
        shutil.copytree(f"parts/{name}", f"own/{name}")
    command("evaluate knn run --data own --points 72 --save two")
    # With two classes, a row has three numbers.
    command("predict two own --out own/classes.csv")
    again = command("predict two own --out own/classes.csv --force", status=3)
    assert "own/classes.csv holds results" in again.stderr


@pytest.mark.parametrize(
    "line", ["embed run own", "predict probe own", "search run a.npy --in own"]
)
def test_a_shape_in_an_input_folder_is_never_replaced(command, line):
    write_cloud(Path("a.npy"), cloud()), write_cloud(Path("own/deep/b.csv"), cloud())
    before = snapshot(Path())
    assert "is an input" in command(f"{line} --out own/deep/b.csv --force", status=1).stderr
    assert snapshot(Path()) == before


def test_a_benchmark_s_meshes_follow_the_model_as_they_do_alone(command):
    for name in ("bed", "sofa"):
        write_box(Path(f"meshes/{name}/train/{name}_0001.off"))
    assert "--up z" in command("embed run meshes --out e.npz").stderr
    names, embeddings = zip(*by_name("e.npz").items(), strict=True)
    np.testing.assert_array_equal(embeddings, pcssl.load("run").embed(names))


def test_a_bundled_model_is_found_by_name_unless_a_path_has_it(command, monkeypatch, tmp_path):
    monkeypatch.setattr(description, "BUNDLED", tmp_path / "bundled")
    (tmp_path / "bundled").mkdir()
    for name in ("boxes-dgcnn", "probe"):
        shutil.copy("run/model.safetensors", f"bundled/{name}.safetensors")
    command("embed boxes-dgcnn parts --out e.npz")
    assert pcssl.load("probe").description.task == "classify"
    assert "Did you mean 'boxes-dgcnn'?" in command("predict boxes-dgcn parts", status=1).stderr


def test_a_model_and_an_output_may_have_names_that_are_no_utf_8(command):
    latin = os.fsdecode(b"pi\xe8ces")
    shutil.copytree("run", latin)
    assert r"pi\udce8ces.npz" in command(f"embed {latin} parts/rod --out {latin}.npz").stdout
    assert len(by_name(f"{latin}.npz")) == 8
