"""A model's Boltzmann weight as a product of one factor for each place of a grid."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..resampling import Floats
from .contraction import Tensors
from .messages import messages
from .sides import ACROSS, DIAGONAL, DOWN, Side

FORBIDDEN = -1e4  # a log-weight that gives exactly 0, and is finite when multiplied by 0


class Terms(NamedTuple):
    """−βH = Σ coupling·[s = s'] + Σ field(s) + constant. A last entry serves an empty place."""

    coupling: Floats
    field: Floats
    constant: float
    messages: Floats | None

    @classmethod
    def of(cls, model: Model, side: Side, rounds: int) -> Self:
        """With so many `rounds` of messages, if there are fields."""
        graph, states = model.graph, model.states
        coupling = np.append(np.broadcast_to(model.beta * model.agreement, graph.n_edges), 0)
        field = np.empty((graph.n_sites + 1, states))
        field[:-1], field[-1] = model.beta * model.field_table, FORBIDDEN * (np.arange(states) > 0)
        passed = (
            messages(side, coupling, field, rounds) if np.ptp(field[:-1], axis=1).any() else None
        )
        return cls(coupling, field, model.beta * model.offset, passed)


class Factors:
    """The factors F(t, t', s, s') of a spin s, the spin t above it, and those to their right.

    Each row gives half of its own bonds and fields to the factors below it. The state that is
    truncated then holds that half, and weighs its spins much as the whole lattice does. Without
    it, the state of a frustrated model would favour rows that the whole forbids.
    """

    def __init__(self, terms: Terms, side: Side) -> None:
        self.terms, self.side, self.states = terms, side, terms.field.shape[1]
        self.rows, self.columns = side.sites.shape
        t, beside, s, right = np.indices((self.states,) * 4).reshape(4, -1)
        bonds, one_hot = [s == right, t == beside, t == s, t == right], np.eye(self.states)
        self._patterns = np.vstack([*bonds, one_hot[:, s], one_hot[:, t]])

    def __getitem__(self, rows: range) -> tuple[Tensors, Floats]:
        """The factors [row, column, t, t', s, s'] of at most 1, and the log of each row's divisor."""
        here, above = np.array(rows), np.array(rows) - 1
        edges, coupling = self.side.edges, self.terms.coupling
        (own_bonds, own_field), (half_bonds, half_field) = self._halves(here), self._halves(above)
        parts = [coupling[edges[ACROSS, here]] - own_bonds, half_bonds]
        parts += [coupling[edges[DOWN, above]], coupling[edges[DIAGONAL, above]]]
        parts += [self.terms.field[self.side.sites[here]] - own_field, half_field]
        logs = np.dstack(parts).reshape(-1, len(self._patterns)) @ self._patterns
        largest = np.ascontiguousarray(logs.T).max(axis=0)  # NumPy is slow along short rows
        factors = np.exp(logs - largest[:, None]).reshape(len(rows), -1, *(self.states,) * 4)
        return factors, largest.reshape(len(rows), -1).sum(axis=1)

    def given(self, row: int, spins: NDArray[np.int8]) -> tuple[Tensors, float]:
        """A `row`'s factors [k, column, t, t'] at its `spins` [k, column], and their log divisor."""
        (factors,), (log_divisor,) = self[range(row, row + 1)]
        return factors[np.arange(self.columns), :, :, spins, np.roll(spins, -1, 1)], log_divisor

    def state_bytes(self, bond: int) -> int:
        """Of the boundary state of one row."""
        return 8 * self.columns * (self.states * bond) ** 2

    def _halves(self, rows: NDArray[np.intp]) -> tuple[Floats, Floats]:
        """The couplings and fields that these `rows` give to those below. The last has none below."""
        side, terms = self.side, self.terms
        field = terms.field[side.sites[rows]]
        if terms.messages is not None:
            start, end = (terms.messages[:, int(side.backwards == flip)] for flip in (True, False))
            field += end[side.edges[DOWN, rows - 1]] - start[side.edges[DOWN, rows]]
            field += end[np.roll(side.edges[DIAGONAL, rows - 1], 1, 1)]
            field -= start[side.edges[DIAGONAL, rows]]
        share = ((rows + 1) % self.rows > 0) | side.wraps
        return 0.5 * share[:, None] * terms.coupling[side.edges[ACROSS, rows]], 0.5 * share[
            :, None, None
        ] * field
