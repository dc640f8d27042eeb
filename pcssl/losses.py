"""The methods' losses as torch modules, for any training code."""

from pcssl.methods.contrastive import NTXentLoss
from pcssl.methods.pointmoment import PointMomentLoss
from pcssl.methods.pointsmile import PointSmileLoss

__all__ = ["NTXentLoss", "PointMomentLoss", "PointSmileLoss"]
