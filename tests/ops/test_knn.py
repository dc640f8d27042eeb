import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl import ops
from tests.ops.cases import normal, with_repeats


@pytest.fixture
def backend(knn_backend):
    return knn_backend


def native_knn(backend, x, k):
    return ops.knn(x.to(backend.device), k).cpu()


def assert_valid(neighbors, points):
    assert neighbors.dtype == torch.int64
    assert (neighbors[..., 0] == torch.arange(points)).all()
    ordered = neighbors.sort(dim=-1).values
    assert ordered.min() >= 0
    assert ordered.max() < points
    assert (ordered.diff(dim=-1) > 0).all()


def assert_nearest(x, neighbors):
    """Compares float64 distances, since rounding may swap near ties."""
    assert_valid(neighbors, x.shape[1])
    centred = x.double() - x.double().mean(1, keepdim=True)
    squares = torch.cdist(centred, centred, compute_mode="donot_use_mm_for_euclid_dist").square()
    expected = squares.topk(neighbors.shape[-1], largest=False).values
    slack = 4e-6 * centred.square().sum(-1).max()
    torch.testing.assert_close(squares.gather(2, neighbors), expected, rtol=0, atol=slack)


def sorted_distances(x, queries):
    """From differences in float64, with each query first; and the same unsorted."""
    x = x.double()
    distances = torch.stack([(x - x[query]).square().sum(-1) for query in queries])
    distances[range(len(queries)), queries] = -1
    return distances.nan_to_num(torch.inf, torch.inf).sort(stable=True), distances


