"""Which guides a model can have, and the time and memory that they take."""

import math
from typing import NamedTuple, Self

from .. import grids
from ..models import Model
from . import first_rows
from .guide import LEAD, band_of
from .rows import stretches
from .sides import Side

BONDS = (8, 16, 24, 32, 48, 64)  # whole vectors; each costs two to five times the last
MOST_STATES = 16  # a site then takes a tenth of a second
GROUP = 16  # particles behind a first row: their draws then cost about as much as its guide
# Nominal nanoseconds for two states at bond dimension 8, and the powers of the bond dimension and
# of the states that they grow by. Fitted to CPU times on one core of an AMD EPYC, up to 32 and 4.
ABSORB, OPEN_DRAW, RING_DRAW = (2300, 2.3, 3.5), (30, 1.3, 1.5), (220, 2.5, 2.5)


class Costs(NamedTuple):
    """Of guides for a `model` on the grid `side`. Work is in nominal nanoseconds."""

    model: Model
    side: Side

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """None if the graph is no two-dimensional lattice, or the states are too many."""
        grid = grids.recognise(model.graph) if model.states <= MOST_STATES else None
        if grid is None:
            return None
        return cls(model, Side.of(grid))

    @property
    def bonds(self) -> list[int]:
        """Guides that had too little room for every ordered phase would all miss the same share."""
        return list(BONDS)

    def shared_work(self, bond: int) -> float:
        """Of one side, however many particles it has."""
        (*early, last), depth = stretches(self.side, bond)
        work = sum(self._guide_work(bond, len(rows), depth) for rows in early)
        if not self.side.wraps:
            return work + self._guide_work(bond, len(last))
        rows = 2 * min(len(self.side.sites) // 2, depth)
        return work + rows * self._row_work(bond)

    def first_row_work(self, bond: int) -> float:
        """Of the guide behind one first row of a torus."""
        return self.side.wraps * self._guide_work(bond, len(stretches(self.side, bond)[0][-1]))

    def draw_work(self, bond: int) -> float:
        """Of one particle."""
        return self.side.sites.size * self._each(RING_DRAW if self.side.ring else OPEN_DRAW, bond)

    def guide_bytes(self, bond: int) -> int:
        """The least that one guide takes: two bands of √rows states."""
        rows = len(stretches(self.side, bond)[0][-1])
        return 2 * (math.isqrt(rows) + 1) * self._state_bytes(bond)

    def workspace_bytes(self, bond: int) -> int:
        """What one side takes besides."""
        (rows, columns), q = self.side.sites.shape, self.model.states
        sums = 64 * columns * q * bond * (q * bond if self.side.ring else 4)
        product = 0
        band = band_of(rows, 1, self._state_bytes(bond))
        return sums + product + band * (self._state_bytes(bond) + 24 * columns * q**3)

    def _guide_work(self, bond: int, rows: int, beyond: int = 0) -> float:
        again = rows - band_of(rows, 1, self._state_bytes(bond))
        return (rows + beyond + again) * self._row_work(bond)

    def _row_work(self, bond: int) -> float:
        return (self.side.sites.shape[1] + LEAD * self.side.ring) * self._each(ABSORB, bond)

    def _state_bytes(self, bond: int) -> int:
        return 8 * self.side.sites.shape[1] * self.model.states * bond**2

    def _each(self, law: tuple[float, float, float], bond: int) -> float:
        return law[0] * (bond / 8) ** law[1] * (self.model.states / 2) ** law[2]
