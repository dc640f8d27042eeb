"""What a data set holds: counts, classes, sizes, duplicates and what was left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import FACTS, POINT_LABEL, UNLABELLED, Clouds, Skipped
from pcssl.data.dataset import DataSet, nothing_usable
from pcssl.data.geometry import digest
from pcssl.data.options import FEATURE_CHANNELS
from pcssl.data.rows import pieces

# Of the largest radius to the smallest; a metre is 1,000 mm, and an inch 25.
_SUSPECT_RATIO = 500


@dataclass(frozen=True)
class Summary:
    """docs/formats.md describes the fields. A range is the least, the median and the greatest."""

    name: str
    layout: str
    clouds: int
    splits: dict[str, int]
    labelled: int
    classes: dict[str, dict[str, int]]
    point_classes: dict[str, int]
    groups: int
    meshes: int
    points: int
    file_points: list[float]
    extent: dict[str, list[float]]
    up: str
    up_is_known: bool
    scale: str
    features: dict[str, int]
    variants: tuple[str, ...]
    duplicates: list[list[str]]
    skipped: list[Skipped]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"skipped": [each._asdict() for each in self.skipped]}


def summarize(data: DataSet) -> Summary:
    """Read every split. A listed file that a benchmark lacks is reported, and is no error here."""
    splits = {split: data.read_raw(split) for split in data.splits}
    skipped = [each for clouds in splits.values() for each in clouds.skipped]
    filled = [clouds for clouds in splits.values() if len(clouds)]
    if not filled:
        raise nothing_usable(data.name, skipped)
    facts = np.concatenate([_facts(clouds) for clouds in filled])
    classes: dict[str, dict[str, int]] = {name: {} for name in data.class_names}
    for split, clouds in splits.items():
        labels = clouds.labelled().labels
        for label, count in zip(
            *np.unique([] if labels is None else labels, return_counts=True), strict=True
        ):
            classes.setdefault(_name(data.class_names, label), {})[split] = int(count)

    warnings = list(data.warnings)
    if skipped and data.source.whole:
        warnings.append("Training and scoring refuse a split of a benchmark that lacks files.")
    radii = facts["radius"]
    if radii.max() > _SUSPECT_RATIO * radii.min() and data.chosen.scale == "keep":
        warnings.append("The sizes differ so much that the files may not share one unit.")
    offered = {
        name: int((facts["offers"] >> bit & 1).sum()) for bit, name in enumerate(FEATURE_CHANNELS)
    }
    if data.source.sampled:
        offered = {name: len(facts) * (name in filled[0].point_fields) for name in offered}
    return Summary(
        name=data.name,
        layout=data.source.layout,
        clouds=len(facts),
        splits={split: len(clouds) for split, clouds in splits.items()},
        labelled=sum(sum(counts.values()) for counts in classes.values()),
        classes=classes,
        point_classes=_point_classes(filled, data.point_class_names),
        groups=len({g for c in filled if c.groups is not None for g in c.groups} - {""}),
        meshes=int((facts["triangles"] > 0).sum()),
        points=max(clouds.points for clouds in filled),
        file_points=_range(facts["points"]),
        extent={axis: _range(facts["extent"][:, n]) for n, axis in enumerate("xyz")},
        up=data.chosen.up,
        up_is_known=data.up_is_known,
        scale=data.chosen.scale,
        features={name: count for name, count in offered.items() if count},
        variants=data.source.variants,
        duplicates=_duplicates(facts["digest"], [n for c in filled for n in np.asarray(c.names)]),
        skipped=skipped,
        warnings=warnings,
    )


def _facts(clouds: Clouds) -> NDArray[np.void]:
    if clouds.facts is not None:
        return clouds.facts
    facts = np.zeros(len(clouds), FACTS)
    facts["points"] = clouds.points
    for piece in pieces(clouds.xyz):
        xyz = clouds.xyz[piece]
        facts["extent"][piece] = np.ptp(np.ascontiguousarray(xyz.swapaxes(1, 2)), axis=2)
        facts["digest"][piece] = [digest(list(cloud.T)) for cloud in xyz]
    return facts


def _name(names: Sequence[str], label: int) -> str:
    return names[label] if label < len(names) else str(label)


def _point_classes(parts: Sequence[Clouds], names: Sequence[str]) -> dict[str, int]:
    counts: dict[int, int] = defaultdict(int)
    for labels in (c.point_fields[POINT_LABEL] for c in parts if POINT_LABEL in c.point_fields):
        for piece in pieces(labels):
            for label, count in zip(*np.unique(labels[piece], return_counts=True), strict=True):
                counts[int(label)] += int(count)
    return {_name(names, label): counts[label] for label in sorted(counts) if label != UNLABELLED}


def _range(values: NDArray[Any]) -> list[float]:
    return [float(each) for each in (values.min(), np.median(values), values.max())]


def _duplicates(digests: NDArray[np.uint64], names: Sequence[str]) -> list[list[str]]:
    _, which, counts = np.unique(digests, return_inverse=True, return_counts=True)
    sets: dict[int, list[str]] = defaultdict(list)
    for cloud in np.flatnonzero(counts[which] > 1).tolist():
        sets[which[cloud]].append(names[cloud])
    return list(sets.values())
