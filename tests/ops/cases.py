"""Inputs and comparisons that the operator tests share."""

import torch


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def with_repeats(x, share, seed=0):
    """Point dropout: `share` of the points become copies of the first."""
    chosen = torch.rand(*x.shape[:2], 1, generator=torch.Generator().manual_seed(seed)) < share
    return torch.where(chosen, x[:, :1], x)


def assert_near(found, expected, tolerance, name=""):
    """The largest error, relative to the largest expected value."""
    assert found.shape == expected.shape, name
    error = (found.detach().cpu().double() - expected.detach().cpu()).abs().max()
    scale = expected.detach().abs().max().clamp_min(1e-30).cpu()
    assert error <= tolerance * scale, f"{name}: error {error:.3g} at scale {scale:.3g}"
