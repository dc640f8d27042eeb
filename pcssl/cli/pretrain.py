"""pcssl pretrain"""

import shlex
from typing import Annotated, Any

from typer import Option

import pcssl
from pcssl.cli.data_options import DATA_HELP, Features, Labels, Sampling, Scale, Up, Variant
from pcssl.cli.long_runs import Force, Resume, SaveEvery, TensorBoard, printing_how_to_resume
from pcssl.cli.terminal import DEVICE_HELP, JsonFlag, print_result, reporting
from pcssl.encoders import ENCODERS
from pcssl.methods import METHODS
from pcssl.recipes import recipe_names
from pcssl.recipes.tables import parse_assignment
from pcssl.team import launched_team


def _option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text)


_METHOD = _option("--method", "NAME|FILE", f"{', '.join(METHODS.names)}, or a Python file.")
_ENCODER = _option("--encoder", "NAME", f"{', '.join(ENCODERS.names)}. [default: dgcnn]")
_DATA = _option("--data", "DATA", f"{DATA_HELP} [default: demo]")
_OUT = _option("--out", "FOLDER", "The run folder. [default: a new one under ./runs]")
_RECIPE = _option("--recipe", "NAME|FILE", f"{', '.join(recipe_names())}, or a TOML file.")
_EPOCHS = _option("--epochs", "N", "Passes over the data. [default: 200; fewer on demo]")
_BATCH = _option("--batch-size", "N", "Clouds in each step. [default: 64; fewer on demo]")
_POINTS = _option("--points", "N", "Points in each view. [default: 1024; fewer on demo]")
_SEED = _option("--seed", "N", "Fixes the weights, the order and the views. [default: 0]")
_DEVICE = _option("--device", "NAME", f"{DEVICE_HELP} [default: auto]")
_PRECISION = _option("--precision", "NAME", "float32 or bfloat16. [default: float32]")
_INIT = _option("--init", "MODEL", "A run folder, model file or bundled model to go on from.")
_SET = _option("--set", "KEY=VALUE", "Any other setting, such as optimizer.lr=0.01. Repeatable.")


def pretrain(
    method: Annotated[str | None, _METHOD] = None,
    encoder: Annotated[str | None, _ENCODER] = None,
    data: Annotated[str | None, _DATA] = None,
    out: Annotated[str | None, _OUT] = None,
    recipe: Annotated[str | None, _RECIPE] = None,
    epochs: Annotated[int | None, _EPOCHS] = None,
    batch_size: Annotated[int | None, _BATCH] = None,
    points: Annotated[int | None, _POINTS] = None,
    seed: Annotated[int | None, _SEED] = None,
    device: Annotated[str | None, _DEVICE] = None,
    precision: Annotated[str | None, _PRECISION] = None,
    init: Annotated[str | None, _INIT] = None,
    labels: Labels = None,
    up: Up = None,
    scale: Scale = None,
    features: Features = None,
    sampling: Sampling = None,
    variant: Variant = None,
    assignments: Annotated[list[str] | None, _SET] = None,
    force: Force = False,
    resume: Resume = False,
    save_every: SaveEvery = None,
    tensorboard: TensorBoard = False,
    as_json: JsonFlag = False,
) -> None:
    """Pre-train an encoder without labels."""
    with reporting(), printing_how_to_resume(["pretrain"], save_every, tensorboard, as_json):
        result = pcssl.pretrain(
            method,
            encoder=encoder,
            data=data,
            out=out,
            recipe=recipe,
            epochs=epochs,
            batch_size=batch_size,
            points=points,
            seed=seed,
            device=device,
            precision=precision,
            init=init,
            labels=labels,
            up=up,
            scale=scale,
            features=features,
            sampling=sampling,
            variant=variant,
            settings=dict(map(parse_assignment, assignments or ())),
            force=force,
            resume=resume,
            save_every=save_every,
            tensorboard=tensorboard,
        )
    if not launched_team().leads:
        return
    next_command = ["pcssl", "evaluate", "svm", str(result.folder)]
    next_command += ["--data", data or result.settings.data]
    repeated = {"--labels": labels or result.settings.labels, "--variant": result.settings.variant}
    next_command += [word for flag, value in repeated.items() if value for word in (flag, value)]
    text = (
        f"Trained {result.metrics['step']:,.0f} steps in {result.metrics['seconds']:,.0f} s and "
        f"saved {result.model_file}\nScore it with: {shlex.join(next_command)}"
    )
    print_result(result.to_json(), text, as_json)
