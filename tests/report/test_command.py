"""pcssl report on runs of every kind, and in every state."""

import json
import shutil

import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from pcssl.cli import app
from pcssl.data import DataSet
from tests.fixtures.pages import run_commands
from tests.fixtures.runs import read_metrics, snapshot, tiny_run
from tests.fixtures.shapes import cloud, write_cloud
from tests.report.reading import AWKWARD, Page


def invoke(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def quick(monkeypatch):
    """Without the slowest figure."""
    monkeypatch.setattr("pcssl.workflows.report.shapes._QUERIES", 1)
    monkeypatch.setattr("pcssl.workflows.report.shapes._MATCHES", 1)


@pytest.fixture
def stopped(root, tmp_path):
    """As a kill leaves a run: no model, and half a row."""
    folder = shutil.copytree(root / "runs/smile", tmp_path / "stopped")
    (folder / "model.safetensors").unlink()
    first, second, *_ = (folder / "metrics.jsonl").read_text().splitlines(keepends=True)
    (folder / "metrics.jsonl").write_text(first + second[:40])
    return folder


def test_each_run_has_its_figures_on_the_page_and_as_files(everything):
    page = Page(everything.path)
    assert set(page.figures) == {
        *("loss", "progress", "tsne-1", "tsne-2", "neighbors-1", "neighbors-2"),
        *("confusion-1", "confusion-2", "confusion-4", "segments-3", "segments-4"),
    }
    assert {path.stem for path in everything.figures} == set(page.figures)
    assert all(imread(path).std() > 0.02 for path in everything.figures)
    assert {"loss", "feature", "class", "cross_entropy"} <= set(page.figures["loss"])
    assert {"effective rank", "probe accuracy, %"} <= set(page.figures["progress"])
    assert {"rod", "plate", "ball"} <= set(page.figures["tsne-1"])
    assert not everything.notes


def test_the_numbers_are_the_runs_own(root, everything):
    page, last = Page(everything.path), read_metrics(root / "runs/smile")[-1]
    assert {f"{last['loss']:.4g}", f"{last['probe_accuracy']:.1f}%"} <= set(page.row("smile"))
    scores = json.loads((root / "runs/parts/scores.json").read_text())
    assert page.row("parts")[-1].startswith(f"mIoU {scores['miou']:.1f}")
    assert page.row("plate") == [f"{scores['table'][0]['miou']:.1f}"]


def test_names_stay_text_and_paths_stay_private(everything):
    page = Page(everything.path)
    assert page.tags.count("img") == len(page.figures)
    assert AWKWARD[0] in page.text
    for figure in ("tsne-2", "confusion-2"):
        assert set(AWKWARD[1:]) <= {text.lstrip("\u200b") for text in page.figures[figure]}
    assert "private-folder" not in page.text + str(page.figures)


def test_the_manuals_command_sets_two_runs_side_by_side(root, monkeypatch, quick):
    splits, read = [], DataSet.read_raw
    monkeypatch.setattr(DataSet, "read_raw", lambda s, *a: splits.append(a[0]) or read(s, *a))
    monkeypatch.chdir(root)
    run_commands("report.md", {"report": "--format svg"})
    page = Page(root / "compared.html")
    assert set(splits) == {"train"}
    assert (root / "compared-figures/tsne-1.svg").exists()
    assert {f"{run} (train: 30 clouds)" for run in ("smile", "moment")} <= {*page.figures["tsne-1"]}
    assert page.figures["neighbors-1"][:2] == page.figures["neighbors-2"][:2]
    firsts = [row[0] for row in page.rows]
    differing = firsts[firsts.index("setting") + 1 : firsts.index("setting", 4)]
    assert {"seed", "method.name"} <= set(differing)
    assert not {"epochs", "method.clusters"} & set(differing)
    assert page.row("seed") == ["0", "3"]


def test_an_interrupted_run_has_curves(stopped, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("mine")
    result = json.loads(invoke(stopped, "--json", "--format", "pdf").stdout)
    assert (result["file"], len(result["figures"])) == ("report-2.html", 2)
    page = Page(tmp_path / "report-2.html")
    assert "unfinished, at 1 of 2" in page.row("stopped")
    assert "step" in page.figures["loss"]
    assert result["notes"][0] in page.text


def test_unlabelled_data_that_has_moved(tmp_path, quick):
    for number in range(12):
        write_cloud(tmp_path / f"old/{number}.npy", cloud(20, number))
    tiny_run(tmp_path / "old", tmp_path / "run")
    (tmp_path / "run/metrics.jsonl").write_text("")
    (tmp_path / "old").rename(tmp_path / "new")
    lost = invoke(tmp_path / "run", "--out", tmp_path / "a.html")
    assert lost.exit_code == 0
    assert "does not exist" in lost.stderr
    assert "pass --data" in Page(tmp_path / "a.html").text
    assert str(tmp_path) not in Page(tmp_path / "a.html").text
    invoke(tmp_path / "run", "--out", tmp_path / "b.html", "--data", tmp_path / "new")
    assert set(Page(tmp_path / "b.html").figures) == {"tsne-1", "neighbors-1"}


def test_a_model_file_is_shown_on_clouds_that_it_has_not_seen(root, tmp_path, quick):
    model = root / "runs" / AWKWARD[0] / "model.safetensors"
    invoke(model, "--data", root / "parts", "--out", tmp_path / "a.html")
    assert "head on a sample of 6 clouds of parts (held-out)" in Page(tmp_path / "a.html").text


def test_force_replaces_the_reports_files_alone(stopped, tmp_path):
    (tmp_path / "a-figures").mkdir()
    for name in ("tsne-7.png", "loss.svg", "mine.png"):
        (tmp_path / "a-figures" / name).write_text("old")
    assert "already exists" in invoke(stopped, "--out", tmp_path / "a.html").stderr
    assert invoke(stopped, "--out", tmp_path / "a.html", "--force").exit_code == 0
    names = {path.name for path in (tmp_path / "a-figures").iterdir()}
    assert names == {"loss.png", "progress.png", "mine.png"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("runs", "pass runs/*"),
        ("runs/none", "does not exist"),
        ("blobs/shape_names.txt", "not a pcssl model"),
        ("runs/smile --out out/all.html", "already exists"),
        ("runs/smile --out page.png", "end in .html"),
        ("runs/smile --data nowhere", "nowhere does not exist"),
        ("runs/smile --split validation", "no validation split"),
        ("runs/smile --split dev", "Unknown split"),
        ("runs/smile --clouds 1", "from 10"),
        ("runs/smile --format gif", "Unknown image format"),
        (" ".join(f"run{n}" for n in range(25)), "1 to 24 runs"),
    ],
)
def test_a_mistake_writes_nothing(root, everything, monkeypatch, arguments, cause):
    monkeypatch.chdir(root)
    before = snapshot(root)
    result = invoke(*arguments.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format_version": 2}', "format 2"), ("{", "damaged")]
)
def test_scores_that_cannot_be_read_are_named(stopped, tmp_path, text, cause):
    (stopped / "scores.json").write_text(text)
    assert cause in invoke(stopped, "--out", tmp_path / "a.html").stderr
