"""Generated inputs: surfaces of household objects, at any number of points."""

from pathlib import Path

import numpy as np

from pcssl.data.demo_shapes import SHAPES
from pcssl.data.geometry import to_unit_sphere
from pcssl.data.surfaces import sample_surfaces

TWO_VIEWS = Path(__file__).with_name("two_views.toml")


def surfaces(clouds, points, repeated=0.0, seed=0):
    """(clouds, points, 3). A share of each is `repeated`, as point dropout leaves it."""
    generator, shapes = np.random.default_rng(seed), list(SHAPES.values())
    parts = (shapes[number % len(shapes)](generator.uniform) for number in range(clouds))
    xyz = np.stack([to_unit_sphere(sample_surfaces(each, points, generator)) for each in parts])
    xyz = np.where(generator.random((clouds, points, 1)) < repeated, xyz[:, :1], xyz)
    return xyz.astype(np.float32)


def classes(clouds):
    """Those of `surfaces`."""
    return np.arange(clouds) % len(SHAPES)


def features(clouds, points, channels, repeated=0.0):
    """The surfaces' xyz, then smooth functions of it, as a network's hidden layers are."""
    xyz, generator = surfaces(clouds, points, repeated), np.random.default_rng(1)
    frequencies, phases = np.split(generator.normal(0, 3, (4, channels - 3)), [3])
    return np.concatenate([xyz, np.sin(xyz @ frequencies + phases)], axis=2, dtype=np.float32)
