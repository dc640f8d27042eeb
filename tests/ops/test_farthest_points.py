import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from pcssl import ops
from pcssl.ops.farthest_points import reference
from tests.ops.cases import normal


def by_definition(cloud, count):
    distances, chosen = cdist(cloud, cloud, "sqeuclidean"), [0]
    while len(chosen) < count:
        nearest = distances[chosen].min(axis=0)
        nearest[chosen] = -1
        chosen.append(int(nearest.argmax()))
    return chosen


@given(st.integers(1, 3), st.integers(1, 90), st.floats(0, 1), st.integers(0, 99))
def test_follows_the_definition_through_ties_and_repeats(cpu_backend, clouds, points, share, seed):
    xyz = np.random.default_rng(seed).integers(-2, 3, (clouds, points, 3)).astype(np.float32)
    count = max(1, round(share * points))
    expected = [by_definition(cloud, count) for cloud in xyz]
    assert ops.farthest_points(torch.tensor(xyz), count).tolist() == expected
    assert reference(torch.tensor(xyz), count).tolist() == expected


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_that_share_a_cloud_choose_the_references_points(cpu_backend, set_threads, threads):
    xyz = normal(1, 41_003, 3)
    xyz[0, 30_000:] = xyz[0, :11_003]
    expected = reference(xyz, 40)
    set_threads(threads)
    assert ops.farthest_points(xyz, 40).equal(expected)


@pytest.mark.parametrize("first", [0, 3])
def test_points_that_are_not_finite_come_last(cpu_backend, first):
    xyz = normal(1, 40, 3)
    xyz[0, first, 1], xyz[0, 7, 0] = torch.nan, torch.inf
    chosen = ops.farthest_points(xyz, 40)
    assert chosen.equal(reference(xyz, 40))
    assert sorted(chosen[0].tolist()) == list(range(40))
    assert chosen[0, -1] == 7


def test_strided_half_and_double_inputs_are_taken():
    xyz = normal(2, 3, 50).half().mT
    expected = reference(xyz.float(), 9)
    for form in (xyz, xyz.double(), xyz.float().requires_grad_()):
        assert ops.farthest_points(form, 9).equal(expected)
    assert ops.farthest_points(torch.empty(0, 5, 3), 2).shape == (0, 2)


@pytest.mark.parametrize(
    ("shape", "count"), [((5, 3), 2), ((1, 5, 4), 2), ((1, 5, 3), 6), ((1, 5, 3), 0)]
)
def test_bad_arguments_are_refused(shape, count):
    with pytest.raises(ValueError, match="must"):
        ops.farthest_points(torch.zeros(shape), count)


@pytest.mark.parametrize(
    ("xyz", "chosen"),
    [
        (np.zeros((1, 5, 3)), (1, 2)),
        (np.zeros((1, 10, 3), np.float32)[:, ::2], (1, 2)),
        (np.zeros((1, 5, 2), np.float32), (1, 2)),
        (np.zeros((2, 5, 3), np.float32), (1, 2)),
        (np.zeros((1, 5, 3), np.float32), (1, 6)),
    ],
)
def test_native_code_checks_arrays_before_it_reads_them(cpu_backend, xyz, chosen):
    with pytest.raises(ValueError, match="must be"):
        cpu_backend.module.farthest_points(xyz, np.empty(chosen, np.int64), 1)
