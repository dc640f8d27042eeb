"""The settings of a fine-tuning run, and their layering."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from pcssl.augment.policy import ViewPolicy
from pcssl.data import DEMO, DataOptions
from pcssl.encoders import ENCODERS, TRUNKS
from pcssl.errors import PcsslError, nearest_hint
from pcssl.model.description import Component, find_model_file, read_description
from pcssl.recipes import DEFAULTS, TASKS
from pcssl.recipes.recipe import Recipe, find_recipe, read_recipe
from pcssl.recipes.resolve import absolute_paths, implied_by_data, only_for
from pcssl.recipes.settings import DEFAULT_ENCODER
from pcssl.recipes.tables import Tables, merge, nest
from pcssl.recipes.validation import checked_settings
from pcssl.training.options import SupervisedOptions


def _listed(given: Any) -> Any:
    """Take one value, or "a, b", for a list."""
    if isinstance(given, str):
        return [word.strip() for word in given.split(",") if word.strip()]
    return [given] if isinstance(given, int) else given


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Numbers = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_listed)]


class FinetuneSettings(DataOptions, SupervisedOptions):
    """docs/finetuning.md describes each. What is left at None follows the data or the model."""

    task: Literal["classify", "partseg", "semseg"]
    data: str = DEMO
    init: str | None = None
    points: PositiveInt = 1024
    device: str = "auto"
    encoder: Component
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    views: ViewPolicy = ViewPolicy()

    split: Literal["test", "validation", "none"] = "test"
    hold_out: Names = ()
    held_out_share: float = Field(default=0.2, gt=0, lt=1)
    split_seed: NonNegativeInt = 0
    six_fold: bool = False
    keep: Literal["last", "best"] = "last"
    validate_every: PositiveInt | None = None

    class_names: Names = ()
    ignore: Numbers = ()
    block_size: PositiveFloat | None = None
    room_position: bool | None = None


_ONLY_FOR = {
    ("semseg",): ("six_fold", "block_size", "room_position"),
    ("partseg", "semseg"): ("point_labels", "class_names", "ignore"),
}


def resolve_finetuning(
    task: str,
    recipe: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    from_data: Mapping[str, Any] | None = None,
) -> FinetuneSettings:
    """Every setting: the defaults, the starting model, `from_data`, the recipe, the overrides.

    Raises:
        PcsslError: if a setting is unknown or invalid, or a file cannot be read.
    """
    if task not in TASKS:
        raise PcsslError(
            f"Unknown task '{task}'.{nearest_hint(task, TASKS)} Use {', '.join(TASKS)}."
        )
    chosen = Recipe() if recipe is None else find_recipe(recipe, task)
    user = nest(overrides or {})
    explicit = merge(chosen.common, user)
    found = "pretrain" if "method" in explicit else explicit.get("task", task)
    if found != task:
        raise PcsslError(
            f"These settings are for {found}, not {task}. Pass a recipe for {task}; to start from "
            "a run, pass it to --init."
        )
    paths = absolute_paths(explicit)
    inherited: Tables = {}
    if "init" in paths:
        start = read_description(find_model_file(paths["init"]))
        inherited = start.model_dump(mode="json", include={"encoder"})
    name = _encoder_name(task, explicit, inherited)

    names = [task, DEMO] if explicit.get("data", DEMO) == DEMO else [task]
    defaults = [] if chosen.standalone else [read_recipe(DEFAULTS / f"{n}.toml") for n in names]
    brought = nest(from_data or {})
    layers = [each.tables(name) for each in defaults] + [inherited]
    stated = [brought, chosen.tables(name), merge(user, {"encoder": {"name": name}})]
    if "name" not in user.get("encoder", {}):  # The recipe may call the trunk by its family's name.
        stated[1] = merge(stated[1], {"encoder": {"name": name}})
    for tables in stated:
        layers += [implied_by_data(tables, "views"), tables]
    merged = merge(*(only_for({"encoder": name}, layer) for layer in layers), paths, {"task": task})
    settings = checked_settings(FinetuneSettings, merged)
    _check_combination(settings)
    return settings


def _encoder_name(task: str, explicit: Tables, inherited: Tables) -> str:
    """For segmentation, an encoder that is no trunk stands for its family's trunk."""
    stated = explicit.get("encoder", {}).get("name")
    name = str(stated or inherited.get("encoder", {}).get("name", DEFAULT_ENCODER))
    ENCODERS.require(name)
    if task == "classify" or stated in TRUNKS:
        return name
    return f"{name.partition('-')[0]}-{task}"


def _check_combination(settings: FinetuneSettings) -> None:
    for tasks, keys in _ONLY_FOR.items():
        for key in (k for k in keys if getattr(settings, k) and settings.task not in tasks):
            raise PcsslError(
                f"{key} is for {' and '.join(tasks)}, not {settings.task}. Leave it out."
            )
    if settings.six_fold and (settings.variant or settings.hold_out or settings.split != "test"):
        raise PcsslError(
            "--six-fold tests on each area in turn. Leave out --variant, --hold-out and --split."
        )
    if len(set(settings.class_names)) < len(settings.class_names):
        raise PcsslError("--class-names has one name twice. Give each class its own.")
