"""A table's figure. Its file is named after the results that it shows, so none is replaced."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcssl.workflows.reproduce.job import digest
from pcssl.workflows.reproduce.outcome import Entry
from pcssl.workflows.reproduce.results import Results
from pcssl.workflows.reproduce.sheet import Sheet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pcssl.workflows.reproduce.runner import Runner


def figure_path(sheet: Sheet, results: Results) -> Path:
    cells = sheet.figure_cells
    found = [results.find(work) for cell in cells for work in cell.work]
    # Not their names, which change whenever pcssl gains a setting.
    shown = [each and [each.scores, each.drawing, each.seconds] for each in found]
    titles = [cell.row.name for cell in cells]
    return results.folder / "figures" / f"{sheet.table.name}-{digest([shown, titles])}.png"


def tsne_maps(entries: Sequence[Entry]) -> "Figure":
    from pcssl.report.tsne import Map, tsne_figure

    maps = {}
    for entry, title in zip(entries, _titles(entries), strict=True):
        drawing = entry.results[0].drawing
        names = drawing["class_names"]
        classes = [names[label] if names else str(label) for label in drawing["labels"]]
        maps[title] = Map(np.array(drawing["places"], np.float32), classes)
    return tsne_figure(maps)


def curves(entries: Sequence[Entry]) -> "Figure":
    """The mean over the seeds."""
    from pcssl.report.curves import curves_figure

    lines = {}
    for entry, title in zip(entries, _titles(entries), strict=True):
        accuracies = [result.drawing["probe_accuracy"] for result in entry.results]
        lines[title] = entry.results[0].drawing["epoch"], np.mean(accuracies, axis=0)
    return curves_figure({"SVM on held-out training clouds, %": lines}, list(lines))


def segmentations(title: str, entries: Sequence[Entry], runner: "Runner") -> "Figure":
    """Drawn from the models and the data, since a result keeps no points."""
    from pcssl.report.segments import segments_figure
    from pcssl.workflows.finetune_job import prepare_job
    from pcssl.workflows.report.segments import segmented_examples
    from pcssl.workflows.run_folder import RunFolder

    predictions: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    for entry, column in zip(entries, _titles(entries), strict=True):
        work = entry.cell.work[0]
        tuned = runner.finetuned(work, runner.pretrained(work) if work.job.pretrain else None)
        run = (tuned.folds or [tuned])[0]
        job = prepare_job(run.settings.task, RunFolder(run.folder).config, {}, False)
        assert run.model is not None
        assert job.parts.scored is not None
        examples = segmented_examples(run.model, job.parts.scored)
        for number, example in enumerate(examples):
            predictions[number][column] = next(iter(example.predictions.values()))
    shown = [example._replace(predictions=predictions[n]) for n, example in enumerate(examples)]
    about = job.description
    return segments_figure(title, shown, about.class_names, scenes=about.task == "semseg")


def _titles(entries: Sequence[Entry]) -> list[str]:
    several = len({entry.cell.encoder for entry in entries}) > 1
    return [entry.cell.row.name + f", {entry.cell.encoder}" * several for entry in entries]
