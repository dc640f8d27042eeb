"""Kept results, shared runs, resuming and two processes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

import pcssl
from pcssl.training.step import Step
from pcssl.workflows.evaluate import evaluate_probe
from pcssl.workflows.reproduce.budget import Budget
from pcssl.workflows.reproduce.reproduction import Reproduction
from pcssl.workflows.reproduce.runner import Runner
from tests.fixtures.runs import read_metrics, snapshot
from tests.fixtures.shapes import cloud, write_cloud
from tests.fixtures.tables import TINY, reproduce, reproduce_json, write_modelnet40

NARROW = f"--short {TINY} --set encoder.widths=16,16"
ONE = f"pointmoment-1 {NARROW} --row 'one branch'"


def run_folders():
    return sorted(Path("runs/reproduce").glob("[!.]*"))


def result_files():
    return sorted(Path("results").glob("*.json"))


def test_a_score_is_that_of_pretrain_and_evaluate(root):
    table = reproduce_json(f"pointmoment-1 {NARROW} --seeds 2 --data {root}")["tables"][0]
    data, small = root / "modelnet40", {"method.hidden_width": 16, "method.embedding_width": 8}
    small |= {"encoder.widths": [16, 16], "epochs": 1, "points": 40, "batch_size": 8, "seed": 1}
    run = pcssl.pretrain("pointmoment", recipe="short", data=data, settings=small, out="own")
    expected, (trained, _, untrained) = evaluate_probe(run.folder, data), table["cells"]
    assert trained["values"][1] == pytest.approx(expected.trained.accuracy.value, abs=1e-3)
    assert untrained["values"][1] == pytest.approx(expected.untrained.accuracy.value, abs=1e-3)
    assert trained["paper"] == 88.8
    weights = [pcssl.load(folder).encoder.layers[1].weight for folder in run_folders()]
    assert sum(each.equal(run.model.encoder.layers[1].weight) for each in weights) == 1


def test_shapes_with_no_upright_are_scored_as_evaluate_scores_them():
    for n in range(90):
        write_cloud(Path(f"noise/{'train' if n < 30 else 'test'}/{n % 3}/{n}.npy"), cloud(40, n))
    Path("mine.toml").write_text(
        'data.noise.up = "none"\nshort.encoders = ["pointnet"]\n'
        'short.pretrain = { method = "simclr", data = "noise" }\n'
        'columns = [{ name = "kNN", measure = "knn" }]\nrows = [{ name = "a" }]\n'
    )
    (cell,) = reproduce_json(f"mine.toml {NARROW}")["tables"][0]["cells"]
    expected = evaluate_probe(*run_folders(), "noise", name="knn").trained.accuracy.value
    assert cell["mean"] == pytest.approx(expected, abs=1e-3)


def test_the_plan_writes_nothing_and_counts_a_shared_run_once(root):
    line = f"pointmoment-1 pointmoment-4 {NARROW} --epochs 100000 --data {root} --plan"
    plan = reproduce_json(f"{line} --row 'one branch' --row 'orders 2 and 3'")["plan"]
    first, second = plan
    assert (first["column"], second["column"]) == ("ModelNet40", "ScanObjectNN")
    assert first["seconds"] > second["seconds"] > 0
    assert snapshot(Path()) == {}


def test_results_alone_serve_a_fresh_machine_and_hold_no_path(root, tmp_path, monkeypatch):
    line = f"pointsmile-figure-7 {NARROW}"
    first = reproduce(f"{line} --data {root}").stdout
    assert "--short --epochs 1" in first
    assert not any(str(tmp_path.parent) in file.read_text() for file in result_files())
    shutil.rmtree("runs")
    shutil.rmtree("results/figures")
    monkeypatch.setattr(Runner, "__init__", None)
    assert reproduce(line).stdout == reproduce(f"{line} --data {root}").stdout == first


def test_another_copy_of_the_data_is_measured_again(root):
    reproduce(f"{ONE} --data {root}")
    other = write_modelnet40(Path("elsewhere"), seed=1)
    assert "21 training clouds" in reproduce(f"{ONE} --data modelnet40={other}").stdout
    assert len(result_files()) == len(run_folders()) == 2


def test_a_result_from_before_a_setting_was_added_still_matches(root):
    reproduce(f"{ONE} --data {root}")
    (file,) = result_files()
    fields = json.loads(file.read_text())
    del fields["job"]["pretrain"]["calibrate"], fields["job"]["pretrain"]["method"]["local"]
    file.write_text(json.dumps(fields))
    assert reproduce_json(f"{ONE} --data {root} --plan")["plan"] == []


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 2}', "result format 2"), ("{", "is damaged")]
)
def test_a_newer_or_damaged_result_is_named(text, message):
    Path("results").mkdir()
    Path("results/x.result.json").write_text(text)
    assert message in reproduce("baselines --show", status=1).stderr


def test_only_a_curve_switches_the_probe_on_and_its_run_serves_other_tables(root):
    reproduce(f"pointsmile-figure-7 {NARROW} --data {root} --row curriculum")
    reproduce(f"pointsmile-5 {NARROW} --data {root}")
    probed = ["probe_accuracy" in read_metrics(folder)[-1] for folder in run_folders()]
    assert sorted(probed) == [False, False, True]


def test_a_validation_column_never_opens_the_test_split():
    data = write_modelnet40(Path("modelnet40"))
    (data / "ply_data_test0.h5").write_bytes(b"junk")
    assert reproduce_json(f"search {NARROW} --row simclr")["tables"][0]["cells"][0]["count"] == 1


def test_an_interrupted_table_goes_on_where_it_was(root, monkeypatch):
    line, run, steps = f"{ONE} --epochs 3 --data {root}", Step.run, []
    reproduce(f"{line} --results whole --runs whole")

    def interrupted_once(step):
        if step.task.feed.stored.shape[0] > 8:
            steps.append(int(step.number))
        if steps == [0, 1, 2, 3, 4]:
            raise KeyboardInterrupt
        run(step)

    monkeypatch.setattr(Step, "run", interrupted_once)
    assert "The same command goes on" in reproduce(line, status=130).stderr
    reproduce(line)
    assert steps.count(0) == 1
    (found,), (expected,) = (Path(top).rglob("model.safetensors") for top in ("runs", "whole"))
    assert found.read_bytes() == expected.read_bytes()


def test_a_run_that_another_process_holds_is_put_off_and_waited_for(root, monkeypatch):
    small = {"batch_size": 8, "encoder.widths": [16, 16], "method.hidden_width": 16}
    budget = Budget(short=True, epochs=1, points=40, seeds=1, settings=small)
    first, second = (Reproduction(["pointmoment-1"], budget, [root], Path("results")) for _ in "ab")
    assert len(first.plan) == len(second.plan) == 3
    held = first.sheets[0].cells[0].work[0].pretraining_name
    lock = FileLock(f"runs/reproduce/.queue/{held}.lock")
    finish, done = Runner.finish, []

    def watched(runner, work):
        if runner.waits:
            other.submit(lock.release)
        finish(runner, work)
        done.append(work.pretraining_name)

    monkeypatch.setattr(Runner, "finish", watched)
    with ThreadPoolExecutor(1) as other:
        other.submit(lock.acquire).result()
        assert first.run() == {}
    assert done.index(held) == 2
    before = snapshot(Path("results"))
    monkeypatch.setattr(Runner, "_result", None)
    assert second.run() == {}
    assert snapshot(Path("results")) == before


def test_missing_data_is_named_and_the_rest_is_run(root):
    output = reproduce_json(f"pointmoment-4 {NARROW} --row 'order 2' --data {root}/modelnet40")
    assert [cell["count"] for cell in output["tables"][0]["cells"]] == [1, 0]
    assert "pcssl data download scanobjectnn --accept-terms" in output["missing"]["scanobjectnn"]
    assert "No row can be run" in reproduce("pointsmile-2", status=1).stderr


def test_a_row_that_fails_leaves_the_others(root):
    Path("mine.toml").write_text(
        'extends = "bases/search"\n'
        '[[rows]]\nname = "wild"\npretrain.optimizer = { name = "sgd", lr = 1e30 }\n'
        '[[rows]]\nname = "calm | <b>"\n'
    )
    result = reproduce(f"mine.toml {NARROW} --data {root}", status=1)
    assert "1 of the results could not be made" in result.stderr
    assert result.stdout.count("(n = 1)") == result.stdout.count("not run") == 1
    assert r"calm \| \<b>" in result.stdout


def test_a_page_is_filled_in_between_its_markers(root):
    reproduce(f"{ONE} --data {root}")
    page, marker = Path("page.md"), f"Before\n<!-- pcssl reproduce {ONE} -->\n"
    page.write_text(f"{marker}stale\n<!-- end -->\nAfter\n")
    reproduce("--update page.md")
    assert (
        page.read_text() == f"{marker}\n{reproduce(f'{ONE} --show').stdout}\n<!-- end -->\nAfter\n"
    )
    page.write_text(f"{marker}Mine\n{marker}<!-- end -->\n")
    assert "lacks its line" in reproduce("--update page.md", status=1).stderr
    page.write_text("<!-- pcssl reproduce baselines --row 'Barlow -->\n<!-- end -->\n")
    assert "open quote" in reproduce("--update page.md", status=1).stderr


ROW = '[[rows]]\nname = "a"\n'
BASE = 'extends = "bases/search"\n'
BAD_TABLES = {
    "title = ": "not valid TOML",
    "pcssl_format = 2": "format 2",
    'extends = "mine.toml"': "extends itself",
    'extends = "baseline"': "Did you mean 'baselines'",
    ROW: "needs [[columns]]",
    BASE + ROW + ROW: "two rows or columns are named 'a'",
    BASE + ROW + "pretrian = {}": "rows.pretrian",
    BASE + ROW + "pretrain.epocs = 1": "row 'a' of mine: Unknown setting 'epocs'",
    BASE + ROW + "pretrain.seed = 1": "leave out seed",
    BASE + ROW + 'pretrain.up = "z"': "Set it under [data.modelnet40]",
    BASE + ROW + 'pretrain.features = "normals"': "sets features for pre-training alone",
    BASE + ROW + "pretrain.recipe = 1": "The recipe '1' is neither",
    BASE + ROW + '[[claims]]\ntext = ""\nrow = "a"\nagainst = ["b"]': "unknown row 'b'",
    BASE + ROW + '[[columns]]\nname = "c"\nmeasure = "svm"\nscore = "miou"': "no score miou",
    ROW + '[[columns]]\nname = "c"\nmeasure = "svm"': "no data to pre-train on",
}


@pytest.mark.parametrize("text", BAD_TABLES)
def test_a_bad_table_is_refused(text):
    Path("mine.toml").write_text(text)
    assert BAD_TABLES[text] in reproduce("mine.toml", status=1).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--row simclt", "There is no row 'simclt'"),
        ("--column x", "The columns are: ModelNet40; ScanObjectNN"),
        ("--encoder pointnot", "Did you mean 'pointnet'"),
        ("--data nowhere", "does not exist"),
        ("--data modelnet4=.", "Did you mean 'modelnet40'"),
        ("--precision half", "'float32' or 'bfloat16'"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    assert message in reproduce(f"baselines --seeds 1 {options}", status=1).stderr
