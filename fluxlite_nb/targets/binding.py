"""A reward fitted to a model's sites and values, with single-site changes that a run can afford."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..smc.path import Floats
from .guesses import ROUNDING, site_terms
from .rewards import Reward, per_value
from .tilt import reward_of

MOST_TRIED = 2**10  # neighbours of a state, for trying them all at every step
FEW = 2**6  # with so few, first-order weights need not trust the probes
WEAK = 4.0  # a guess whose squared errors sum to less than this costs less than trying them all


@dataclass(frozen=True)
class BoundReward:
    """What a proposal kernel reads of a target's reward `fn`, which is 0 if there is none."""

    fn: Reward | None
    values: NDArray[Any]
    table: NDArray[np.float32] | None = None
    """[site, value]: a sum over sites, whose changes stand for the reward's."""
    additive: bool = False
    """Whether nothing else was found in the reward, so that `fn` can wait until the end."""
    known: bool = False
    """Whether the reward is its `table`, or 0, by its very definition."""

    def __call__(self, x: NDArray[Any]) -> Floats:
        return np.zeros(len(x)) if self.fn is None else self.fn(x)

    def changes(self, x: NDArray[Any]) -> NDArray[np.float32] | None:
        """r with one site set to each value, up to a constant at each site: [B or 1, n, states].

        None stands for no change.
        """
        if self.table is not None:
            return self.table[None]
        if self.fn is None or self.fn.changes == "none":
            return None
        return per_value(self.fn.site_changes(x, self.values), x, self.values)

    def flips(self, spins: NDArray[Any]) -> NDArray[np.float32]:
        """The change in r when one of the ±1 `spins` flips, as [B, n]."""
        if self.table is not None:
            return (self.table[:, 0] - self.table[:, 1]) * spins
        if self.fn is None or self.fn.changes == "none":
            return np.zeros(spins.shape, np.float32)
        given = self.fn.site_changes(spins, self.values)
        return given if given.ndim == 2 else np.where(spins > 0, given[..., 0], given[..., 1])


def bind(target: Any, sites: int, values: NDArray[Any], exact: bool) -> BoundReward:
    """Check the reward of `target`, if it has one, and decide what its "auto" changes are."""
    reward, strict = reward_of(target), not exact
    if reward is None:
        return BoundReward(None, values, known=True)
    if (table := reward.known_table(sites, values)) is not None:
        return BoundReward(reward, values, table, additive=True, known=True)
    if strict and reward.changes == "none":
        raise ValueError("scheme='paper' is wrong without the reward's changes, got changes='none'")
    if reward.changes != "auto":
        return BoundReward(reward, values)
    neighbours, blank = sites * (len(values) - 1), int(values[-1]) + 1
    terms = site_terms(reward, values, np.full(sites, blank), blank)
    if terms is None:
        return BoundReward(replace(reward, changes="all" if strict else "none"), values)
    summed = terms.residual < ROUNDING
    if strict and summed and neighbours > FEW:
        return BoundReward(reward, values, terms.table)
    if not strict and (terms.residual < WEAK or neighbours > MOST_TRIED):
        return BoundReward(reward, values, terms.table, additive=summed and bool(terms.table.any()))
    return BoundReward(replace(reward, changes="all"), values)
