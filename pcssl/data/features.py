"""Finding normals, colour, intensity and per-point labels among a shape's columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import UNLABELLED
from pcssl.data.readers.shape import Columns, UnreadableError

Channels = list[NDArray[Any]]

_NAMES = {
    "normals": ("nx ny nz", "normal_x normal_y normal_z", "normalx normaly normalz"),
    "color": ("red green blue", "r g b", "rf gf bf", "diffuse_red diffuse_green diffuse_blue"),
    "intensity": ("intensity", "scalar_intensity", "intensity__0000", "reflectance", "i"),
}
_INSPECTED_ROWS = 1000


def find_features(columns: Columns) -> dict[str, Channels]:
    """The columns of each feature that the shape has, by their names or else by their values."""
    found = _unnamed_features([values for name, values in columns.items() if name.isdecimal()])
    for feature, choices in _NAMES.items():
        for names in map(str.split, reversed(choices)):
            if all(name in columns for name in names):
                found[feature] = [columns[name] for name in names]
    return found


def _unnamed_features(left: Channels) -> dict[str, Channels]:
    """Only the usual orders are taken: anything else could be one thing or another."""
    found = {}
    for start in range(len(left) - 2):
        if _are_normals(left[start : start + 3]):
            found["normals"], left = left[start : start + 3], left[:start] + left[start + 3 :]
            break
    if len(left) == 4 and (left[3] == 255).all():
        left = left[:3]  # opaque alpha
    elif len(left) == 4 and not _are_bytes(left[:1]) and _are_bytes(left[1:]):
        found["intensity"], left = left[:1], left[1:]
    elif len(left) == 4 and _are_bytes(left[:3]) and not _are_bytes(left[3:]):
        found["intensity"], left = left[3:], left[:3]
    if len(left) == 1:
        found["intensity"] = left
    elif len(left) == 3 and (_are_bytes(left) or all(0 <= c.min() <= c.max() <= 1 for c in left)):
        found["color"] = left
    return found


def _inspected(channels: Channels) -> NDArray[np.float64]:
    step = max(1, len(channels[0]) // _INSPECTED_ROWS)
    return np.stack([channel[::step] for channel in channels], axis=1, dtype=np.float64)


def _are_normals(channels: Channels) -> bool:
    return bool((np.abs(np.linalg.norm(_inspected(channels), axis=1) - 1) < 0.02).mean() > 0.9)


def _are_bytes(channels: Channels) -> bool:
    values = _inspected(channels)
    return bool(((values >= 0) & (values <= 255) & (values == np.floor(values))).all())


def feature_values(feature: str, channels: Channels, rows: Any) -> NDArray[np.float64]:
    """The feature at `rows`, channels last: colour from 0 to 1, and 0 for what is not finite."""
    values = np.stack([channel[rows] for channel in channels], axis=-1, dtype=np.float64)
    if feature == "color":
        # Files do not say their depth reliably: LAS often holds 8 bits in its 16.
        brightest = max(np.fmax.reduce(channel) for channel in channels)
        is_fraction = channels[0].dtype.kind == "f" and brightest < 2
        values /= 1 if is_fraction else 255 if brightest <= 255 else 65535
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)


def lacking(feature: str, columns: Columns) -> UnreadableError:
    cure = f"Use files that have, or a model and --features without {feature}"
    if any(name.isdecimal() for name in columns):
        cure = f"Name its columns in a header line ({_NAMES[feature][0]})"
    return UnreadableError(f"has no {feature}. {cure}.")


def point_label_column(columns: Columns, name: str) -> str:
    """The key of the column that `name` stands for: a field, or a column's number from 1."""
    # CloudCompare puts "scalar_" before the fields that it saves.
    for key in (name, f"scalar_{name}"):
        if key in columns:
            return key
    if name.isdecimal() and 4 <= int(name) < 4 + len(columns):
        return list(columns)[int(name) - 4]
    raise UnreadableError(
        f"has no field '{name}' for --point-labels. Beside x, y and z it has: "
        f"{', '.join(columns) or 'nothing'}."
    )


def point_label_values(column: NDArray[Any], name: str) -> NDArray[np.int32]:
    """Whole numbers from 0. Negative values and NaN are UNLABELLED."""
    known = column >= 0
    values = column[known]
    wrong = (values != np.floor(values)) | (values > np.iinfo(np.int32).max)
    if wrong.any():
        raise UnreadableError(
            f"has {values[wrong][0]:g} in '{name}', where a class number belongs."
        )
    labels = np.full(len(column), UNLABELLED, dtype=np.int32)
    labels[known] = values
    return labels
