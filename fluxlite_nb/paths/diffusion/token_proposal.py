"""Tokens with any number of states, under users' own scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice import datasets
from lattice.datasets import Contents
from lattice.models import Model
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, count_blocks

from ...calls import naming_step
from ...controls.bases import compiling
from ...controls.rule import Regime
from ...kernels.jumps import Jumps, Step, jump_kernel
from ...kernels.tokens import Table
from ...options import Options
from ...scores.products import Factor, factors_of
from ...smc.path import START, Floats, RunContext, State, selected
from ...targets.binding import bind
from ...targets.rewards import soften
from ...targets.samples import EXACT, SCORE_LIMITED, from_tilted, from_tokens, with_reward
from ...targets.tilt import Tilt
from . import token_terms
from .proposal import Level, Proposal, Rates
from .running_density import Density, RunningDensity, blend
from .spin_law import annealing_exponent
from .token_terms import NOTHING, SHARED, LogWeight, Term, combine, log_weight

LEAST_STRENGTH = 0.01  # tells the controls of a reward whose size does not show
FEWEST_STEPS = 16  # Λ is right to second order in the step
RATIO_COST = 75.0
"""Nominal nanoseconds. Measured: a step takes that with two states and a score that costs nothing,
and DistilBERT takes 35 for each of its outputs."""


class TokenProposal(Proposal):
    """Steers an `ExternalScore`, or a product of them, to a lattice model or a `Tilt`.

    The controls see the first model's ℓ as the score. What a product adds counts as reward.
    """

    def __init__(self, target: Any, score: Any, options: Options) -> None:
        first = factors_of(score)[0].model
        self.sites, self.states = first.sites, first.states
        self.model = None if isinstance(target, Tilt) else _checked(target, score, options)
        self.trained_on = first.trained_on
        spins = self.model or self.trained_on
        self.alphabet = spins.values if spins else np.arange(self.states, dtype=np.int32)
        self.reward = bind(target, self.sites, self.alphabet, options.exact)
        if self.model is None:
            gamma = target.gamma
        else:
            gamma = annealing_exponent(target, self.trained_on) if self.trained_on else 1
        factors = factors_of(score, float(gamma))
        self.exponents = [factor.exponent for factor in factors]
        self.gamma = sum(self.exponents)
        self.densities = [
            RunningDensity(factor.model, f"score{i}", last=factor is factors[-1])
            for i, factor in enumerate(factors)
        ]
        self.step_cost = RATIO_COST * self.sites * self.states * len(factors)
        self.models, self.known = _lattice_models(self.model, factors)
        if not _weighs_exactly(options):
            self.known = [None] * len(factors)
        self.normalised = all(self.known)
        neighbours = self.sites * (self.states - 1)
        self.regime = Regime(self.gamma, self._strength(), neighbours, spins is not None)
        if not self.normalised and (options.steps or FEWEST_STEPS) < FEWEST_STEPS:
            self.caveat = (
                f"with no known energy, {options.steps} steps bias the weights: "
                f"raise steps to {FEWEST_STEPS} or more"
            )
        self.attrs = {
            "gamma": gamma,
            "score": repr(score),
            "accuracy": EXACT if self.normalised else SCORE_LIMITED,
        }

    @naming_step(0)
    def _strength(self) -> float:
        """The reward's size: β_r for a field, and else as it shows where all sites agree."""
        state = {"tokens": np.arange(2, dtype=np.int32).repeat(self.sites).reshape(2, -1)}
        reward = self._reward(state, self._log_weights(state))
        size = round(token_terms.largest_change(state, reward), 5) / 2
        black_box = self.reward.fn is not None or len(self.densities) > 1
        return max(size, LEAST_STRENGTH * black_box)

    def draw(self, context: RunContext) -> State:
        keys = streams.derive(context.keys(0, START)[:, None], np.arange(self.sites))
        tokens = (streams.uniforms(keys) * self.states).astype(np.int32)
        return {"tokens": tokens, "previous": tokens}

    def evaluate(self, state: State, level: Level, drift: bool, context: RunContext) -> None:
        for density in self.densities:
            density.add_first_half(state, level.sigma)
        token_terms.forget_tables(state)
        weights = self._log_weights(state)
        reward = self._reward(state, weights)
        found = self._evaluate_each(state, weights, level.sigma, drift, context)
        log_p = combine(self.exponents, [each.log_p for each in found])
        rate = combine(self.exponents, [each.rate for each in found])
        soft = soften(reward.value, context.particles)
        state["log_q"] = log_p.value + level.ramp * (soft if level.sigma else reward.value)
        state["source"] = rate.value + level.ramp_rate * soft

        # The reward of an edge is all of log ρ that the first score does not account for.
        score, reward = found[0].log_p, reward._replace(value=soft)
        surplus = combine([1, -self.gamma, level.ramp], [log_p, score, reward])
        growth = combine([1, level.ramp_rate], [rate, reward]) if drift else NOTHING
        token_terms.set_edges(state, [score, surplus, self._energy(weights), growth])

    def _evaluate_each(
        self,
        state: State,
        weights: dict[str, LogWeight],
        sigma: float,
        drift: bool,
        context: RunContext,
    ) -> list[Density]:
        """Each model's. Sets `gap` to log(known) − Λ, which a perfect score ends constant."""
        found, state["gap"] = [], np.zeros(context.size)
        for density, name, exponent in zip(self.densities, self.known, self.exponents, strict=True):
            own = density.evaluate(state, sigma, drift, context.workers)
            if name:
                state["gap"] += exponent * (weights[name].whole.value - own.log_p.value)
                own = blend(own, weights[name].whole, sigma)
            found.append(own)
        return found

    def _log_weights(self, state: State) -> dict[str, LogWeight]:
        return {name: log_weight(model, state, name) for name, model in self.models.items()}

    def _energy(self, weights: dict[str, LogWeight]) -> Term:
        if self.model:
            return weights["target"].bonds
        return combine([self.gamma], [weights["trained0"].bonds]) if self.trained_on else NOTHING

    def _reward(self, state: State, weights: dict[str, LogWeight]) -> Term:
        if self.model and self.trained_on:  # what p^γ leaves over of the target
            return combine([1, -self.gamma], [weights["target"].whole, weights["trained0"].whole])
        x = state["tokens"]
        if self.reward.fn is None:
            return Term(np.zeros(len(x)), {})
        values, changes = self.alphabet[x], {}
        if (table := self.reward.changes(values)) is not None:
            rows = np.arange(len(x)) % len(table)
            changes = token_terms.keep(state, "reward", Table.of(table, rows))
        rewards = self.reward.fn.once_each(values)
        if not self.reward.known:
            state["rewards"] = rewards
        return Term(rewards, changes)

    def propose(self, state: State, rates: Rates, step: int, context: RunContext) -> Floats:
        state["previous"] = np.empty_like(state["tokens"])
        found = self._jump(state, rates, context.keys(step), context)
        state["previous"], state["tokens"] = state["tokens"], found.goal
        return np.log(found.probability).sum(axis=1, dtype=float)

    def weigh(self, state: State, rates: Rates, context: RunContext) -> Floats:
        found, x = self._jump(state, rates, np.empty(0, np.uint64), context), state["tokens"]
        by_site = found.divergence.swapaxes(0, 1).reshape(len(rates.bases), -1)[:, : x.size]
        state["divergence"] = by_site.reshape(-1, *x.shape).sum(axis=2, dtype=float).T
        return np.log(found.probability).sum(axis=1, dtype=float)

    def _jump(self, state: State, rates: Rates, keys: NDArray[Any], context: RunContext) -> Jumps:
        """Draw each site's jump; or with no `keys`, find the probability of the jump back."""
        near, x = token_terms.neighbourhood(state), state["tokens"]
        states, blocks = self.states, count_blocks(x.size)
        step = Step(
            rates.theta.repeat(context.particles, axis=0).astype(np.float32),
            (state["source"] - rates.centre.repeat(context.particles)).astype(np.float32),
            # A site mixes as fast as a spin does, however many tokens it may go to.
            *np.array([self.gamma, 1 / states, 2 / states * rates.mixing, rates.dt], np.float32),
        )
        divergence = np.zeros((blocks, len(rates.bases), LANES), np.float32)
        found = Jumps(state["previous"], np.empty(x.shape, np.float32), divergence)
        loop = jump_kernel(rates.bases)
        with compiling(rates.bases):
            context.workers.launch(loop, blocks, LANES * states, near, step, keys, found)
        return found

    def balance(self, state: State, rates: Rates, context: RunContext) -> Floats:
        self.weigh(state, rates, context)
        return state["source"].copy()

    def diagnostics(self, state: State, weight: Floats) -> dict[str, Floats]:
        if not self.normalised:
            return {}
        gap = state["gap"].reshape(weight.shape)
        gap = gap - (weight * gap).sum(axis=1, keepdims=True)
        return {"correction": (weight * gap**2).sum(axis=1)}

    def findings(self, history: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
        if not self.normalised:
            return {}
        return {"correction_spread": float(np.sqrt(history["correction"][:, -1].mean()))}

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        state |= selected({k: a for k, a in state.items() if not k.startswith(SHARED)}, ancestors)
        return state

    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        return self.alphabet[state["tokens"]]

    def describe(self, values: NDArray[Any]) -> Contents:
        if self.model is not None:
            return datasets.describe_spins(values, self.model)
        if self.trained_on is None:
            return with_reward(from_tokens(values, self.states), values, self.reward.fn)
        return with_reward(from_tilted(values, self.trained_on), values, self.reward.fn)


def _lattice_models(
    target: Model | None, factors: list[Factor]
) -> tuple[dict[str, Model], list[str | None]]:
    """The energies that are known, by name, and the name of that which each score's Λ ends on."""
    trained = {f"trained{i}": factor.model.trained_on for i, factor in enumerate(factors)}
    models = {name: model for name, model in {"target": target, **trained}.items() if model}
    return models, [name if name in models else "target" if target else None for name in trained]


def _weighs_exactly(options: Options) -> bool:
    return options.exact and options.steering.weighted


def _checked(target: Any, score: Any, options: Options) -> Model:
    if score.factors[0].model is not score:
        raise TypeError(f"a product of models takes a Tilt as its target, got {target!r}")
    score.require_fit("a target that is no Tilt", target)
    if score.trained_on is None and not _weighs_exactly(options):
        raise ValueError("without exact weights, a score needs trained_on to reach a lattice model")
    if score.trained_on is not None and type(score.trained_on) is not type(target):
        raise ValueError(f"target must be of the same kind as {score.trained_on!r}, got {target!r}")
    return target
