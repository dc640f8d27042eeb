"""A small SVM probe during training, on training clouds only."""

import logging
from math import ceil

import numpy as np
from torch import nn

from pcssl.data.clouds import Clouds
from pcssl.data.splits import hold_out
from pcssl.errors import PcsslError
from pcssl.evaluation.metrics import score
from pcssl.evaluation.probe import Probe
from pcssl.training.callback import Callback, Record
from pcssl.training.options import ProbeOptions
from pcssl.training.plan import Plan

logger = logging.getLogger(__name__)

# Probing a cloud costs about a fifth of training on it, so this keeps probes near 2% of a run.
_TRAINED_PER_PROBED = 10
_SCORED_SHARE = 1 / 3


class PeriodicProbe(Callback):
    """Adds `probe_accuracy` to the record of every `every`-th epoch, and of the last."""

    def __init__(self, encoder: nn.Module, probe: Probe, every: int, last_epoch: int) -> None:
        self._encoder = encoder
        self._probe = probe
        self._every = every
        self._last_epoch = last_epoch

    def after_epoch(self, epochs: int) -> Record:
        if epochs % self._every and epochs != self._last_epoch:
            return {}
        scores = score(self._probe.scored_labels, self._probe.predict(self._encoder))
        return {"probe_accuracy": scores.accuracy.value}


def periodic_probe(
    encoder: nn.Module, train: Clouds, points: int, options: ProbeOptions, plan: Plan
) -> PeriodicProbe | None:
    """The probe for a run, or None if it is switched off or the labels do not allow one."""
    if not options.enabled or train.labels is None:
        return None
    labelled = train.labelled()
    # The sample does not follow the run's seed, so that the curves of two runs compare.
    sample, _ = hold_out(
        np.asarray(labelled.labels), max(0.0, 1 - options.clouds / len(labelled)), seed=0
    )
    try:
        probe = Probe.within(labelled.select(sample), points, seed=0, share=_SCORED_SHARE)
    except PcsslError as reason:
        logger.info("Training without a probe. %s", reason)
        return None
    every = options.every
    if every == "auto":
        every = ceil(_TRAINED_PER_PROBED * len(sample) / len(train))
    return PeriodicProbe(encoder, probe, every, plan.options.epochs)
