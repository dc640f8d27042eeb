"""ONNX and torch.export files, against pcssl's kernels."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import pcssl
from pcssl.data import open_data
from pcssl.encoders import ENCODERS, TRUNKS
from pcssl.workflows.evaluate import evaluate_probe
from pcssl.workflows.export import export_model
from pcssl.workflows.importing import import_checkpoint
from pcssl.workflows.task_data import open_task_data
from tests.export.models import awkward_inputs, cosines, output_of, random_model
from tests.fixtures.benchmarks import real_data, write_modelnet
from tests.fixtures.runs import tiny_run

NETWORKS = [(name, task) for name in ENCODERS.names for task in ("pretrain", "classify")]
NETWORKS += [(name, name.split("-")[1]) for name in TRUNKS]
# Between them, these have every operator and layer.
QUICK = {
    ("dgcnn-partseg", "partseg", "onnx"),
    ("dgcnn-semseg", "semseg", "pt2"),
    ("pointnet-semseg", "semseg", "pt2"),
}
CASES = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow)
    for case in ((*network, suffix) for network in NETWORKS for suffix in ("onnx", "pt2"))
]


def runner(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return lambda inputs: session.run(None, inputs)[0]
    module = torch.export.load(path).module()
    return lambda inputs: module(*map(torch.from_numpy, inputs.values())).numpy()


def assert_same(model, run, cases, same_predictions=1.0):
    for name, inputs in cases.items():
        wanted, found = output_of(model, inputs), run(inputs)
        assert (found.shape, found.dtype) == (wanted.shape, np.float32), name
        # After a transform net, rounding alone picks among the neighbours of a lattice.
        rounded = name == "equal distances" and hasattr(model.encoder, "transform_net")
        assert cosines(wanted, found).min() >= (0.999 if rounded else 0.9999), name
        assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(wanted), rel=1e-2), name
        if model.network:
            same = (wanted.argmax(-1) == found.argmax(-1)).mean()
            assert same >= (0.97 if rounded else same_predictions), name


@pytest.mark.parametrize(("encoder", "task", "suffix"), CASES)
def test_a_file_gives_the_models_output_at_other_sizes(tmp_path, encoder, task, suffix):
    model = random_model(encoder, task)
    result = export_model(model, tmp_path / f"private-name.{suffix}")
    assert_same(model, runner(result.path), awkward_inputs(model))

    content = result.path.read_bytes()
    assert list(tmp_path.iterdir()) == [result.path]
    assert not re.search(rb"private-name|secret-parts|site-packages|\w+/\w+\.py", content)
    if suffix == "onnx":
        proto = onnx.load_from_string(content)
        onnx.checker.check_model(proto, full_check=True)
        assert {node.domain for node in proto.graph.node} == {""}
        about = json.loads(proto.metadata_props[0].value)
        for values, key in ((proto.graph.input, "inputs"), (proto.graph.output, "outputs")):
            shapes = {
                value.name: [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]
                for value in values
            }
            assert shapes == {name: each["shape"] for name, each in about[key].items()}


@pytest.mark.parametrize(
    ("probe", "suffix"),
    [
        ("svm", "onnx"),
        *(pytest.param(name, "onnx", marks=pytest.mark.slow) for name in ("knn", "linear")),
        *(pytest.param(name, "pt2", marks=pytest.mark.slow) for name in ("svm", "knn", "linear")),
    ],
)
def test_a_saved_probe_classifies_as_in_pcssl(tmp_path, probe, suffix):
    write_modelnet(tmp_path / "blobs")
    # With no upright, the network holds the mean over four half turns.
    tiny_run(tmp_path / "blobs", tmp_path / "run", up="none" if probe == "svm" else None)
    evaluate_probe(tmp_path / "run", tmp_path / "blobs", name=probe, save=tmp_path / "probe")
    model = pcssl.load(tmp_path / "probe")
    run = runner(export_model(tmp_path / "probe", tmp_path / f"probe.{suffix}").path)
    assert_same(model, run, awkward_inputs(model))
    clouds = open_data(tmp_path / "blobs", like=model.description.preprocessing).read("test")
    found = torch.from_numpy(run({"clouds": np.asarray(clouds.inputs)})).softmax(dim=1)
    wanted = model.predict(tmp_path / "blobs").probabilities[-len(clouds) :]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_strls_released_encoder(tmp_path, suffix):
    model = import_checkpoint(real_data("checkpoints") / "strl_dgcnn.ckpt", tmp_path).model
    shapes = np.asarray(open_data(real_data("modelnet40")).read("test").xyz[:12])
    run = runner(export_model(model, tmp_path / f"strl.{suffix}").path)
    assert_same(model, run, awkward_inputs(model) | {"real": {"clouds": shapes}})


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
def test_the_released_s3dis_network(tmp_path, suffix):
    model = import_checkpoint(real_data("checkpoints") / "dgcnn_s3dis_area6.t7", tmp_path).model
    options, about = pcssl.data.DataOptions(), model.description
    source = open_task_data("semseg", real_data("s3dis_area6"), options, about, 4096, False)
    blocks = source.read(source.data.splits[0]).inputs[np.array([0, 60, 120])]
    run = runner(export_model(model, tmp_path / f"s3dis.{suffix}").path)
    assert_same(model, run, {"real": {"clouds": blocks}}, same_predictions=0.999)
