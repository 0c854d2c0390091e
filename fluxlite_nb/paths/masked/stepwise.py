"""Masked noise, step by step: reveal the sites in a fixed order, and weigh each draw exactly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice.runtime import streams

from ...smc.path import START, Floats, Move, Path, State, Swarm
from ...targets.rewards import soften
from ..token_results import SCORE_LIMITED, from_tokens, with_reward
from .law import Flags, MaskedLaw, Offer


@dataclass
class MaskedPath(Path):
    """What both schemes share. A particle that is ruled out is no longer shown to any function."""

    law: MaskedLaw
    steps: int

    def __post_init__(self) -> None:
        self.sites = len(self.law.template)

    def sigma(self, step: float) -> float:
        """The noise that is left after `step` steps."""
        raise NotImplementedError

    def start(self, swarm: Swarm) -> Move:
        state = {
            "tokens": np.tile(self.law.template, (swarm.size, 1)),
            "alive": np.ones(swarm.size, bool),
            "rest": np.zeros(swarm.size),
            "credited": np.zeros(swarm.size),
        }
        return Move(state, np.zeros(swarm.size))

    def _reveal(self, state: State, due: Flags, offer: Offer) -> None:
        """Write the offered tokens at the `due` sites, and judge the particles that changed."""
        state["tokens"][due] = offer.tokens[due]
        state["alive"] &= ~(due & (offer.log_total == -np.inf)).any(axis=1)
        changed = due.any(axis=1) & state["alive"]
        state["rest"][changed] = self.law.rest(state["tokens"][changed], offer.completions[changed])

    def _credit(self, state: State, ramp: float, last: bool, swarm: Swarm) -> Floats:
        """The gain that brings a particle's credit for the reward's rest up to date."""
        before = state["credited"]
        state["credited"] = state["rest"] if last else ramp * soften(state["rest"], swarm.particles)
        return state["credited"] - before

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        state.update({name: array[ancestors] for name, array in state.items()})
        return state

    def values(self, state: State, swarm: Swarm) -> NDArray[Any]:
        return state["tokens"].copy()

    def describe(self, values: NDArray[Any]) -> xr.Dataset:
        samples = from_tokens(values, self.law.states).assign_attrs(mask=self.law.mask)
        return with_reward(samples, values, self.law.tilt)

    def report(self, history: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        sigma = [self.sigma(step + 1) for step in range(self.steps)]
        attrs = {"gamma": self.law.tilt.gamma, "score": repr(self.law.score)}
        return xr.Dataset(
            {"path_sigma": ("step", sigma)},
            attrs={"path": "masked", "accuracy": SCORE_LIMITED, **attrs},
        )


class StepByStep(MaskedPath):
    """Exact for any exponents and reward, if it takes one step for each free site.

    Each chain has a random order of its own. Observed sites come first, so that no token is drawn
    in ignorance of them.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        free = len(self.law.free)
        self.steps = min(self.steps, free)
        if self.steps < free:
            self.caveat = (
                f"sites that are revealed in one step are drawn independently, which is biased: "
                f"raise steps from {self.steps} to {free}"
            )

    def _revealed(self, step: float) -> int:
        return int(step * len(self.law.free) // self.steps)

    def sigma(self, step: float) -> float:
        return np.log(len(self.law.free) / self._revealed(step))

    def _due(self, step: int, swarm: Swarm) -> Flags:
        free, chain_keys = self.law.free, swarm.keys(0, START)[:: swarm.particles, None]
        lateness = streams.uniforms(streams.derive(chain_keys, free))
        if self.law.observed is not None:
            lateness -= np.isin(free, self.law.observed)
        turn = lateness.argsort(axis=1)[:, self._revealed(step) : self._revealed(step + 1)]
        due = np.zeros((len(turn), self.sites), bool)
        np.put_along_axis(due, free[turn], True, axis=1)
        return due.repeat(swarm.particles, axis=0)

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        law, x, due = self.law, state["tokens"], self._due(step, swarm)
        wanted = (x == law.mask if law.completions else due) & state["alive"][:, None]
        offer = law.offer(x, wanted, law.uniforms(step, swarm), ramp=1)
        self._reveal(state, due, offer)
        # The table's term of the token that was drawn cancels between target and proposal.
        gain = offer.log_total.sum(axis=1, where=due)
        gain += self._credit(state, 1, step + 1 == self.steps, swarm)
        return Move(state, np.where(state["alive"], gain, -np.inf))
