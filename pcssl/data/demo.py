"""The demo data: generated objects, seen as a careless scan would see them."""

from collections.abc import Collection

import numpy as np

from pcssl.data.catalog import TEST, TRAIN, Catalog, Loaded, Source, texts
from pcssl.data.clouds import Clouds
from pcssl.data.demo_shapes import SHAPES
from pcssl.data.geometry import to_unit_sphere
from pcssl.data.surfaces import Points, sample_surfaces

DEMO = "demo"
POINTS = 256
TRAIN_PER_CLASS = 48
TEST_PER_CLASS = 64
MOST_HIDDEN = 0.4
NOISE = 0.01
_PER_CLASS = {TRAIN: TRAIN_PER_CLASS, TEST: TEST_PER_CLASS}


def demo_source() -> Source:
    """The same clouds on every call."""
    return Source(
        DEMO, "generated shapes", tuple(_PER_CLASS), _catalog, tuple(SHAPES), up="y", sampled=True
    )


def _catalog(wanted: Collection[str]) -> Catalog:
    # Each split has a generator seed of its own.
    parts = {
        split: generate(per_class, seed)
        for seed, (split, per_class) in enumerate(_PER_CLASS.items())
        if split in wanted
    }
    xyz = np.concatenate([part.xyz for part in parts.values()])
    labels = np.concatenate([np.asarray(part.labels) for part in parts.values()])
    splits = [split for split, part in parts.items() for _ in range(len(part))]
    names = [f"{split}_{row}" for split, part in parts.items() for row in range(len(part))]
    return Catalog(
        texts(names),
        texts(splits),
        labels,
        texts([""] * len(names)),
        lambda rows: Loaded(Clouds(xyz[rows]), rows),
    )


def generate(per_class: int, seed: int) -> Clouds:
    """Generate `per_class` clouds of each class."""
    generator = np.random.default_rng(seed)
    names = tuple(SHAPES)
    labels = np.tile(np.arange(len(names), dtype=np.int64), per_class)
    xyz = np.stack([to_unit_sphere(_scan(names[label], generator)) for label in labels])
    return Clouds(xyz, labels)


def _scan(name: str, generator: np.random.Generator) -> Points:
    """One object with a side cut away, at any heading, with noise."""
    drawn = round(POINTS / (1 - generator.uniform(0, MOST_HIDDEN)))
    surface = sample_surfaces(SHAPES[name](generator.uniform), drawn, generator)
    depth = surface @ generator.normal(size=3)
    seen = surface[np.sort(np.argsort(depth)[:POINTS])]
    heading = generator.uniform(0, 2 * np.pi)
    cos, sin = np.cos(heading), np.sin(heading)
    turned = seen @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]])
    noisy: Points = turned + generator.normal(0, NOISE, turned.shape)
    return noisy
