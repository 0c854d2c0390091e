"""The path q ∝ p_σ^γ·e^(ramp·r) from a finite chain to its tilt, as tables over all states."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice.datasets import SAMPLE_DIMS, Contents
from lattice.resampling import normalise, probabilities

from ..controls.rule import Regime
from ..kernels.edges import Edge, make_edge
from ..paths.diffusion.proposal import Level
from ..smc.path import Floats
from ..targets.samples import from_tokens
from ..targets.tilt import Tilt
from .chain import RAREST, FiniteChain, floored_log
from .graphs import all_tokens, one_site_graph

BELOW_WORST = 5.0  # until the end, a reward of −inf counts as this far under the least finite one


class View(NamedTuple):
    """All that a control may know at one level."""

    law: Floats
    """q, which sums to 1."""
    source: Floats
    """g⁰ = ∂ log q/∂t, less its mean under q."""
    growth: float
    """That mean: ∂ log Z/∂t."""
    edge: Edge
    """Arrays [state, edge]."""


class Enumeration:
    """A chain and a target, tabulated. Tables are flat over the noised states."""

    def __init__(self, target: Any, chain: Any) -> None:
        if not isinstance(chain, FiniteChain):
            raise TypeError(f"chain must be a FiniteChain, got {chain!r}")
        if not isinstance(target, Tilt):
            raise TypeError(f"the target of a FiniteChain must be a Tilt, got {target!r}")
        self.chain, self.gamma = chain, float(target.gamma)
        if self.gamma <= 0 and not chain.law.all():
            raise ValueError(f"gamma must be above 0 for a law with zeros, got {target.gamma!r}")
        if self.gamma < 0 and chain.masked:  # p_σ^γ would gather on the masks as σ falls
            raise ValueError(f"gamma must be 0 or more under masked noise, got {target.gamma!r}")
        symbols = chain.shape[0]
        self.tokens = all_tokens(symbols, chain.length).astype(np.min_scalar_type(-symbols))
        self.graph = one_site_graph(symbols, chain.length, chain.masked)
        self.complete = (self.tokens < chain.states).all(axis=1)
        self.rewarded = target.reward is not None

        reward = self._rewards(target)
        possible = (chain.noised(0).ravel() > 0) & (reward > -np.inf)
        if not possible.any():
            raise ValueError("the reward is -inf on every state that the law allows")
        log_p = np.log(chain.noised(0).ravel(), where=possible, out=np.zeros(len(reward)))
        self.log_target = np.where(possible, self.gamma * log_p + reward, -np.inf)
        self.reward = np.maximum(reward, reward[reward > -np.inf].min() - BELOW_WORST)
        strength = float(np.ptp(self.reward))
        self.regime = Regime(self.gamma, strength, self.graph.ends.shape[1], has_energy=False)

    def _rewards(self, target: Tilt) -> Floats:
        """r on all states. Where it may not see the masks, log E[e^r] over what they hide."""
        if target.checked is None:
            return np.zeros(len(self.tokens))
        target.checked.known_table(self.chain.length, np.arange(self.chain.states))  # checks it
        if target.checked.sees_masks or not self.chain.masked:
            return target.checked(self.tokens)
        reward = target.checked(self.tokens[self.complete])
        log_p = floored_log(self.chain.law)
        filled = _marginals(log_p + reward.reshape(log_p.shape)) - _marginals(log_p)
        filled[self.complete] = reward
        return filled

    @property
    def log_z(self) -> float:
        return float(normalise(self.log_target)[1])

    def log_q(self, level: Level) -> Floats:
        return self.gamma * self.chain.log_density(level.sigma).ravel() + level.ramp * self.reward

    def view(self, level: Level) -> View:
        graph, kappa = self.graph, self.chain.kappa
        log_p = self.chain.log_density(level.sigma).ravel()
        law = np.maximum(probabilities(self.gamma * log_p + level.ramp * self.reward), RAREST)
        score = graph.change(log_p)
        # ∂ log p/∂t, from the ratios alone. The noise leaves by the edges that particles enter.
        outflow = graph.back(graph.passable) - graph.passable * np.exp(score)
        source = level.ramp_rate * self.reward + self.gamma * kappa * outflow.sum(axis=1)
        growth = law @ source
        source -= growth
        reward = level.ramp * graph.change(self.reward)
        changes = (score, reward, np.zeros_like(score), graph.change(source))
        return View(law, source, growth, make_edge(changes, source[:, None], self.gamma, kappa))

    def table(self, law: Floats) -> xr.DataArray:
        """`law` on the states with no mask, with one dimension a position."""
        dims = [f"token_{position}" for position in range(self.chain.length)]
        return xr.DataArray(law[self.complete].reshape(self.chain.law.shape), dims=dims)

    def describe(self, tokens: NDArray[Any]) -> Contents:
        """`tokens` [chain, draw, position] as a Dataset of samples."""
        chain = self.chain
        dataset = from_tokens(tokens, chain.states)
        if self.rewarded:
            index = np.ravel_multi_index(tuple(np.moveaxis(tokens, -1, 0)), chain.shape)
            dataset = dataset.assign(reward=(SAMPLE_DIMS, self.reward[index]))
        return dataset.assign_attrs(score=repr(chain), noise=chain.noise, gamma=self.gamma)


def _marginals(log_table: Floats) -> Floats:
    """For each state, masked ones included, the log of the sum over the states that it may hide."""
    for axis in range(log_table.ndim):
        hidden = np.logaddexp.reduce(log_table, axis, keepdims=True)
        log_table = np.concatenate([log_table, hidden], axis)
    return log_table.ravel()
