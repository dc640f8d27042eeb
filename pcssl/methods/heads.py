"""The head that maps an encoder's features into the space of a loss."""

from torch import nn

from pcssl.encoders.layers import Linear, LinearNorm


def projection_head(
    in_features: int, hidden_width: int, out_features: int, bias: bool = False
) -> nn.Module:
    """Linear, BatchNorm, ReLU, Linear: (B, in_features) -> (B, out_features).

    `bias` is the last layer's; BatchNorm would cancel one in the first.
    """
    return nn.Sequential(
        LinearNorm(in_features, hidden_width), Linear(hidden_width, out_features, bias=bias)
    )
