"""Every table that comes with pcssl, end to end at a tiny budget; and the pages that show them."""

import shutil
from pathlib import Path

import pytest

from pcssl.recipes import table_names
from pcssl.recipes.comparison import find_table
from pcssl.workflows.reproduce.budget import Budget
from pcssl.workflows.reproduce.estimate import Estimator
from pcssl.workflows.reproduce.reproduction import Reproduction
from tests.fixtures.pages import DOCS, blocks_in, run_commands
from tests.fixtures.tables import TINY, reproduce, reproduce_json, write_modelnet40
from tests.fixtures.tasks import write_s3dis


@pytest.fixture(autouse=True)
def _untimed(monkeypatch):
    monkeypatch.setattr(Estimator, "_once", lambda *_: 1.0)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all tables, which share their runs."""
    folder = tmp_path_factory.mktemp("store")
    return f"--results {folder}/results --runs {folder}/runs"


def assert_complete(name, options):
    output = reproduce_json(f"{name} {TINY} {options}")
    (table,) = output["tables"]
    assert (output["missing"], output["failed"]) == ({}, {})
    assert {cell["row"] for cell in table["cells"]} == {row.name for row in find_table(name).rows}
    for cell in table["cells"]:
        assert cell["count"] == 1
        assert cell["column"] in ("t-SNE", "Curve") or 0 <= cell["mean"] <= 100
    assert bool(table["claims"]) == bool(find_table(name).claims)
    if "figure" in name:
        assert Path(table["figure"]).read_bytes().startswith(b"\x89PNG")
    return table


@pytest.mark.parametrize("name", table_names())
def test_a_table_runs_by_its_short_protocol(name, root, store, tmp_path):
    """With one area of S3DIS, and DGCNN where the table has it: PointNet's trunks are large."""
    area = write_s3dis(tmp_path / "s3dis_area6", [6], points=40)
    rooms = ["office_1"] * 3 + ["office_2", "office_26", "copyRoom_1"]
    (area / "room_filelist.txt").write_text("\n".join(f"Area_6_{room}" for room in rooms))
    places = " ".join(f"--data {each}" for each in root.iterdir() if each.name != "s3dis")
    options = f"--short {places} {store} --set finetune.batch_size=3"
    segments = name in ("pointsmile-3", "pointsmile-4")
    table = assert_complete(name, options + " --encoder dgcnn" * segments)
    on_scans = name in ("pointsmile-4", "pointsmile-figure-6")
    assert ("s3dis_area6 stands in for s3dis." in table["notes"]) == on_scans


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name.endswith("t-2") else pytest.mark.slow)
        for name in table_names()
    ],
)
def test_a_table_runs_by_its_full_protocol(name, root, store):
    table = assert_complete(name, f"--data {root} {store}")
    on_shapenet = name.startswith("pointsmile") and not name.endswith("7")
    assert ("shapenetpart stands in for shapenet." in table["notes"]) == on_shapenet


def test_the_full_protocols_are_the_papers_recipes():
    whole = Reproduction(table_names(), Budget(seeds=1), None, Path("results"))
    for sheet in (each for each in whole.sheets if each.table.name.startswith("point")):
        sizes = (2048, 48) if "moment" in sheet.table.name else (1024, 80)
        for settings in filter(None, (work.job.pretrain for _, work in sheet.work)):
            assert (settings.epochs, settings.points, settings.batch_size) == (200, *sizes)


def test_the_short_tables_share_each_methods_run_and_the_untrained_score():
    whole = Reproduction(table_names(), Budget(short=True, seeds=1), None, Path("results"))
    tables = {}
    for sheet in whole.sheets:
        for _, work in sheet.work:
            shared = work.pretraining_name if work.job.pretrain else work.name
            tables.setdefault(shared, set()).add(sheet.table.name)
    for names in (
        "pointmoment-1 pointmoment-2 pointmoment-4 pointmoment-5 pointmoment-figure-3 search",
        "pointsmile-1 pointsmile-2 pointsmile-5 pointsmile-figure-4 pointsmile-figure-7 search",
        "best pointmoment-1 pointmoment-4 pointmoment-5 pointsmile-1 pointsmile-5",
    ):
        assert {*names.split(), "baselines"} in tables.values()


def test_a_pretrained_row_and_one_from_scratch_are_fine_tuned_alike():
    for sheet in Reproduction(table_names(), Budget(seeds=1), None, Path("results")).sheets:
        tuned = {
            (c.encoder, w.job.finetune.model_dump_json()) for c, w in sheet.work if w.job.finetune
        }
        assert len(tuned) == len(dict(tuned))


def test_the_results_page_shows_the_kept_results(tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    if (DOCS.parent / "results").exists():
        shutil.copytree(DOCS.parent / "results", tmp_path / "results")
    reproduce("--update docs/results.md")
    page = (DOCS / "results.md").read_text()
    assert Path("docs/results.md").read_text() == page, "pcssl reproduce --update docs/results.md"
    assert [name for name in table_names() if f"<!-- pcssl reproduce {name} " not in page] == []
    assert [each.name for each in Path("results").glob("figures/*") if each.name not in page] == []


def test_the_guide_to_a_new_method():
    page = "guide-new-method.md"
    files = "vicreg.py", "tuning.toml", "comparison.toml"
    for name, text in zip(files, blocks_in(page) + blocks_in(page, "toml"), strict=True):
        Path(name).write_text(text)
    write_modelnet40(Path("data/modelnet40"))
    outputs = run_commands(page, {"pretrain": "--epochs 1 --points 16", "reproduce": TINY})
    assert "| VICReg beats the others | pointnet | ModelNet40 |" in outputs[-1][1]
    assert len(list(Path("runs/reproduce").glob("vicreg*"))) == 2


def test_the_table_in_the_manual(tmp_path):
    Path("mine.toml").write_text(*blocks_in("reproduce.md", "toml"))
    write_modelnet40(Path("parts"))
    (table,) = reproduce_json(f"mine.toml {TINY}")["tables"]
    assert [cell["count"] for cell in table["cells"]] == [1] * 6
