"""The demo data: generated objects, seen as a careless scan would see them."""

from functools import partial

import numpy as np

from pcssl.data.dataset import Clouds, DataSet
from pcssl.data.demo_shapes import SHAPES
from pcssl.data.geometry import to_unit_sphere
from pcssl.data.surfaces import Points, sample_surfaces

POINTS = 256
TRAIN_PER_CLASS = 48
TEST_PER_CLASS = 64
MOST_HIDDEN = 0.4
NOISE = 0.01


def demo_data() -> DataSet:
    """The same clouds on every call. Each split has a generator seed of its own."""
    readers = {
        "train": partial(generate, TRAIN_PER_CLASS, seed=0),
        "test": partial(generate, TEST_PER_CLASS, seed=1),
    }
    return DataSet("demo", tuple(SHAPES), readers)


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
