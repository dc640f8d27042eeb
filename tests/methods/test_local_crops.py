import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from pcssl import encoders, methods
from pcssl.errors import PcsslError
from pcssl.methods.local_crops import local_crop
from tests.fixtures.runs import narrow
from tests.methods.test_pointsmile import contrast


def test_a_crop_is_a_points_neighbourhood_with_its_features():
    view = torch.randn(3, 40, 5, generator=torch.Generator().manual_seed(0))
    for cloud, crop in zip(view.numpy(), local_crop(view, 2, 9), strict=True):
        expected = cloud[KDTree(cloud[:, :3]).query(cloud[2, :3], 9)[1]]
        expected[:, :3] -= expected[:, :3].mean(0)
        np.testing.assert_allclose(crop, expected, atol=1e-6)


def one_pass(**local):
    torch.manual_seed(0)
    encoder = encoders.create("dgcnn", **narrow("dgcnn")).double()
    method = methods.create("simclr", encoder.out_features, local=local).double()
    views = torch.randn(2, 5, 20, 3, dtype=torch.float64)
    return method(encoder, views.unbind(), torch.tensor(0)), encoder, method, views


def test_each_crop_is_compared_with_the_view_that_it_is_not_from():
    objective, encoder, method, (first, second) = one_pass(crops=2, share=0.5, weight=0.25)
    a, b = encoder(torch.cat([first, second])).chunk(2)
    crops = encoder(torch.cat([local_crop(view, 0, 10) for view in (first, second)])).chunk(2)
    whole, *local = (
        contrast(*method.projector(torch.cat(pair)).detach().chunk(2), 0.1, "both-views")
        for pair in [(a, b), (crops[0], b), (crops[1], a)]
    )
    assert objective.loss.item() == pytest.approx(whole + 0.25 * np.mean(local))


def test_crops_keep_k_points_and_leave_the_encoders_statistics_alone():
    plain, cropped = one_pass()[1], one_pass(crops=3, share=0.01)[1]
    for (name, found), expected in zip(cropped.named_buffers(), plain.buffers(), strict=True):
        assert name.endswith("tracked") or found.equal(expected)


def test_a_method_with_its_own_passes_refuses_crops():
    with pytest.raises(PcsslError, match="cannot take local crops"):
        methods.create("byol", 8, local={"crops": 2})
