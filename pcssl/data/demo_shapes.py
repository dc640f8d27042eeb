"""The classes of the demo data: household objects of random proportions, y up, facing +z."""

from collections.abc import Callable
from itertools import pairwise

from pcssl.data.surfaces import Band, Panel, Surface

# Draws a number between two bounds.
Draw = Callable[[float, float], float]
Parts = list[Surface]


def _board(width: float, depth: float, y: float, x: float = 0, z: float = 0) -> Parts:
    return [Panel((x, y, z), (width, 0, 0), (0, 0, depth))]


def _wall(width: float, bottom: float, top: float, z: float) -> Parts:
    return [Panel((0, (bottom + top) / 2, z), (width, 0, 0), (0, top - bottom, 0))]


def _side(depth: float, bottom: float, top: float, x: float) -> Parts:
    return [Panel((x, (bottom + top) / 2, 0), (0, 0, depth), (0, top - bottom, 0))]


def _sides(width: float, depth: float, bottom: float, top: float) -> Parts:
    return _side(depth, bottom, top, -width / 2) + _side(depth, bottom, top, width / 2)


def _walls(width: float, depth: float, top: float) -> Parts:
    front_and_back = _wall(width, 0, top, depth / 2) + _wall(width, 0, top, -depth / 2)
    return front_and_back + _sides(width, depth, 0, top)


def _legs(width: float, depth: float, top: float, radius: float) -> Parts:
    corners = [(x * width, z * depth) for x in (-0.45, 0.45) for z in (-0.45, 0.45)]
    return [Band((radius, 0), (radius, top), x, z) for x, z in corners]


def _turned(*profile: tuple[float, float]) -> Parts:
    """The surface that a lathe cuts along (radius, height) points."""
    return [Band(start, end) for start, end in pairwise(profile)]


def _table(draw: Draw) -> Parts:
    width, depth, top = draw(0.8, 1.6), draw(0.6, 1.0), draw(0.5, 1.0)
    return _board(width, depth, top) + _legs(width, depth, top, draw(0.02, 0.05))


def _desk(draw: Draw) -> Parts:
    width, depth, top = draw(0.8, 1.6), draw(0.6, 1.0), draw(0.5, 1.0)
    return _board(width, depth, top) + _sides(width, depth, 0, top)


def _trolley(draw: Draw) -> Parts:
    width, depth, top = draw(0.8, 1.6), draw(0.6, 1.0), draw(0.5, 1.0)
    boards = _board(width, depth, top) + _board(width, depth, top * draw(0.1, 0.5))
    return boards + _legs(width, depth, top, draw(0.02, 0.05))


def _chair(draw: Draw) -> Parts:
    width, depth, seat = draw(0.6, 1.3), draw(0.6, 0.9), draw(0.35, 0.7)
    back = _wall(width, seat, seat + draw(0.4, 0.8), -depth / 2)
    return _board(width, depth, seat) + back + _legs(width, depth, seat, draw(0.02, 0.05))


def _armchair(draw: Draw) -> Parts:
    width, depth, seat = draw(0.6, 1.3), draw(0.6, 0.9), draw(0.35, 0.7)
    back = _wall(width, seat, seat + draw(0.4, 0.8), -depth / 2)
    return _board(width, depth, seat) + back + _sides(width, depth, 0, seat + draw(0.15, 0.35))


def _bed(draw: Draw) -> Parts:
    width, depth, top = draw(0.7, 1.2), draw(1.0, 1.6), draw(0.2, 0.4)
    head = _wall(width, 0, top + draw(0.3, 0.6), -depth / 2)
    return _board(width, depth, top) + head + _wall(width, 0, top + draw(0.1, 0.3), depth / 2)


def _shelves(draw: Draw) -> Parts:
    width, depth, top = draw(0.6, 1.3), draw(0.4, 0.8), draw(0.7, 1.4)
    boards = [part for level in (0, 0.5, 1) for part in _board(width, depth, level * top)]
    return boards + _sides(width, depth, 0, top)


def _crate(draw: Draw) -> Parts:
    width, depth, top = draw(0.6, 1.3), draw(0.4, 0.9), draw(0.5, 1.2)
    return _board(width, depth, 0) + _walls(width, depth, top)


def _cabinet(draw: Draw) -> Parts:
    width, depth, top = draw(0.6, 1.3), draw(0.4, 0.9), draw(0.5, 1.2)
    return _board(width, depth, top) + _walls(width, depth, top)


def _stairs(draw: Draw) -> Parts:
    width, tread, rise = draw(0.6, 1.3), draw(0.25, 0.45), draw(0.2, 0.4)
    parts: Parts = []
    for step in range(3):
        parts += _wall(width, step * rise, (step + 1) * rise, -step * tread)
        parts += _board(width, tread, (step + 1) * rise, z=-(step + 0.5) * tread)
    return parts


def _tent(draw: Draw) -> Parts:
    length, half, top = draw(0.7, 1.5), draw(0.3, 0.7), draw(0.5, 1.1)
    return [Panel((0, top / 2, z / 2), (length, 0, 0), (0, top, -z)) for z in (-half, half)]


def _laptop(draw: Draw) -> Parts:
    width, depth, top, lean = draw(0.8, 1.3), draw(0.6, 0.9), draw(0.5, 0.9), draw(0, 0.4)
    screen = Panel((0, top / 2, -(depth + lean) / 2), (width, 0, 0), (0, top, -lean))
    return [*_board(width, depth, 0), screen]


def _bucket(draw: Draw) -> Parts:
    radius = draw(0.3, 0.55)
    return _turned((0, 0), (radius * draw(0.7, 1.0), 0), (radius, draw(0.5, 1.2)))


def _bottle(draw: Draw) -> Parts:
    radius, body, neck = draw(0.25, 0.45), draw(0.4, 0.9), draw(0.08, 0.16)
    shoulder = body + draw(0.1, 0.3)
    top = shoulder + draw(0.15, 0.4)
    return _turned((0, 0), (radius, 0), (radius, body), (neck, shoulder), (neck, top))


def _goblet(draw: Draw) -> Parts:
    stem, radius = draw(0.3, 0.6), draw(0.25, 0.5)
    cup = (radius * 0.8, stem + 0.15), (radius, stem + draw(0.35, 0.7))
    return _turned((draw(0.2, 0.4), 0), (0.04, 0), (0.04, stem), *cup)


def _lamp(draw: Draw) -> Parts:
    stem, radius = draw(0.3, 0.7), draw(0.3, 0.55)
    top = stem + draw(0.3, 0.6)
    shade = _turned((radius, stem), (radius * draw(0.3, 0.7), top))
    return _turned((draw(0.2, 0.4), 0), (0.04, 0), (0.04, top)) + shade


SHAPES: dict[str, Callable[[Draw], Parts]] = {
    "armchair": _armchair,
    "bed": _bed,
    "bottle": _bottle,
    "bucket": _bucket,
    "cabinet": _cabinet,
    "chair": _chair,
    "crate": _crate,
    "desk": _desk,
    "goblet": _goblet,
    "lamp": _lamp,
    "laptop": _laptop,
    "shelves": _shelves,
    "stairs": _stairs,
    "table": _table,
    "tent": _tent,
    "trolley": _trolley,
}
