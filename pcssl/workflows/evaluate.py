"""Scoring a model by the papers' linear SVM, beside the untrained encoder."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pcssl.data import DEMO, open_data
from pcssl.errors import PcsslError
from pcssl.evaluation.baseline import untrained_encoder
from pcssl.evaluation.metrics import Estimate, Scores, accuracy_gain, score
from pcssl.evaluation.probe import Probe
from pcssl.evaluation.svm import PENALTY
from pcssl.model.description import PROTOCOL_POINTS
from pcssl.model.file import load
from pcssl.model.inference import device_of
from pcssl.workflows.checks import check_encoder_input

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

    def to_json(self) -> dict[str, Any]:
        scores = self.trained.to_json()
        scores["uncertainty"]["gain"] = self.gain.error
        setup = ("encoder", "data", "split", "points", "seed", "fit_clouds", "scored_clouds")
        return scores | {
            "gain": self.gain.value,
            "untrained": self.untrained.to_json(),
            "protocol": {"name": "svm", "C": PENALTY} | {key: getattr(self, key) for key in setup},
        }


def evaluate_svm(
    model: str | Path,
    data: str | Path = DEMO,
    *,
    split: Literal["test", "validation"] = "test",
    points: int = PROTOCOL_POINTS,
    seed: int = 0,
    device: str = "auto",
) -> SvmResult:
    """Fit a linear SVM on the frozen encoder's features of the training split, and score it.

    Args:
        model: a run folder or a model file.
        data: a labelled benchmark's folder, or "demo".
        split: "test", or "validation" for a stratified fifth held out of the training split.
            With "validation" the test split is never read.
        points: use at most this many of each cloud's first points.
        seed: picks the validation part.
        device: auto, cpu, cuda or cuda:N.

    Raises:
        PcsslError: if the model or the data cannot be read, or do not fit each other.
    """
    if split not in ("test", "validation"):
        raise PcsslError(f"Unknown split '{split}'. Use test or validation.")
    trained = load(model, device)
    description = trained.description
    data_set = open_data(data)
    train = data_set.read("train")
    test = data_set.read("test") if split == "test" else None
    stored_points = min(train.points, test.points) if test else train.points
    check_encoder_input(trained.encoder, stored_points, points)
    points = min(points, stored_points)
    probe = Probe.between(train, test, points) if test else Probe.within(train, points, seed)

    if data == DEMO:
        logger.info("Scoring on generated demo data. To score on your own, pass --data FOLDER.")
    clouds = len(probe.fit_xyz) + len(probe.scored_xyz)
    logger.info(f"Encoding {clouds:,} clouds with the model, and fitting the SVM.")
    predicted = probe.predict(trained.encoder)
    logger.info("Doing the same with the untrained encoder.")
    untrained = untrained_encoder(
        description.encoder, probe.fit_xyz, description.origin.seed, device_of(trained.encoder)
    )
    baseline = probe.predict(untrained)

    truth = probe.scored_labels
    return SvmResult(
        trained=score(truth, predicted),
        untrained=score(truth, baseline),
        gain=accuracy_gain(truth, predicted, baseline),
        encoder=description.encoder.name,
        data=data_set.name,
        split=split,
        points=points,
        seed=seed,
        fit_clouds=len(probe.fit_xyz),
        scored_clouds=len(truth),
    )
