"""Tokens with any number of states, under users' own scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice import datasets
from lattice.models import Model
from lattice.runtime import streams

from ...calls import naming_step
from ...controls.rule import Regime
from ...kernels.tokens import others
from ...scores.external import ExternalScore
from ...scores.products import factors_of
from ...settings import Settings
from ...smc.path import START, Floats, State, Swarm
from ...targets.rewards import soften
from ...targets.tilt import Tilt
from ..token_results import EXACT, SCORE_LIMITED, from_tilted, from_tokens, with_reward
from . import token_jumps
from .running_density import RunningDensity, Term, combine, log_weight
from .spin_walker import annealing_exponent
from .walker import Level, Limits, Rates, Walker

LEAST_STRENGTH = 0.01  # tells the controls of a reward whose size does not show
FEWEST_STEPS = 16  # Λ is right to second order in the step
MODEST = Limits(pilot_particles=256, fewest_particles=64, most_steps=256)
MOST_EDGES = 1e9  # a plan's cap: some minutes of a small network


class TokenWalker(Walker):
    """Steers an `ExternalScore`, or a product of them, to a lattice model or a `Tilt`.

    The controls see the first model's ℓ as the score. What a product adds counts as reward.
    """

    def __init__(self, target: Any, score: Any, settings: Settings) -> None:
        first = factors_of(score)[0].model
        self.sites, self.states = first.sites, first.states
        self.model = None if isinstance(target, Tilt) else _checked(target, score, settings)
        self.trained_on = first.trained_on
        spins = self.model or self.trained_on
        self.alphabet = spins.values if spins else np.arange(self.states, dtype=np.int32)
        if self.model is None:
            self.tilt = target.guided(self.sites, self.alphabet, settings.scheme)
        else:
            self.tilt = Tilt(annealing_exponent(target, self.trained_on) if self.trained_on else 1)
        factors = factors_of(score, float(self.tilt.gamma))
        self.exponents = [factor.exponent for factor in factors]
        self.gamma = sum(self.exponents)
        self.densities = [self._density(f.model, f"{i}_", settings) for i, f in enumerate(factors)]
        self.normalised = all(density.known for density in self.densities)
        neighbours = self.sites * (self.states - 1)
        self.regime = Regime(self.gamma, self._strength(), neighbours, spins is not None)
        if not self.normalised and (settings.steps or FEWEST_STEPS) < FEWEST_STEPS:
            self.caveat = (
                f"with no known energy, {settings.steps} steps bias the weights: "
                f"raise steps to {FEWEST_STEPS} or more"
            )
        self.limits = MODEST._replace(most_updates=MOST_EDGES / self.states)
        self.attrs = {
            "gamma": self.tilt.gamma,
            "score": repr(score),
            "accuracy": EXACT if self.normalised else SCORE_LIMITED,
        }

    def _density(self, score: ExternalScore, name: str, settings: Settings) -> RunningDensity:
        known = (score.trained_on or self.model) if _weighs_exactly(settings) else None
        return RunningDensity(score, name, known)

    @naming_step(0)
    def _strength(self) -> float:
        """The reward's size: β_r for a field, and else as it shows where all sites agree."""
        aligned = np.arange(2, dtype=np.int32).repeat(self.sites).reshape(2, -1)
        size = float(abs(self._reward(aligned).changes).max().round(5) / 2)
        hidden = self.tilt.reward is not None or len(self.densities) > 1
        return max(size, LEAST_STRENGTH * hidden)

    def draw(self, swarm: Swarm) -> State:
        keys = streams.derive(swarm.keys(0, START)[:, None], np.arange(self.sites))
        tokens = (streams.uniforms(keys) * self.states).astype(np.int32)
        return {"tokens": tokens, "previous": tokens}

    def evaluate(self, state: State, level: Level, drift: bool, swarm: Swarm) -> None:
        x = state["tokens"]
        looks = [density.look(state, level.sigma, drift) for density in self.densities]
        log_p = combine(self.exponents, [look.log_p for look in looks])
        rate = combine(self.exponents, [look.rate for look in looks])
        reward = self._reward(x)
        soft = soften(reward.value, swarm.particles)
        state["log_q"] = log_p.value + level.ramp * (soft if level.sigma else reward.value)
        state["source"] = rate.value + level.ramp_rate * soft
        state["score"] = looks[0].log_p.changes
        if self.regime.strength:
            surplus = log_p.changes - self.gamma * state["score"]
            state["reward"] = surplus + float(level.ramp) * reward.changes
        if drift:
            state["drift"] = rate.changes + float(level.ramp_rate) * reward.changes
        if self.model is not None:
            state["energy"] = log_weight(self.model, x, with_field=False).changes
        elif self.trained_on is not None:
            state["energy"] = self.gamma * log_weight(self.trained_on, x, False).changes

    def _reward(self, x: NDArray[Any]) -> Term:
        if self.model and self.trained_on:
            # What p^γ leaves over of the target.
            wanted, trained = log_weight(self.model, x), log_weight(self.trained_on, x)
            return combine([1, -self.gamma], [wanted, trained])
        if self.tilt.checked is None:
            return Term(np.zeros(len(x)), np.zeros((1, 1, 1), np.float32))
        values = self.alphabet[x]
        changes, _ = others(self.tilt.changes(values, self.alphabet), x)
        return Term(self.tilt.checked.once_each(values), changes)

    def propose(self, state: State, rates: Rates, step: int, swarm: Swarm) -> Floats:
        return token_jumps.propose(state, rates, self.gamma, swarm.keys(step))

    def weigh(self, state: State, rates: Rates, swarm: Swarm) -> Floats:
        return token_jumps.weigh(state, rates, self.gamma)

    def balance(self, state: State, rates: Rates, swarm: Swarm) -> Floats:
        self.weigh(state, rates, swarm)
        return state["source"].copy()

    def notes(self, state: State, weight: Floats) -> dict[str, Floats]:
        if not self.normalised:
            return {}
        gaps = [density.gap(state) for density in self.densities]
        gap = np.dot(self.exponents, gaps).reshape(weight.shape)
        gap -= (weight * gap).sum(axis=1, keepdims=True)
        return {"correction": (weight * gap**2).sum(axis=1)}

    def findings(self, history: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        if not self.normalised:
            return {}
        return {"correction_spread": float(np.sqrt(history["correction"][:, -1].mean()))}

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        state.update({name: array[ancestors] for name, array in state.items()})
        return state

    def values(self, state: State, swarm: Swarm) -> NDArray[Any]:
        return self.alphabet[state["tokens"]]

    def describe(self, values: NDArray[Any]) -> xr.Dataset:
        if self.model is not None:
            return datasets.from_spins(values, self.model)
        if self.trained_on is None:
            return with_reward(from_tokens(values, self.states), values, self.tilt)
        return with_reward(from_tilted(values, self.trained_on), values, self.tilt)


def _weighs_exactly(settings: Settings) -> bool:
    return settings.scheme == "exact" and settings.control != "pg"


def _checked(target: Any, score: Any, settings: Settings) -> Model:
    if not isinstance(score, ExternalScore):
        raise TypeError(f"a product of models takes a Tilt as its target, got {target!r}")
    score.require_fit("a target that is no Tilt", target)
    if score.trained_on is None and not _weighs_exactly(settings):
        raise ValueError("without exact weights, a score needs trained_on to reach a lattice model")
    if score.trained_on is not None and type(score.trained_on) is not type(target):
        raise ValueError(f"target must be of the same kind as {score.trained_on!r}, got {target!r}")
    return target
