"""Scoring a model by the papers' linear SVM, beside the untrained encoder."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from scipy.stats import binomtest

from pcssl.data import DEMO, DataOptions, open_data
from pcssl.data.clouds import Skipped
from pcssl.data.options import STORED_POINTS
from pcssl.errors import PcsslError
from pcssl.evaluation.baseline import untrained_encoder
from pcssl.evaluation.metrics import Estimate, Scores, accuracy_gain, score
from pcssl.evaluation.svm import PENALTY
from pcssl.model.description import PROTOCOL_POINTS
from pcssl.model.file import load
from pcssl.model.inference import device_of
from pcssl.workflows.checks import check_encoder_input, check_features
from pcssl.workflows.probe_data import choose_probe

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SvmResult:
    """The scores in percent, and what they were measured on."""

    trained: Scores
    untrained: Scores
    gain: Estimate
    encoder: str
    data: str
    split: str
    points: int
    seed: int
    fit_clouds: int
    scored_clouds: int
    up: str
    skipped: tuple[Skipped, ...]

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracy's 95% interval, by Wilson's method, which holds for few clouds too."""
        correct = round(self.trained.accuracy.value / 100 * self.scored_clouds)
        low, high = binomtest(correct, self.scored_clouds).proportion_ci(method="wilson")
        return 100 * float(low), 100 * float(high)

    def to_json(self) -> dict[str, Any]:
        scores = self.trained.to_json()
        scores["uncertainty"]["gain"] = self.gain.error
        setup = ("encoder", "data", "split", "points", "seed", "fit_clouds", "scored_clouds", "up")
        return scores | {
            "gain": self.gain.value,
            "accuracy_interval": self.interval,
            "untrained": self.untrained.to_json(),
            "protocol": {"name": "svm", "C": PENALTY} | {key: getattr(self, key) for key in setup},
            "skipped": [each._asdict() for each in self.skipped],
        }


def evaluate_svm(
    model: str | Path,
    data: str | Path = DEMO,
    options: DataOptions | None = None,
    *,
    split: Literal["test", "validation"] = "test",
    points: int = PROTOCOL_POINTS,
    seed: int = 0,
    device: str = "auto",
) -> SvmResult:
    """Fit a linear SVM on the frozen encoder's features of the training split, and score it.

    Args:
        model: a run folder or a model file.
        data: a labelled folder, benchmark or packed file, or "demo".
        options: how to read it. What they leave open follows the model.
        split: "test", or "validation", with which the test split is never read. A benchmark
            holds a stratified fifth out of training for it. Other data that lacks the split is
            cross-validated.
        points: use at most this many of each cloud's first points.
        seed: picks the validation part or the folds.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        PcsslError: if the model or the data cannot be read, or do not fit each other.
    """
    if split not in ("test", "validation"):
        raise PcsslError(f"Unknown split '{split}'. Use test or validation.")
    trained = load(model, device)
    description = trained.description
    options = options or DataOptions()
    if options.features is not None:
        check_features(description.preprocessing.features, options.features)
    data_set = open_data(
        data,
        options,
        like=description.preprocessing,
        trained_on=description.origin.data,
        points=max(STORED_POINTS, points),
    )
    probe, scored_split, skipped = choose_probe(
        data_set, split, max(points, trained.encoder.min_points), seed
    )
    check_encoder_input(trained.encoder, probe.fit, points)
    check_encoder_input(trained.encoder, probe.scored, points)

    if data == DEMO:
        logger.info("Scoring on generated demo data. To score on your own, pass --data FOLDER.")
    clouds = len(probe.fit) + len(probe.scored) * (probe.folds is None)
    logger.info(f"Encoding {clouds:,} clouds with the model, and fitting the SVM.")
    predicted = probe.predict(trained.encoder)
    logger.info("Doing the same with the untrained encoder.")
    untrained = untrained_encoder(
        description.encoder, probe.fit.inputs, description.origin.seed, device_of(trained.encoder)
    )
    baseline = probe.predict(untrained)

    truth = probe.scored_labels
    return SvmResult(
        trained=score(truth, predicted),
        untrained=score(truth, baseline),
        gain=accuracy_gain(truth, predicted, baseline),
        encoder=description.encoder.name,
        data=data_set.name,
        split=scored_split,
        points=probe.fit.points,
        seed=seed,
        fit_clouds=len(probe.fit),
        scored_clouds=len(truth),
        up=data_set.chosen.up,
        skipped=skipped,
    )
