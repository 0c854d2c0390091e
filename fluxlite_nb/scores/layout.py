"""Lays the patch families on a torus, as the tables that the kernels walk."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.gibbs import Membership
from ..kernels.patches import END, Network, Tiles
from .families import FAMILIES, Part, sites_of, strides

ABSENT = END - 1  # where a family has no patch
TILE_SIDE = 100  # at most, so that the sums of a tile stay in the cache
BEHIND, AHEAD = 2, 8  # no patch reaches further from its anchor; even, to keep the strides

Shape = tuple[int, ...]


class Layout:
    """The families on a torus of this `shape`, or on a window round one `tile` of it.

    A window is a small torus: the tile, and then a margin on each side that was cut. Only the
    patches that are anchored in the tile count, so the tiles' shares add up to log p.
    """

    def __init__(self, shape: Shape, tile: Shape | None = None) -> None:
        tile = tile or shape
        self.shape = shape
        self.window = [
            n + (BEHIND + AHEAD) * (n < side) for n, side in zip(tile, shape, strict=True)
        ]
        self.anchors: dict[str, NDArray[np.intp]] = {}
        """The flat place in the window of each of a family's nodes."""
        self.nodes: dict[str, NDArray[np.uint32]] = {}
        """The other way round."""
        self.bounds, self.counted = [0], []
        row, col = np.ogrid[: self.window[0], : self.window[1]]
        inside = (row < tile[0]) & (col < tile[1])
        for name in FAMILIES:
            down, across = strides(name, shape)
            anchored = (row % down == 0) & (col % across == 0)
            own = np.flatnonzero(anchored & inside)
            margin = np.flatnonzero(anchored & ~inside & bool(_wholes(name)))
            self.anchors[name] = anchors = np.concatenate([own, margin])
            self.nodes[name] = np.full(self.window, ABSENT, np.uint32)
            self.nodes[name].flat[anchors] = self.bounds[-1] + np.arange(len(anchors))
            self.counted.append(self.bounds[-1] + len(own))
            self.bounds.append(self.bounds[-1] + len(anchors))

    @functools.cached_property
    def network(self) -> Network:
        made = [(name, family.parts) for name, family in FAMILIES.items() if family.parts]
        children = [self._table(name, parts, -1) for name, parts in made]
        parents = [self._table(name, _wholes(name), 1)[::-1] for name in reversed(FAMILIES)]
        bounds, counted = np.array(self.bounds, np.int64), np.array(self.counted, np.int64)
        return Network(bounds, counted, _lists(children), _lists(parents))

    @functools.cached_property
    def membership(self) -> Membership:
        tables = []
        for name, family in FAMILIES.items():
            offsets = [(name, offset) for _, offset in sites_of(name) if family.powers]
            table = np.sort(self._table("site", offsets, 1))
            tables.append(table[table != ABSENT].reshape(len(table), -1))
        return Membership(np.hstack(tables), np.cumsum([0] + [table.shape[1] for table in tables]))

    def sites(self, corner: Shape) -> NDArray[np.intp]:
        """The site of the torus at each spin of the window, if the tile starts at `corner`."""
        places = np.unravel_index(self.anchors["site"], self.window)
        moved = [
            start + (place + BEHIND) % side - BEHIND
            for start, place, side in zip(corner, places, self.window, strict=True)
        ]
        return np.ravel_multi_index(moved, self.shape, mode="wrap")

    def _table(self, name: str, links: Sequence[Part], sign: int) -> NDArray[np.uint32]:
        """[node of `name`, link]: the node that each link finds, at −`sign` times its offset."""
        table = np.empty((len(self.anchors[name]), len(links)), np.uint32)
        for column, (other, offset) in zip(table.T, links, strict=True):
            shifted = np.roll(self.nodes[other], sign * np.array(offset), (0, 1))
            column[:] = shifted.take(self.anchors[name])
        return table


layout = functools.lru_cache(maxsize=4)(Layout)


@functools.lru_cache(maxsize=4)
def tiling(shape: Shape) -> list[Tiles]:
    """A torus cut into tiles, in groups of one size."""
    corners: dict[Shape, list[Shape]] = {}
    for rows, cols in itertools.product(*map(_cut, shape)):
        corners.setdefault((len(rows), len(cols)), []).append((rows.start, cols.start))
    windows = {tile: Layout(shape, tile) for tile in corners}
    return [
        Tiles(window.network, np.array([window.sites(at) for at in corners[tile]], np.uint32))
        for tile, window in windows.items()
    ]


def _cut(side: int) -> list[range]:
    """A side in nearly equal pieces, which start at even places."""
    pieces = -(-side // TILE_SIDE)
    starts = [side * piece // pieces // 2 * 2 for piece in range(pieces)]
    return [range(*ends) for ends in itertools.pairwise([*starts, side])]


def _wholes(name: str) -> list[Part]:
    """The families that this one is a part of, each with its offset there."""
    parts = [(whole, *part) for whole, family in FAMILIES.items() for part in family.parts]
    return [(whole, offset) for whole, part, offset in parts if part == name]


def _lists(tables: list[NDArray[np.uint32]]) -> NDArray[Any]:
    """The rows of `tables` one after another, each closed by `END`."""
    closed = (np.pad(table, ((0, 0), (0, 1)), constant_values=END) for table in tables)
    return np.concatenate([table[table != ABSENT] for table in closed])
