"""pcssl evaluate"""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any

from typer import Option, Typer

from pcssl.cli import data_options as data_flags
from pcssl.cli.data_options import DATA_HELP, Features, Labels, Sampling, Scale, Up, Variant
from pcssl.cli.score_text import probe_text, task_text
from pcssl.cli.terminal import MODEL_ARGUMENT, Device, ForceFlag, JsonFlag, print_result, reporting

app = Typer(help="Score a model.", no_args_is_help=True, rich_markup_mode=None)

_PROBES = {
    "svm": "Score a linear SVM on the frozen encoder, beside the untrained encoder's.",
    "knn": "Score a vote of nearest neighbours on the frozen encoder, in the same way.",
    "linear": "Score a logistic regression on the frozen encoder, in the same way.",
    "fewshot": "Score the frozen encoder on episodes of a few classes with a few labels each.",
}
_TASKS = {
    "classify": "Score a fine-tuned classifier, or a saved probe.",
    "partseg": "Score a part segmentation model: accuracy, instance mIoU and class mIoU.",
    "semseg": "Score a semantic segmentation model, or several folds pooled: accuracy and mIoU.",
}


class Split(StrEnum):
    TEST = "test"
    VALIDATION = "validation"


Data = Annotated[str, Option("--data", metavar="DATA", help=DATA_HELP)]
ScoredSplit = Annotated[Split, Option(help="Tune on validation, which never reads the test split.")]


def _count(text: str, shown: bool) -> Any:
    return Option(metavar="N", help=text, hidden=not shown)


def _probe_command(name: str) -> Callable[..., None]:
    """The probes share their flags, and each shows those that apply to it."""
    few, is_knn = name == "fewshot", name == "knn"
    penalty_help = f"The inverse of the regularisation. [default: {1 if few else 0.1}]"

    def command(
        model: Annotated[str, MODEL_ARGUMENT],
        data: Data = "demo",
        split: ScoredSplit = Split.TEST,
        points: Annotated[
            int, Option(min=1, metavar="N", help="Use at most the first N points of each cloud.")
        ] = 1024,
        seed: Annotated[
            int, Option(min=0, metavar="N", help="Picks the validation part, folds or episodes.")
        ] = 0,
        penalty: Annotated[
            float | None, Option("--c", metavar="C", help=penalty_help, hidden=is_knn)
        ] = None,
        neighbors: Annotated[int | None, _count("How many vote. [default: 20]", is_knn)] = None,
        folds: Annotated[int | None, _count("If cross-validated. [default: 3-5]", not few)] = None,
        repeats: Annotated[int | None, _count("Of all the folds. [default: 5]", not few)] = None,
        ways: Annotated[int | None, _count("Classes in an episode. [default: 5]", few)] = None,
        shots: Annotated[int | None, _count("Labels for each class. [default: 10]", few)] = None,
        queries: Annotated[int | None, _count("The most of each class. [default: 20]", few)] = None,
        episodes: Annotated[int | None, _count("[default: 100]", few)] = None,
        save: Annotated[
            str | None,
            Option(metavar="MODEL", help="Save the classifier, for predict and export."),
        ] = None,
        force: ForceFlag = False,
        device: Device = "auto",
        labels: Labels = None,
        up: Up = None,
        scale: Scale = None,
        features: Features = None,
        sampling: Sampling = None,
        variant: Variant = None,
        as_json: JsonFlag = False,
    ) -> None:
        own = {"C": penalty, "neighbors": neighbors, "folds": folds, "repeats": repeats}
        own |= {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes}
        with reporting():
            from pcssl.data import DataOptions
            from pcssl.workflows.evaluate import evaluate_probe

            options = DataOptions.checked(
                labels=labels,
                up=up,
                scale=scale,
                features=features,
                sampling=sampling,
                variant=variant,
            )
            result = evaluate_probe(
                model,
                data,
                options,
                name=name,
                settings={key: value for key, value in own.items() if value is not None},
                split=split.value,
                points=points,
                seed=seed,
                save=save,
                force=force,
                device=device,
            )
        print_result(result.to_json(), probe_text(result), as_json)

    return command


def _task_command(task: str) -> Callable[..., None]:
    of_points, of_scans = task != "classify", task == "semseg"
    points_help = "Points in each pass through the network. [default: as in training]"

    def command(
        model: Annotated[list[str], MODEL_ARGUMENT],
        data: Data = "demo",
        split: ScoredSplit = Split.TEST,
        points: Annotated[int | None, Option(min=1, metavar="N", help=points_help)] = None,
        device: Device = "auto",
        labels: Labels = None,
        up: Up = None,
        scale: Scale = None,
        features: Features = None,
        sampling: Sampling = None,
        variant: Variant = None,
        point_labels: Annotated[str | None, data_flags.point_labels_option(of_points)] = None,
        ignore: Annotated[list[int] | None, data_flags.ignore_option(of_points)] = None,
        block_size: Annotated[float | None, data_flags.block_size_option(of_scans)] = None,
        as_json: JsonFlag = False,
    ) -> None:
        with reporting():
            from pcssl.data import DataOptions
            from pcssl.workflows.evaluate_task import evaluate_task

            options = DataOptions.checked(
                labels=labels,
                up=up,
                scale=scale,
                features=features,
                sampling=sampling,
                variant=variant,
                point_labels=point_labels,
            )
            result = evaluate_task(
                task,
                model,
                data,
                options,
                split=split.value,
                points=points,
                ignore=ignore or (),
                block_size=block_size,
                device=device,
            )
        print_result(result.to_json(), task_text(result), as_json)

    return command


for _name, _help in _PROBES.items():
    app.command(_name, help=_help)(_probe_command(_name))
for _name, _help in _TASKS.items():
    app.command(_name, help=_help)(_task_command(_name))
