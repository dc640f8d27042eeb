"""What an exported file says about itself: all that is needed to feed it and to read its output."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pcssl import __version__
from pcssl.data.geometry import turn_upright
from pcssl.errors import PcsslError
from pcssl.model.description import Description, Origin
from pcssl.model.export.base import Exportable
from pcssl.model.pose import HALF_TURNS

FORMAT_VERSION = 1


def export_metadata(model: Exportable) -> dict[str, Any]:
    """docs/export.md describes each key. The origin stays behind, as it names the user's data."""
    about, encoder = model.description, model.encoder
    inputs = {"clouds": _array("float32", "batch", "points", encoder.in_channels)}
    if model.takes_category:
        inputs["category"] = _array("int64", "batch")
    per_point = ["points"] * (about.task in ("partseg", "semseg"))
    width = len(about.class_names) if model.network else encoder.out_features

    rotation, blocks = turn_upright(np.eye(3), about.preprocessing.up), None
    if about.blocks:
        from_z_up = turn_upright(np.eye(3), "z")
        rotation = rotation @ from_z_up.T
        last = from_z_up if about.blocks.network_up == "y" else np.eye(3)
        blocks = about.blocks.model_dump(mode="json") | {"rotation": _whole(last)}
    # A saved probe takes this mean itself, and a fine-tuned network does without.
    is_averaged = about.preprocessing.frame == "principal" and not model.network
    return {
        "format_version": FORMAT_VERSION,
        "pcssl_version": __version__,
        "task": about.task,
        "encoder": about.encoder.model_dump(mode="json"),
        "inputs": inputs,
        "channels": about.inputs,
        "min_points": encoder.min_points,
        "outputs": {model.output_name: _array("float32", "batch", *per_point, width)},
        "preprocessing": about.preprocessing.model_dump(mode="json")
        | {"rotation": _whole(rotation)},
        "blocks": blocks,
        "mean_over": [list(signs) for signs in HALF_TURNS] if is_averaged else None,
        "class_names": list(about.class_names) if model.network else [],
        "categories": {k: list(v) for k, v in about.categories.items() if model.takes_category},
    }


def described_by(metadata: str, origin: Origin, path: Path) -> Description:
    """The model of the exported file at `path`, which has this `metadata`."""
    try:
        fields = json.loads(metadata)
        if (version := fields["format_version"]) != FORMAT_VERSION:
            raise PcsslError(
                f"{path} has export format {version}, and this pcssl reads format "
                f"{FORMAT_VERSION}. Upgrade pcssl."
            )
        for table in filter(None, (fields["preprocessing"], fields["blocks"])):
            del table["rotation"]
        keys = "task", "encoder", "preprocessing", "blocks", "class_names", "categories"
        return Description(origin=origin, **{key: fields[key] for key in keys})
    except (ValueError, KeyError, TypeError) as error:
        raise PcsslError(f"The metadata of {path} is damaged. Export it again.") from error


def _array(dtype: str, *shape: int | str) -> dict[str, Any]:
    return {"dtype": dtype, "shape": list(shape)}


def _whole(rotation: Any) -> Any:
    return rotation.astype(int).tolist()
