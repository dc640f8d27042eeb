import numpy as np
import pytest

from pcssl.data import open_data
from pcssl.data.surfaces import Band, Panel, sample_surfaces


def test_demo_is_repeatable_balanced_and_in_the_unit_sphere():
    data = open_data("demo")
    train = data.read("train")
    np.testing.assert_array_equal(train.xyz, open_data("demo").read("train").xyz)
    assert np.bincount(train.labels).tolist() == [len(train) / len(data.class_names)] * len(
        data.class_names
    )
    np.testing.assert_allclose(np.linalg.norm(train.xyz, axis=2).max(axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(train.xyz.mean(axis=1), 0, atol=1e-6)


def test_demo_splits_share_no_cloud():
    data = open_data("demo")
    train, test = ({xyz.tobytes() for xyz in data.read(split).xyz} for split in ("train", "test"))
    assert not train & test


def test_parts_get_points_in_proportion_to_their_area():
    small = Panel((0, 0, 0), (1, 0, 0), (0, 0, 1))
    large = Panel((0, 1, 0), (3, 0, 0), (0, 0, 1))
    points = sample_surfaces([small, large], 20_000, np.random.default_rng(0))
    assert (points[:, 1] == 1).mean() == pytest.approx(0.75, abs=0.01)
    assert (points[:1000, 1] == 1).mean() == pytest.approx(0.75, abs=0.05)


def test_a_cone_is_sampled_evenly_by_area():
    cone = Band((1, 0), (0, 2))
    x, y, z = cone.sample(20_000, np.random.default_rng(0)).T
    assert cone.area == pytest.approx(np.pi * np.sqrt(5))
    np.testing.assert_allclose(np.hypot(x, z), 1 - y / 2, atol=1e-9)
    assert (y > 1).mean() == pytest.approx(0.25, abs=0.01)
