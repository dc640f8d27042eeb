"""Augmented views of a batch of stored clouds, in one launch."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcssl.ops import philox, views_reference
from pcssl.ops.backends import backend_of, is_native
from pcssl.ops.library import define, require_shape


class Views(NamedTuple):
    xyz: Tensor
    """(V, B, N, 3)"""
    source: Tensor
    """(V, B, N): the stored point behind each one, for features and labels to follow."""
    linear: Tensor
    """(V, B, 3, 3): flip, scale and rotations. Normals take its inverse transpose."""


def make_views(
    stored: Tensor,
    batch: Tensor,
    hard: Tensor,
    policies: Tensor,
    step: Tensor,
    *,
    seed: int,
    points: int,
    views: int = 2,
    first_position: int = 0,
) -> Views:
    """Make `views` views of `points` points from each of the clouds stored[batch].

    `stored` is (S, P, 3). `policies` holds two rows of views_reference.Policy, and `hard` (B,)
    picks the second. A view is a function of its cloud and policy, `seed`, `step` (a 0-d tensor),
    its number, and its position in the global batch, which starts at `first_position` here.
    """
    require_shape("stored", stored, "S, P, 3")
    if points < 1 or views < 1:
        raise ValueError(f"points and views must be positive, not {points} and {views}")
    arguments = (
        stored.detach().float(),
        batch,
        hard,
        policies,
        step,
        philox.signed(seed),
        points,
        views,
    )
    run = _operator if is_native(arguments[0]) else views_reference.make_views
    return Views(*run(*arguments, first_position))


def _fake(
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
    shape = views, batch.shape[0]
    source = stored.new_empty(*shape, points, dtype=torch.int64)
    return stored.new_empty(*shape, points, 3), source, stored.new_empty(*shape, 3, 3)


def _kernel(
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
    inputs = [tensor.contiguous() for tensor in (stored, batch, hard, policies, step)]
    outputs = _fake(stored, batch, hard, policies, step, seed, points, views, first_position)
    backend_of(stored).launch("views", *inputs, seed % 2**64, first_position, *outputs)
    return outputs


_operator = define("views", _kernel, _fake)
