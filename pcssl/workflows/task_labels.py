"""A head's classes, and the data's labels numbered as those are."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pcssl.data import Clouds, DataSet
from pcssl.data.clouds import POINT_LABEL, UNLABELLED, Indices
from pcssl.data.layouts.classes import PARTS, PARTS_BY_CATEGORY
from pcssl.data.rows import Rows, pieces
from pcssl.errors import PcsslError, printable
from pcssl.model.description import Description

_MOST_CLASSES = 1024
_LABEL_CLOUDS = "Put the files in a folder for each class, or pass --labels a table."


def has_labels(task: str, clouds: Clouds, ignored: Sequence[int] = ()) -> bool:
    if task == "classify":
        return clouds.labels is not None
    return POINT_LABEL in clouds.point_fields and bool(_survey(clouds, ignored)[1].any())


def require_labels(task: str, data: DataSet, clouds: Clouds, ignored: Sequence[int] = ()) -> None:
    if has_labels(task, clouds, ignored):
        return
    if task == "classify":
        raise PcsslError(f"The clouds of {data.name} have no labels. {_LABEL_CLOUDS}")
    raise PcsslError(
        f"No point of {data.name} ({data.source.layout}) has a label, and {task} needs them. Pass "
        "--data files with a class for each point, and name its field with --point-labels."
    )


def find_classes(
    task: str, data: DataSet, train: Clouds, names: Sequence[str], ignored: Sequence[int]
) -> tuple[tuple[str, ...], dict[str, tuple[int, ...]]]:
    """The class names, and for part segmentation the parts of each category.

    Unless the data or `names` give them, the classes are the values found in `train`.
    """
    require_labels(task, data, train, ignored)
    if task == "classify":
        _require_two(data, np.unique(train.labelled().labels).tolist())  # type: ignore[arg-type]
        return _cloud_classes(data, train), {}
    by_category = _survey(train, ignored)[0]
    values = sorted(set().union(*by_category.values()))
    _require_two(data, values)
    if len(values) > _MOST_CLASSES:
        raise PcsslError(
            f"The points of {data.name} have {len(values):,} different labels, too many for "
            "classes. Pass --point-labels the field that holds the class."
        )
    classes = tuple(names or data.point_class_names or map(str, values))
    if task == "semseg" or train.labels is None:
        return classes, {}
    if data.point_class_names == PARTS == classes and _cloud_classes_are(data, PARTS_BY_CATEGORY):
        return classes, dict(PARTS_BY_CATEGORY)
    numbers = _point_numbers(data, values, classes)
    categories = {
        name: tuple(sorted(numbers[value] for value in by_category[label]))
        for label, name in zip(_cloud_values(data, train), _cloud_classes(data, train), strict=True)
        if by_category.get(label)
    }
    # A category that never changes tells the network nothing.
    return classes, categories if len(categories) > 1 else {}


def numbered(clouds: Clouds, data: DataSet, model: Description) -> Clouds:
    """The labelled clouds, with their labels numbered as the outputs and categories of `model`.

    Raises:
        PcsslError: for a label that is none of the model's.
    """
    ignored = model.labelling.ignored
    require_labels(model.task, data, clouds, ignored)
    if model.task == "classify":
        return _with_cloud_numbers(clouds, data, model.class_names, "classes")
    if model.categories:
        clouds = _with_cloud_numbers(clouds, data, tuple(model.categories), "categories")
    by_category, labelled = _survey(clouds, ignored)
    values = sorted(set().union(*by_category.values()))
    numbers = _point_numbers(data, values, model.class_names)
    for category, (name, parts) in enumerate(model.categories.items()):
        for value in (v for v in sorted(by_category.get(category, ())) if numbers[v] not in parts):
            raise PcsslError(
                f"A {name!r} of {data.name} has the point label {value}, but the parts of that "
                f"category are {_listed([model.class_names[part] for part in parts])}. Correct "
                "the label, or train with shapes that have this part."
            )
    clouds = clouds if labelled.all() else clouds.select(np.flatnonzero(labelled))
    stored, known = clouds.point_fields[POINT_LABEL], np.array(values)
    outputs = np.array([numbers[value] for value in values], dtype=np.int16)

    def fetch(rows: Indices) -> NDArray[np.int16]:
        found = stored[rows]
        place = np.searchsorted(known, found).clip(max=len(known) - 1)
        return np.where(known[place] == found, outputs[place], np.int16(UNLABELLED))

    row_bytes = getattr(stored, "row_bytes", 8 * clouds.points)
    labels = Rows(fetch, stored.shape, outputs.dtype, row_bytes)
    return replace(clouds, point_fields={**clouds.point_fields, POINT_LABEL: labels})


def _survey(
    clouds: Clouds, ignored: Sequence[int]
) -> tuple[dict[int, set[int]], NDArray[np.bool_]]:
    """The point labels in the clouds of each class, and which clouds have any."""
    stored, found = clouds.point_fields[POINT_LABEL], defaultdict[int, set[int]](set)
    classes = np.full(len(clouds), UNLABELLED) if clouds.labels is None else clouds.labels
    labelled = np.zeros(len(clouds), dtype=bool)
    for piece in pieces(stored):
        values = stored[piece]
        known = (values >= 0) & ~np.isin(values, ignored)
        labelled[piece] = known.any(axis=1)
        for label in np.unique(classes[piece]).tolist():
            rows = classes[piece] == label
            found[label].update(map(int, np.unique(values[rows][known[rows]])))
    return dict(found), labelled


def _cloud_values(data: DataSet, clouds: Clouds) -> list[int]:
    if data.class_names:
        return list(range(len(data.class_names)))
    return sorted(set(np.asarray(clouds.labels).tolist()) - {UNLABELLED})


def _cloud_classes(data: DataSet, clouds: Clouds) -> tuple[str, ...]:
    return data.class_names or tuple(map(str, _cloud_values(data, clouds)))


def _cloud_classes_are(data: DataSet, names: Mapping[str, object]) -> bool:
    return [name.lower() for name in data.class_names] == list(names)


def _with_cloud_numbers(clouds: Clouds, data: DataSet, known: Sequence[str], kind: str) -> Clouds:
    if clouds.labels is None:
        raise PcsslError(
            f"The model is told each shape's category ({_listed(known)}), but the clouds of "
            f"{data.name} have none. {_LABEL_CLOUDS}"
        )
    clouds = clouds.labelled()
    values, places = np.unique(np.asarray(clouds.labels), return_inverse=True)
    cure = "Use data of the model's classes, or fine-tune on this data."
    numbers = _numbers(data, values.tolist(), data.class_names, known, kind, cure)
    return replace(clouds, labels=np.array(list(numbers.values()))[places])


def _point_numbers(data: DataSet, values: list[int], known: Sequence[str]) -> dict[int, int]:
    cure = "If it means that a point has no label, pass it to --ignore; or train with that class."
    return _numbers(data, values, data.point_class_names, known, "point classes", cure)


def _numbers(
    data: DataSet,
    values: list[int],
    names: Sequence[str],
    known: Sequence[str],
    kind: str,
    cure: str,
) -> dict[int, int]:
    """Each value's place among `known`: by its name, or as a number if the data names none."""
    places = {name.casefold(): n for n, name in enumerate(known)}
    places |= {name: n for n, name in enumerate(known)}
    if not names and not all(name.isdecimal() for name in known):
        places = {str(n): n for n in range(len(known))}
    called = {value: names[value] if value < len(names) else str(value) for value in values}
    found = {v: places.get(name, places.get(name.casefold(), -1)) for v, name in called.items()}
    if unknown := [called[value] for value in values if found[value] < 0]:
        raise PcsslError(
            f"{data.name} has the label{'s' * (len(unknown) > 1)} {_listed(unknown)}, outside the "
            f"model's {len(known)} {kind}: {_listed(known)}. {cure}"
        )
    return found


def _require_two(data: DataSet, values: Sequence[int]) -> None:
    if len(values) < 2:
        raise PcsslError(f"The training labels of {data.name} are all alike. Label a second class.")


def _listed(names: Sequence[str], shown: int = 8) -> str:
    more = f" and {len(names) - shown} more" * (len(names) > shown)
    return printable(", ".join(names[:shown])) + more
