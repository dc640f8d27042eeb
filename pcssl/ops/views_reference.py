"""What the view kernel computes, in plain PyTorch, for all views of a batch at once.

Where the kernel removes points, this clears them in a mask. Boxes use the same float32 operations
in the same order, so both keep exactly the same points.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pcssl.ops import philox
from pcssl.ops.library import without_autocast

_BOX_ATTEMPTS = 10
_WORD = 0xFFFFFFFF


class Policy(NamedTuple):
    """A row of the policy tensor, as csrc/views/views.h reads it. Switches are 0 or 1."""

    crop_probability: Any
    crop_least: Any
    crop_most: Any
    crop_aspect: Any
    crop_vertical: Any
    drop_probability: Any
    drop_least: Any
    drop_most: Any
    boxes_on_points: Any
    min_kept: Any
    normalize: Any
    flip_x: Any
    flip_y: Any
    flip_z: Any
    scale_least: Any
    scale_most: Any
    scale_per_axis: Any
    rotation: Any
    perturb_sigma: Any
    perturb_clip: Any
    translate: Any
    shift: Any
    jitter_sigma: Any
    jitter_clip: Any
    dropout: Any


_Stream = IntEnum("_Stream", "GATES CROP DROP ORDER POSE JITTER DROPOUT", start=0)
_Pose = IntEnum("_Pose", "FLIP SCALE TURN PERTURB TRANSLATE SHIFT", start=0)


class _Random(NamedTuple):
    """`view` and `position` are columns with a row per view."""

    seed: int
    step: Tensor
    view: Tensor
    position: Tensor

    def words(self, stream: int, item: Tensor | int) -> Tensor:
        counter = item, int(stream) | self.view << 16, self.position, self.step
        drawn = philox.words(self.seed, counter)
        return drawn if isinstance(item, Tensor) else drawn[:, 0]

    def uniform(self, stream: int, item: Tensor | int) -> Tensor:
        return philox.to_uniform(self.words(stream, item))


def _between(least: Tensor, most: Tensor, uniform: Tensor) -> Tensor:
    return least + (most - least) * uniform


def _rows(points: Tensor, indices: Tensor) -> Tensor:
    return points.gather(1, indices[..., None].expand(-1, -1, 3))


def _kept_first(kept: Tensor) -> Tensor:
    return (~kept).byte().argsort(dim=1, stable=True)


def _cut(points: Tensor, kept: Tensor, policy: Policy, random: _Random, stream: int) -> Tensor:
    crop = stream == _Stream.CROP
    gates, count = random.uniform(_Stream.GATES, 0), kept.sum(1, keepdim=True)
    pending = (
        gates[:, :1] < policy.crop_probability if crop else gates[:, 1:2] < policy.drop_probability
    )
    limits = (
        (policy.crop_least, policy.crop_most) if crop else (policy.drop_least, policy.drop_most)
    )
    fewest = (policy.min_kept * points.shape[1]).ceil().clamp_min(1)
    low = points.masked_fill(~kept[..., None], math.inf).amin(1)
    extent = points.masked_fill(~kept[..., None], -math.inf).amax(1) - low
    order, result = _kept_first(kept), kept
    for attempt in range(_BOX_ATTEMPTS):
        size, place = random.uniform(stream, 2 * attempt), random.words(stream, 2 * attempt + 1)
        sides = _between(*limits, size[:, :3])
        if crop:
            side, most = sides[:, :1], policy.crop_aspect
            aspect = _between(1 / most, most, size[:, 3:])
            sides = torch.where(most > 0, torch.cat([side, side * aspect, side / aspect], 1), sides)
        sides = sides * extent
        centre = _rows(points, order.gather(1, place[:, 3:] * count >> 32))[:, 0]
        inside = low + (extent - sides) * philox.to_uniform(place[:, :3])
        corner = torch.where(policy.boxes_on_points > 0, centre - 0.5 * sides, inside)
        within = (points >= corner[:, None]) & (points <= (corner + sides)[:, None])
        if crop:
            within[..., 1] |= policy.crop_vertical == 0
        candidate = kept & (within.all(2) == crop)
        left = candidate.sum(1, keepdim=True)
        accepted = pending & (left >= fewest) & (left < count)
        result, pending = torch.where(accepted, candidate, result), pending & ~accepted
    return result


def _normalized(points: Tensor, kept: Tensor) -> Tensor:
    weights = kept[..., None]
    # Summing round one of the points keeps the centre exact far from the origin.
    pivot = _rows(points, _kept_first(kept)[:, :1])
    centre = ((points - pivot) * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    centred = points - (pivot + centre)
    radius = (centred * weights).norm(dim=2, keepdim=True).amax(1, keepdim=True)
    return centred / torch.where(radius > 0, radius, 1)


def _shuffled(slots: Tensor, count: Tensor, random: _Random) -> Tensor:
    """A keyed permutation of range(count): a Feistel network, repeated until it lands in range."""
    keys = random.words(_Stream.ORDER, 0).split(1, dim=1)
    bits = (count > 1 << torch.arange(31, device=count.device)).sum(1, keepdim=True).clamp_min(6)
    low_bits, high_bits = bits // 2, bits - bits // 2

    def mix(value: Tensor, width: Tensor) -> Tensor:
        value = value * 0x7FEB352D & _WORD
        return ((value ^ value >> 15) * 0x046CA68B & _WORD) >> (32 - width)

    def scramble(value: Tensor) -> Tensor:
        high, low = value >> low_bits, value & ((1 << low_bits) - 1)
        for high_key, low_key in (keys[:2], keys[2:]):
            high = high ^ mix(low ^ high_key, high_bits)
            low = low ^ mix(high ^ low_key, low_bits)
        return high << low_bits | low

    value = scramble(slots % count)
    while (outside := value >= count).any():
        value = torch.where(outside, scramble(value), value)
    return value


def _clipped_normals(uniform: Tensor, sigma: Tensor, clip: Tensor) -> Tensor:
    radii, angles = (-2 * (1 - uniform[..., ::2]).log()).sqrt(), 2 * math.pi * uniform[..., 1::2]
    cosines, sines = radii * angles.cos(), radii * angles.sin()
    normals = torch.stack([cosines[..., 0], sines[..., 0], cosines[..., 1]], dim=-1)
    return (normals * sigma).clamp(-clip, clip)


def _rotation(axis: int, angle: Tensor) -> Tensor:
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = torch.eye(3, device=angle.device).repeat(len(angle), 1, 1)
    matrix[:, i, i] = matrix[:, j, j] = angle.cos()
    matrix[:, i, j], matrix[:, j, i] = -angle.sin(), angle.sin()
    return matrix


def _linear(policy: Policy, random: _Random) -> Tensor:
    flip, scale, turn, perturb = (random.uniform(_Stream.POSE, int(draw)) for draw in range(4))
    flipped = flip[:, :3] < torch.cat([policy.flip_x, policy.flip_y, policy.flip_z], dim=1)
    scale = torch.where(policy.scale_per_axis > 0, scale[:, :3], scale[:, :1])
    factors = _between(policy.scale_least, policy.scale_most, scale)
    linear = torch.where(flipped, -factors, factors).diag_embed()
    upright, tilted = policy.rotation[:, 0] > 0, policy.rotation[:, 0] > 1
    small = _clipped_normals(perturb, policy.perturb_sigma, policy.perturb_clip)
    for axis, angle in (
        (1, upright * 2 * math.pi * turn[:, 0]),
        (0, tilted * (1 - 2 * turn[:, 1]).acos()),
        (1, tilted * 2 * math.pi * turn[:, 2]),
        *enumerate(small.T),
    ):
        linear = _rotation(axis, angle) @ linear
    return linear


def make_views(
    stored: Tensor,
    batch: Tensor,
    hard: Tensor,
    policies: Tensor,
    step: Tensor,
    seed: int,
    points: int,
    views: int,
    first_position: int,
) -> tuple[Tensor, Tensor, Tensor]:
    numbers = torch.arange(views * len(batch), device=stored.device)[:, None]
    random = _Random(seed, step, numbers // len(batch), first_position + numbers % len(batch))
    policy = Policy(*policies[hard.long()].repeat(views, 1).split(1, dim=1))
    cloud = stored.index_select(0, batch).repeat(views, 1, 1)

    kept = torch.ones_like(cloud[..., 0], dtype=torch.bool)
    for stream in (_Stream.CROP, _Stream.DROP):
        kept = _cut(cloud, kept, policy, random, stream)
    cloud = torch.where(policy.normalize[..., None] > 0, _normalized(cloud, kept), cloud)
    slots = torch.arange(points, device=stored.device)
    source = _kept_first(kept).gather(1, _shuffled(slots, kept.sum(1, keepdim=True), random))

    with without_autocast(stored):
        linear = _linear(policy, random)
        xyz = _rows(cloud, source) @ linear.mT
    reach = policy.translate * (xyz.amax(1) - xyz.amin(1))
    offset = _between(-reach, reach, random.uniform(_Stream.POSE, _Pose.TRANSLATE)[:, :3])
    offset += _between(
        -policy.shift, policy.shift, random.uniform(_Stream.POSE, _Pose.SHIFT)[:, :3]
    )
    noise = random.uniform(_Stream.JITTER, slots)
    jitter = _clipped_normals(noise, policy.jitter_sigma[..., None], policy.jitter_clip[..., None])
    xyz = xyz + offset[:, None] + jitter

    rate = policy.dropout * random.uniform(_Stream.GATES, 0)[:, 2:3]
    survivor = torch.where(random.uniform(_Stream.DROPOUT, slots)[..., 0] < rate, 0, slots)
    shape = views, len(batch)
    xyz, source = _rows(xyz, survivor), source.gather(1, survivor)
    return xyz.unflatten(0, shape), source.unflatten(0, shape), linear.unflatten(0, shape)
