"""What goes into the figures."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

import pcssl
from pcssl.data import DataOptions
from pcssl.data.geometry import turn_upright
from pcssl.report.confusion import confusion_figure
from pcssl.report.curves import curves_figure
from pcssl.report.tsne import Map, tsne, tsne_figure
from pcssl.workflows.evaluate_task import evaluate_task
from pcssl.workflows.report.clouds import Wanted, read_shown, spread
from pcssl.workflows.report.runs import read_runs, short_names
from pcssl.workflows.report.segments import segmented_examples
from pcssl.workflows.report.shapes import Embedded
from tests.fixtures.tasks import scan, tiny_finetune, write_scans


def shown_of(folder):
    model = pcssl.load(folder)
    return model, read_shown(read_runs([folder])[0], model, Wanted(None, DataOptions(), None, 20))


@given(st.lists(st.integers(-1, 6), max_size=60), st.integers(1, 70))
def test_a_sample_is_even_and_takes_labelled_clouds_first(labels, most):
    chosen = spread(np.array(labels, dtype=np.int64), most)
    assert chosen.tolist() == sorted(set(chosen))
    assert len(chosen) == min(most, len(labels))
    taken = Counter(labels[place] for place in chosen)
    short = [n for n, size in Counter(labels).items() if n >= 0 and taken[n] < size]
    assert not (short and taken[-1])
    assert all(taken[n] >= max(taken.values()) - 1 for n in short)


def test_of_very_many_classes_the_largest_are_sampled():
    labels = np.repeat(np.arange(500), 10 + np.arange(500))
    assert Counter(labels[spread(labels, 1000)]) == dict.fromkeys(range(400, 500), 10)


def test_runs_are_called_by_the_end_that_tells_them_apart():
    names = short_names(["/home/me/a/seed0", "/home/me/b/seed0", "/home/me/b/seed1", "/seed1"])
    assert list(names.values()) == ["a/seed0", "b/seed0", "b/seed1", "seed1"]


def test_tsne_keeps_clusters_together_and_survives_a_collapse():
    generator, labels = np.random.default_rng(0), np.arange(60) % 4
    embeddings = generator.normal(size=(4, 80))[labels] + 0.2 * generator.normal(size=(60, 80))
    places = tsne(embeddings)
    assert (labels[KDTree(places).query(places, 2)[1][:, 1]] == labels).all()
    assert np.isfinite(tsne(np.ones((9, 80)))).all()


def test_forty_classes_look_different_and_the_rest_are_grey():
    classes = [f"class {n}" for n in range(500)] + [None]
    (legend,) = tsne_figure(
        {"run": Map(np.random.default_rng(0).random((501, 2)), classes)}
    ).legends
    assert len({(line.get_color(), line.get_marker()) for line in legend.legend_handles}) == 41
    assert legend.texts[-1].get_text() == "460 other classes, no label"


def test_a_large_confusion_matrix_shows_the_classes_that_are_confused():
    counts = 30 * np.eye(500, dtype=np.int64)
    counts[499, 400] = 10
    axis = confusion_figure("run", counts, list(map(str, range(500)))).axes[0]
    shares, names = axis.images[0].get_array(), [t.get_text() for t in axis.get_xticklabels()]
    assert names[-3:] == ["400", "499", "any other"]
    assert shares[-1, -3:].tolist() == [25, 75, 0]


def test_a_long_curve_is_averaged_without_what_is_not_finite():
    y = np.append(np.tile([1.0, 3.0], 40_000), np.nan)
    (line,) = curves_figure({"loss": {"run": (np.arange(len(y)), y)}}, ["run"]).axes[0].lines
    assert line.get_ydata().tolist() == [2] * 400


def test_the_matches_are_the_nearest_by_cosine(root):
    sample = Embedded.of(*shown_of(root / "runs/smile"), 20)
    names = [name.rpartition("/")[2] for name in sample.clouds.names]
    finder = NearestNeighbors(metric="cosine").fit(sample.embeddings.astype(np.float64))
    distances, rows = finder.kneighbors(n_neighbors=len(names) - 1)
    for query, *matches in sample.neighbors():
        row = names.index(query.name)
        wanted = {names[n]: 1 - gap for n, gap in zip(rows[row], distances[row], strict=True)}
        assert [m.cosine for m in matches] == pytest.approx([*wanted.values()][:5], abs=1e-6)
        assert all(m.cosine == pytest.approx(wanted[m.name], abs=1e-6) for m in matches)


@pytest.mark.parametrize(
    ("task", "run", "data"), [("partseg", "parts", "shapes"), ("semseg", "rooms", "rooms")]
)
def test_the_segmentations_are_those_that_are_scored(root, task, run, data):
    model, shown = shown_of(root / "runs" / run)
    examples = segmented_examples(model, shown.clouds)
    right = np.concatenate([each.truth == each.predictions["prediction"] for each in examples])
    scores = evaluate_task(task, root / "runs" / run, root / data).scores
    assert 100 * right.mean() == pytest.approx(scores.accuracy.value)


def test_a_scan_is_put_together_again_from_its_blocks(tmp_path):
    tiny_finetune("semseg", write_scans(tmp_path / "scans"), tmp_path / "run", point_labels="kind")
    model, shown = shown_of(tmp_path / "run")
    (example,) = segmented_examples(model, shown.clouds)
    columns = scan(int(example.name.removesuffix(".csv")[-1]))
    xyz = np.column_stack([columns[axis] for axis in "xyz"])
    gaps, rows = KDTree(turn_upright(xyz - xyz.min(axis=0), "z")).query(example.xyz)
    assert (len(set(rows)), gaps.max() < 1e-3) == (600, True)
    names = np.array(model.description.class_names)
    assert (names[example.truth] == columns["kind"][rows].astype(str)).all()
