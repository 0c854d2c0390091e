"""The reward to second order, Σ h[i, x_i] + Σ_(i<j) J[i, x_i, j, x_j], over the free sites.

A table of single sites is a mean field, which is poor where a site has a few strong partners. With
J, each particle has the local fields of its own revealed tokens, and looks ahead in those.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...calls import naming_step
from ...smc.path import Floats, State
from ...targets.guesses import ROUNDING
from ...targets.rewards import CHANGE_LIMIT
from .children import Children, Indices
from .cross_entropy import Surrogate
from .law import MaskedLaw

MOST_FIELDS = 1024  # sites × tokens, so that J takes 4 MB at most, and a particle's fields 4 kB


class Pairs(NamedTuple):
    """J is centred under q₀, the output for the bare prompt, so a masked site adds nothing."""

    prior: NDArray[np.float32]
    """log q₀ as [site, token]."""
    fields: NDArray[np.float32]
    couplings: NDArray[np.float32]

    @classmethod
    @naming_step(0)
    def measure(cls, law: MaskedLaw, calls: float, key: Any) -> Self | None:
        """From the reward's second differences at one state, if `calls` of it are enough.

        None too if sites have no partners, or half of all sites, where the mean field is better.
        """
        sites, size = len(law.free), len(law.free) * law.states
        if not law.reward or law.table is None or law.summed or size > min(calls**0.5, MOST_FIELDS):
            return None
        surrogate = Surrogate(law, law.reward)
        q, x = np.exp(surrogate.prior), surrogate.draw(surrogate.prior[None], 1, key)[0]
        site, token = np.indices(q.shape).reshape(2, -1)
        neighbours = x.repeat(size, axis=0)
        neighbours[np.arange(size), law.free[site]] = np.where(
            token == law.mask, law.placeholder, token
        )
        changes = surrogate.changes(x)[0]
        couplings = surrogate.changes(neighbours).reshape(*q.shape, *q.shape) - changes
        couplings[np.arange(sites), :, np.arange(sites)] = 0
        mean = np.einsum("iu,iujv->ijv", q, couplings)
        couplings -= mean[:, None]
        couplings -= np.einsum("jv,iujv->iuj", q, couplings)[..., None]

        variance = np.einsum("iu,jv,iujv->ij", q, q, np.square(couplings))
        total = variance.sum(axis=1)
        # The participation ratio counts a site's partners.
        if total.max() < ROUNDING or total @ total > sites / 2 * np.square(variance).sum():
            return None
        terms = (
            surrogate.prior,
            changes + mean.sum(axis=0),
            couplings.clip(-CHANGE_LIMIT, CHANGE_LIMIT),
        )
        return cls._make(array.astype(np.float32) for array in terms)

    def start(self, size: int) -> State:
        """Each particle's local fields, and the sum of the terms among its revealed sites."""
        return {"fields": np.tile(self.fields, (size, 1, 1)), "paired": np.zeros(size)}

    def forecast(self, state: State, children: Children, order: Indices) -> Floats:
        """Each child's revealed terms, plus Σ log Σ q₀·e^fields over its masked sites.

        `order` is [chain, site]: the site that the children reveal, and then the masked ones.
        """
        chain, site, rest = np.arange(len(order))[:, None], order[:, :1], order[:, 1:]
        fields = state["fields"].reshape(len(order), -1, *self.fields.shape)
        logits = fields[chain, :, rest] + self.prior[rest][:, :, None]  # [chain, site, particle, v]
        top = logits.max(axis=3, keepdims=True)
        totals = np.exp(logits - top) @ np.exp(self.couplings[site, :, rest]).swapaxes(2, 3)
        ahead = np.log(totals).sum(axis=1) + top.sum(axis=1) + fields[chain, :, site][:, 0]
        at = children.parent, children.token
        return state["paired"][children.parent] + ahead.reshape(len(state["paired"]), -1)[at]

    def descend(self, state: State, kept: Children, place: Indices) -> None:
        """Follow the `kept` children, which reveal the site at their parent's `place`."""
        parent, token = kept.parent.ravel(), kept.token.ravel()
        site = place[parent]
        state["paired"] = state["paired"][parent] + state["fields"][parent, site, token]
        state["fields"] = state["fields"][parent] + self.couplings[site, token]
