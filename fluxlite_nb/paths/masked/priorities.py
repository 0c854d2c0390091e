"""How useful each child is: a defensive mixture of guesses at its share of Z.

Each guess is normalised within its chain, and keeps its part of the particles however wrong the
others are. No guess can bias the weights.
"""

import numpy as np
from numpy.typing import NDArray

from lattice.resampling import normalise

from ...smc.path import Floats
from .children import Children

# The parts of the mixture. Tables have theirs each, up to MOST_TABLES times that in all.
FORECAST, TABLE, PRIOR, TOKEN, BEAM, UNUSUAL = 4.0, 1.5, 1.0, 1.5, 1.5, 1.5
MOST_TABLES = 4
ROUNDING = 1e-5  # of a sum of log-probabilities


def by_weight(children: Children, tabled: Floats, forecast: Floats) -> Floats:
    """The mixture of the children's final weights as they are guessed, as [chain, child].

    `tabled` [guide, chain, child] is each table's sum over the revealed sites, and `forecast` all
    that the reward and the masked sites are expected to add to a log-weight.
    """
    log_weight, part = children.log_count + children.log_mass, min(MOST_TABLES / len(tabled), 1)
    tables = sum(_shares(log_weight + sums) for sums in tabled)
    return FORECAST * _shares(log_weight + forecast) + TABLE * part * tables


def for_loops(
    children: Children, credit: Floats, ahead: Floats, loops: Floats, sharpness: float
) -> Floats:
    """The mixture for rare loops, which start unlikely and end with most of the weight.

    Until that shows, one lives on as a plain draw of the prior, as the best child with its token,
    in a beam search, or because the denoisers expect something unusual of it. The reward is
    expected to add `credit` to a log-weight, and the masked sites `ahead`, or `loops[token]`.
    """
    log_count, log_mass = children.log_count, children.log_mass
    priority = PRIOR * _shares(log_count + log_mass / sharpness + credit)
    priority += TOKEN * _shares_by_token(log_count + log_mass + credit, children.token, len(loops))
    priority += BEAM * _shares_by_rank(log_mass + credit + ahead)
    if loops.any():
        priority += BEAM * _shares_by_rank(log_mass + credit + loops[children.token])
    return priority + UNUSUAL * _shares_by_rank(_oddness(ahead, children.possible))


def _oddness(ahead: Floats, possible: NDArray[np.bool_]) -> Floats:
    """How far each child's outlook is from its chain's median; −inf if no further than rounding."""
    hopeful = possible & (ahead > -np.inf)
    ranked = np.sort(np.where(hopeful, ahead, np.inf), axis=1)
    median = np.take_along_axis(ranked, hopeful.sum(axis=1, keepdims=True) // 2, axis=1)
    distance = abs(np.where(hopeful, ahead, 0) - median)
    return np.where(hopeful & (distance > ROUNDING), distance, -np.inf)


def _shares_by_rank(score: Floats) -> Floats:
    """Shares that fall as rank^(−3/2), which keeps the first few for certain on any scale."""
    rank = np.argsort(-score, axis=1, kind="stable").argsort(axis=1)
    return _shares(np.where(score > -np.inf, -1.5 * np.log1p(rank), -np.inf))


def _shares(log_weight: Floats) -> Floats:
    log_share, log_total = normalise(log_weight)
    return np.exp(log_share) * (log_total > -np.inf)[:, None]


def _shares_by_token(log_weight: Floats, token: NDArray[np.intp], states: int) -> Floats:
    """Shares that give each token the same total."""
    group = (token + states * np.arange(len(token))[:, None]).ravel()
    top = np.full(len(token) * states, np.finfo(float).min)
    np.maximum.at(top, group, log_weight.ravel())
    weight = np.exp(log_weight.ravel() - top[group])
    within = (weight / np.maximum(np.bincount(group, weight)[group], 1)).reshape(token.shape)
    return within / np.maximum(within.sum(axis=1, keepdims=True), 1)
