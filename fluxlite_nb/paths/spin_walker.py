"""Ising spins under the patch score, on the compiled kernels."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import lattice
from lattice import datasets
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, aligned, pack, take, unpack

from ..controls.rule import Regime
from ..kernels.couplings import Couplings, couple
from ..kernels.flips import Neighbourhood, Step, flip_kernels
from ..kernels.noise import random_spins
from ..rewards import soften
from ..scores import patch
from ..smc.path import START, Floats, State, Swarm
from ..targets import Tilt
from .walker import Level, Rates, Walker


class SpinWalker(Walker):
    """Steers a patch score to an Ising model, or to a tilt of its own law.

    An Ising target is the tilt whose reward is all that p^γ leaves over, so the path ends on it
    exactly, whatever its couplings and fields.
    """

    states = 2

    def __init__(self, target: Any, score: patch.PatchScore) -> None:
        self.target = target
        if isinstance(target, Tilt):
            self.score, self.gamma = score, float(target.gamma)
            self.normalised = score.trained_on is not None
            strength = float(target.reward is not None)
        else:
            self.score = _checked(target, score)
            self.gamma, strength = annealing_exponent(target, self.score.trained_on), 0.0
        self.graph, self.sites = self.score.graph, self.score.graph.n_sites
        self.couplings = self._couplings()
        strength += abs(self.couplings.reward_field).max() + abs(self.couplings.reward_bond).max()
        has_energy = bool(self.couplings.energy_bond.any())
        self.regime = Regime(self.gamma, float(strength), self.sites, has_energy)
        self.attrs = {"gamma": self.gamma, "score": repr(score)}

    def _couplings(self) -> Couplings:
        known = self.score.trained_on or lattice.Ising(self.graph, beta=0)
        trained = self.gamma * known.beta * np.array([known.coupling, known.field])
        bond, field = trained
        if not isinstance(self.target, Tilt):
            bond, field = (
                self.target.beta * self.target.coupling,
                self.target.beta * self.target.field,
            )
        adjacency = self.graph.adjacency
        bonds = np.broadcast_to(bond, self.graph.n_edges)[adjacency.edge].reshape(-1, 4)
        terms = (bonds, bonds - trained[0], np.broadcast_to(field - trained[1], self.sites))
        exact = (term.round(12).astype(np.float32) for term in terms)  # so that 0 is no reward
        return Couplings(adjacency.neighbours.reshape(-1, 4), *exact)

    def draw(self, swarm: Swarm) -> State:
        spins = random_spins(swarm.keys(0, START), self.sites, swarm.workers)
        state = {name: aligned(spins.shape, np.float32) for name in ("score", "reward", "energy")}
        return {"spins": spins, "flipped": np.zeros_like(spins), **state}

    def evaluate(self, state: State, level: Level, drift: bool, swarm: Swarm) -> None:
        spins, workers = state["spins"], swarm.workers
        theta, rate = self.score.coefficients(level.sigma)
        totals = patch.evaluate(self.graph, (theta, rate), spins, state["score"], workers)
        if drift:
            if "score_rate" not in state:
                state["score_rate"] = aligned(spins.shape, np.float32)
            patch.evaluate(self.graph, (rate, 0 * rate), spins, state["score_rate"], workers)
        log_p, log_p_rate = totals[:, : swarm.size]
        strict = self._reward(state, swarm)
        reward = soften(strict, swarm.particles)
        state["log_q"] = self.gamma * log_p + level.ramp * (reward if level.sigma else strict)
        state["source"] = self.gamma * log_p_rate + level.ramp_rate * reward
        state["reward_rate"] = level.ramp_rate * reward

    def _reward(self, state: State, swarm: Swarm) -> Floats:
        """Fill in each flip's changes of reward and energy, and return the reward."""
        reward = self._launch(couple, state, swarm, self.couplings)
        if isinstance(self.target, Tilt) and self.target.reward is not None:
            x = self.values(state, swarm)
            reward += self.target.rewards(x)
            state["reward"] = pack(self.target.flips(x), np.float32)
        return reward

    def propose(self, state: State, rates: Rates, step: int, swarm: Swarm) -> Floats:
        keys = streams.pack_keys(swarm.keys(step))
        loop = flip_kernels(rates.bases).propose
        return self._launch(loop, state, swarm, self._step(state, rates, swarm), keys)

    def weigh(self, state: State, rates: Rates, swarm: Swarm) -> Floats:
        return self._diverge(flip_kernels(rates.bases).weigh, state, rates, swarm)

    def balance(self, state: State, rates: Rates, swarm: Swarm) -> Floats:
        source = self._diverge(flip_kernels(rates.bases).balance, state, rates, swarm)
        return source + state["reward_rate"]

    def _diverge(self, loop: Any, state: State, rates: Rates, swarm: Swarm) -> Floats:
        sums = aligned((len(state["spins"]), len(rates.bases), LANES), np.float32)
        totals = self._launch(loop, state, swarm, self._step(state, rates, swarm), sums)
        state["divergence"] = unpack(sums, swarm.size).astype(float)
        return totals

    def _step(self, state: State, rates: Rates, swarm: Swarm) -> Step:
        theta = pack(rates.theta.repeat(swarm.particles, axis=0), np.float32)
        source = pack(state["source"] - rates.centre.repeat(swarm.particles), np.float32)
        level = rates.level
        numbers = (self.gamma, level.ramp, level.ramp_rate, rates.mixing, rates.dt)
        return Step(theta, source, *map(np.float32, numbers))

    def _launch(self, loop: Any, state: State, swarm: Swarm, *args: Any) -> Floats:
        """Run a loop over the neighbourhood whose last argument takes one total a particle."""
        near = Neighbourhood._make(
            state.get(name, state["score"]) for name in Neighbourhood._fields
        )
        totals = np.empty((len(near.spins), LANES))
        swarm.workers.launch(loop, len(totals), self.sites * LANES, near, *args, totals)
        return totals.ravel()[: swarm.size]

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        for name, array in state.items():
            if name not in Neighbourhood._fields:
                state[name] = array[ancestors]
            elif name != "flipped":
                take(array, ancestors)
        return state

    def values(self, state: State, swarm: Swarm) -> NDArray[np.int8]:
        return unpack(state["spins"], swarm.size)

    def describe(self, values: NDArray[Any]) -> xr.Dataset:
        if not isinstance(self.target, Tilt):
            return datasets.from_spins(values, self.target)
        dataset = datasets.from_spins(values, self.graph)
        if self.score.trained_on:
            dataset["energy"] = (datasets.SAMPLE_DIMS, self.score.trained_on.energy(values))
        if self.target.reward is not None:
            rewards = self.target.rewards(values.reshape(-1, self.sites))
            dataset["reward"] = (datasets.SAMPLE_DIMS, rewards.reshape(values.shape[:2]))
        return dataset


def annealing_exponent(target: Any, trained_on: Any) -> float:
    """The γ for which p^γ has the target's mean coupling, or 1 if the score knows no coupling."""
    trained = trained_on.beta * np.mean(trained_on.coupling)
    return max(0.0, round(target.beta * np.mean(target.coupling) / trained, 14)) if trained else 1.0


def _checked(target: Any, score: patch.PatchScore) -> patch.PatchScore:
    """`score` on the target's lattice."""
    if not isinstance(target, lattice.Ising):
        raise ValueError(f"the built-in score steers to an Ising model or a Tilt, got {target!r}")
    if score.trained_on is None:
        raise ValueError(
            "this score does not know the model behind its data, so it takes only a Tilt; "
            "fit it with trained_on= to steer it to an Ising model"
        )
    return score.on(target.graph)
