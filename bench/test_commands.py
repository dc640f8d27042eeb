"""The wall time and peak memory of each command, with start-up, on small and large inputs."""

import pytest

from bench import command
from bench.materials import MODELNET


@pytest.fixture
def timed(results):
    def run(title, given, *words, **options):
        cost = command.run(*words, **options)
        results.add_row("commands", title, given, f"{cost.seconds:.2f}", f"{cost.megabytes:.0f}")
        return cost

    return run


@pytest.fixture
def tenfold(results, timed):
    """Runs `words_for(count)` with a count and with ten times as much. `given` describes them."""

    def run(title, given, count, words_for, **options):
        small, large = (
            timed(title, given.format(each), *words_for(each), **options)
            for each in (count, 10 * count)
        )
        results.add_growth(f"{title}, {given.format(count)}", small.seconds, large.seconds)

    return run


def test_start_up(timed):
    timed("`--help`", "", "--help")
    timed("`data info`", "demo", "data", "info", "demo")


def test_embed(materials, timed, tenfold, tmp_path):
    def words(files):
        model, out = materials.model("pretrain"), tmp_path / f"{files}.npz"
        return "embed", model, materials.shapes(files), "--out", out

    timed("`embed`", "1 file", *words(1))
    tenfold("`embed`", "{:,} files", 100, words)


def test_search(materials, timed, tenfold, tmp_path):
    def words(files):
        query = materials.shapes(1) / "0.npy"
        return "search", materials.model("pretrain"), query, "--in", materials.shapes(files)

    tenfold("`search`", "in {:,} files", 100, words, cache=tmp_path)
    timed("`search`", "in 1,000 files, again", *words(1000), cache=tmp_path)


@pytest.mark.parametrize("task", ["classify", "partseg", "semseg"])
def test_predict(materials, timed, tenfold, tmp_path, task):
    title, (given, count, data) = (
        f"`predict`, {task}",
        {
            "classify": ("{:,} files", 100, materials.shapes),
            "partseg": ("{:,} files", 10, materials.parts),
            "semseg": ("a scan of {} x 4,096 points", 10, lambda n: materials.scans(1, n)),
        }[task],
    )

    def words(count):
        out = tmp_path / f"{count}{'.csv' * (task == 'classify')}"
        return "predict", materials.model(task), data(count), "--out", out

    if task == "classify":
        timed(title, "1 file", *words(1))
    tenfold(title, given, count, words)


@pytest.mark.parametrize(
    ("task", "suffix"),
    [("pretrain", "pth"), ("pretrain", "pt2"), ("pretrain", "onnx"), ("partseg", "onnx")],
)
def test_export(materials, timed, tmp_path, task, suffix):
    words = "export", materials.model(task), "--out", tmp_path / f"model.{suffix}"
    timed(f"`export` to {suffix}", "an encoder" if task == "pretrain" else task, *words)


def test_report(materials, tenfold, tmp_path):
    def words(clouds):
        given = "--data", materials.modelnet(1000, 250), "--clouds", clouds
        return "report", materials.model("pretrain"), *given, "--out", tmp_path / f"{clouds}.html"

    tenfold("`report`", "{:,} clouds", 100, words)


@pytest.mark.parametrize("task", ["classify", "partseg", "semseg"])
def test_finetune(materials, tenfold, tmp_path, task):
    given, count, data = {
        "classify": ("{} clouds", 40, lambda n: materials.modelnet(n * 4 // 5, n // 5)),
        "partseg": ("{} files", 20, materials.parts),
        "semseg": ("{} blocks", 20, lambda n: materials.scans(5, n // 5)),
    }[task]

    def words(count):
        size = ("--points", 128, "--batch-size", 4) * materials.tiny
        out = tmp_path / str(count)
        return "finetune", task, "--data", data(count), "--epochs", 1, *size, "--out", out

    tenfold(f"`finetune {task} --epochs 1`", given, count, words)


@pytest.mark.parametrize("probe", ["svm", "knn", "linear", "fewshot"])
def test_evaluate(materials, tenfold, probe):
    """With 128 points the features take an eighth of their time, and the probe all of its own."""

    def words(percent):
        data = materials.modelnet(*(count * percent // 100 for count in MODELNET.values()))
        few = ("--shots", 1) * (materials.tiny and probe == "fewshot")
        return "evaluate", probe, materials.model("pretrain"), "--data", data, "--points", 128, *few

    tenfold(f"`evaluate {probe} --points 128`", f"{{}}% of {materials.modelnet_name}", 10, words)
