"""A density for a score that gives ratios only: their running sum Λ along a particle's path."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, count_blocks
from lattice.runtime.threads import Workers

from ...kernels.tokens import Table, propagated_probabilities, sum_odds
from ...scores.absorbing import UNCUT, possible_masks, refuse_masks
from ...scores.external import ExternalScore
from ...smc.path import Floats, State
from .token_terms import Term, combine, keep, kept

BLENDING = 8.0  # less wastes a good network, and more leaves too few steps to mend a poor one
DRIFT_STEP = 0.02  # in σ; wide enough for a network's float32 rounding


class Density(NamedTuple):
    """log p of one model at one noise level."""

    log_p: Term
    rate: Term
    """Its time derivative; the changes only if they were asked for."""


@dataclass(frozen=True)
class RunningDensity:
    """Follows log p_σ of one score, to second order in the step.

    Each site's law given the others is propagated from both ends of a step to its middle, under its
    own noise, and the move is made there. For independent sites that is exact, however sharp their
    laws. At the start, Λ is the pseudo-likelihood.
    """

    score: ExternalScore
    name: str
    """Of its table, and the prefix of its other arrays in the state."""
    last: bool
    """Whether no network is called between this one and the next move."""

    def add_first_half(self, state: State, sigma: float) -> None:
        """Add the first half of the last move to Λ. Nothing else needs the old table."""
        name, x, sigma = self.name, state["tokens"], self.score.within_range(sigma)
        if f"{name}_excess" in state:
            half_step = (state[f"{name}_sigma"][0] - sigma) / 2
            half = self._propagated(state, state["previous"], x, half_step)
            state[f"{name}_excess"] = state[f"{name}_excess"] + half

    def evaluate(self, state: State, sigma: float, drift: bool, workers: Workers) -> Density:
        """Call the score on `state["tokens"]`, twice for `drift`, and bring Λ up to date."""
        name, x = self.name, state["tokens"]
        first, change = f"{name}_excess" not in state, {}
        if drift:
            keep(state, f"{name}_noisier", self.score.log_ratios(x, sigma + DRIFT_STEP))
            change = {name: 1 / DRIFT_STEP, f"{name}_noisier": -1 / DRIFT_STEP}
        table = self._first_ratios(x, sigma, workers) if first else self._ratios(x, sigma)
        ratios = keep(state, name, table)
        total = state[f"{name}_total"] = _total_odds(table, x, workers)
        sigma, excess = self.score.within_range(sigma), np.zeros(len(x))
        if not first:
            half_step = (state[f"{name}_sigma"][0] - sigma) / 2
            half = self._propagated(state, x, state["previous"], -half_step)
            excess = state[f"{name}_excess"] - half
        state[f"{name}_excess"], state[f"{name}_sigma"] = excess, np.full(len(x), sigma)
        running = excess - np.log(total).sum(axis=1, dtype=float)
        source = (1 - total / self.score.states).sum(axis=1, dtype=float)
        return Density(Term(running, ratios), Term(source, change))

    def _ratios(self, x: NDArray[Any], sigma: float) -> Table:
        return self.score.log_ratios(x, sigma, lasting=not self.last)

    def _first_ratios(self, x: NDArray[Any], sigma: float, workers: Workers) -> Table:
        """Those at the start, where the noise is high enough to show that it is not uniform."""
        table = self._ratios(x, sigma)
        odds = _total_odds(table._replace(limit=UNCUT), x, workers) - 1
        if not (tokens := possible_masks(self.score, x, table, odds, sigma)):
            return table
        del table  # the next call may write over it
        refuse_masks(self.score, tokens)
        return self._ratios(x, sigma)

    def _propagated(self, state: State, x: NDArray[Any], y: NDArray[Any], dt: float) -> Floats:
        """½·Σ log P(x_i)·P(y_i), where P is a site's law given the rest of x at `dt` less noise."""
        probabilities = propagated_probabilities(
            kept(state, self.name), state[f"{self.name}_total"], x, y, dt
        )
        return np.log(probabilities).sum(axis=1, dtype=float) / 2


def blend(own: Density, known: Term, sigma: float) -> Density:
    """log p̂ = (1 − s)·Λ + s·`known`, with s = e^(−σ·BLENDING).

    Since s ends at 1, Λ cancels from the weights, and the network's errors are taken out bit by
    bit, while there are still moves and resampling to repair them.
    """
    share = float(np.exp(-sigma * BLENDING))
    gap = combine([1, -1], [known, own.log_p])
    return Density(
        combine([1, share], [own.log_p, gap]),
        combine([1 - share, share * BLENDING], [own.rate, gap]),
    )


def _total_odds(table: Table, x: NDArray[Any], workers: Workers) -> NDArray[np.float32]:
    totals = np.empty((count_blocks(x.size), LANES), np.float32)
    workers.launch(sum_odds, len(totals), LANES * table.values.shape[2], table, x, totals)
    return totals.ravel()[: x.size].reshape(x.shape)
