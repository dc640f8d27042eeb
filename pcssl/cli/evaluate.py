"""pcssl evaluate"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from pcssl.cli.terminal import DEVICE_HELP, JsonFlag, print_result, reporting

if TYPE_CHECKING:
    from pcssl.evaluation.metrics import Estimate
    from pcssl.workflows.evaluate import SvmResult

app = Typer(help="Score a model.", no_args_is_help=True, rich_markup_mode=None)


class Split(StrEnum):
    TEST = "test"
    VALIDATION = "validation"


@app.command()
def svm(
    model: Annotated[str, Argument(metavar="MODEL", help="A run folder or a model file.")],
    data: Annotated[
        str, Option("--data", metavar="FOLDER", help="ModelNet40 or ShapeNetPart in HDF5.")
    ] = "demo",
    split: Annotated[
        Split, Option(help="Tune on validation, a fifth held out of the training split.")
    ] = Split.TEST,
    points: Annotated[
        int, Option(min=1, metavar="N", help="Use at most the first N points of each cloud.")
    ] = 1024,
    seed: Annotated[int, Option(min=0, metavar="N", help="Picks the validation part.")] = 0,
    device: Annotated[str, Option(metavar="NAME", help=DEVICE_HELP)] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Score a linear SVM on the frozen encoder, beside the untrained encoder's."""
    with reporting():
        from pcssl.workflows.evaluate import evaluate_svm

        result = evaluate_svm(
            model, data, split=split.value, points=points, seed=seed, device=device
        )
    print_result(result.to_json(), _table(result), as_json)


def _table(result: "SvmResult") -> str:
    rows = [
        ("", "accuracy", "class accuracy"),
        ("pre-trained", _cell(result.trained.accuracy), _cell(result.trained.class_accuracy)),
        ("untrained", _cell(result.untrained.accuracy), _cell(result.untrained.class_accuracy)),
        ("gain", _cell(result.gain, sign="+"), ""),
    ]
    return "\n".join(
        [
            f"Linear SVM on {result.encoder} features of {result.data}, {result.points:,} points",
            f"Fitted on {result.fit_clouds:,} clouds, scored on {result.scored_clouds:,} "
            f"({result.split}); percent +- standard error",
            "",
            *(
                f"{name:<12}{overall:>15}{by_class:>17}".rstrip()
                for name, overall, by_class in rows
            ),
        ]
    )


def _cell(estimate: "Estimate", sign: str = "") -> str:
    return f"{estimate.value:{sign}.2f} +- {estimate.error:.2f}"
