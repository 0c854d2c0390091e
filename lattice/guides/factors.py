"""A model's Boltzmann weight as a product of one factor for each place of a grid."""

from typing import NamedTuple, Self

import numpy as np

from ..models import Model
from ..resampling import Floats
from .contraction import Tensors
from .messages import messages
from .sides import ACROSS, DIAGONAL, DOWN, Side

FORBIDDEN = -1e4  # a log-weight that gives exactly 0, and is finite when multiplied by 0
BELIEF_SHARE = 1 / 4  # half of a site's belief is its column's, and half of that lies below the cut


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
        passed = messages(side, coupling, field, rounds) if np.ptp(field[:-1], axis=1).any() else None
        return cls(coupling, field, model.beta * model.offset, passed)


class Factors:
    """The factors F(t, s, s') of a spin s, the spin t above it, and the spin s' to its right.

    Part of each site's field is moved to the factor below it, where the site is t. The state that
    is truncated then holds that part, and weighs its spins much as the whole lattice does.
    """

    def __init__(self, terms: Terms, side: Side) -> None:
        self.terms, self.side, self.states = terms, side, terms.field.shape[1]
        self.rows, self.columns = side.sites.shape
        t, s, right = np.indices((self.states,) * 3).reshape(3, -1)
        one_hot = np.eye(self.states)
        self._patterns = np.vstack([s == right, t == s, t == right, one_hot[:, s], one_hot[:, t]])
        self.moved = np.broadcast_to(0.0, (*side.sites.shape, self.states))
        """[row, column, state]: the part of the field that is moved down."""
        if (passed := terms.messages) is not None:
            start, end = passed[:, int(side.backwards)], passed[:, int(not side.backwards)]
            below = start[side.edges[DOWN]] + start[side.edges[DIAGONAL]]
            belief = terms.field[side.sites] + below + start[side.edges[ACROSS]]
            belief += sum(end[edges] for edges in side.arriving())
            self.moved = (BELIEF_SHARE * belief - below) * (side.sites >= 0)[..., None]
            self.moved[-1] *= side.wraps

    def state_bytes(self, bond: int) -> int:
        """Of the boundary state of one row."""
        return 8 * self.columns * self.states * bond**2

    def __getitem__(self, rows: range) -> tuple[Tensors, Floats]:
        """The factors [row, column, t, s, s'] of at most 1, and the log of each row's divisor."""
        here, above = np.array(rows), np.array(rows) - 1
        edges, coupling = self.side.edges, self.terms.coupling
        bonds = [edges[ACROSS, here], edges[DOWN, above], edges[DIAGONAL, above]]
        kept = self.terms.field[self.side.sites[here]] - self.moved[here]
        parts = np.dstack([coupling[np.dstack(bonds)], kept, self.moved[above]])
        logs = parts.reshape(-1, len(self._patterns)) @ self._patterns
        largest = np.ascontiguousarray(logs.T).max(axis=0)  # NumPy is slow along short rows
        factors = np.exp(logs - largest[:, None]).reshape(len(rows), -1, *(self.states,) * 3)
        return factors, largest.reshape(len(rows), -1).sum(axis=1)
