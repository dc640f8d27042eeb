"""Each probe's settings. None is tuned on the data that it scores."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from pcssl.schema import Table


class CrossValidationOptions(Table):
    """For data with no labelled split to score. By default the smallest class sets the folds."""

    folds: Annotated[int, Field(ge=2)] | None = None
    repeats: PositiveInt = 5


class SvmOptions(CrossValidationOptions):
    C: PositiveFloat = 0.1


class KnnOptions(CrossValidationOptions):
    neighbors: PositiveInt = 20
    temperature: float = Field(default=0.07, ge=0.01)


class LinearOptions(CrossValidationOptions):
    C: PositiveFloat = 0.1


class FewShotOptions(Table):
    C: PositiveFloat = 1.0
    ways: int = Field(default=5, ge=2)
    shots: PositiveInt = 10
    queries: PositiveInt = 20
    episodes: PositiveInt = 100


ProbeSettings = SvmOptions | KnnOptions | LinearOptions | FewShotOptions
OPTIONS: dict[str, type[ProbeSettings]] = {
    "svm": SvmOptions,
    "knn": KnnOptions,
    "linear": LinearOptions,
    "fewshot": FewShotOptions,
}
