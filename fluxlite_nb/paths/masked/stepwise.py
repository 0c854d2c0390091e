"""Masked noise, step by step: reveal the sites in a fixed order, and weigh each draw exactly."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice.runtime import streams

from ...controls.rule import Rule
from ...smc.path import START, Floats, Move, Path, State, Swarm
from ...targets.rewards import soften
from ...targets.samples import SCORE_LIMITED, from_tokens, with_reward
from ..diffusion.schemes import noise_report
from .law import Flags, MaskedLaw, Proposal


@dataclass
class MaskedPath(Path):
    """What both schemes share. A particle that is ruled out is no longer shown to any function.

    The state has the reward's `residuals`, and how much of them each weight has `credited`.
    """

    law: MaskedLaw
    steps: int
    rule: Rule

    def __post_init__(self) -> None:
        self.sites = len(self.law.template)
        self.normalised, self.caveat = self.rule.weighted, self.rule.caveat

    def start(self, swarm: Swarm) -> Move:
        state = {
            "tokens": np.tile(self.law.template, (swarm.size, 1)),
            "alive": np.ones(swarm.size, bool),
            "residuals": self.law.unjudged(swarm.size),
            "credited": np.zeros(swarm.size),
        }
        return Move(state, np.zeros(swarm.size))

    def _reveal(self, state: State, due: Flags, proposal: Proposal) -> None:
        """Write the proposed tokens at the `due` sites, and judge the particles that changed."""
        x = state["tokens"]
        x[due] = proposal.tokens[due]
        state["alive"] &= ~(due & (proposal.log_total == -np.inf)).any(axis=1)
        changed = due.any(axis=1) & state["alive"]
        state["residuals"][changed] = self.law.residuals(x[changed], proposal.completions[changed])

    def _weigh(self, state: State, gain: Floats, ramp: float, step: int, swarm: Swarm) -> Floats:
        """`gain`, plus what brings a particle's credit for the residual up to date."""
        residual = self.law.forecast(state["tokens"], state["residuals"], swarm.particles)
        before, last = state["credited"], step + 1 == self.steps
        state["credited"] = residual if last else ramp * soften(residual, swarm.particles)
        gain = gain + state["credited"] - before if self.rule.weighted else np.zeros(swarm.size)
        return np.where(state["alive"], gain, -np.inf)

    def values(self, state: State, swarm: Swarm) -> NDArray[Any]:
        return state["tokens"].copy()

    def describe(self, values: NDArray[Any]) -> xr.Dataset:
        law = self.law
        samples = with_reward(from_tokens(values, law.states), values, law.tilt.checked)
        return samples.assign_attrs(
            mask=law.mask, gamma=law.tilt.gamma, score=repr(law.score), accuracy=SCORE_LIMITED
        )


class StepByStep(MaskedPath):
    """Exact for any exponents and reward, if it takes one step for each free site.

    Each chain has a random order of its own. Observed sites come first, so that no token is drawn
    in ignorance of them. Tokens are drawn as D-FKC's guided rate draws them, and no other mix of
    rates makes the weights vary less, so every control with weights takes this same step.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        free = len(self.law.free)
        self.revealed = np.arange(self.steps + 1) * free // self.steps
        if self.steps < free:
            self.caveat = (
                f"sites that are revealed in one step are drawn independently, which is biased: "
                f"raise steps from {self.steps} to {free}"
            )

    def start(self, swarm: Swarm) -> Move:
        move, free = super().start(swarm), self.law.free
        keys = streams.derive(swarm.keys(0, START)[:: swarm.particles, None], free)
        order = free[(streams.uniforms(keys) - self.law.observed[free]).argsort(axis=1)]
        turn = np.full((len(order), self.sites), -1, np.int32)
        np.put_along_axis(turn, order, np.arange(self.steps).repeat(np.diff(self.revealed)), 1)
        move.state["turn"] = turn.repeat(swarm.particles, axis=0)
        return move

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        law, x, due = self.law, state["tokens"], state["turn"] == step
        wanted = (x == law.mask if law.completions else due) & state["alive"][:, None]
        proposal = law.propose(x, wanted, law.keys(step, swarm), ramp=1)
        self._reveal(state, due, proposal)
        # The table's term of the token that was drawn cancels between target and proposal.
        gain = proposal.log_total.sum(axis=1, where=due)
        return Move(state, self._weigh(state, gain, 1, step, swarm))

    def report(self, history: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        return noise_report("masked", np.log(len(self.law.free) / self.revealed[1:]))
