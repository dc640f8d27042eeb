"""The report's curves, from the runs' logs."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pcssl.report.curves import Curve, curves_figure
from pcssl.report.page import Picture, Section
from pcssl.workflows.report.runs import Run

_MEASURES = {
    "probe_accuracy": "probe accuracy, %",
    "effective_rank": "effective rank",
    "hard_share": "curriculum: share of hard samples",
    "train_accuracy": "training accuracy, %",
    "validation_accuracy": "validation accuracy, %",
    "validation_miou": "validation mIoU, %",
    "lr": "learning rate",
}
# Whatever else a row holds is a term of the loss, also of a user's own method.
_BOOKKEEPING = {"step", "epoch", "seconds", "clouds_per_second"}
_MOST_TERMS = 16


def history_sections(runs: Sequence[Run]) -> Iterator[Section]:
    logged = [run for run in runs if run.records]
    if not logged:
        return
    # Only an epoch's last row shows how many steps it has.
    by_epoch = all(run.is_finished or run.records[-1]["epoch"] > 1 for run in logged)
    keys = dict.fromkeys(key for run in logged for row in run.records for key in row)
    terms = [key for key in keys if key not in _MEASURES and key not in _BOOKKEEPING]

    def pictures(name: str, titles: Mapping[str, str], caption: str) -> list[Picture]:
        panels = {
            title: {r.name: _curve(r, key, by_epoch) for r in logged if r.last(key) is not None}
            for key, title in titles.items()
            if key in keys
        }
        names, x_label = [run.name for run in runs], "epoch" if by_epoch else "step"
        if not panels:
            return []
        return [Picture(name, curves_figure(panels, names, x_label, name == "loss"), caption)]

    caption = "The loss and its unweighted terms. The losses of two methods do not compare."
    yield Section("Loss", pictures=pictures("loss", {k: k for k in terms[:_MOST_TERMS]}, caption))
    caption = "What was measured during training."
    if "effective_rank" in keys:
        caption += " An effective rank near 1 means that the head's output has collapsed."
    yield Section("Progress", pictures=pictures("progress", _MEASURES, caption))


def _curve(run: Run, key: str, by_epoch: bool) -> Curve:
    steps, values = np.array([(r["step"], r[key]) for r in run.records if key in r], float).T
    per_epoch = max(row["step"] / max(1, row["epoch"]) for row in run.records)
    return steps / per_epoch if by_epoch else steps, values