def assert_sampled_rows(x, neighbors, *, exactly):
    """Unless `exactly`, distances within float32's rounding of each other may swap."""
    assert_valid(neighbors, x.shape[1])
    k, queries = neighbors.shape[-1], torch.arange(0, x.shape[1], 1 + x.shape[1] // 100)
    expected, distances = sorted_distances(x[0], queries)
    found = neighbors[0, queries]
    if exactly:
        assert torch.equal(found, expected.indices[:, :k])
    else:
        found = distances.gather(1, found)
        torch.testing.assert_close(found, expected.values[:, :k], rtol=2e-6, atol=0)


@pytest.mark.parametrize(
    ("clouds", "points", "channels", "k"),
    [
        (1, 1, 3, 1),
        (2, 5, 1, 5),
        (1, 300, 3, 20),
        (3, 129, 2, 22),
        (2, 200, 4, 40),
        (1, 257, 5, 64),
        (2, 131, 64, 20),
        (1, 150, 131, 65),
        (1, 333, 9, 200),
        (9, 64, 17, 1),
        (2, 530, 50, 20),
    ],
)
def test_finds_the_nearest(backend, clouds, points, channels, k):
    x = normal(clouds, points, channels)
    assert_nearest(x, native_knn(backend, x, k))


@given(
    points=st.integers(1, 150), channels=st.integers(1, 40), seed=st.integers(0, 99), data=st.data()
)
def test_any_size_with_repeats(backend, points, channels, seed, data):
    x = with_repeats(normal(2, points, channels, seed=seed), seed / 100, seed)
    assert_nearest(x, native_knn(backend, x, data.draw(st.integers(1, min(points, 70)))))


@pytest.mark.parametrize("channels", [3, 16])
@pytest.mark.parametrize("k", [7, 30, 90])
def test_equal_distances_go_by_lower_index(backend, channels, k):
    # Small integers, mirrored so that the centre is 0, make every score exact.
    half = (normal(2, 128, channels) * 1.5).round()
    x = torch.cat([half, -half], dim=1)
    assert torch.equal(native_knn(backend, x, k), ops.knn(x.double(), k))


@pytest.mark.parametrize("channels", [3, 32])
@pytest.mark.parametrize("share", [0.5, 0.875, 1.0])
def test_mostly_one_repeated_point(backend, channels, share):
    x = with_repeats(normal(1, 400, channels), share)
    assert_nearest(x, native_knn(backend, x, 20))


@pytest.mark.parametrize("channels", [3, 32])
def test_far_from_the_origin(backend, channels):
    x = normal(2, 150, channels) + 1e4
    assert_nearest(x, native_knn(backend, x, 10))


@pytest.mark.parametrize(("channels", "k"), [(3, 20), (6, 70)])
@pytest.mark.parametrize("order", ["shuffled", "sorted"])
def test_thousands_of_points(cpu_backend, channels, k, order):
    x = normal(1, 4500, channels)
    if order == "sorted":
        x = x[:, x[0, :, 0].argsort()]
    assert_sampled_rows(x, ops.knn(x, k), exactly=False)


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("bad", [float("nan"), float("inf"), 1e30])
def test_indices_stay_valid_where_coordinates_are_not_finite(backend, channels, bad):
    x = normal(2, 70, channels)
    x[0, ::3, 1], x[1] = bad, bad
    assert_valid(native_knn(backend, x, 60), 70)


def test_a_point_that_is_not_finite_spoils_no_other_row(backend):
    x = normal(1, 90, 8)
    spoiled = torch.cat([x, torch.full((1, 1, 8), torch.nan)], dim=1)
    assert_nearest(x, native_knn(backend, spoiled, 9)[:, :-1])


@pytest.mark.parametrize("channels", [3, 24, 48])
@pytest.mark.parametrize("k", [20, 70])
def test_any_thread_count_gives_the_references_ties(cpu_backend, set_threads, channels, k):
    half = (with_repeats(normal(1, 801, channels), 0.2) * 1.5).round()
    x = torch.cat([half, -half], dim=1)
    expected = ops.knn(x.double(), k)
    for threads in (1, 3, 5):
        set_threads(threads)
        assert torch.equal(ops.knn(x, k), expected)


SHAPES = {
    "ball": lambda x: x,
    "flat": lambda x: x * (torch.arange(x.shape[-1]) > 0),
    "line": lambda x: x[..., :1] * torch.arange(1, x.shape[-1] + 1),
    "surface": lambda x: (x[..., :2].expand(-1, -1, 2) @ normal(2, x.shape[-1])).sin(),
    "clusters": lambda x: x * 1e-3 + x.roll(1, 1).sign()[..., :1] * 5,
    "heavy tails": lambda x: x / x.roll(1, 1) ** 3,
    "one outlier": lambda x: x.index_fill(1, torch.tensor([1]), 1e6),
    "tiny": lambda x: x * 1e-14,
    "huge": lambda x: x * 1e15,
}


@pytest.mark.parametrize("channels", [1, 3, 4, 7, 40])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_distance_is_as_exact_as_its_differences(cpu_backend, shape, channels):
    x = SHAPES[shape](normal(1, 900, channels))
    assert_sampled_rows(x, ops.knn(x, 12), exactly=False)


@pytest.mark.parametrize(
    ("points", "channels", "spread", "k"),
    [(20000, 3, 30, 5), (20000, 2, 9, 64), (5000, 6, 40, 20), (16500, 5, 40, 9)],
)
def test_large_clouds_with_ties_copies_and_gaps(
    cpu_backend, set_threads, points, channels, spread, k
):
    x = (normal(1, points, channels) * spread).round()
    x[0, 7::1000], x[0, 3::2000, -1] = x[0, 0].clone(), torch.nan
    set_threads(3)
    assert_sampled_rows(x, ops.knn(x, k), exactly=True)


@pytest.mark.parametrize("channels", [3, 20])
def test_every_length_of_list(cpu_backend, channels):
    x = (normal(1, 150, channels) * 50).round()
    expected = ops.knn(x.double(), 150)
    for k in [*range(1, 70), 149, 150]:
        assert torch.equal(ops.knn(x, k), expected[..., :k])


@pytest.mark.parametrize("channels", [2, 9])
@pytest.mark.parametrize("copies", [0, 1])
def test_a_point_comes_before_others_at_distance_zero(cpu_backend, channels, copies):
    x = normal(1, 40, channels).mul(50).round()
    x[0, 3], x[0, 9], x[0, 20] = (
        0.0,
        -0.0,
        torch.zeros(channels).copysign(torch.arange(channels) - 0.5),
    )
    x = torch.cat([x, x[:, 3 : 3 + copies]], dim=1)
    for k in (1, 2, 6):
        assert torch.equal(ops.knn(x, k), ops.knn(x.double(), k))


@pytest.mark.parametrize("channels", [3, 33])
def test_threads_and_batch_change_no_row(cpu_backend, set_threads, channels):
    x = normal(3, 1100, channels)
    x[1:] = SHAPES["surface"](x[1:])
    x[1] = with_repeats(x[1:2], 0.3)[0]
    set_threads(1)
    expected = ops.knn(x, 20)
    for threads in (2, 4, 7):
        set_threads(threads)
        assert torch.equal(ops.knn(x, 20), expected)
        assert torch.equal(ops.knn(x[1:2], 20), expected[1:2])


def test_strided_half_and_empty_inputs(backend):
    x = normal(2, 6, 50).mT.bfloat16()
    assert_nearest(x.float(), native_knn(backend, x, 4))
    assert native_knn(backend, x[:0], 4).shape == (0, 50, 4)


def test_reference_finds_the_nearest():
    x = with_repeats(normal(2, 90, 7), 0.3)
    assert_nearest(x, ops.knn(x.double(), 12))


@pytest.mark.parametrize(
    ("shape", "k", "message"),
    [((2, 5, 3), 6, "number of points, 5"), ((2, 5, 3), 0, "between 1"), ((5, 3), 2, "B, N, C")],
)
def test_bad_arguments_are_named(shape, k, message):
    with pytest.raises(ValueError, match=message):
        ops.knn(torch.zeros(shape), k)
