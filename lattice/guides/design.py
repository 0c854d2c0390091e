"""Whether a model can have guides, how they are laid out, and their time and memory."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import grids
from ..models import Model
from . import first_rows
from .guide import LEAD, band_of
from .sides import SIDES, Side

BONDS = (8, 16, 24, 32, 48)  # whole vectors; each costs two to four times the last
CONTINUOUS_STATES = 4
"""With more, a Potts model has a first-order transition. Every side starts from a free end, so all
may stay in a metastable phase: such guides are used only when asked for, and are then checked."""
MOST_STATES = 12  # a site then takes a tenth of a second
GROUP = 16  # particles behind a first row: their draws then cost about as much as its guide
LEAST_DEPTH = 32
SIDE_BYTES = 2**30  # for the guides behind one side's first rows
# Nominal nanoseconds for two states at bond dimension 8, and the powers of the bond dimension and
# of the states that they grow by. Fitted to CPU times on one core of an AMD EPYC, up to 32 and 10.
ABSORB, OPEN_DRAW, RING_DRAW = (5000, 2.1, 4.0), (45, 1.3, 1.7), (385, 2.6, 2.4)
SYMMETRIC = 1.3  # with no field, a shared guide takes this over q of that time


class Design(NamedTuple):
    """Guides of one `bond` dimension for a `model` on the grid `side`. Work is in nominal ns."""

    model: Model
    side: Side
    bond: int = BONDS[0]
    softened: Model | None = None
    """What the guides are made of, if not the model itself."""

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """None if the graph is no two-dimensional lattice, or the states are too many."""
        grid = grids.recognise(model.graph) if model.states <= MOST_STATES else None
        return None if grid is None else cls(model, Side.of(grid))

    def depth(self, side: Side) -> int:
        """How many rows one guide serves, and how far it looks past them.

        An open lattice needs only one. On rings a guide degrades when it gets much deeper than it
        is wide, as domain walls that wind round fill its bonds. So it starts afresh from a free
        end, and only a larger bond dimension is trusted to look further.
        """
        rows, columns = side.sites.shape
        return max(columns, LEAST_DEPTH) * self.bond // BONDS[0] if side.ring else rows

    def stretches(self, side: Side) -> list[range]:
        """The rows that each guide serves."""
        first, stops = int(side.wraps), range(len(side.sites), int(side.wraps), -self.depth(side))
        return [range(max(stop - self.depth(side), first), stop) for stop in reversed(stops)]

    def state_bytes(self, side: Side) -> int:
        """Of the boundary state of one row."""
        return 8 * side.sites.shape[1] * (self.model.states * self.bond) ** 2

    def sides_of(self, chains: int) -> NDArray[np.intp]:
        """The side that each of so many `chains` starts from."""
        return np.arange(chains) * min(chains, SIDES) // chains

    def first_rows_of(self, chains: int, particles: int) -> NDArray[np.intp]:
        """The first row that each of a chain's `particles` has. Only a torus has several."""
        room = SIDE_BYTES * min(chains, SIDES) // (chains * self._guide_bytes())
        count = max(min(particles // GROUP, room), 1) if self.side.wraps else 1
        return np.arange(particles) * count // particles

    def conditional_laws(self, chains: int, particles: int) -> int:
        """How many join the mixture that a side's first rows come from."""
        reaches = self.side.wraps and len(self.side.sites) // 2 <= self.depth(self.side)
        return first_rows.conditional_laws(self._guides_a_side(chains, particles)) * reaches

    def shared_work(self) -> float:
        """Of one side, however many particles it has."""
        side, depth = self.side, self.depth(self.side)
        *early, last = self.stretches(side)
        rows = sum(self._absorbed(len(stretch)) + depth for stretch in early)
        rows += 2 * min(len(side.sites) // 2, depth) if side.wraps else self._absorbed(len(last))
        share = 1 if self.model.field.any() else SYMMETRIC / self.model.states
        return rows * self._row_work() * share

    def particle_work(self) -> float:
        """Of one particle: its draws, and on a torus its share of a first row and of their laws."""
        side = self.side
        own = (
            self._absorbed(len(self.stretches(side)[-1]))
            + len(side.sites) / first_rows.ROWS_PER_LAW
        )
        draws = side.sites.size * self._each(RING_DRAW if side.ring else OPEN_DRAW)
        return draws + side.wraps * own * self._row_work() / GROUP

    def work(self, chains: int, particles: int) -> float:
        return min(chains, SIDES) * self.shared_work() + chains * particles * self.particle_work()

    def memory(self, chains: int, particles: int) -> int:
        """The bytes that the guides and workspaces of all sides take."""
        (rows, columns), q, state = (
            self.side.sites.shape,
            self.model.states,
            self.state_bytes(self.side),
        )
        sums = state * (8 if self.side.ring else 1)
        laws = 8 * columns * (q * first_rows.kept_bond(q, columns) ** 2) ** 2 * self.side.wraps
        band = band_of(rows, 1, state) * (state + 32 * columns * q**4)
        guides = self._guides_a_side(chains, particles) * self._guide_bytes()
        return min(chains, SIDES) * (sums + q * state + laws + band + guides)

    def _guides_a_side(self, chains: int, particles: int) -> int:
        per_chain = int(self.first_rows_of(chains, particles)[-1]) + 1
        return per_chain * -(-chains // SIDES) if self.side.wraps else 1

    def _guide_bytes(self) -> int:
        """The least that one guide takes: two bands of √rows states."""
        return (
            2 * (math.isqrt(len(self.stretches(self.side)[-1])) + 1) * self.state_bytes(self.side)
        )

    def _absorbed(self, rows: int) -> int:
        """How many rows a guide absorbs to serve so many, as it makes all but one band twice."""
        return 2 * rows - band_of(rows, 1, self.state_bytes(self.side))

    def _row_work(self) -> float:
        return (self.side.sites.shape[1] + LEAD * self.side.ring) * self._each(ABSORB)

    def _each(self, law: tuple[float, float, float]) -> float:
        return law[0] * (self.bond / BONDS[0]) ** law[1] * (self.model.states / 2) ** law[2]
