"""Few-shot episodes: a few classes, with support from one split and queries from another."""

import logging

import numpy as np

from pcssl.data.clouds import Indices
from pcssl.errors import PcsslError
from pcssl.evaluation.options import FewShotOptions
from pcssl.evaluation.probe import Probe, Trial, labels_of

logger = logging.getLogger(__name__)


def draw_episodes(pool: Probe, options: FewShotOptions, seed: int) -> Probe:
    """Episodes from the clouds of `pool`. Each depends on the seed and its own number alone."""
    known, unknown = labels_of(pool.fit), labels_of(pool.scored)
    classes, sizes = np.unique(known, return_counts=True)
    usable = classes[(sizes >= options.shots) & np.isin(classes, unknown)]
    if len(usable) < options.ways:
        raise PcsslError(
            f"An episode needs {options.ways} classes with {options.shots} training clouds and a "
            f"query each, but only {len(usable)} of the {len(classes)} have them. Lower --ways "
            "or --shots, or label more clouds."
        )
    if len(usable) < len(classes):
        logger.info(f"{len(classes) - len(usable)} classes have too few clouds for any episode.")
    supports, queries = [], []
    for episode in range(options.episodes):
        generator = np.random.default_rng([seed, episode])
        ways = generator.choice(usable, options.ways, replace=False)
        supports.append(_some_of_each(known, ways, options.shots, generator))
        queries.append(_some_of_each(unknown, ways, options.queries, generator))

    # Only the clouds that some episode uses are encoded.
    fit, scored = np.unique(np.concatenate(supports)), np.unique(np.concatenate(queries))
    trials = [
        Trial(np.searchsorted(fit, support), np.searchsorted(scored, query))
        for support, query in zip(supports, queries, strict=True)
    ]
    units = np.repeat(np.arange(options.episodes), list(map(len, queries)))
    return Probe(pool.fit.select(fit), pool.scored.select(scored), trials, units)


def _some_of_each(
    labels: Indices, classes: Indices, most: int, generator: np.random.Generator
) -> Indices:
    drawn = (generator.permutation(np.flatnonzero(labels == label))[:most] for label in classes)
    return np.concatenate(list(drawn))
