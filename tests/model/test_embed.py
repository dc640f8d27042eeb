import numpy as np
import pytest
import torch

import pcssl
from pcssl.errors import PcsslError
from tests.fixtures.benchmarks import blobs
from tests.fixtures.runs import same_weights


def test_embed_is_the_encoder_on_clouds_in_the_unit_sphere(run):
    clouds = torch.tensor(blobs(5, 32)[0])
    unit = clouds - clouds.mean(1, keepdim=True)
    unit /= unit.norm(dim=2).amax(1)[:, None, None]
    expected = run.model.encoder(unit).detach().numpy()
    for form in (clouds, clouds.numpy(), clouds.tolist()):
        np.testing.assert_allclose(run.model.embed(form), expected, atol=1e-4)


def test_a_cloud_embeds_alike_in_any_company(run):
    clouds = [blobs(1, points, seed=points)[0][0] for points in (20, 500, 8, 32, 20)]
    alone = np.concatenate([run.model.embed([cloud]) for cloud in clouds])
    np.testing.assert_allclose(run.model.embed(clouds), alone, atol=1e-5)


def test_survey_coordinates_keep_their_detail(run):
    clouds = blobs(3, 32)[0].astype(np.float64)
    surveyed = 3 * clouds + [5e6, 300, 4e6]
    np.testing.assert_allclose(run.model.embed(surveyed), run.model.embed(clouds), atol=1e-4)


def test_points_sets_how_many_the_encoder_sees(run):
    model, seen = pcssl.load(run.folder), []
    model.encoder.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0].shape[1]))
    for points in (None, 50, 1000):
        model.embed(blobs(1, 100)[0], points)
    assert seen == [32, 50, 100]


def test_embed_leaves_an_encoder_in_training_mode_unchanged(run):
    model = pcssl.load(run.folder)
    model.encoder.train()
    model.embed(blobs(4, 32)[0])
    assert model.encoder.training
    assert same_weights(model.encoder, run.model.encoder)


def test_no_clouds_and_a_single_repeated_point_are_embedded(run):
    assert run.model.embed([]).shape == (0, run.model.encoder.out_features)
    assert np.isfinite(run.model.embed(np.ones((1, 8, 3)))).all()


@pytest.mark.parametrize(
    ("clouds", "cause"),
    [
        (np.ones((8, 3)), r"for one cloud, pass \[cloud\]"),
        (np.ones((1, 3, 8)), r"shape \(3, 8\)"),
        ([np.ones((8, 3)), np.ones((3, 3))], "Cloud 1 has 3 points.*needs 4"),
        (np.full((1, 8, 3), np.nan), "NaN"),
    ],
)
def test_bad_clouds_are_refused(run, clouds, cause):
    with pytest.raises(PcsslError, match=cause):
        run.model.embed(clouds)
