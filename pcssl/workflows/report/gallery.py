"""The report's pictures of data, gathered run by run."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pcssl.data.clouds import Indices
from pcssl.errors import PcsslError
from pcssl.evaluation.metrics import confusion_matrix
from pcssl.evaluation.scoring import score_network
from pcssl.model.file import load
from pcssl.model.pretrained import Model
from pcssl.report.confusion import confusion_figure
from pcssl.report.neighbors import neighbors_figure
from pcssl.report.page import Grid, Picture, Section
from pcssl.report.segments import segments_figure
from pcssl.report.tsne import FEWEST_MAPPED, Map, tsne, tsne_figure
from pcssl.workflows.report.clouds import Shown, Wanted, read_shown
from pcssl.workflows.report.runs import Run
from pcssl.workflows.report.segments import PREDICTION, segmented_examples
from pcssl.workflows.report.shapes import Embedded
from pcssl.workflows.report.tables import score_text
from pcssl.workflows.seen import find_seen

logger = logging.getLogger(__name__)


class Gallery:
    """Attributes:
    notes: which pictures a run lacks, and why. They go on the page, so they hold no path.
    failures: why the data of some runs could not be shown.
    """

    def __init__(self, wanted: Wanted, device: str) -> None:
        self._wanted, self._device = wanted, device
        self._maps: dict[str, dict[str, Map]] = defaultdict(dict)
        self._pictures: dict[str, list[Picture]] = defaultdict(list)
        self.notes: list[str] = []
        self.failures: list[PcsslError] = []

    def add(self, run: Run, number: int) -> None:
        """`number` ends the names of the run's image files."""
        if "confusion" in run.scores:
            data = run.scores["protocol"]["data"]
            caption = f"The run's own score on {data}: {score_text(run.scores)}."
            counts = np.array(run.scores["confusion"])
            self._add_confusion(run, number, counts, run.scores["class_names"], caption)
        if run.model is None:
            if not run.is_finished:
                self._note(run, "has not finished, so it has curves alone.")
            return
        if not self._wanted.data and "data" not in run.settings:
            self._note(run, "does not name its data. For its pictures, pass --data.")
            return
        logger.info(f"Drawing {run.name}.")
        model = load(run.model, self._device)
        try:
            shown = read_shown(run, model, self._wanted)
            add = self._add_segments if run.task.endswith("seg") else self._add_shapes
            add(run, number, model, shown)
        except PcsslError as error:
            self.failures.append(error)
            cure = "For the cause, see the command's output. If the data has moved, pass --data."
            self._note(run, f"has no pictures, as its data cannot be read or shown. {cure}", error)

    def sections(self, by_class: Sequence[Grid]) -> list[Section]:
        maps = [
            Picture(f"tsne-{number}", tsne_figure(panels), f"Clouds of {data}.")
            for number, (data, panels) in enumerate(self._maps.items(), start=1)
        ]
        about_maps = (
            "t-SNE of the encoder's features. Points that are close are alike; the sizes of "
            "clusters and the gaps between them mean little."
        )
        about_classes = (
            "Which class is taken for which. A sample is small and gives rare classes a full "
            "share, so it usually scores lower than the whole data."
        )
        about_neighbors = (
            "Each query's nearest among the clouds of the t-SNE, with their cosines. ≠ marks "
            "another class. The queries are drawn at random from the largest classes."
        )
        about_segments = "Examples that are drawn at random from what the model was not trained on."
        return [
            Section("Embeddings", about_maps, pictures=maps),
            Section("Classes", about_classes, by_class, self._pictures["confusion"]),
            Section("Nearest shapes", about_neighbors, pictures=self._pictures["neighbors"]),
            Section("Segmentations", about_segments, pictures=self._pictures["segments"]),
        ]

    def _add_shapes(self, run: Run, number: int, model: Model, shown: Shown) -> None:
        sample = Embedded.of(model, shown, self._wanted.clouds)
        count, origin = len(sample.clouds), f"{shown.data.name} ({shown.split})"
        if count < FEWEST_MAPPED:
            self._note(run, f"has {count} clouds to show, and pictures need {FEWEST_MAPPED}.")
            return
        title = f"{run.name} ({shown.split}: {count:,} clouds)"
        self._maps[shown.data.name][title] = Map(tsne(sample.embeddings), sample.classes)
        figure = neighbors_figure(run.name, sample.neighbors())
        caption = f"Among {count:,} clouds of {origin}."
        self._pictures["neighbors"].append(Picture(f"neighbors-{number}", figure, caption))
        if "confusion" in run.scores:
            return
        counts, method = None, "The model's head on"
        if model.network:
            counts = score_network(model.network, model.description, sample.clouds).confusion
        elif not find_seen(sample.clouds, shown.data, shown.split, model.seen).any():
            counts, method = sample.probe_confusion(), "A linear SVM, cross-validated on"
        if counts is None:
            self._note(run, "has too few labels that are new to it for a confusion matrix.")
            return
        right = f"{np.trace(counts) / counts.sum():.1%} right"
        caption = f"{method} a sample of {counts.sum():,} clouds of {origin}: {right}."
        self._add_confusion(run, number, counts, sample.class_names, caption)

    def _add_segments(self, run: Run, number: int, model: Model, shown: Shown) -> None:
        examples, names = segmented_examples(model, shown.clouds), model.description.class_names
        figure = segments_figure(run.name, examples, names, scenes=run.task == "semseg")
        caption = f"From {shown.data.name} ({shown.split})."
        if run.task == "semseg" and "ceiling" in map(str.lower, names):
            caption += " Ceilings are scored, but not drawn."
        self._pictures["segments"].append(Picture(f"segments-{number}", figure, caption))
        if run.task == "semseg" and "confusion" not in run.scores:
            each = [
                confusion_matrix(e.truth, e.predictions[PREDICTION], len(names)) for e in examples
            ]
            caption = "The points of the scenes under Segmentations."
            self._add_confusion(run, number, np.sum(each, axis=0), names, caption)

    def _add_confusion(
        self, run: Run, number: int, counts: Indices, names: Sequence[str], caption: str
    ) -> None:
        figure = confusion_figure(run.name, counts, names)
        self._pictures["confusion"].append(Picture(f"confusion-{number}", figure, caption))

    def _note(self, run: Run, text: str, cause: Exception | None = None) -> None:
        self.notes.append(f"{run.name} {text}")
        logger.warning(
            f"Warning: {run.name} has no pictures. {cause}" if cause else f"Note: {run.name} {text}"
        )
