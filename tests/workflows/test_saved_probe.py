import pytest

import pcssl
from pcssl.errors import PcsslError
from pcssl.workflows.evaluate import evaluate_probe
from pcssl.workflows.evaluate_task import evaluate_task
from tests.fixtures.runs import tiny_run
from tests.fixtures.shapes import cloud, write_cloud


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Noise of many sizes, so that any change in the classifier shows in its confusion matrix."""
    root = tmp_path_factory.mktemp("probe")
    for n in range(72):
        split = "train" if n < 24 else "test"
        write_cloud(root / f"noise/{split}/{'abc'[n % 3]}/{n}.npy", cloud(20 + n % 7, n))
    tiny_run(root / "noise", root / "run", encoder="dgcnn")
    return root


@pytest.mark.parametrize("name", ["svm", "knn", "linear"])
def test_a_saved_probe_scores_as_the_probe_did(root, tmp_path, name):
    probe = evaluate_probe(root / "run", root / "noise", name=name, save=tmp_path / "new/probe")
    again = evaluate_task("classify", tmp_path / "new/probe", root / "noise")
    assert again.scores.confusion.tolist() == probe.trained.confusion.tolist()
    assert probe.to_json()["saved"]["clouds"] == 24


@pytest.mark.parametrize(
    ("name", "data", "settings"),
    [("svm", "noise/train", {}), ("fewshot", "noise", {"ways": 2, "shots": 2, "episodes": 2})],
)
def test_after_folds_or_episodes_it_is_fitted_on_all_and_never_scored_on_them(
    root, tmp_path, name, data, settings
):
    evaluate_probe(root / "run", root / data, name=name, settings=settings, save=tmp_path / "m")
    about = pcssl.load(tmp_path / "m").description
    assert (about.probe.clouds, about.class_names) == (24, ("a", "b", "c"))
    with pytest.raises(PcsslError, match="trained on all 24"):
        evaluate_task("classify", tmp_path / "m", root / "noise/train")


def test_saving_replaces_nothing_unasked_and_never_its_own_encoder(root, tmp_path):
    (tmp_path / "m").write_text("mine")
    with pytest.raises(PcsslError, match="Pass --save a new file"):
        evaluate_probe(root / "run", root / "noise", save=tmp_path / "m")
    with pytest.raises(PcsslError, match="is an input"):
        evaluate_probe(
            root / "run", root / "noise", save=root / "run/model.safetensors", force=True
        )
    assert (tmp_path / "m").read_text() == "mine"


def test_saving_replaces_neither_the_data_nor_its_labels(root, tmp_path):
    table = tmp_path / "labels.csv"
    table.write_text("file,label\n")
    options = pcssl.DataOptions(labels=str(table))
    for data, given in ((root / "noise", options), (table, None)):
        with pytest.raises(PcsslError, match="is an input"):
            evaluate_probe(root / "run", data, given, save=table, force=True)


def test_a_model_is_not_saved_under_the_name_of_an_export(root, tmp_path):
    with pytest.raises(PcsslError, match="pcssl export"):
        evaluate_probe(root / "run", root / "noise", save=tmp_path / "classifier.ONNX")
