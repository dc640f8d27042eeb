"""PointSmile's and PointMoment's terms, each on its own heads, from one pass of the encoder."""

from torch import Tensor

from pcssl.methods.base import Method, Objective
from pcssl.methods.options import CombinedOptions
from pcssl.methods.pointmoment import PointMoment
from pcssl.methods.pointsmile import PointSmile


class Combined(Method):
    def __init__(self, in_features: int, options: CombinedOptions, seed: int) -> None:
        super().__init__(options, seed)
        self.smile = PointSmile(in_features, options, seed)
        self.moment = PointMoment(in_features, options, seed)
        self.moment_weight = options.moment_weight

    def compare(self, a: Tensor, b: Tensor, step: Tensor) -> Objective:
        smile, moment = self.smile.compare(a, b, step), self.moment.compare(a, b, step)
        loss = smile.loss + self.moment_weight * moment.loss
        return Objective(loss, smile.terms | moment.terms, smile.embedding)
