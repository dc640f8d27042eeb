"""pcssl finetune"""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Option, Typer

import pcssl
from pcssl.cli import data_options as data_flags
from pcssl.cli.long_runs import Force, Resume, SaveEvery, TensorBoard, printing_how_to_resume
from pcssl.cli.score_text import task_text
from pcssl.cli.terminal import DEVICE_HELP, JsonFlag, print_result, reporting
from pcssl.recipes import recipe_names
from pcssl.recipes.tables import parse_assignment
from pcssl.team import launched_team

app = Typer(help="Train a network with labels.", no_args_is_help=True, rich_markup_mode=None)

_TASKS = {
    "classify": "Train a classifier of whole clouds, and score it.",
    "partseg": "Train a network that labels the parts of shapes, and score it.",
    "semseg": "Train a network that labels the points of rooms or scans, and score it.",
}


def _option(flag: str, metavar: str, text: str, shown: bool = True) -> Any:
    return Option(flag, metavar=metavar, help=text, hidden=not shown)


_DATA = _option("--data", "DATA", f"{data_flags.DATA_HELP} [default: demo]")
_INIT = _option(
    "--init", "MODEL", "A run folder, model file or bundled model to start from. [default: none]"
)
_ENCODER = _option("--encoder", "NAME", "dgcnn, pointnet or another. [default: --init's, or dgcnn]")
_OUT = _option("--out", "FOLDER", "The run folder. [default: a new one under ./runs]")
_EPOCHS = _option("--epochs", "N", "Passes over the data. [default: 100; fewer on demo]")
_BATCH = _option("--batch-size", "N", "Clouds in each step.")
_POINTS = _option("--points", "N", "Points in each pass through the network.")
_SEED = _option("--seed", "N", "Fixes the weights, the order and the views. [default: 0]")
_DEVICE = _option("--device", "NAME", f"{DEVICE_HELP} [default: auto]")
_PRECISION = _option("--precision", "NAME", "float32 or bfloat16. [default: float32]")
_FREEZE = Option("--freeze", help="Train the head alone.")
_SPLIT = _option("--split", "test|validation|none", "What is scored at the end. [default: test]")
_HOLD_OUT = _option("--hold-out", "NAMES", "Rooms, groups or files to score on, not to train on.")
_KEEP = _option("--keep", "last|best", "The last epoch, or the best on validation. [default: last]")
_SET = _option("--set", "KEY=VALUE", "Any other setting, such as optimizer.lr=0.01. Repeatable.")


def _command(task: str) -> Callable[..., None]:
    """The tasks share their flags, and each shows those that apply to it."""
    of_points, of_scans = task != "classify", task == "semseg"
    recipes = _option("--recipe", "NAME|FILE", f"{', '.join(recipe_names(task))}, or a TOML file.")
    names = _option("--class-names", "NAMES", "Of the point labels 0, 1 and so on.", of_points)
    folds = Option("--six-fold", help="Hold out each area of S3DIS in turn.", hidden=not of_scans)

    def command(
        data: Annotated[str | None, _DATA] = None,
        init: Annotated[str | None, _INIT] = None,
        encoder: Annotated[str | None, _ENCODER] = None,
        out: Annotated[str | None, _OUT] = None,
        recipe: Annotated[str | None, recipes] = None,
        epochs: Annotated[int | None, _EPOCHS] = None,
        batch_size: Annotated[int | None, _BATCH] = None,
        points: Annotated[int | None, _POINTS] = None,
        seed: Annotated[int | None, _SEED] = None,
        device: Annotated[str | None, _DEVICE] = None,
        precision: Annotated[str | None, _PRECISION] = None,
        freeze: Annotated[bool | None, _FREEZE] = None,
        split: Annotated[str | None, _SPLIT] = None,
        hold_out: Annotated[list[str] | None, _HOLD_OUT] = None,
        keep: Annotated[str | None, _KEEP] = None,
        six_fold: Annotated[bool | None, folds] = None,
        labels: data_flags.Labels = None,
        up: data_flags.Up = None,
        scale: data_flags.Scale = None,
        features: data_flags.Features = None,
        sampling: data_flags.Sampling = None,
        variant: data_flags.Variant = None,
        point_labels: Annotated[str | None, data_flags.point_labels_option(of_points)] = None,
        class_names: Annotated[str | None, names] = None,
        ignore: Annotated[list[int] | None, data_flags.ignore_option(of_points)] = None,
        block_size: Annotated[float | None, data_flags.block_size_option(of_scans)] = None,
        assignments: Annotated[list[str] | None, _SET] = None,
        force: Force = False,
        resume: Resume = False,
        save_every: SaveEvery = None,
        tensorboard: TensorBoard = False,
        as_json: JsonFlag = False,
    ) -> None:
        arguments: dict[str, Any] = dict(locals())
        for own in ("task", "assignments", "as_json"):
            del arguments[own]
        arguments["hold_out"] = ",".join(hold_out) if hold_out else None
        stopping = printing_how_to_resume(["finetune", task], save_every, tensorboard, as_json)
        with reporting(), stopping:
            settings = dict(map(parse_assignment, assignments or ()))
            run = pcssl.finetune(task, **arguments, settings=settings)
        if not launched_team().leads:
            return
        kept = f"epoch {run.epoch} of {run.settings.epochs}" if run.epoch else "six models"
        lines = [task_text(run.result), ""] if run.result else []
        print_result(run.to_json(), "\n".join([*lines, f"Saved {kept} in {run.folder}"]), as_json)

    return command


for _task, _help in _TASKS.items():
    app.command(_task, help=_help)(_command(_task))
