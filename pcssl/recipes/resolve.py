"""Layering a run's settings: defaults, the model to start from, the recipe, then the user's."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pcssl.data import DEMO, DataOptions
from pcssl.data.options import channel_count
from pcssl.data.sources import is_name
from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError, printable
from pcssl.methods import METHODS, is_file_name
from pcssl.model.description import find_model_file, is_bundled, read_description
from pcssl.recipes import DEFAULTS
from pcssl.recipes.method_file import checked_digest, with_method_file
from pcssl.recipes.recipe import Recipe, find_recipe, read_recipe
from pcssl.recipes.settings import DEFAULT_ENCODER, PATH_SETTINGS, PretrainSettings
from pcssl.recipes.tables import Tables, merge, nest
from pcssl.recipes.validation import validate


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
    chosen = replace(chosen, common=with_method_file(chosen.common))
    user = with_method_file(nest(overrides or {}))
    explicit = merge(chosen.common, user)
    paths = absolute_paths(explicit)
    inherited = _inherited(paths["init"]) if "init" in paths else {}

    method = _method(explicit, inherited, paths.get("method_file"))
    encoder = merge(inherited, explicit).get("encoder", {}).get("name", DEFAULT_ENCODER)
    names = {"method": method["name"], "encoder": str(encoder)}
    ENCODERS.require(names["encoder"])
    if inherited.get("method", {}).get("digest") != method.get("digest"):
        inherited.pop("method", None)  # Another text of the file may have other options.
    recipe_method = chosen.common.get("method", {}).get("name", names["method"])
    if recipe_method != names["method"]:
        raise PcsslError(
            f"The recipe {recipe} is for the method {recipe_method}, not {names['method']}. "
            "Leave out --method, or pass another recipe."
        )

    file, data = paths.get("method_file"), explicit.get("data", DEMO)
    defaults = [] if chosen.standalone else _defaults(names["method"], file, data)
    recipes = (*defaults, Recipe(inherited), Recipe(implied_by_data(chosen.common)), chosen)
    layers = [t for r in recipes for t in (r.common, r.for_encoder.get(names["encoder"], {}))]
    layers.append(implied_by_data(user))
    components = {"method": method, "encoder": {"name": names["encoder"]}}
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


def absolute_paths(tables: Tables) -> dict[str, Any]:
    """The settings that are paths, such that config.toml works from any folder."""
    paths: dict[str, Any] = {}
    for key in PATH_SETTINGS:
        value = tables.get(key)
        if value is not None and key == "extra_data":
            listed = value if isinstance(value, list | tuple) else [value]
            paths[key] = [_absolute(key, each) for each in listed]
        elif value is not None:
            paths[key] = _absolute(key, value)
    return paths


def _absolute(key: str, value: object) -> str:
    if not isinstance(value, str | Path):
        raise PcsslError(f"Invalid setting {key} = {value!r}: it should be a path, in quotes.")
    named = is_bundled(value) if key == "init" else key in ("data", "extra_data") and is_name(value)
    return str(value if named else Path(value).expanduser().absolute())


def _inherited(init: str) -> Tables:
    description = read_description(find_model_file(init))
    description.require_whole_shapes()
    return description.model_dump(mode="json", include={"method", "encoder"}, exclude_none=True)


def _method(explicit: Tables, inherited: Tables, file: str | None) -> dict[str, str]:
    """The method's name, with its digest if it is a file."""
    stated = explicit.get("method", {})
    name = stated.get("name", inherited.get("method", {}).get("name"))
    if file is not None:
        return {"name": name, "digest": checked_digest(name, file, stated.get("digest"))}
    if is_file_name(name):
        raise PcsslError(
            f"The model to start from was made by the file {printable(name)}, and a model never "
            "runs code. Pass --method that file, or another method."
        )
    if name is None:
        raise PcsslError(f"No method was chosen. Pass --method {' or '.join(METHODS.names)}.")
    METHODS.require(str(name))
    return {"name": name}


def _defaults(method: str, file: str | None, data: str) -> list[Recipe]:
    names = ["pretrain", "pointsmile" if method == "pointsmile" else "views"]
    if data == DEMO:
        names.append(DEMO)  # whose minute has no room for local crops
    elif _takes_local_crops(method, file):
        names.append("local-crops")
    return [read_recipe(DEFAULTS / f"{name}.toml") for name in names]


def _takes_local_crops(method: str, file: str | None) -> bool:
    if file is None:
        return method != "byol"  # by name, as asking its class would import torch
    from pcssl.methods.from_file import load_method_file

    return load_method_file(file).method.takes_local_crops()


def only_for(names: Mapping[str, str], layer: Tables) -> Tables:
    """Drop the options that a layer gives for another encoder or method than the chosen one."""
    return {
        key: value
        for key, value in layer.items()
        if key not in names or value.get("name", names[key]) == names[key]
    }
