import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pcssl import ops
from pcssl.augment.policy import ViewPolicy
from pcssl.augment.views import policy_row
from pcssl.diagnosis.probes import EVERY_OPERATION
from pcssl.ops import philox
from tests.ops.cases import normal, with_repeats

policies = st.builds(
    ViewPolicy,
    crop_probability=st.sampled_from([0, 0.5, 1]),
    crop_side=st.sampled_from([(0.6, 1.1), (0.1, 0.2)]),
    crop_aspect=st.sampled_from([None, 1.33]),
    crop_vertical=st.booleans(),
    drop_probability=st.sampled_from([0, 0.5, 1]),
    box_placement=st.sampled_from(["inside", "point"]),
    min_kept=st.sampled_from([0, 0.25, 0.9]),
    normalize=st.booleans(),
    flip=st.sampled_from([(0, 0, 0), (0.5, 0.5, 0.5)]),
    scale=st.just((0.5, 2)),
    scale_per_axis=st.booleans(),
    rotation=st.sampled_from(["none", "up", "any"]),
    perturb_sigma=st.sampled_from([0, 0.2]),
    translate=st.sampled_from([0, 0.5]),
    shift=st.sampled_from([0, 0.1]),
    jitter_sigma=st.sampled_from([0, 0.03]),
    dropout=st.sampled_from([0, 0.875]),
)


def views_of(stored, easy, hard=None, *, points, batch=None, device="cpu", step=3, seed=5, **more):
    batch = torch.arange(len(stored)) if batch is None else batch
    rows = torch.stack([policy_row(easy), policy_row(hard or easy)])
    tensors = stored, batch, batch % 2 == 1, rows, torch.tensor(step)
    made = ops.make_views(*(t.to(device) for t in tensors), seed=seed, points=points, **more)
    return type(made)(*(tensor.cpu() for tensor in made))


def assert_matches_reference(backend, *arguments, tolerance=1e-5, **options):
    found = views_of(*arguments, device=backend.device, **options)
    with ops.use_backend("reference"):
        expected = views_of(*arguments, **options)
    assert torch.equal(found.source, expected.source)
    torch.testing.assert_close(found.linear, expected.linear, rtol=0, atol=1e-5)
    torch.testing.assert_close(found.xyz, expected.xyz, rtol=0, atol=tolerance)


@given(
    easy=policies,
    hard=policies,
    stored=st.integers(1, 600),
    points=st.integers(1, 600),
    seed=st.integers(0, 2**64 - 1),
)
def test_matches_the_reference(backend, easy, hard, stored, points, seed):
    assert_matches_reference(
        backend, normal(3, stored, 3) / 3, easy, hard, points=points, seed=seed
    )


def test_repeated_points_and_one_cloud(backend):
    for share in (0.8, 1.0):
        stored = with_repeats(normal(1, 200, 3), share)
        assert_matches_reference(backend, stored, EVERY_OPERATION, points=77, views=3)


def test_far_from_the_origin(backend):
    stored = normal(4, 300, 3) + 1e3
    assert_matches_reference(backend, stored, EVERY_OPERATION, points=128, tolerance=1e-4)


def test_a_shard_gets_the_views_of_its_place_in_the_batch(backend):
    stored, options = normal(6, 100, 3), {"points": 50, "device": backend.device}
    whole = views_of(stored, EVERY_OPERATION, **options)
    shard = views_of(stored, EVERY_OPERATION, batch=torch.arange(4, 6), first_position=4, **options)
    assert torch.equal(shard.xyz, whole.xyz[:, 4:])


def test_seed_step_view_and_position_each_change_the_view():
    stored = normal(1, 100, 3).expand(2, -1, -1)
    made = [
        views_of(stored, EVERY_OPERATION, points=50, **o).xyz
        for o in ({}, {"seed": 6}, {"step": 4})
    ]
    assert len(torch.stack(made).flatten(0, 2).unique(dim=0)) == 12


def test_points_are_the_linear_map_of_their_sources():
    policy = ViewPolicy(crop_probability=1, scale=(0.5, 2), scale_per_axis=True, rotation="any")
    stored = normal(5, 120, 3)
    made = views_of(stored, policy, points=64)
    sources = stored[torch.arange(5)[:, None], made.source]
    torch.testing.assert_close(made.xyz, sources @ made.linear.mT)


