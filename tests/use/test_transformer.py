import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pcssl
from pcssl import PcsslError, PointCloudEmbedder
from tests.fixtures.benchmarks import blobs


@pytest.fixture
def files(command):
    paths = sorted(map(str, Path("parts").glob("*/*")))
    return paths, [Path(path).parent.name for path in paths]


def pipeline(model):
    return make_pipeline(
        PointCloudEmbedder(model, points=48), StandardScaler(), LogisticRegression()
    )


@pytest.mark.parametrize("form", ["paths", "ragged", "array"])
@pytest.mark.parametrize("model", [str, pcssl.load])
def test_a_pipeline_cross_validates_as_the_embeddings_do(files, form, model):
    clouds, labels = blobs(24, 32) if form == "array" else files
    if form == "ragged":
        clouds = [pcssl.read_points(path) for path in clouds]
    steps, labels = pipeline(model("run")), np.ravel(labels)
    expected = cross_val_score(steps[1:], pcssl.load("run").embed(clouds, 48), labels, cv=2)
    assert cross_val_score(steps, clouds, labels, cv=2).tolist() == expected.tolist()
    assert expected.mean() > 0.6


@pytest.mark.parametrize("fitted", [True, False])
def test_a_pickle_works_refits_and_clones_after_the_file_is_gone(files, fitted):
    shutil.copy("run/model.safetensors", "moving")
    expected = pipeline("run").fit(*files).predict_proba(files[0])
    steps = pipeline("moving")
    pickled = pickle.dumps(steps.fit(*files) if fitted else steps)
    Path("moving").unlink()
    restored = pickle.loads(pickled)
    if fitted:
        np.testing.assert_array_equal(restored.predict_proba(files[0]), expected)
    np.testing.assert_array_equal(clone(restored).fit(*files).predict_proba(files[0]), expected)
    with pytest.raises(PcsslError, match="does not exist"):
        restored.set_params(pointcloudembedder__model="other").fit(*files)


def test_a_loaded_model_is_pickled_with_its_weights(files):
    embedder = PointCloudEmbedder(pcssl.load("run"))
    expected = embedder.transform(files[0])
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(embedder)).transform(files[0]), expected
    )


def test_only_fitting_again_takes_up_a_changed_file(files):
    shutil.copy("run/model.safetensors", "changing")
    embedder = PointCloudEmbedder("changing").fit()
    before, model = embedder.transform(files[0][:2]), pcssl.load("run")
    model.encoder.pooled.weight.data *= -1
    pcssl.save_model(model, "changing", force=True)
    np.testing.assert_array_equal(embedder.transform(files[0][:2]), before)
    np.testing.assert_array_equal(embedder.fit_transform(files[0][:2]), model.embed(files[0][:2]))


def test_its_parameters_can_be_searched_and_it_takes_a_column_of_a_table(files):
    grid = GridSearchCV(pipeline("run"), {"pointcloudembedder__points": [4, 64]}, cv=2).fit(*files)
    assert len(set(grid.cv_results_["mean_test_score"])) == 2
    table = np.array([[path, 1.5] for path in files[0][:3]], dtype=object)
    columns = ColumnTransformer(
        [("shape", PointCloudEmbedder("run"), [0])], remainder="passthrough"
    )
    assert (
        columns.fit_transform(table).shape == (3, len(columns.get_feature_names_out())) == (3, 33)
    )


def test_a_sample_of_several_clouds_is_refused(files):
    with pytest.raises(PcsslError, match="1 samples hold 24 clouds"):
        PointCloudEmbedder("run").transform(["parts"])
