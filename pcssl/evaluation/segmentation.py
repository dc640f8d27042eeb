"""The field's scores of part and of semantic segmentation, in percent."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pcssl.data.clouds import Indices
from pcssl.evaluation.metrics import Estimate, Scores, confusion_matrix, mean_percent


def score_parts(
    logits: Iterable[NDArray[np.float32]],
    truths: Iterable[Indices],
    categories: Indices,
    parts: Mapping[str, Sequence[int]],
    units: Indices | None = None,
) -> Scores:
    """Score shapes from their (P, all parts) logits and (P,) labels.

    The arg-max is taken among the `parts` of the shape's category. For the estimates named
    unrestricted it is taken among all.
    """
    allowed, rows = [np.array(each) for each in parts.values()], []
    for shape, truth, category in zip(logits, truths, categories, strict=True):
        own = allowed[category]
        guesses = own[shape[:, own].argmax(axis=1)], shape.argmax(axis=1)
        counts = [confusion_matrix(truth, guess, shape.shape[1]) for guess in guesses]
        rows.append([(np.trace(each), each.sum(), shape_iou(each, own)) for each in counts])
    estimates, by_arg_max = {}, np.array(rows).transpose(1, 2, 0)
    for prefix, (right, points, ious) in zip(("", "unrestricted_"), by_arg_max, strict=True):
        # Each point counts alike, and the error is that of a ratio of sums over shapes.
        accuracy = right.sum() / points.sum()
        shares = accuracy + (right - accuracy * points) / points.mean()
        estimates[f"{prefix}accuracy"] = mean_percent(shares, units)
        estimates[f"{prefix}miou"] = mean_percent(ious, units)
        estimates[f"{prefix}class_miou"] = mean_percent(ious, units, strata=categories)
    table = [
        {"name": name, "clouds": len(ious), "miou": 100 * float(ious.mean())}
        for number, name in enumerate(parts)
        if len(ious := by_arg_max[0, 2, categories == number])
    ]
    return Scores(estimates, table)


def shape_iou(confusion: Indices, parts: Indices) -> float:
    """The mean IoU of a shape's parts. One that is neither there nor predicted scores 1."""
    return float(np.nan_to_num(_class_scores(confusion)[0][parts], nan=1.0).mean())


def score_scenes(confusions: Indices, names: Sequence[str]) -> Scores:
    """Score from a confusion matrix for each room. Rooms, and so folds, are pooled first.

    A class that is neither there nor predicted is left out of the mIoU. The errors are a
    jackknife's over the rooms.
    """
    pooled = confusions.sum(axis=0)
    values, rooms = _pooled_scores(pooled), len(confusions)
    errors: list[float | None] = [None] * len(values)
    if rooms > 1:
        without = [_pooled_scores(pooled - room) for room in confusions]
        errors = (np.std(without, axis=0) * np.sqrt(rooms - 1)).tolist()
    keys = "accuracy", "class_accuracy", "miou"
    estimates = dict(zip(keys, map(Estimate, values, errors), strict=True))
    table = [
        {"name": name, "points": int(points), "accuracy": _percent(recall), "iou": _percent(iou)}
        for name, points, iou, recall in zip(
            names, pooled.sum(axis=1), *_class_scores(pooled), strict=True
        )
    ]
    return Scores(estimates, table, pooled)


def _pooled_scores(confusion: Indices) -> list[float]:
    ious, recalls = _class_scores(confusion)
    shares = np.trace(confusion) / confusion.sum(), np.nanmean(recalls), np.nanmean(ious)
    return [100 * float(share) for share in shares]


def _class_scores(confusion: Indices) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each class's IoU and recall; NaN where there is nothing to divide by."""
    right, present = confusion.diagonal(), confusion.sum(axis=1)
    with np.errstate(invalid="ignore"):
        return right / (present + confusion.sum(axis=0) - right), right / present


def _percent(share: float) -> float | None:
    return None if np.isnan(share) else 100 * float(share)
