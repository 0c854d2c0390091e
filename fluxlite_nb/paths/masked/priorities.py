"""How useful each child is: a defensive mixture of guesses at its share of Z.

Each guess is normalised within its chain, and keeps its part of the particles however wrong the
others are. No guess can bias the weights.
"""

import numpy as np
from numpy.typing import NDArray

from ...smc.path import Floats
from ...smc.resampling import normalise
from .children import Children
from .law import MaskedLaw

# The parts of the mixture. Tables have theirs each, up to MOST_TABLES times that in all.
FORECAST, TABLE, PRIOR, TOKEN, RANK = 4.0, 1.5, 1.0, 1.5, 1.5
MOST_TABLES = 4


def priorities(
    children: Children, tabled: Floats, forecasts: list[Floats], law: MaskedLaw
) -> Floats:
    """The mixture, as [chain, child].

    `tabled` [guide, chain, child] is each table's sum over the revealed sites. Each of `forecasts`
    is the log of all that the reward and the masked sites may add to the weight, the best first.
    """
    log_mass, log_weight = children.log_mass, children.log_count + children.log_mass
    priority = FORECAST * _shares(log_weight + forecasts[0])
    for sums in tabled:
        priority += TABLE * min(MOST_TABLES / len(tabled), 1) * _shares(log_weight + sums)
    if law.sharpness > 1:
        # A rare loop starts unlikely and ends with most of the weight. Until that shows, it lives
        # on as a plain draw of the prior, as the best child with its token, or in a beam search.
        priority += PRIOR * _shares(children.log_count + log_mass / law.sharpness + tabled[0])
        priority += TOKEN * _shares_by_token(log_weight + tabled[0], children.token, law.states)
        for forecast in forecasts:
            rank = np.argsort(-log_mass - forecast, axis=1, kind="stable").argsort(axis=1)
            priority += RANK * _shares(np.where(children.possible, -1.5 * np.log1p(rank), -np.inf))
    return priority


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
