"""A model's Boltzmann weight as a product of one factor for each place of a grid."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..resampling import Floats
from .contraction import Tensors
from .messages import messages
from .sides import ACROSS, DIAGONAL, DOWN, Side

FORBIDDEN = -1e4  # a log-weight that gives exactly 0, even when halved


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
        self.symmetric = terms.messages is None and bool(side.sites.min() >= 0)
        """Whether they stay the same when all spins are relabelled alike."""

    def __getitem__(self, rows: range) -> tuple[Tensors, Floats]:
        """The factors [row, column, t, t', s, s'], at most 1, and the log of each row's divisor."""
        here, above, q = np.array(rows), (np.array(rows) - 1) % self.rows, self.states
        edges, coupling = self.side.edges, self.terms.coupling

        def table(bonds: Floats, field: Floats | None = None) -> Floats:
            """[first spin, second spin, place], since NumPy is slow along short rows."""
            logs = np.eye(q)[..., None] * bonds.ravel()
            return logs if field is None else logs + field.reshape(-1, 1, q).T

        own = table(coupling[edges[ACROSS, here]], self.terms.field[self.side.sites[here]])
        own -= table(*self._halves(here))
        down, diagonal = (table(coupling[edges[way, above]]) for way in (DOWN, DIAGONAL))
        logs = (own + down[:, :, None] + diagonal[:, None])[:, None]
        logs = (logs + table(*self._halves(above))[:, :, None, None]).reshape(q**4, -1)
        largest = logs.max(axis=0)
        factors = np.exp(logs - largest).T.copy().reshape(len(rows), -1, q, q, q, q)
        return factors, largest.reshape(len(rows), -1).sum(axis=1)

    def given(self, row: int, spins: NDArray[np.int8]) -> tuple[Tensors, float]:
        """A `row`'s factors [k, column, t, t'] at `spins` [k, column], and their log divisor."""
        (factors,), (log_divisor,) = self[range(row, row + 1)]
        return factors[np.arange(self.columns), :, :, spins, np.roll(spins, -1, 1)], log_divisor

    def _halves(self, rows: NDArray[np.intp]) -> tuple[Floats, Floats]:
        """The couplings and fields that these `rows` give to the rows below, if there are any."""
        side, terms = self.side, self.terms
        field = terms.field[side.sites[rows]]
        if terms.messages is not None:
            start, end = (terms.messages[:, int(side.backwards == flip)] for flip in (True, False))
            field += end[side.edges[DOWN, rows - 1]] - start[side.edges[DOWN, rows]]
            field += end[np.roll(side.edges[DIAGONAL, rows - 1], 1, 1)]
            field -= start[side.edges[DIAGONAL, rows]]
        share = (rows < self.rows - 1) | side.wraps
        return 0.5 * share[:, None] * terms.coupling[side.edges[ACROSS, rows]], 0.5 * share[
            :, None, None
        ] * field
