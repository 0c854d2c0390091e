"""The cross-entropy method (Rubinstein, 1997), which fits a law q of independent sites to q₀·e^r.

Laws are log q as [..., free site, token].
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.resampling import effective_fraction, normalise, probabilities
from lattice.runtime import streams

from ...kernels import categorical
from ...smc.path import Floats
from ...targets.guesses import ROUNDING, probe
from ...targets.rewards import Reward
from .law import MaskedLaw, Tokens

ROUNDS = 10  # each moves q by a standard deviation or two
LEAST_ESS = 12  # a round's weights are tempered until they have this effective sample size
MOST_SHIFT = 6.0  # of a token's log-odds, along one direction in one round
HALVINGS = 10  # of a bisection, which leaves a shift good to 2·MOST_SHIFT/2¹⁰ = 0.01


class Surrogate:
    """The target, as it would be if its `prior` were q₀: the output for the bare prompt."""

    def __init__(self, law: MaskedLaw, reward: Reward) -> None:
        self.law, self.reward = law, reward
        self.prior = normalise(law.first_output())[0]

    def table(self, log_q: Floats) -> Floats:
        """a = log q/q₀, and 0 for a token that q₀ rules out."""
        return np.subtract(log_q, self.prior, where=self.prior > -np.inf, out=np.zeros(log_q.shape))

    def draw(self, log_q: Floats, draws: int, key: Any) -> Tokens:
        """States [law, draw, site]."""
        law, rows = self.law, np.arange(log_q.shape[0] * log_q.shape[1])
        uniforms = streams.uniforms(streams.derive(key, rows[:, None], np.arange(draws)))
        tokens = categorical.draw(log_q.reshape(len(rows), -1), rows, uniforms)[0]
        tokens[tokens == law.mask] = law.placeholder
        x = np.tile(law.template, (len(log_q), draws, 1))
        x[..., law.free] = tokens.reshape(len(log_q), -1, draws).swapaxes(1, 2)
        return x

    def changes(self, x: Tokens) -> Floats:
        """The reward's single-site changes at each state, as [state, free site, token]."""
        law, values = self.law, np.arange(self.law.states)
        changes, usable = np.zeros((len(x), *self.prior.shape)), values != law.mask
        changes[..., usable] = probe(self.reward, x, values, law.free, usable)[:, law.free]
        return changes

    def best_repeated(self) -> NDArray[np.intp]:
        """The tokens that q₀ allows, by falling reward of the state that repeats each."""
        law = self.law
        tokens = np.setdiff1d(np.flatnonzero((self.prior > -np.inf).any(axis=0)), law.mask)
        x = np.where(law.template == law.mask, tokens[:, None], law.template)
        return tokens[np.argsort(-self.reward(x), kind="stable")]

    def is_summed(self, guess: Floats, key: Any) -> bool:
        """Whether the law's own table is all of the reward, under q₀ and under the `guess` too."""
        x = np.vstack(list(self.draw(np.array([self.prior, guess]), LEAST_ESS, key)))
        residuals = self.reward.once_each(x) - self.law.table_sum(x)
        return bool(np.isfinite(residuals).all() and residuals.var() < np.sqrt(ROUNDING))

    def fit(self, log_q: Floats, draws: int, key: Any) -> tuple[Floats, Floats]:
        """Move each law to a mode. Also gives the log Z that its last draws saw there.

        A few draws cannot fit every entry of a table. So the single-site changes at the best draw
        give a direction, the table so far is another, and the draws say how far to go along each.
        """
        fits, free = np.arange(len(log_q)), self.law.free
        for iteration in range(ROUNDS):
            x, table = self.draw(log_q, draws, streams.derive(key, iteration)), self.table(log_q)
            at = fits[:, None, None], np.arange(len(free)), x[..., free]
            rewards = self.reward.once_each(x.reshape(-1, x.shape[2])).reshape(len(x), draws)
            log_weight = rewards - table[at].sum(axis=2)
            shift = _tempered(log_weight) - 1 / draws
            directions = table, self.changes(x[fits, log_weight.argmax(axis=1)])
            goals = [_mean(log_q, d) + (shift * d[at].sum(axis=2)).sum(axis=1) for d in directions]
            for direction, goal in zip(directions, goals, strict=True):
                log_q = _matched(log_q, direction, goal)
        return log_q, normalise(log_weight)[1] - np.log(draws)


def _tempered(log_weight: Floats) -> Floats:
    """The weights to the highest power, up to 1, that leaves `LEAST_ESS`. Those of 0 stay 0."""

    def weights(log_power: Floats) -> Floats:
        return probabilities(np.exp(log_power)[:, None] * log_weight)

    def even(log_power: Floats) -> NDArray[np.bool_]:
        return effective_fraction(weights(log_power)) * log_weight.shape[1] > LEAST_ESS

    return weights(_bisect(even, np.full(len(log_weight), -16.0), np.zeros(len(log_weight))))


def _matched(log_q: Floats, direction: Floats, goal: Floats) -> Floats:
    """Each law moved along its table `direction`, until the mean of that table's sum is `goal`."""
    span = np.ptp(direction, axis=2).max(axis=1)
    reach = np.divide(MOST_SHIFT, span, where=span > ROUNDING, out=np.zeros(len(span)))

    def moved(distance: Floats) -> Floats:
        return normalise(log_q + distance[:, None, None] * direction)[0]

    return moved(_bisect(lambda far: _mean(moved(far), direction) < goal, -reach, reach))


def _mean(log_q: Floats, table: Floats) -> Floats:
    return np.einsum("lsv,lsv->l", np.exp(log_q), table)


def _bisect(too_low: Callable[[Floats], NDArray[np.bool_]], low: Floats, high: Floats) -> Floats:
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = np.where(too_low(middle), (middle, high), (low, middle))
    return (low + high) / 2
