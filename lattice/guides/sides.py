"""The sides from which a lattice can be revealed row by row."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..graphs import BONDS
from ..grids import Grid

SIDES = 4
MOST_ASPECT = 2  # of a torus that is also cut the long way, where its first rows are far poorer
ACROSS, DOWN, DIAGONAL = range(3)
OFFSETS = ((0, 1), (1, 0), (1, 1))


class Side(NamedTuple):
    """A grid, turned so that its first row is on top. −1 stands for no site, or no edge."""

    sites: NDArray[np.int32]
    """[row, column]"""
    edges: NDArray[np.int32]
    """[direction, row, column]: the edge that leads from there by each of the `OFFSETS`."""
    wraps: bool
    """Whether the last row is bonded to the first."""
    ring: bool
    """Whether the last column is."""
    backwards: bool = False
    """Whether its edges point the other way from the grid's own."""

    @classmethod
    def of(cls, grid: Grid) -> Self:
        """A cylinder has rings for rows, and a torus has the shorter rings."""
        sites, edges = grid.sites.astype(np.int32), np.full((3, *grid.sites.shape), -1, np.int32)
        offsets = [bond.offset for bond in BONDS[grid.kind]]
        mirrored = (1, -1) in offsets
        for (down, across), own in zip(offsets, grid.edges, strict=True):
            direction = OFFSETS.index((down, abs(across)))
            edges[direction] = np.roll(own, 1, 1) if mirrored and direction == ACROSS else own
        columns = slice(None, None, -1 if mirrored else 1)
        side = cls(sites[:, columns], edges[:, :, columns], *grid.periodic)
        too_wide = sites.shape[1] > sites.shape[0]
        return side.transposed() if side.wraps and (too_wide or not side.ring) else side

    def transposed(self) -> Self:
        edges = self.edges[[DOWN, ACROSS, DIAGONAL]].swapaxes(1, 2)
        return self._replace(sites=self.sites.T, edges=edges, wraps=self.ring, ring=self.wraps)

    def turned(self) -> Self:
        """By half a turn. On a torus, the first row stays the first."""
        edges = self.arriving()[:, ::-1, ::-1]
        side = self._replace(
            sites=self.sites[::-1, ::-1], edges=edges, backwards=not self.backwards
        )
        return side.shifted(-1, 0)

    def shifted(self, rows: int, columns: int) -> Self:
        """With the seams moved on by so many `rows` and `columns`, where it is periodic."""
        shift = -rows * self.wraps, -columns * self.ring
        sites, edges = (np.roll(array, shift, (-2, -1)) for array in (self.sites, self.edges))
        return self._replace(sites=sites, edges=edges)

    def arriving(self) -> NDArray[np.int32]:
        """Like `edges`, but those that lead to each place."""
        pairs = zip(self.edges, OFFSETS, strict=True)
        return np.array([np.roll(edges, offset, (0, 1)) for edges, offset in pairs])

    def other(self, number: int) -> Self:
        """One of `SIDES` views that share no truncation: from other edges, or with other seams."""
        rows, columns = self.sites.shape
        side = self.shifted(number * rows // SIDES, number * columns // SIDES)
        can_transpose = self.wraps == self.ring and (rows <= MOST_ASPECT * columns or not self.ring)
        if number % 2 and can_transpose:
            side = side.transposed()
        return side.turned() if (number // 2 if can_transpose else number % 2) else side
