"""Scores as tables for a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pcssl.errors import printable

if TYPE_CHECKING:
    from pcssl.evaluation.metrics import Estimate
    from pcssl.workflows.evaluate import ProbeResult
    from pcssl.workflows.task_result import TaskResult

# Below this, the standard error misleads: it is 0 if all happen to be right.
_FEW_CLOUDS = 100
_TITLES = {
    "svm": "Linear SVM",
    "knn": "Nearest neighbours",
    "linear": "Logistic regression",
    "fewshot": "Few-shot SVM",
    "classify": "Classification",
    "partseg": "Part segmentation",
    "semseg": "Semantic segmentation",
}
_WORDS = {"miou": "mIoU", "iou": "IoU", "class_miou": "class mIoU", "name": ""}


def probe_text(result: "ProbeResult") -> str:
    settings, notes = result.settings, []
    setup = (
        f"Fitted on {result.fit_clouds:,} clouds, "
        f"scored on {result.scored_clouds:,} ({result.split})"
    )
    if result.episode_deviation is not None:
        setup = (
            "{episodes} episodes of {ways} ways and {shots} shots".format(**settings)
            + f", with queries from {result.split}"
        )
        notes = [f"The episodes' standard deviation is {result.episode_deviation:.2f}."]
    elif "folds" in settings:
        setup = (
            f"Cross-validated on {result.scored_clouds:,} labelled clouds, "
            "{repeats} times {folds} folds".format(**settings)
        )
    if result.interval and result.scored_clouds < _FEW_CLOUDS:
        low, high = result.interval
        notes = [
            f"From so few clouds, the accuracy may be anywhere from {low:.0f} to {high:.0f} (95%)."
        ]
    rows = [
        ("", "accuracy", "class accuracy"),
        ("pre-trained", *map(_cell, result.trained.estimates.values())),
        ("untrained", *map(_cell, result.untrained.estimates.values())),
        ("gain", _cell(result.gain, sign="+"), ""),
    ]
    title = f"{_TITLES[result.name]} on {result.encoder} features of {printable(result.data)}"
    lines = [f"{title}, {result.points:,} points", f"{setup}; percent +- standard error", *notes]
    lines += ["", *_aligned(rows)]
    if saved := result.saved:
        lines += [
            "",
            f"Saved {saved.model}, fitted on {saved.clouds:,} clouds of {saved.classes} classes.",
        ]
        if result.episode_deviation is not None:
            lines.append("That is no episode: `pcssl evaluate classify` gives its own score.")
    return "\n".join(lines)


def task_text(result: "TaskResult") -> str:
    protocol, table, estimates = result.protocol, result.scores.table, result.scores.estimates
    rows = [[_label(key) for key in table[0]], *([*map(_value, row.values())] for row in table)]
    totals = [(_label(key), _cell(each)) for key, each in estimates.items()]
    if protocol.name == "partseg":
        keys = {"accuracy": "accuracy", "miou": "instance mIoU", "class_miou": "class mIoU"}
        totals = [("arg-max among", "the category's parts", "all parts")] + [  # type: ignore[assignment]
            (word, _cell(estimates[key]), _cell(estimates[f"unrestricted_{key}"]))
            for key, word in keys.items()
        ]
    totals += [(f"mIoU of {f.protocol.variant}", _cell(f.scores.miou)) for f in result.folds]
    points = f"{protocol.points:,} points"
    if protocol.name != "classify" and protocol.points < protocol.stored_points:
        points = f"all {protocol.stored_points:,} points, {protocol.points:,} at a time"
    split = ", ".join(filter(None, (protocol.split, protocol.variant)))
    title = f"{_TITLES[protocol.name]} with {protocol.encoder} on {printable(protocol.data)}"
    return "\n".join(
        [
            f"{title}, {points}",
            f"Scored on {protocol.scored_clouds:,} clouds ({split}); percent +- standard error",
            "",
            *_aligned(rows),
            "",
            *_aligned(totals),
        ]
    )


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "   ".join([name.ljust(first), *map(str.rjust, cells, others)]).rstrip()
        for name, *cells in rows
    ]


def _label(key: str) -> str:
    return _WORDS.get(key, key.replace("_", " "))


def _value(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.2f}"


def _cell(estimate: "Estimate", sign: str = "") -> str:
    error = "" if estimate.error is None else f" +- {estimate.error:.2f}"
    return f"{estimate.value:{sign}.2f}{error}"
