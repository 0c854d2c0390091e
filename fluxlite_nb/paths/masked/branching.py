"""Masked noise by branching: of all (particle, token) children, keep the N most useful.

This is the discrete particle filter of Fearnhead and Clifford (2003). No child is kept twice, and
each weight is divided by the probability of keeping it, so Z is unbiased for any priorities.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.resampling import probabilities
from lattice.runtime import streams

from ...smc.path import RESAMPLE, Descent, Floats, RunContext, State, Transition
from . import priorities
from .basins import Basins
from .children import Children, Indices, Lookahead, branch
from .law import Tokens
from .pairs import Pairs
from .path import Ordered

MOST_NOISE = 8.0  # in log-weight: more than `stepwise` allows, as it moves one part of a mixture
FULL_SEARCH = 128  # particles a chain: a rare loop among 101 tokens needed so many
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread most evenly round a circle
ROUNDING = 4e-6  # of one log-probability, from logits in float32


@dataclass
class Branching(Ordered):
    """One step for each free site, from one particle a chain.

    Beside the fields of `Children`, a particle has each guide's `table_sums` over its revealed
    sites, the `guide` whose sum is highest, and a forecast of the `residual` that this leaves of
    the reward. Its `log_weight` includes both, and at the end the reward itself.
    """

    guides: NDArray[Any]
    """Tables [guide, site, token]."""
    pairs: Pairs | None
    loops: Floats
    """[token]: what it promises for each site that is still masked, or 0 if that was not probed."""
    basins: Basins | None = None
    concentration: float = 0.0
    """The share of Z that the pilots' final states hold themselves."""
    unseen_variance: float = 0.0
    """Each chain's part in Var(Z)/Z² for modes that the pilots may have missed."""
    searched: int = 0
    """The particles of all pilots."""

    def start(self, context: RunContext) -> Transition:
        share = (np.arange(context.size) % context.particles == 0).astype(float)
        log_weight = np.where(share, 0, -np.inf)
        state = {
            "tokens": np.tile(self.law.template, (context.size, 1)),
            "table_sums": np.zeros((context.size, len(self.guides))),
            "order": self._orders(context),
            "exact": np.ones(len(context.chains), bool),
            "share": share,
            **dict.fromkeys(("log_mass", "log_weight"), log_weight),
            **dict.fromkeys(("log_count", "residual"), np.zeros(context.size)),
            **({"basins": np.tile(self.basins.shares, (context.size, 1))} if self.basins else {}),
            **(self.pairs.start(context.size) if self.pairs else {}),
            **dict.fromkeys(("guide", "origin", "parent"), np.zeros(context.size, np.intp)),
        }
        return Transition(state, log_weight + np.log(context.particles))

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        law, last = self.law, step + 1 == self.steps
        site = state["order"][:, step].repeat(context.particles)
        place, shortlist = np.searchsorted(law.free, site), partial(self._shortlist, state, step)
        children, lookahead = branch(law, state, site, self.guides, shortlist, step, context)
        children = children.at(self._stratified(children, state, step, context))
        rewards = None if last else self._forecast(state, lookahead, step, context)
        priority = self._priority(state, step, children, lookahead)
        if self.basins:
            known = self.basins.of_children(state, children, place)
            priority += priorities.BASINS * children.possible * known
        # At the last site the reward's calls go to more children, since they need no completions.
        count = context.particles * (max(law.completions, 1) if last else 1)
        keys = context.keys(step, RESAMPLE)[:: context.particles]
        kept, index = children.keep(priority, count, streams.uniforms(keys))
        state["exact"] &= ~children.log_count.any(axis=1) & (children.possible.sum(axis=1) <= count)
        if last:
            offsets = streams.uniforms(streams.derive(keys, 0))
            return self._finish(state, kept, site, offsets, context.particles)

        share = np.take_along_axis(priority, index, axis=1) * kept.possible
        state["share"] = (share / np.maximum(priority.sum(axis=1, keepdims=True), 1)).ravel()
        table_sums, expected = self._expected_reward(state, step, kept)
        state["table_sums"] = table_sums.reshape(len(table_sums), -1).T
        state["guide"] = table_sums.argmax(axis=0).ravel()
        if self.basins:
            self.basins.descend(state, kept, place)
        if self.pairs:
            self.pairs.descend(state, kept, place)
        # A forecast of −inf may be wrong, and a weight of 0 could not be taken back.
        expected[expected == -np.inf] = 0
        return self._descend(state, kept, site, expected)._replace(rewards=rewards)

    def _shortlist(self, state: State, step: int, particle: Indices, log_pi: Floats) -> Floats:
        """The priorities of all tokens for each `particle`."""
        law, particles = self.law, len(state["tokens"]) // len(state["order"])
        place = self._places(state)[particle // particles, step]
        terms = self.guides[state["guide"][particle], law.free[place]]
        loops = (self.steps - step - 1) * self.loops
        priority = priorities.for_shortlist(log_pi, terms, loops, law.sharpness)
        if self.basins:
            priority += particles * self.basins.of_tokens(state["basins"][particle], place)
        return priority

    def _priority(
        self, state: State, step: int, children: Children, lookahead: Lookahead
    ) -> Floats:
        """The mixture of all guesses at the children's shares of Z, but for the basins'."""
        law, left = self.law, self.steps - step - 1
        table_sums, reward = self._expected_reward(state, step, children)
        ahead = lookahead.log_totals.sum(axis=1)[children.parent]
        priority = priorities.by_weight(children, table_sums, reward + ahead)
        if self.pairs:
            paired = self.pairs.forecast(state, children, self._places(state)[:, step:])
            priority += priorities.PAIRS * priorities.shares(children.log_weight + paired)
        if law.sharpness > 1 and left:
            search = priorities.for_loops(children, reward, ahead, left * self.loops, law.sharpness)
            priority += self._effort(step, len(state["tokens"]) // len(priority)) * search
            if law.table is not None and not law.summed:
                own = law.table[state["order"][:, step, None], children.token]
                table_sum = law.table_sum(state["tokens"])[children.parent] + own
                priority += priorities.by_strata(children, table_sum, step + 2, law.states)
        return priority

    def _effort(self, step: int, particles: int) -> float:
        """The search for loops adds variance, so it fades with few particles or few sites left.

        It stays as far as single states hold Z: others like them may have been missed.
        """
        left = 1 - (step + 1) / self.steps
        return min(particles / FULL_SEARCH + self.concentration, 1) * min(2 * left, 1)

    def _places(self, state: State) -> Indices:
        """Each chain's order, as places among the free sites."""
        return np.searchsorted(self.law.free, state["order"])

    def _stratified(
        self, children: Children, state: State, step: int, context: RunContext
    ) -> Indices:
        """An order in which systematic sampling is stratified by both parent and token.

        Similar parents are neighbours, and the tokens of each start a golden section further on.
        """
        latest = state["order"][:, max(step - 1, 0)].repeat(context.particles)
        keys = state["table_sums"][:, :2][:, -1], state["tokens"][np.arange(context.size), latest]
        ranks = np.lexsort([key.reshape(context.shape) for key in keys]).argsort(axis=1)
        rank = ranks.ravel()[children.parent]
        turned = (children.token / self.law.states + GOLDEN * rank) % 1
        return np.argsort(rank + turned, axis=1, kind="stable")

    def _forecast(
        self, state: State, lookahead: Lookahead, step: int, context: RunContext
    ) -> Floats | None:
        """Bring the `residual` up to date, and give the rewards that it took."""
        law, alive = self.law, state["log_mass"] > -np.inf
        if law.reward is None or not (law.completions or (law.sees_masks and step)):
            return None
        rewards = np.full((context.size, max(law.completions, 1)), np.nan)
        completed, rewards[alive] = law.rewards(
            state["tokens"][alive], lookahead.completions[alive]
        )
        residuals = np.full(rewards.shape, -np.inf)
        own = law.terms(completed, self.guides, state["guide"][alive, None, None])
        residuals[alive] = rewards[alive] - own.sum(axis=2, dtype=float)
        revealed = np.full(context.size, (step + 1) / self.steps)
        state["residual"] = law.forecast(residuals, revealed, context.particles, MOST_NOISE)
        return rewards

    def _expected_reward(
        self, state: State, step: int, children: Children
    ) -> tuple[Floats, Floats]:
        """Each table's sum as [guide, chain, child], and the reward that is expected of each."""
        parent, site = children.parent, state["order"][:, step, None]
        table_sums = state["table_sums"].T[:, parent] + self.guides[:, site, children.token]
        own = np.take_along_axis(table_sums, state["guide"][parent][None], axis=0)[0]
        return table_sums, own + state["residual"][parent]

    def _finish(
        self, state: State, whole: Children, site: Indices, offsets: Floats, particles: int
    ) -> Transition:
        """Weigh `whole` states by the reward, and keep N by weight, which keeps their sum."""
        law, rewards = self.law, np.where(whole.possible, 0, np.nan)
        if law.tilt.checked is not None:
            x = _grown(state, whole, site)[whole.possible]
            rewards[whole.possible] = law.tilt.checked.once_each(x)
        whole.log_mass[rewards == -np.inf] = -np.inf
        reward = np.where(whole.possible, rewards, 0)
        priority = probabilities(whole.log_weight + reward)
        kept, index = whole.keep(priority, particles, offsets)
        sampled = np.take_along_axis(whole.log_count > 0, index, axis=1)
        move = self._descend(state, kept, site, np.take_along_axis(reward, index, axis=1))
        diagnostics = {"exact": state["exact"], **self._variances(state, sampled)}
        return move._replace(
            diagnostics=diagnostics, rewards=None if law.reward is None else rewards
        )

    def _descend(self, state: State, kept: Children, site: Indices, reward: Floats) -> Transition:
        """Make the `kept` children the particles."""
        parent, (chains, particles) = kept.parent.ravel(), reward.shape
        log_weight = (kept.log_weight + reward).ravel()
        log_increment = log_weight - np.nan_to_num(state["log_weight"][parent], neginf=0)
        # A lineage adds no variance while it is kept for certain. Families begin after that.
        certain = state["log_count"][kept.parent] == 0
        labels = np.where(certain, particles + np.arange(particles), state["origin"][kept.parent])
        labels += 2 * particles * np.arange(chains)[:, None]
        origin = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
        origin -= origin.min(axis=1, keepdims=True)
        state.update(
            tokens=_grown(state, kept, site).reshape(len(parent), -1),
            log_mass=kept.log_mass.ravel(),
            log_count=kept.log_count.ravel(),
            log_weight=log_weight,
            residual=state["residual"][parent],
            origin=origin.ravel(),
            parent=parent,
        )
        return Transition(state, log_increment, descent=Descent(kept.parent % particles, origin))

    def _variances(self, state: State, sampled: NDArray[np.bool_]) -> dict[str, Floats]:
        """Each chain's Var(Z)/Z²: from the genealogy of the `sampled` states, and a floor.

        Chains may agree closely while all miss the same rare states. So each is uncertain by one
        particle's weight, unless it kept every child. They may also all keep a heavy state that
        each could have lost, so one that was likely to be kept adds its binomial variance.
        """
        particles = sampled.shape[1]
        weight = sampled * probabilities(state["log_weight"].reshape(sampled.shape))
        pairs = zip(state["origin"].reshape(sampled.shape), weight, strict=True)
        squares = np.array([np.square(np.bincount(*pair)).sum() for pair in pairs])
        unseen = ROUNDING * self.steps * self.law.sharpness + ~state["exact"] / particles
        lost = -np.expm1(-state["log_count"].reshape(sampled.shape))
        binomial = ((lost < 0.5) * lost * np.square(weight)).sum(axis=1)
        return {
            "family_variance": np.maximum(squares - weight.sum(axis=1) ** 2 / particles, 0),
            "least_variance": np.square(unseen) + binomial + self.unseen_variance,
        }


def _grown(state: State, children: Children, site: Indices) -> Tokens:
    """The children's tokens, as [chain, child, site]."""
    x = state["tokens"][children.parent]
    np.put_along_axis(x, site[children.parent][..., None], children.token[..., None], axis=2)
    return x
