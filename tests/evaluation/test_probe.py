import numpy as np
import pytest
import torch

from pcssl import encoders
from pcssl.data import Clouds
from pcssl.errors import PcsslError
from pcssl.evaluation.baseline import calibrate, untrained_encoder
from pcssl.evaluation.probe import Probe
from pcssl.model.description import Component
from pcssl.model.inference import extract_features
from tests.fixtures.benchmarks import blobs
from tests.fixtures.runs import narrow, same_weights


def test_a_probe_refuses_features_that_are_not_finite():
    encoder, clouds = encoders.create("pointnet", **narrow("pointnet")), Clouds(*blobs(6, 8))
    encoder.layers[-1].norm.bias.data.fill_(torch.inf)
    with pytest.raises(PcsslError, match="NaN or infinite features"):
        Probe.between(clouds, clouds, 8).predict(encoder)


@pytest.mark.parametrize("name", encoders.ENCODERS.names)
def test_calibrated_encoder_gives_the_features_of_training_mode(name):
    xyz, _ = blobs(48, 64)
    torch.manual_seed(0)
    encoder = encoders.create(name, **narrow(name))
    with torch.no_grad():
        encoder(torch.tensor(100 * xyz[:8]))  # Leaves statistics that calibration must forget.
        expected = encoder(torch.tensor(xyz)).numpy()
    calibrate(encoder, xyz)
    error = np.linalg.norm(extract_features(encoder, xyz) - expected) / np.linalg.norm(expected)
    assert error < 0.02
    momenta = {layer.momentum for layer in encoder.modules() if hasattr(layer, "momentum")}
    assert momenta == {0.1}


def test_untrained_encoder_follows_its_seed_and_leaves_the_global_generator_alone():
    architecture, xyz = Component(name="pointnet", **narrow("pointnet")), blobs(9, 16)[0]
    state = torch.get_rng_state()
    first, again, other = (
        untrained_encoder(architecture, xyz, seed, torch.device("cpu")) for seed in (1, 1, 2)
    )
    assert same_weights(first, again)
    assert not same_weights(first, other)
    assert torch.get_rng_state().equal(state)


def test_validation_probe_scores_a_fifth_that_it_was_not_fitted_on():
    xyz, labels = blobs(60, 32)
    probe = Probe.within(Clouds(xyz, labels), points=16, seed=0)
    fitted, scored = ({x.tobytes() for x in part} for part in (probe.fit.xyz, probe.scored.xyz))
    assert np.bincount(probe.scored_labels).tolist() == [4, 4, 4]
    assert not fitted & scored
    assert fitted | scored == {cloud[:16].tobytes() for cloud in xyz}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [(None, "no labels"), (np.zeros(6, int), "one class"), (np.arange(6), "No class has enough")],
)
def test_labels_that_allow_no_probe_are_refused(labels, cause):
    with pytest.raises(PcsslError, match=cause):
        Probe.within(Clouds(blobs(6, 8)[0], labels), points=8, seed=0)
