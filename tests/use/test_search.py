import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import pcssl
from pcssl.data import reader, rows
from pcssl.model import collection
from pcssl.model.search import nearest_rows
from tests.fixtures.shapes import cloud, write_cloud


@given(count=st.integers(1, 40), top=st.integers(1, 50), seed=st.integers(0, 99))
def test_the_nearest_rows_are_those_of_a_full_sort(monkeypatch, count, top, seed):
    monkeypatch.setattr(rows, "_PIECE_BYTES", 100)
    generator = np.random.default_rng(seed)
    queries, distinct = generator.normal(size=(2, 9, 4)).astype(np.float32)
    known = distinct[generator.integers(9, size=count)]
    cosines = 1 - cdist(queries, known, "cosine")
    found, scores = nearest_rows(queries, known, top)
    np.testing.assert_array_equal(found, np.argsort(-cosines.round(6), kind="stable")[:, :top])
    np.testing.assert_allclose(scores, np.take_along_axis(cosines, found, 1), atol=1e-6)


def test_each_shape_finds_itself_in_text_json_and_csv(command):
    results = json.loads(command("search run parts --in parts --top 3 --json").stdout)["results"]
    assert len(results) == 24
    assert all(each["matches"][0] == {"name": each["query"], "score": 1} for each in results)
    query = results[0]["query"]
    lines = command(f"search run {query} --in parts").stdout.splitlines()
    assert [lines[0], lines[1].split(), len(lines)] == [query, ["1.000000", query], 6]
    command("search run parts --in parts --top 3 --out found.csv")
    table = list(csv.DictReader(Path("found.csv").read_text().splitlines()))
    expected = [(each["query"], *match.values()) for each in results for match in each["matches"]]
    assert [(row["query"], row["name"], float(row["score"])) for row in table] == expected


@pytest.fixture
def shelf(command, monkeypatch, tmp_path):
    """`look` searches six clouds, checks that against no cache, and says how many were encoded."""
    monkeypatch.setenv("PCSSL_CACHE", str(tmp_path / "cache"))
    for n in range(6):
        write_cloud(Path(f"shelf/{n}.npy"), cloud(seed=n))
    model, encoded, embed = pcssl.load("run"), [], collection.embed_clouds
    monkeypatch.setattr(
        collection, "embed_clouds", lambda *a: encoded.append(len(a[2])) or embed(*a)
    )

    def look(**options):
        encoded.clear()
        files = sorted(Path("shelf").iterdir())
        found = model.search([cloud(seed=9)], "shelf", 9, **options)
        assert found == model.search([cloud(seed=9)], files, 9, **options)
        return sum(encoded)

    return look, model


def test_only_what_changed_is_encoded_again(shelf):
    look, model = shelf
    assert [look(), look()] == [6, 0]
    before = Path("shelf/0.npy").stat()
    write_cloud(Path("shelf/0.npy"), cloud(seed=10))
    os.utime("shelf/0.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert look() == 1
    Path("shelf/1.npy").rename("shelf/7.npy"), shutil.copy("shelf/2.npy", "shelf/8.npy")
    assert look() == 0
    assert [look(points=20), look(up="z"), look(points="all"), look()] == [6, 6, 6, 0]
    with torch.no_grad():
        model.encoder.pooled.weight[0] *= -1
    assert look() == 6


def test_a_shrunken_or_damaged_cache_gives_the_same_matches(shelf):
    look, model = shelf
    look()
    for n in range(4):
        Path(f"shelf/{n}.npy").unlink()
    assert look() == 0
    (vectors,) = Path("cache").rglob("embeddings.bin")
    assert vectors.stat().st_size == 2 * 4 * model.encoder.out_features
    for damaged in (vectors, vectors.with_name("index.npz")):
        damaged.write_bytes(b"cut")
        assert [look(), look()] == [2, 0]


def test_an_interrupted_collection_goes_on_where_it_stopped(shelf, monkeypatch):
    look, model = shelf
    monkeypatch.setattr(reader, "pieces", lambda _: (slice(0, 4), slice(4, 6)))
    embed = collection.embed_clouds

    def interrupted(*arguments):
        if len(arguments[2]) == 2:
            raise KeyboardInterrupt
        return embed(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(collection, "embed_clouds", interrupted)
        with pytest.raises(KeyboardInterrupt):
            model.search([cloud()], "shelf")
    assert look() == 2


def test_a_bad_file_of_the_collection_is_named_every_time(command, shelf):
    Path("shelf/bad.off").write_text("OFF\n9")
    for _ in range(2):
        result = command("search run shelf/0.npy --in shelf", status=3)
        assert "shelf/bad.off" in result.stderr
        assert "shelf/0.npy" in result.stdout


def test_a_collection_that_is_its_own_query_is_read_once(command, shelf, monkeypatch):
    files = " ".join(map(str, sorted(Path("shelf").iterdir())))
    expected = command(f"search run {files} --in shelf").stdout
    Path("shelf/bad.off").write_text("OFF\n9")
    monkeypatch.setattr("pcssl.model.embedding.embed_clouds", None)
    result = command("search run shelf/ --in ./shelf", status=3)
    assert result.stdout == expected
    assert result.stderr.count("shelf/bad.off") == 1
