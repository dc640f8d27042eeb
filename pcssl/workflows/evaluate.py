"""Scoring a frozen encoder by a probe, beside the untrained encoder."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import binomtest

from pcssl.data import DEMO, DataOptions, open_data
from pcssl.data.catalog import TEST, VALIDATION
from pcssl.data.clouds import Skipped
from pcssl.data.options import STORED_POINTS
from pcssl.errors import PcsslError, nearest_hint
from pcssl.evaluation.baseline import untrained_encoder
from pcssl.evaluation.episodes import draw_episodes
from pcssl.evaluation.fitted_head import describe_probe
from pcssl.evaluation.metrics import Estimate, Scores, accuracy_gain, score, score_classes
from pcssl.evaluation.options import OPTIONS, FewShotOptions, ProbeSettings
from pcssl.evaluation.predictors import predictor_for
from pcssl.files import prepare_output
from pcssl.model.description import PROTOCOL_POINTS, find_model_file
from pcssl.model.export import FORMATS
from pcssl.model.file import load, save_model
from pcssl.model.inference import device_of, encode_clouds
from pcssl.model.pose import Embedder
from pcssl.recipes.validation import explained
from pcssl.workflows.checks import check_encoder_input, check_features
from pcssl.workflows.probe_data import CROSS_VALIDATION, choose_probe
from pcssl.workflows.probe_model import probe_model
from pcssl.workflows.provenance import fingerprint, versions

logger = logging.getLogger(__name__)

_SETUP = ("encoder", "data", "split", "points", "seed", "fit_clouds", "scored_clouds", "up")


class Saved(NamedTuple):
    """A probe's model file, and how many labelled clouds and classes it was fitted on."""

    model: str
    clouds: int
    classes: int


