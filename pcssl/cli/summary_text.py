"""What `pcssl data info` prints."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from pcssl.data.summary import Summary
from pcssl.errors import printable

_MOST_LISTED = 20
_MOST_CLASSES = 60


def summary_text(summary: Summary) -> str:
    lines = [f"{summary.name}: {summary.layout}", ""]
    for title, value in _facts(summary):
        lines += textwrap.wrap(
            value, 100, initial_indent=f"{title:<15}", subsequent_indent=" " * 15
        )
    if summary.classes:
        width = min(40, max(map(len, ("Class", *summary.classes))))
        lines += ["", f"{'Class':<{width + 2}}" + "".join(f"{s:>12}" for s in summary.splits)]
        rows = [
            f"{name:<{width}}" + "".join(f"{counts.get(split, 0):>12,}" for split in summary.splits)
            for name, counts in summary.classes.items()
        ]
        lines += _listed(rows, _MOST_CLASSES)
    sections = {
        "Sets of duplicates": [
            " = ".join(names[:4]) + " = ..." * (len(names) > 4) for names in summary.duplicates
        ],
        "Skipped": list(map(str, summary.skipped)),
        "Warnings": summary.warnings,
    }
    for title, items in sections.items():
        lines += ["", f"{title}: {len(items):,}", *_listed(items, _MOST_LISTED)] if items else []
    return "\n".join(map(printable, lines))


def _facts(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "Clouds", f"{summary.clouds:,} ({_counts(summary.splits)})"
    if summary.meshes:
        yield "Meshes", f"{summary.meshes:,}"
    labels = f"{summary.labelled:,} clouds in {len(summary.classes):,} classes"
    yield "Labels", labels if summary.labelled else "none"
    if summary.point_classes:
        yield "Point labels", f"{len(summary.point_classes):,} classes"
    if summary.groups:
        yield "Groups", f"{summary.groups:,}"
    yield "Points", f"{_range(summary.file_points, ',.0f')} as given; {summary.points:,} kept"
    for axis, extent in summary.extent.items():
        yield f"Extent in {axis}", _range(extent, ".4g")
    assumed = " (assumed: check it with `pcssl data preview`, and set it with --up)"
    yield "Up axis", summary.up + assumed * (not summary.up_is_known)
    yield "Scale", summary.scale
    if summary.features:
        yield "Features", _counts(summary.features)
    if summary.variants:
        yield "Variants", ", ".join(summary.variants)
    yield "Left out", f"{len(summary.skipped):,} files"


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _range(values: Sequence[float], form: str) -> str:
    least, median, most = (format(value, form) for value in values)
    return least if least == most else f"{least} to {most}, median {median}"


def _listed(items: Sequence[str], most: int) -> list[str]:
    more = [f"  and {len(items) - most:,} more; --json lists all"] * (len(items) > most)
    return [f"  {item}" for item in items[:most]] + more