@pytest.mark.parametrize("stored", [5, 100])
def test_resampling_is_uniform_and_repeats_only_when_it_must(stored):
    source = views_of(normal(4000, stored, 3), ViewPolicy(), points=2 * stored + 1).source.flatten(
        0, 1
    )
    assert (source[:, :stored].sort().values == torch.arange(stored)).all()
    assert torch.equal(source[:, :stored], source[:, stored:-1])
    for drawn in (source[:, 0], (source[:, 1] - source[:, 0]) % stored - 1):
        counts = drawn.bincount().float()
        chi_square = ((counts - counts.mean()).square() / counts.mean()).sum()
        assert chi_square < stored + 4 * (2 * stored) ** 0.5


@pytest.mark.parametrize("kind", ["crop", "drop"])
def test_a_cuboid_has_the_stated_sides(kind):
    stored = torch.rand(1, 4000, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor(
        [1, 2, 3]
    )
    policy = ViewPolicy(**{f"{kind}_probability": 1, f"{kind}_side": (0.7, 0.7)})
    for source in views_of(stored, policy, points=4000, views=5).source[:, 0]:
        inside = torch.isin(torch.arange(4000), source, invert=kind == "drop")
        low, high = stored[0, inside].aminmax(dim=0)
        torch.testing.assert_close(high - low, torch.tensor([0.7, 1.4, 2.1]), rtol=0.01, atol=0)
        assert torch.equal(((stored[0] >= low) & (stored[0] <= high)).all(1), inside)


def test_a_crop_that_always_leaves_too_few_points_is_given_up():
    policy = ViewPolicy(crop_probability=1, crop_side=(0.05, 0.1), min_kept=0.5)
    source = views_of(normal(3, 80, 3), policy, points=80).source
    assert (source.sort().values == torch.arange(80)).all()


def test_normalisation_centres_on_the_unit_sphere():
    xyz = views_of(normal(3, 90, 3) * 7 + 4, ViewPolicy(normalize=True), points=90).xyz
    assert xyz.mean(2).abs().max() < 1e-6
    torch.testing.assert_close(xyz.norm(dim=3).amax(2), torch.ones(2, 3))


def test_rotations_are_upright_or_uniform():
    stored = normal(3000, 1, 3)
    upright = views_of(stored, ViewPolicy(rotation="up"), points=1).linear.flatten(0, 1)
    assert (upright[:, 1] == torch.tensor([0, 1, 0])).all()
    assert upright[:, 0].mean(0).abs().max() < 0.04
    free = views_of(stored, ViewPolicy(rotation="any"), points=1).linear.flatten(0, 1)
    torch.testing.assert_close(free.det(), torch.ones(6000))
    assert free.mean(0).abs().max() < 0.03
    assert (free.square().mean(0) - 1 / 3).abs().max() < 0.02


def test_jitter_is_normal_and_clipped():
    policy = ViewPolicy(jitter_sigma=0.01, jitter_clip=0.03)
    noise = views_of(torch.zeros(5, 1, 3), policy, points=4000).xyz.reshape(-1, 3)
    assert noise.abs().max() == pytest.approx(0.03)
    torch.testing.assert_close(noise.T.cov() / 0.01**2, torch.eye(3), rtol=0, atol=0.03)
    assert (noise.abs() < 0.01).float().mean() == pytest.approx(0.6827, abs=0.005)


def test_dropout_copies_the_first_point_over_a_uniform_share():
    made = views_of(normal(300, 200, 3), ViewPolicy(dropout=0.8, jitter_sigma=0.01), points=200)
    copies = (made.xyz == made.xyz[:, :, :1]).all(3)
    assert torch.equal(copies, made.source == made.source[..., :1])
    shares = copies.float().mean(2)
    assert shares.mean() == pytest.approx(0.4, abs=0.03)
    assert shares.std() == pytest.approx(0.8 / 12**0.5, abs=0.03)


def test_a_cloud_out_of_range_raises(cpu_backend):
    with pytest.raises(IndexError, match="outside 0 to 2"):
        views_of(normal(3, 10, 3), EVERY_OPERATION, points=5, batch=torch.tensor([0, 3]))


@pytest.mark.parametrize(
    ("seed", "counter", "expected"),
    [
        (0, (0, 0, 0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
        (
            0x299F31D0_A4093822,
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
        ),
    ],
)
def test_philox_gives_the_published_known_answers(seed, counter, expected):
    assert tuple(philox.words(seed, tuple(torch.tensor(counter))).tolist()) == expected


@given(seed=st.integers(0, 2**64 - 1), step=st.integers(0, 2**31), count=st.integers(0, 1100))
def test_uniform_numbers_match_the_reference(backend, seed, step, count):
    found = philox.uniform(seed, torch.tensor(step, device=backend.device), 16, count)
    assert torch.equal(found.cpu(), philox.reference(seed, torch.tensor(step), 16, count))
