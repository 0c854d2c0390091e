"""The finite lattices that hold the rigid part of a graph: their orientation, periods and size."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..traversal import Neighbours, Sites
from .growth import DIAGONAL, NOWHERE, ROW, Places, grow

# The bonds of a place in an even column, and of one in an odd column.
STEPS: dict[str, list[tuple[int, ...]]] = {
    "square": [(1, -1, ROW, -ROW)] * 2,
    "triangular": [(1, -1, ROW, -ROW, DIAGONAL, -DIAGONAL)] * 2,
    "honeycomb": [(1, -1, 1 - ROW), (1, -1, ROW - 1)],
}
PLAQUETTES = {
    "square": (0, 1, ROW + 1, ROW),
    "triangular": (0, 1, ROW + 1),
    "honeycomb": (1, 2, 3, ROW + 2, ROW + 1, ROW),
}
SEARCHED_SITES = 64  # for a plaquette to grow from
SEEDS = 24  # plaquettes: near the limit of dilution, growth from most of them stalls at once
SPARE_SITES = 5000  # that may be grown in vain, beyond one whole graph: a few milliseconds
MARGINS = (0, 1, 4)  # empty cells along each open side, for loose sites that find no room within
MAX_PLACES_PER_SITE = 3  # a diamond or a triangle takes 2


class Frame(NamedTuple):
    """A finite lattice, and the flat place on it of each site that is fixed; −1 for the others."""

    shape: tuple[int, ...]
    periodic: tuple[bool, bool]
    places: Sites


def frames(kind: str, edges: Sites, graph: Neighbours) -> Iterator[Frame]:
    """Lattices of this `kind` that hold most of the graph rigidly, from the tightest."""
    n_sites, seed_places = len(graph[0]) - 1, np.array(PLAQUETTES[kind])
    budget = n_sites + SPARE_SITES
    for seed in itertools.islice(_cycles(graph, len(seed_places)), SEEDS):
        places = grow(graph, np.array(STEPS[kind]), np.array(seed, np.int32), seed_places)
        is_fixed = places != NOWHERE
        if 2 * is_fixed.sum() > n_sites:
            rows, cols = np.divmod(places[is_fixed] + ROW // 2, ROW)
            points = np.stack((rows, cols - ROW // 2))
            among = (is_fixed.cumsum() - 1)[edges[is_fixed[edges[:, 0]] & is_fixed[edges[:, 1]]]]
            if (wrapped := _tightest(kind, points, among)) is not None:
                yield from _with_margins(kind, *wrapped, is_fixed)
        if (budget := budget - is_fixed.sum()) < 0:
            return


def _cycles(graph: Neighbours, length: int) -> Iterator[list[int]]:
    """A cycle of this length through each of some evenly spaced sites that has one."""
    start, neighbours = graph

    def close(path: list[int]) -> Iterator[list[int]]:
        around = neighbours[start[path[-1]] : start[path[-1] + 1]].tolist()
        if len(path) < length:
            for site in around:
                if site not in path:
                    yield from close([*path, site])
        elif path[0] in around:
            yield path

    for site in range(0, len(start) - 1, len(start) // SEARCHED_SITES + 1):
        yield from itertools.islice(close([site]), 1)


def _tightest(kind: str, points: Places, edges: Places) -> tuple[Places, Places] | None:
    """`points` [axis, site], turned and wrapped to take least room; the periods, 0 if open."""
    cell = np.array([[1], [2 if kind == "honeycomb" else 1]])
    seam = edges[~_is_step(kind, points.take(edges[:, 0], 1), points.take(edges[:, 1], 1), (0, 0))]
    best, least = None, MAX_PLACES_PER_SITE * points.shape[1]
    for _ in range(1 if kind == "square" else 3):
        points = _turned(kind, points)
        points = points - points.min(axis=1, keepdims=True) // cell * cell
        extent = points.max(axis=1) + 1
        one, other = points[:, seam[:, 0]], points[:, seam[:, 1]]
        for periods in itertools.product(*map(_periods, abs(one - other), cell[:, 0])):
            sides = np.where(periods, periods, extent)
            if sides.prod() < least and _is_step(kind, one, other, periods).all():
                wrapped = points % sides[:, None]
                if np.bincount(wrapped[0] * sides[1] + wrapped[1]).max() == 1:
                    best, least = (wrapped, np.array(periods)), sides.prod()
    return best


def _periods(jumps: Places, multiple: int) -> list[int]:
    """The periods that might make bonds of edges that jump this far along an axis."""
    if not (jumps > 1).any():
        return [0]
    least = jumps[jumps > 1].min()
    return [period for period in range(max(least - 1, 3), least + 2) if not period % multiple]


def _is_step(kind: str, one: Places, other: Places, periods: tuple[int, ...]) -> NDArray[np.bool_]:
    """Whether a bond leads from each point of `one` to that of `other`."""
    down, across = (
        (jump + 1) % period - 1 if period else jump
        for jump, period in zip(other - one, periods, strict=True)
    )
    jumps, is_odd = down * ROW + across, one[1] % 2 == 1
    even, odd = (np.isin(jumps, steps) for steps in STEPS[kind])
    return np.where(is_odd, odd, even)


def _turned(kind: str, points: Places) -> Places:
    """`points` turned by a third of a circle, which a square lattice does not need."""
    rows, cols = points
    if kind == "honeycomb":
        cells, sublattice = np.divmod(cols, 2)
        return np.stack((cells, -2 * (rows + cells) - sublattice))
    return np.stack((-cols, rows - cols)) if kind == "triangular" else points


def _with_margins(
    kind: str, points: Places, periods: Places, is_fixed: NDArray[np.bool_]
) -> Iterator[Frame]:
    """Frames for `points`, with more and more room for loose sites along the open sides."""
    cell = 2 if kind == "honeycomb" else 1
    cells = np.stack((points[0], points[1] // cell))
    periods = periods // (1, cell)
    sides = np.where(periods, periods, cells.max(axis=1) + 1)
    longer_first = np.argsort(-sides, kind="stable")  # swapping the axes of cells is a reflection
    cells, periods, sides = cells[longer_first], periods[longer_first], sides[longer_first]
    for margin in MARGINS[:1] if periods.all() else MARGINS:
        margins = margin * (periods == 0)
        shape = tuple(((sides + 2 * margins) * (1, cell)).tolist())
        if math.prod(shape) >= len(is_fixed):
            rows, cols = cells + margins[:, None]
            places = np.full(len(is_fixed), -1, np.int32)
            places[is_fixed] = rows * shape[1] + cols * cell + points[1] % cell
            yield Frame(shape, (bool(periods[0]), bool(periods[1])), places)