@dataclass(frozen=True)
class ProbeResult:
    """The scores in percent, and what they were measured on."""

    trained: Scores
    untrained: Scores
    gain: Estimate
    name: str
    settings: dict[str, Any]
    encoder: str
    data: str
    fingerprint: str
    class_names: tuple[str, ...]
    split: str
    points: int
    seed: int
    fit_clouds: int
    scored_clouds: int
    up: str
    skipped: tuple[Skipped, ...]
    episode_deviation: float | None
    saved: Saved | None = None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The accuracy's 95% interval, by Wilson's method, which holds for few clouds too."""
        if self.episode_deviation is not None:
            return None
        correct = round(self.trained.accuracy.value / 100 * self.scored_clouds)
        low, high = binomtest(correct, self.scored_clouds).proportion_ci(method="wilson")
        return 100 * float(low), 100 * float(high)

    def to_json(self) -> dict[str, Any]:
        scores = self.trained.to_json()
        scores["uncertainty"]["gain"] = self.gain.error
        setup = {key: getattr(self, key) for key in (*_SETUP, "fingerprint")}
        return scores | {
            "gain": self.gain.value,
            "accuracy_interval": self.interval,
            "episode_deviation": self.episode_deviation,
            "untrained": self.untrained.to_json(),
            "class_names": self.class_names,
            "protocol": {"name": self.name, **self.settings, **setup},
            "versions": versions(),
            "skipped": [each._asdict() for each in self.skipped],
            **({"saved": self.saved._asdict()} if self.saved else {}),
        }


def evaluate_probe(
    model: str | Path,
    data: str | Path = DEMO,
    options: DataOptions | None = None,
    *,
    name: str = "svm",
    settings: Mapping[str, Any] | None = None,
    split: str = TEST,
    points: int = PROTOCOL_POINTS,
    seed: int = 0,
    device: str = "auto",
    save: str | Path | None = None,
    force: bool = False,
) -> ProbeResult:
    """Fit a classifier on the frozen encoder's features of the training split, and score it.

    Args:
        model: a run folder or a model file.
        data: a labelled folder, benchmark or packed file, or "demo".
        options: how to read it. What they leave open follows the model.
        name: svm, knn, linear or fewshot.
        settings: the probe's own, as in pcssl.evaluation.options: {"folds": 3}.
        split: "test", or "validation", with which the test split is never read. A benchmark
            holds a stratified fifth out of training for it. Other data that lacks the split is
            cross-validated.
        points: use at most this many of each cloud's first points.
        seed: picks the validation part, the folds or the episodes.
        device: auto, cpu, cuda or cuda:N.
        save: a model file for the classifier. After folds or episodes, it is fitted on all the
            labelled clouds that those were drawn from.
        force: replace the file at `save`.

    Raises:
        PcsslError: if the model or the data cannot be read, or do not fit each other.
    """
    chosen = _checked_settings(name, settings or {}, split)
    options = options or DataOptions()
    if save is not None:
        save = _model_output(save, force, [find_model_file(model), data, options.labels])
    trained = load(model, device)
    description = trained.description
    description.require_whole_shapes()
    if options.features is not None:
        check_features(description.preprocessing.features, options.features)
    data_set = open_data(
        data,
        options,
        like=description.preprocessing,
        trained_on=description.origin.data,
        points=max(STORED_POINTS, points),
    )
    pool, scored_split, skipped = choose_probe(
        data_set, split, max(points, trained.encoder.min_points), seed, chosen, trained.seen
    )
    probe = draw_episodes(pool, chosen, seed) if isinstance(chosen, FewShotOptions) else pool
    check_encoder_input(trained.encoder, probe.fit, points)
    check_encoder_input(trained.encoder, probe.scored, points)

    if data == DEMO:
        logger.info("Scoring on generated demo data. To score on your own, pass --data FOLDER.")
    parts = [probe.fit] if probe.scored is probe.fit else [probe.fit, probe.scored]
    logger.info(f"Encoding {sum(map(len, parts)):,} clouds with the model, and fitting the probe.")
    embedder = Embedder(trained.encoder, data_set.preprocessing)
    known, unknown = probe.encode(embedder)
    predicted = probe.classify(known, unknown, predictor_for(chosen))
    saved = None
    if save is not None:
        about = describe_probe(name, chosen, len(pool.fit))
        known = known if probe is pool else encode_clouds(embedder, pool.fit)
        # Files of fewer points are encoded as they are, so they set no limit for later ones.
        limit = pool.fit.points if pool.fit.facts is None else points
        fitted = probe_model(
            trained, about, data_set, pool.fit, known, limit, seed, options.variant
        )
        save_model(fitted, save, force=force)
        saved = Saved(str(save), len(pool.fit), len(fitted.description.class_names))
    logger.info("Doing the same with the untrained encoder.")
    untrained = untrained_encoder(
        description.encoder, probe.fit.inputs, description.origin.seed, device_of(trained.encoder)
    )
    baseline = probe.predict(Embedder(untrained, data_set.preprocessing), predictor_for(chosen))

    truth, units, names = probe.scored_labels, probe.units, data_set.class_names
    deviation = None
    if isinstance(chosen, FewShotOptions):
        deviation = 100 * float(np.std(np.bincount(units, predicted == truth) / np.bincount(units)))
    # Only then is each cloud predicted once, so that a table counts clouds.
    by_class = names and len(probe.trials) == 1
    used = chosen.model_dump(exclude={"folds", "repeats"})
    if scored_split == CROSS_VALIDATION and not isinstance(chosen, FewShotOptions):
        used |= {"folds": len(probe.trials) // chosen.repeats, "repeats": chosen.repeats}
    return ProbeResult(
        trained=score_classes(truth, predicted, names, units)
        if by_class
        else score(truth, predicted, units),
        untrained=score(truth, baseline, units),
        gain=accuracy_gain(truth, predicted, baseline, units),
        name=name,
        settings=used,
        encoder=description.encoder.name,
        data=data_set.name,
        fingerprint=fingerprint(*parts),
        class_names=names,
        split=scored_split,
        points=max(probe.fit.points, probe.scored.points),
        seed=seed,
        fit_clouds=len(probe.fit),
        scored_clouds=len(probe.scored),
        up=data_set.chosen.up,
        skipped=skipped,
        episode_deviation=deviation,
        saved=saved,
    )


def _model_output(save: str | Path, force: bool, inputs: Iterable[str | Path | None]) -> Path:
    if Path(save).suffix[1:].lower() in FORMATS.names:
        raise PcsslError(
            f"--save writes a pcssl model, which {save} would not be taken for. End it in "
            ".safetensors, and pass that file to `pcssl export`."
        )
    return prepare_output(save, force, "--save", inputs)


def _checked_settings(name: str, given: Mapping[str, Any], split: str) -> ProbeSettings:
    if split not in (TEST, VALIDATION):
        raise PcsslError(f"Unknown split '{split}'. Use test or validation.")
    if name not in OPTIONS:
        hint = nearest_hint(name, OPTIONS)
        raise PcsslError(f"Unknown probe '{name}'.{hint} The choices are: {', '.join(OPTIONS)}.")
    with explained():
        return OPTIONS[name](**given)
