import numpy as np
import pytest
import torch
from sklearn.svm import SVC

import pcssl
from pcssl.data import open_data
from pcssl.errors import PcsslError
from pcssl.evaluation.baseline import calibrate
from pcssl.evaluation.metrics import score
from pcssl.evaluation.probe import Probe
from pcssl.workflows.evaluate import evaluate_probe
from pcssl.workflows.networks import create_networks
from tests.fixtures.benchmarks import real_data, write_modelnet
from tests.fixtures.runs import tiny_run


def svc_accuracy(encoder, train, test):
    with torch.no_grad():
        known, unknown = (encoder.eval()(torch.tensor(c.xyz[:, :24])) for c in (train, test))
    svc = SVC(kernel="linear", C=0.1).fit(known.numpy(), train.labels)
    return 100 * svc.score(unknown.numpy(), test.labels)


def test_scores_are_an_svcs_on_the_trained_and_the_starting_encoder(tmp_path):
    run = tiny_run("demo", tmp_path / "run", epochs=1, batch_size=64, seed=3)
    result = evaluate_probe(run.folder, "demo", points=24, device="cpu")

    train, test = (open_data("demo").read(split) for split in ("train", "test"))
    start, _ = create_networks(run.settings)
    calibrate(start, train.xyz[np.random.default_rng(3).permutation(len(train))[:512], :24])
    expected = [svc_accuracy(encoder, train, test) for encoder in (run.model.encoder, start)]
    found = [result.trained.accuracy.value, result.untrained.accuracy.value]
    assert found == pytest.approx(expected, abs=0.2)
    assert result.gain.value == pytest.approx(found[0] - found[1])


def test_protocol_takes_the_first_1024_points_whatever_the_model_trained_with(data, tmp_path):
    run = tiny_run(data, tmp_path / "run")
    write_modelnet(tmp_path / "dense", points=1100)
    assert evaluate_probe(run.folder, tmp_path / "dense").points == 1024
    assert evaluate_probe(run.folder, data).points == 32


def test_validation_never_reads_the_test_split(data, tmp_path):
    run = tiny_run(data, tmp_path / "run")
    (data / "ply_data_test0.h5").write_bytes(b"junk")
    result = evaluate_probe(run.folder, data, split="validation")
    assert (result.fit_clouds, result.scored_clouds) == (24, 6)
    with pytest.raises(PcsslError, match="damaged"):
        evaluate_probe(run.folder, data)


def test_clouds_too_sparse_for_the_model_are_refused(data, tmp_path):
    run = tiny_run(data, tmp_path / "run", encoder="dgcnn")
    write_modelnet(tmp_path / "sparse", points=3)
    with pytest.raises(PcsslError, match="have 3 points, fewer than the encoder's k = 4"):
        evaluate_probe(run.folder, tmp_path / "sparse")


@pytest.mark.parametrize(("name", "least"), [("modelnet40", 65), ("shapenetpart", 90)])
def test_an_epoch_on_real_data_gives_a_useful_encoder(tmp_path, name, least):
    folder = real_data(name)
    run = pcssl.pretrain(
        "pointmoment",
        encoder="pointnet",
        data=folder,
        out=tmp_path / "run",
        epochs=1,
        points=32,
        settings={"encoder.widths": [32, 32, 32, 64, 256]},
    )
    probe = Probe.within(open_data(folder).read("train"), points=128, seed=0)
    assert score(probe.scored_labels, probe.predict(run.model.encoder)).accuracy.value > least
