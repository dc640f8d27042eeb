"""Inputs and comparisons that the operator tests share."""

import torch


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def with_repeats(x, share, seed=0):
    """Point dropout: `share` of the points become copies of the first."""
    chosen = torch.rand(*x.shape[:2], 1, generator=torch.Generator().manual_seed(seed)) < share
    return torch.where(chosen, x[:, :1], x)


def relative_error(found, expected):
    """The largest error, relative to the largest expected value. It is infinite for any NaN."""
    assert found.shape == expected.shape
    found, expected = found.detach().cpu().double(), expected.detach().cpu().double()
    error = (found - expected).abs().max() / expected.abs().max().clamp_min(1e-30)
    return error.nan_to_num(torch.inf).item()


def assert_near(found, expected, tolerance, name=""):
    error = relative_error(found, expected)
    assert error <= tolerance, f"{name}: relative error {error:.3g}"
