"""The report's tables: the runs, their scores by class, and their settings."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from pcssl.errors import printable
from pcssl.report.page import Grid, Section
from pcssl.workflows.report.runs import Run, short_names

_ABSENT = "\N{EN DASH}"
_MOST_CLASSES = 200


def runs_section(runs: Sequence[Run]) -> Section:
    rows = [_summary(run) for run in runs]
    header = [key for key in rows[0] if any(row[key] for row in rows)]
    table = Grid(header, [[row[key] or _ABSENT for key in header] for row in rows])
    text = (
        "The probe is a small SVM on training clouds, for following a run. pcssl evaluate gives "
        "the score to quote, beside that of an untrained encoder."
    )
    return Section("Runs", text * ("last probe" in header), [table])


def _summary(run: Run) -> dict[str, str]:
    settings, about = run.settings, run.description
    method = Path(settings.get("method", {}).get("name", "")).name
    data = about.origin.data if about else Path(settings.get("data", "")).name
    planned, reached = settings.get("epochs"), run.last("epoch") or 0
    unfinished = f"unfinished, at {reached:g} of {planned}"
    loss, probe, seconds = map(run.last, ("loss", "probe_accuracy", "seconds"))
    return {
        "run": run.name,
        "training": printable(method) if run.task == "pretrain" else run.task,
        "encoder": settings.get("encoder", {}).get("name", ""),
        "data": printable(data),
        "epochs": str(planned or "") if run.is_finished else unfinished,
        "time": "" if seconds is None else str(timedelta(seconds=round(seconds))),
        "last loss": "" if loss is None else f"{loss:.4g}",
        "last probe": "" if probe is None else f"{probe:.1f}%",
        "score": score_text(run.scores) if run.scores else "",
    }


def score_text(scores: Mapping[str, Any]) -> str:
    """The score that a task is known by, with its standard error and what it was measured on."""
    key, name = ("miou", "mIoU") if "miou" in scores else ("accuracy", "accuracy")
    error, protocol = scores["uncertainty"][key], scores["protocol"]
    spread = "" if error is None else f" ± {error:.1f}"
    clouds = f"{protocol['scored_clouds']:,} clouds, {protocol['split']}"
    return f"{name} {scores[key]:.1f}{spread}% ({clouds})"


def class_tables(runs: Sequence[Run]) -> Iterator[Grid]:
    """One for each set of classes, with a column for each run that was scored on them."""
    groups: dict[tuple[str, tuple[str, ...]], list[Run]] = {}
    for run in (run for run in runs if run.scores.get("table")):
        groups.setdefault((run.task, tuple(run.scores["class_names"])), []).append(run)
    for (task, _), members in groups.items():
        key, name = {"partseg": ("miou", "mIoU"), "semseg": ("iou", "IoU")}.get(
            task, ("accuracy", "Accuracy")
        )
        columns = [{row["name"]: row[key] for row in run.scores["table"]} for run in members]
        names = list(dict.fromkeys(name for column in columns for name in column))
        summary = f"{name} of each class, in percent: {', '.join(run.name for run in members)}"
        if len(names) > _MOST_CLASSES:
            names = sorted(names, key=lambda name: columns[0].get(name) or 0)[:_MOST_CLASSES]
            summary += f" (the lowest {_MOST_CLASSES})"
        rows = [
            [printable(name), *(_percent(column.get(name)) for column in columns)] for name in names
        ]
        yield Grid(["class", *(run.name for run in members)], rows, summary)


def _percent(value: float | None) -> str:
    return _ABSENT if value is None else f"{value:.1f}"


def settings_section(runs: Sequence[Run]) -> Section:
    columns = [dict(_flattened(run.settings)) for run in runs]
    texts = (text for column in columns for values in column.values() for text in values)
    names = short_names(text for text in texts if Path(text).is_absolute())
    shown = [
        {key: ", ".join(printable(names.get(t, t)) for t in texts) for key, texts in column.items()}
        for column in columns
    ]
    kinds = [_kind(run) for run in runs]
    differing: list[list[str]] = []
    rest: list[list[str]] = []
    for key in sorted({key for column in shown for key in column}, key=lambda k: ("." in k, k)):
        values = [column.get(key) or _ABSENT for column in shown]
        # To lack another method's setting is no difference.
        having = {kind for kind, column in zip(kinds, shown, strict=True) if key in column}
        compared = {value for value, kind in zip(values, kinds, strict=True) if kind in having}
        (differing if len(compared) > 1 else rest).append([printable(key), *values])
    header = ["setting", *(run.name for run in runs)]
    tables = [Grid(header, differing)] * bool(differing)
    tables.append(Grid(header, rest, "The other settings" if differing else "All settings"))
    text = "Those that differ." if differing else "None differs." * (len(runs) > 1)
    return Section("Settings", text, tables)


def _kind(run: Run) -> tuple[str, ...]:
    return run.task, *(run.settings.get(key, {}).get("name") for key in ("method", "encoder"))


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key}.{name}" if key else name)
    else:
        values = value if isinstance(value, list | tuple) else [value]
        yield (
            key,
            [str(v).lower() if isinstance(v, bool) else str(v) for v in values if v is not None],
        )
