"""Layering a run's settings: defaults, the model to start from, the recipe, then the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pcssl.data import DEMO, DataOptions
from pcssl.data.options import channel_count
from pcssl.data.sources import is_name
from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError
from pcssl.methods import METHODS
from pcssl.model.description import find_model_file, read_description
from pcssl.recipes import DEFAULTS
from pcssl.recipes.recipe import Recipe, find_recipe, read_recipe
from pcssl.recipes.settings import DEFAULT_ENCODER, PretrainSettings
from pcssl.recipes.tables import Tables, merge, nest
from pcssl.recipes.validation import validate
from pcssl.registry import Registry


def resolve(
    recipe: str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> PretrainSettings:
    """Return every setting of a run.

    Args:
        recipe: a published recipe's name, or a TOML file.
        overrides: values by dotted key, or nested tables. They win over everything else.

    Raises:
        PcsslError: if a setting is unknown or invalid, or a file cannot be read.
    """
    chosen = Recipe() if recipe is None else find_recipe(recipe)
    user = nest(overrides or {})
    explicit = merge(chosen.common, user)
    paths = absolute_paths(explicit)
    inherited = _inherited(paths["init"]) if "init" in paths else {}

    named = merge(inherited, explicit)
    names = {"method": _name(METHODS, named), "encoder": _name(ENCODERS, named, DEFAULT_ENCODER)}
    recipe_method = chosen.common.get("method", {}).get("name", names["method"])
    if recipe_method != names["method"]:
        raise PcsslError(
            f"The recipe {recipe} is for the method {recipe_method}, not {names['method']}. "
            "Leave out --method, or pass another recipe."
        )

    defaults = [] if chosen.standalone else _defaults(names["method"], explicit.get("data", DEMO))
    recipes = (*defaults, Recipe(inherited), Recipe(implied_by_data(chosen.common)), chosen)
    layers = [each.tables(names["encoder"]) for each in recipes] + [implied_by_data(user)]
    components = {kind: {"name": name} for kind, name in names.items()}
    return validate(merge(*(only_for(names, layer) for layer in layers), user, components, paths))


def implied_by_data(tables: Tables, views: str = "views.easy") -> Tables:
    """What up, scale and features mean for the views and the encoder, unless set beside them."""
    options = DataOptions.checked(**{key: tables.get(key) for key in ("up", "scale", "features")})
    implied: dict[str, Any] = {}
    if options.up == "none":
        implied[f"{views}.rotation"] = "any"
    if options.scale == "keep":
        implied |= {f"{views}.normalize": False, f"{views}.scale": [1, 1]}
    if options.features is not None:
        implied["encoder.in_channels"] = channel_count(options.features)
    return nest(implied)


def absolute_paths(tables: Tables) -> dict[str, str]:
    """The data, its labels and the starting model, such that config.toml works from any folder."""
    paths = {}
    for key in ("data", "labels", "init"):
        value = tables.get(key)
        if value is None or (key == "data" and is_name(value)):
            continue
        if not isinstance(value, str | Path):
            raise PcsslError(f"Invalid setting {key} = {value!r}: it should be a path, in quotes.")
        paths[key] = str(Path(value).expanduser().absolute())
    return paths


def _inherited(init: str) -> Tables:
    description = read_description(find_model_file(init))
    description.require_whole_shapes()
    return description.model_dump(mode="json", include={"method", "encoder"}, exclude_none=True)


def _name(registry: Registry, tables: Tables, default: str | None = None) -> str:
    kind = registry.kind
    name = tables.get(kind, {}).get("name", default)
    if name is None:
        raise PcsslError(f"No {kind} was chosen. Pass --{kind} {' or '.join(registry.names)}.")
    registry.require(str(name))
    return str(name)


def _defaults(method: str, data: str) -> list[Recipe]:
    names = [method, DEMO] if data == DEMO else [method]
    return [read_recipe(DEFAULTS / f"{name}.toml") for name in names]


def only_for(names: Mapping[str, str], layer: Tables) -> Tables:
    """Drop the options that a layer gives for another encoder or method than the chosen one."""
    return {
        key: value
        for key, value in layer.items()
        if key not in names or value.get("name", names[key]) == names[key]
    }
