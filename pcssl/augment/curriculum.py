"""How many samples of a batch get hard views: PointSmile's equations 1 and 2."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from pcssl.schema import Table


class Curriculum(Table):
    """The hard share starts at `initial`, and is multiplied by `growth` at each of the `stages`."""

    mode: Literal["grow", "easy", "hard"] = "grow"
    initial: Annotated[float, Field(gt=0, le=1)] = 0.1
    growth: Annotated[float, Field(ge=1)] = 1.5
    stages: PositiveInt = 10

    def hard_share(self, step: int, total_steps: int) -> float:
        """Equation 1, for a step counted from 0."""
        if self.mode != "grow":
            return float(self.mode == "hard")
        stage = step * self.stages // total_steps
        # Compared as logarithms, because the power itself could overflow.
        if stage * math.log(self.growth) >= -math.log(self.initial):
            return 1.0
        return self.initial * self.growth**stage

    def hard_count(self, step: int, total_steps: int, batch_size: int) -> int:
        """Equation 2, rounded."""
        return round(self.hard_share(step, total_steps) * batch_size)
