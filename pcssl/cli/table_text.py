"""The plan and the tables of `pcssl reproduce`: as Markdown, which reads in a terminal, or JSON."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from pcssl.errors import printable
from pcssl.workflows.reproduce.figures import figure_path
from pcssl.workflows.reproduce.job import Job
from pcssl.workflows.reproduce.outcome import Entry, Verdict, entries_of, verdicts_on
from pcssl.workflows.reproduce.reproduction import Planned
from pcssl.workflows.reproduce.results import Results
from pcssl.workflows.reproduce.sheet import Sheet

_PRECISION = {"float32": "", "bfloat16": ", bfloat16"}
_NOT_RUN = "not run"


def plan_text(plan: Sequence[Planned]) -> str:
    if not plan:
        return "Nothing to run."
    times: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for job in plan:
        times[job.table, job.row, job.encoder].append(job.seconds)
    rows = [[*names, str(len(each)), _duration(sum(each))] for names, each in times.items()]
    grid = _grid(["Table", "Row", "Encoder", "Results to make", "Time"], rows)
    total = _duration(sum(job.seconds for job in plan))
    return f"{grid}\n\nAbout {total} in all. A run that rows share is counted in the first."


def table_json(sheet: Sheet, results: Results) -> dict[str, Any]:
    entries, figure = entries_of(sheet, results), figure_path(sheet, results)
    verdicts = (v for claim in sheet.table.claims for v in verdicts_on(claim, entries))
    return {
        "name": sheet.table.name,
        "title": sheet.table.title,
        "budget": sheet.budget.model_dump(mode="json", exclude_defaults=True),
        "notes": _notes(sheet, entries),
        "cells": [
            entry.to_json() | {"budget": _budget([entry]), "hardware": _hardware([entry])}
            for entry in entries
        ],
        "claims": list(map(asdict, verdicts)),
        "figure": str(figure) if figure.exists() else None,
    }


def table_text(sheet: Sheet, results: Results, folder: Path) -> str:
    """A figure is linked by its path from `folder`."""
    entries, figure = entries_of(sheet, results), figure_path(sheet, results)
    parts = [f"**{_text(sheet.table.title)}**", _scores(entries)]
    if figure.exists():
        parts.append(f"![{_text(sheet.table.title)}](<{os.path.relpath(figure, folder)}>)")
    verdicts = [v for claim in sheet.table.claims for v in verdicts_on(claim, entries)]
    if verdicts:
        titles = ["Claim", "Encoder", "Column", "Against", "Margin, 95%", "Paper", "Here"]
        parts.append(_grid(titles, map(_verdict, verdicts)))
    parts.append("\n".join(f"- {_text(note)}" for note in _notes(sheet, entries)))
    return "\n\n".join(filter(None, parts))


def _scores(entries: Sequence[Entry]) -> str:
    lines: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        lines[entry.cell.row.name, entry.cell.encoder].append(entry)
    published = {entry.cell.column.name for entry in entries if entry.paper is not None}

    def cells(entry: Entry) -> list[tuple[str, str]]:
        name = entry.cell.column.name
        paper = "Paper", "" if entry.paper is None else f"{entry.paper:.1f}"
        return [(name, _score(entry)), *[paper] * (name in published)]

    rows = []
    for (row, encoder), line in lines.items():
        pairs = [("Row", row), ("Encoder", encoder), *(p for e in line for p in cells(e))]
        rows.append([*pairs, ("Budget", _budget(line)), ("A seed took", _hardware(line))])
    return _grid([title for title, _ in rows[0]], ([text for _, text in row] for row in rows))


def _score(entry: Entry) -> str:
    if entry.mean is None:
        return "measured" if entry.results else _NOT_RUN
    spread = "" if entry.spread is None else f" +- {entry.spread:.1f}"
    return f"{entry.mean:.1f}{spread} (n = {len(entry.values)})"


def _budget(line: Sequence[Entry]) -> str:
    """Of what was run, or else of what would be."""
    jobs = [entry.cell.work[0].job for entry in [e for e in line if e.results] or line]
    return "; ".join(dict.fromkeys(stage for job in jobs for stage in _stages(job)))


def _stages(job: Job) -> Iterable[str]:
    if settings := job.pretrain:
        sizes = " + ".join(f"{epochs} x {points:,}" for epochs, points in settings.stages)
        data = " and ".join([settings.data, *settings.extra_data])
        yield f"{sizes} on {data}{_PRECISION[settings.precision]}"
    if tuning := job.finetune:
        size = f"{tuning.epochs} x {tuning.points:,}"
        yield f"tuned {size} on {tuning.data}{_PRECISION[tuning.precision]}"


def _hardware(line: Sequence[Entry]) -> str:
    """The mean time of the row's longest chain of trainings and scoring, and on what."""
    times = [fmean(sum(r.seconds.values()) for r in e.results) for e in line if e.results]
    machines = dict.fromkeys(result.hardware for entry in line for result in entry.results)
    return f"{_duration(max(times))} on {'; '.join(machines)}" if times else ""


def _verdict(each: Verdict) -> list[str]:
    margin = f"{each.margin:+.1f}" + ("" if each.reach is None else f" +- {each.reach:.1f}")
    paper = "" if each.paper_margin is None else f"{each.paper_margin:+.1f}"
    return [each.claim, each.encoder, each.column, each.rival, margin, paper, each.verdict]


def _notes(sheet: Sheet, entries: Sequence[Entry]) -> list[str]:
    notes = [sheet.table.note, sheet.protocol.note]
    if flags := sheet.budget.flags:
        notes.append(f"Not the table's full budget: {shlex.join(flags)}.")
    for entry in (entry for entry in entries if entry.results):
        notes += [f"{new} stands in for {old}." for old, new in entry.cell.stand_ins.items()]
    copies = {c.data: c for e in entries for r in e.results for c in r.copies if c.split == "train"}
    for copy in copies.values():
        notes.append(f"{copy.data} has {copy.clouds:,} training clouds of {copy.points:,} points.")
    return [" ".join(note.split()) for note in dict.fromkeys(notes) if note]


def _grid(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    texts = [[_text(cell) for cell in row] for row in (titles, *rows)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    texts.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in texts)


def _text(words: str) -> str:
    """A user's names stay text, in a terminal and in Markdown."""
    return printable(words).translate({ord(char): f"\\{char}" for char in "\\|<[*`"})


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
