"""A density for a score that gives ratios only: their running sum Λ along a particle's path."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.models import Model, Potts

from ...kernels.tokens import carried_chances, potts_terms
from ...scores.external import ExternalScore
from ...smc.path import Floats, State

HANDOVER = 8.0  # earlier wastes a good network, and later leaves too few steps to mend a poor one
DRIFT_STEP = 0.02  # in σ; wide enough for a network's float32 rounding


class Term(NamedTuple):
    """A function of the state, and its change towards each other token as [B, n, states − 1]."""

    value: Floats
    changes: NDArray[np.float32]


def combine(factors: list[float], terms: list[Term]) -> Term:
    """Σ factor·term."""
    return Term._make(
        sum(factor * part for factor, part in zip(factors, parts, strict=True))
        for parts in zip(*terms, strict=True)
    )


def log_weight(model: Model, x: NDArray[Any], with_field: bool = True) -> Term:
    """−βH of the tokens `x`."""
    graph, links = model.graph, model.graph.adjacency
    bonds = model.beta * np.broadcast_to(model.coupling, graph.n_edges)[links.edge]
    if isinstance(model, Potts):
        field, offset = model.field_table, 0.0
    else:  # s·s' = 2·[s = s'] − 1
        field, offset, bonds = model.field[..., None] * model.values, bonds.sum() / 2, 2 * bonds
    field = with_field * model.beta * np.broadcast_to(field, (graph.n_sites, model.states))
    totals, changes = potts_terms(links, bonds, np.ascontiguousarray(field), x)
    return Term(totals - offset, changes)


class Look(NamedTuple):
    """One model at one noise level."""

    log_p: Term
    rate: Term
    """Its time derivative; the changes only if they were asked for."""


@dataclass(frozen=True)
class RunningDensity:
    """Follows log p_σ of one score, and hands over to the law `known` at σ = 0 if there is one.

    It gives log p̂ = (1 − s)·Λ + s·log(known), with s = e^(−σ·HANDOVER). Since s ends at 1, Λ
    cancels from the weights, and the network's errors are taken out bit by bit, while there are
    still moves and resampling to repair them.
    """

    score: ExternalScore
    name: str
    """The prefix of its arrays in the state."""
    known: Model | None

    def look(self, state: State, sigma: float, drift: bool) -> Look:
        """Call the score on `state["tokens"]`, twice for `drift`, and bring Λ up to date."""
        x, states = state["tokens"], self.score.states
        ratios = self.score.log_ratios(x, sigma)
        odds = np.exp(ratios)
        total = 1 + np.einsum("bnv->bn", odds)
        running = self._integrate(state, odds, total, sigma)
        source = (1 - total / states).sum(axis=1, dtype=float)
        change: Any = np.float32(0)
        if drift:
            change = (ratios - self.score.log_ratios(x, sigma + DRIFT_STEP)) / DRIFT_STEP
        own = Look(Term(running, ratios), Term(source, change))
        return own if self.known is None else self._blend(own, self.known, state, sigma)

    def gap(self, state: State) -> Floats:
        """log(known) − Λ at the last look. At σ = 0 a perfect score makes it a constant."""
        return state[f"{self.name}gap"]

    def _blend(self, own: Look, known: Model, state: State, sigma: float) -> Look:
        share = float(np.exp(-sigma * HANDOVER))
        gap = combine([1, -1], [log_weight(known, state["tokens"]), own.log_p])
        state[f"{self.name}gap"] = gap.value
        return Look(
            combine([1, share], [own.log_p, gap]),
            combine([1 - share, share * HANDOVER], [own.rate, gap]),
        )

    def _integrate(
        self, state: State, odds: NDArray[np.float32], total: NDArray[np.float32], sigma: float
    ) -> Floats:
        """Λ after the move from `state["previous"]`, to second order in the step.

        Each site's law given the others is carried from both ends of the step to its middle, as
        its own noise would carry it, and the move is made there. For independent sites that is
        exact, however sharp their laws. At the start, Λ is the pseudo-likelihood.
        """
        x, name, sigma = state["tokens"], self.name, self.score.within_range(sigma)
        running = -np.log(total).sum(axis=1, dtype=float)
        if f"{name}excess" in state:
            half_step = (state[f"{name}sigma"][0] - sigma) / 2
            y = state["previous"]
            before = carried_chances(state[f"{name}odds"], state[f"{name}total"], y, x, half_step)
            after = carried_chances(odds, total, x, y, -half_step)
            excess = state[f"{name}excess"] + np.log(before / after).sum(axis=1, dtype=float) / 2
        else:
            excess = np.zeros(len(x))
        kept = {"excess": excess, "odds": odds, "total": total, "sigma": np.full(len(x), sigma)}
        state.update({name + key: array for key, array in kept.items()})
        return running + excess
