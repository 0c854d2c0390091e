"""What the pilots found: heavy states, each with a law of independent sites around it.

A rare mode shows in a denoiser's output only after many of its tokens, and later still if one of
them is wrong. So a pilot finds its peak, and loses most states that differ from it early on. At the
peak, though, masking one site shows the weight of every change to that site.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from lattice.resampling import normalise

from ...scores.external import SHORTLIST
from ...smc.path import Floats, State
from .children import Children, Indices
from .law import MaskedLaw, Tokens

MOST_BASINS = 64  # each costs the rows of one particle, so all cost 1/8 of a pilot
NEGLIGIBLE = 1e-5  # of Z: a hundredth of a default run's least error


class Basins(NamedTuple):
    """A mixture of such laws, which stands for the target.

    The state has each particle's shares of them as `basins` [particle, basin]. A `place` is the
    index, among the free sites, of the site that a particle reveals next.
    """

    laws: sparse.csr_array
    """[free site·states + token, basin]: a site's law, with all others as at the peak.
    Only the likeliest tokens are held."""
    shares: Floats
    """[basin]: the pilots' weight of the states that it accounts for."""
    peaks: Indices
    """[basin]: the index of its peak among the states that it was made from."""
    states: int

    @classmethod
    def around(
        cls, law: MaskedLaw, guides: NDArray[np.float32], x: Tokens, weight: Floats, own: Floats
    ) -> Self:
        """From states `x` that each stand for a `weight`, and have the log share `own` of Z alone.

        Each peak is the heaviest state that no basin accounts for yet, to within a factor of e.
        """
        laws: list[sparse.csc_array] = []
        shares, peaks, left, places = [], [], weight > 0, np.arange(len(law.free))
        while len(laws) < MOST_BASINS and weight[left].sum() > NEGLIGIBLE:
            peak = np.where(left, own, -np.inf).argmax()
            log_q = _single_sites(law, guides, x[peak])
            log_p = log_q[places, x[:, law.free]].sum(axis=1).clip(np.finfo(np.float32).min)
            inside = left & (own - own[peak] < log_p - log_p[peak] + 1)
            tokens = np.argsort(-log_q, axis=1)[:, :SHORTLIST]
            rows = (places[:, None] * law.states + tokens).ravel()
            q = np.exp(np.take_along_axis(log_q, tokens, axis=1)).ravel()
            laws.append(sparse.csc_array((q, rows, [0, len(q)]), (log_q.size, 1)))
            shares.append(weight[inside].sum())
            peaks.append(peak)
            left &= ~inside
        return cls(
            sparse.hstack(laws, "csr"), np.array(shares, np.float32), np.array(peaks), law.states
        )

    def of_children(self, state: State, children: Children, place: Indices) -> Floats:
        """The share of its chain's Z that each child leads to, as [chain, child]."""
        chains = map(Children._make, zip(*children, strict=True))  # one at a time, for memory
        parts = (self._behind(state, chain, place) for chain in chains)
        return np.array([(count * shares.sum(axis=1)).clip(max=1) for count, shares in parts])

    def of_tokens(self, shares: Floats, place: Indices) -> Floats:
        """The same for all tokens, from their particles' `shares`, as [particle, token]."""
        totals = np.empty((len(place), self.states))
        for each in np.unique(place):
            laws = self.laws[each * self.states : (each + 1) * self.states]
            totals[place == each] = shares[place == each] @ laws.T
        return totals.clip(max=1)

    def descend(self, state: State, kept: Children, place: Indices) -> None:
        """Follow the `kept` children."""
        count, shares = self._behind(state, Children._make(map(np.ravel, kept)), place)
        state["basins"] = (count[:, None] * shares).clip(max=1).astype(np.float32)

    def _behind(self, state: State, children: Children, place: Indices) -> tuple[Floats, Floats]:
        """How many of its parent's children each stands for, and its shares [child, basin]."""
        laws = self.laws[place[children.parent] * self.states + children.token].toarray()
        count = np.exp(children.log_count - state["log_count"][children.parent])
        return count, state["basins"][children.parent] * laws


def _single_sites(law: MaskedLaw, guides: NDArray[np.float32], peak: Tokens) -> NDArray[np.float32]:
    """log q [free site, token] with that site of `peak` masked. A guide stands for the reward."""
    log_q = guides[guides[:, law.free, peak[law.free]].sum(axis=1).argmax(), law.free]
    x = np.where(np.arange(len(peak)) == law.free[:, None], law.mask, peak)
    for piece in law.conditionals(x, x == law.mask):
        place = piece.particles
        log_q[place] = normalise(log_q[place] + law.log_product(piece.logits))[0]
    return log_q
