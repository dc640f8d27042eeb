"""The fused layers, as torch modules for other networks. Each is linear, BatchNorm, LeakyReLU."""

from pcssl.encoders.layers import EdgeBlock, EdgeConv, LinearNorm, PooledLinear, Stack

__all__ = ["EdgeBlock", "EdgeConv", "LinearNorm", "PooledLinear", "Stack"]
