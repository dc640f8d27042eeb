"""pcssl evaluate"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from pcssl.cli.data_options import DATA_HELP, Features, Labels, Sampling, Scale, Up, Variant
from pcssl.cli.terminal import DEVICE_HELP, JsonFlag, print_result, reporting

if TYPE_CHECKING:
    from pcssl.evaluation.metrics import Estimate
    from pcssl.workflows.evaluate import SvmResult

app = Typer(help="Score a model.", no_args_is_help=True, rich_markup_mode=None)


# Below this, the standard error misleads: it is 0 if all happen to be right.
_FEW_CLOUDS = 100


class Split(StrEnum):
    TEST = "test"
    VALIDATION = "validation"


@app.command()
def svm(
    model: Annotated[str, Argument(metavar="MODEL", help="A run folder or a model file.")],
    data: Annotated[str, Option("--data", metavar="DATA", help=DATA_HELP)] = "demo",
    split: Annotated[
        Split, Option(help="Tune on validation, which never reads the test split.")
    ] = Split.TEST,
    points: Annotated[
        int, Option(min=1, metavar="N", help="Use at most the first N points of each cloud.")
    ] = 1024,
    seed: Annotated[
        int, Option(min=0, metavar="N", help="Picks the validation part or the folds.")
    ] = 0,
    device: Annotated[str, Option(metavar="NAME", help=DEVICE_HELP)] = "auto",
    labels: Labels = None,
    up: Up = None,
    scale: Scale = None,
    features: Features = None,
    sampling: Sampling = None,
    variant: Variant = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a linear SVM on the frozen encoder, beside the untrained encoder's."""
    with reporting():
        from pcssl.data import DataOptions
        from pcssl.workflows.evaluate import evaluate_svm

        options = DataOptions.checked(
            labels=labels, up=up, scale=scale, features=features, sampling=sampling, variant=variant
        )
        result = evaluate_svm(
            model, data, options, split=split.value, points=points, seed=seed, device=device
        )
    print_result(result.to_json(), _table(result), as_json)


def _table(result: "SvmResult") -> str:
    rows = [
        ("", "accuracy", "class accuracy"),
        ("pre-trained", _cell(result.trained.accuracy), _cell(result.trained.class_accuracy)),
        ("untrained", _cell(result.untrained.accuracy), _cell(result.untrained.class_accuracy)),
        ("gain", _cell(result.gain, sign="+"), ""),
    ]
    setup = (
        f"Fitted on {result.fit_clouds:,} clouds, "
        f"scored on {result.scored_clouds:,} ({result.split})"
    )
    if result.split == "cross-validation":
        setup = f"Cross-validated on {result.scored_clouds:,} labelled clouds"
    low, high = result.interval
    few = f"From so few clouds, the accuracy may be anywhere from {low:.0f} to {high:.0f} (95%)."
    return "\n".join(
        [
            f"Linear SVM on {result.encoder} features of {result.data}, {result.points:,} points",
            f"{setup}; percent +- standard error",
            *[few] * (result.scored_clouds < _FEW_CLOUDS),
            "",
            *(
                f"{name:<12}{overall:>15}{by_class:>17}".rstrip()
                for name, overall, by_class in rows
            ),
        ]
    )


def _cell(estimate: "Estimate", sign: str = "") -> str:
    return f"{estimate.value:{sign}.2f} +- {estimate.error:.2f}"
