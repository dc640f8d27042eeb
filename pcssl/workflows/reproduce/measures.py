"""What is measured of a frozen encoder."""

from typing import Any

import numpy as np
import torch
from torch import nn

from pcssl import encoders
from pcssl.data.catalog import TEST, TRAIN
from pcssl.encoders.base import Encoder
from pcssl.errors import PcsslError
from pcssl.evaluation.baseline import untrained_encoder
from pcssl.evaluation.metrics import Scores, score
from pcssl.evaluation.options import OPTIONS, SvmOptions
from pcssl.evaluation.predictors import predictor_for
from pcssl.evaluation.probe import Probe, labels_of
from pcssl.model.description import PROTOCOL_POINTS
from pcssl.model.inference import encode_clouds
from pcssl.model.pose import Embedder
from pcssl.training.callback import Record
from pcssl.workflows.checks import check_encoder_input
from pcssl.workflows.probe_data import choose_probe
from pcssl.workflows.reproduce.job import Work
from pcssl.workflows.reproduce.sources import Source, Sources

_MOST_MAPPED = 3000


class Measures:
    """Keeps each probe's clouds, so that all rows are scored on one reading of them."""

    def __init__(self, sources: Sources, device: torch.device) -> None:
        self._sources, self._device = sources, device
        self._probes: dict[tuple[Source, str], Probe] = {}

    def scores(self, work: Work, trained: Encoder | None) -> Scores:
        probe, predictor = self._probe(work), predictor_for(OPTIONS[work.job.measure]())
        predicted = probe.predict(self._encoder(work, trained), predictor)
        return score(probe.scored_labels, predicted, probe.units)

    def tsne_map(self, work: Work, trained: Encoder | None) -> dict[str, Any]:
        """The places and the classes of the clouds that a probe would score."""
        from pcssl.report.tsne import FEWEST_MAPPED, tsne

        clouds, data = self._probe(work).scored, self._sources.open(_scored(work))
        if len(clouds) < FEWEST_MAPPED:
            raise PcsslError(f"t-SNE needs {FEWEST_MAPPED} clouds, and {data.name} has fewer.")
        sample = np.random.default_rng(0).permutation(len(clouds))[:_MOST_MAPPED]
        clouds = clouds.select(np.sort(sample))
        places = tsne(encode_clouds(self._encoder(work, trained), clouds))
        return {
            "places": places.astype(np.float64).round(2).tolist(),
            "labels": labels_of(clouds).tolist(),
            "class_names": data.class_names,
        }

    def _encoder(self, work: Work, trained: Encoder | None) -> nn.Module:
        job, fit = work.job, self._probe(work).fit
        encoder = trained or encoders.create(job.encoder.name, **job.encoder.options)
        check_encoder_input(encoder, fit, fit.points)
        encoder = trained or untrained_encoder(job.encoder, fit.inputs, job.seed, self._device)
        return Embedder(encoder, self._sources.open(_scored(work)).preprocessing)

    def _probe(self, work: Work) -> Probe:
        """The same clouds for every seed. For validation, each training cloud is held out once."""
        source, split = key = _scored(work), work.job.split
        if key not in self._probes:
            data, nothing_seen = self._sources.open(source), np.empty(0, np.int64)
            if split == TEST:
                chosen = choose_probe(data, split, PROTOCOL_POINTS, 0, SvmOptions(), nothing_seen)
                self._probes[key] = chosen.probe
            else:
                train, names = data.read(TRAIN, labelled=True), data.class_names
                self._probes[key] = Probe.across_folds(train, names, PROTOCOL_POINTS, 0, None, 1)
        return self._probes[key]


def probe_curve(records: list[Record]) -> dict[str, Any]:
    probed = [record for record in records if "probe_accuracy" in record]
    if not probed:
        raise PcsslError("A curve needs labels, and the data to pre-train on has too few.")
    return {key: [round(r[key], 2) for r in probed] for key in ("epoch", "probe_accuracy")}


def _scored(work: Work) -> Source:
    return work.sources[str(work.job.data)]
