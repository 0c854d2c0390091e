"""Ising spins under the patch score, on the compiled kernels."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import lattice
from lattice import datasets
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, aligned, on_host, pack, take, unpack

from ...controls.rule import Regime
from ...kernels.couplings import couple, couplings_on
from ...kernels.flips import FlipKernels, Neighbourhood, Step, flip_kernels
from ...kernels.gibbs import Law, sweep
from ...kernels.noise import random_spins
from ...scores import patch
from ...scores.families import layout
from ...smc.path import GIBBS, START, Floats, State, Swarm
from ...targets.rewards import Inpainting, soften
from ...targets.tilt import SPINS, Tilt
from .walker import Level, Rates, Walker

STEP_COST = 10.0  # nominal nanoseconds a site
LEAST_PULL = 0.99  # a target with this share of the data's βh has the same field


class SpinWalker(Walker):
    """Steers a patch score to an Ising model, or to a tilt of its own law.

    An Ising target is the tilt whose reward is all that p^γ leaves over, so the path ends on it
    exactly, whatever its couplings and fields, and whatever γ. A γ above 1 leads to states that
    the data never showed, where the score is guesswork: `cautious` leaves that part to the reward.
    So it does with the field of the data, if the target's may be weaker: the score would lead
    every particle to one sign of the magnetisation, and no weight can make up for the other.
    """

    states = 2
    packed = Neighbourhood._fields

    def __init__(self, target: Any, score: patch.PatchScore, cautious: bool = False) -> None:
        self.target = target
        self.tilt = target if isinstance(target, Tilt) else Tilt()
        self.score = score if target is self.tilt else _checked(target, score)
        self.graph, self.sites = self.score.graph, self.score.graph.n_sites
        self.normalised = score.trained_on is not None

        trained = _pulls(self.score.trained_on or lattice.Ising(self.graph, beta=0))
        if target is self.tilt:
            self.gamma = float(target.gamma)
            wanted = (self.gamma * trained[0], self.gamma * trained[1])
        else:
            wanted = _pulls(target)
            self.gamma = annealing_exponent(target, self.score.trained_on)
        table = self.tilt.as_table(self.sites, SPINS)  # a sum over sites is a field
        self.opaque = self.tilt.reward is not None and table is None
        self.probed = table is not None and not isinstance(self.tilt.reward, Inpainting)
        down, up = np.zeros((2, self.sites)) if table is None else table.astype(float).T
        self.field, self.constant = (up - down) / 2, (up + down).sum() / 2
        self.trained_on = self.score.trained_on
        if cautious and self.normalised:
            self.gamma = min(max(self.gamma, 0.0), 1.0)
            pull = 0 if self.opaque else np.mean(wanted[1] + self.field)
            if pull * trained[1] < LEAST_PULL * trained[1] ** 2:
                self.score, trained = self.score.without_field(), (trained[0], 0.0)
        left = [want - self.gamma * have for want, have in zip(wanted, trained, strict=True)]
        left[1] = left[1] + self.field
        self.couplings = couplings_on(self.graph, wanted[0], *left)

        strength = abs(self.couplings.reward_field).max() + abs(self.couplings.reward_bond).max()
        strength += self.opaque
        self.regime = Regime(self.gamma, float(strength), self.sites, bool(np.any(wanted[0])))
        self.cost = 0.0 if self.opaque else STEP_COST * self.sites  # the host asks such a reward
        self.attrs = {"gamma": self.gamma, "score": repr(score)}

    def draw(self, swarm: Swarm) -> State:
        spins = random_spins(swarm.keys(0, START), self.sites, swarm.workers)
        zeros = swarm.workers.zeros
        state = {name: zeros(spins.shape, np.float32) for name in ("score", "reward", "energy")}
        return {"spins": spins, "flipped": zeros(spins.shape, np.int8), **state}

    def evaluate(self, state: State, level: Level, drift: bool, swarm: Swarm) -> None:
        spins, workers = state["spins"], swarm.workers
        theta, rate = self.score.coefficients(level.sigma)
        totals = patch.evaluate(self.graph, (theta, rate), spins, state["score"], workers)
        if drift:
            if "score_rate" not in state:
                state["score_rate"] = workers.zeros(spins.shape, np.float32)
            patch.evaluate(self.graph, (rate, 0 * rate), spins, state["score_rate"], workers)
        log_p, log_p_rate = totals[:, : swarm.size]
        strict = self._reward(state, swarm)
        if self.probed and not level.sigma:  # whatever the probes missed
            x = self.values(state, swarm)
            strict += self.tilt.rewards(x) - x @ self.field - self.constant
        reward = soften(strict, swarm.particles) if self.opaque or self.probed else strict
        state["log_q"] = self.gamma * log_p + level.ramp * (reward if level.sigma else strict)
        state["source"] = self.gamma * log_p_rate + level.ramp_rate * reward
        state["reward_rate"] = level.ramp_rate * reward

    def _reward(self, state: State, swarm: Swarm) -> Floats:
        """Fill in each flip's changes of reward and energy, and return the reward."""
        reward = self._launch(couple, state, swarm, self.couplings) + self.constant
        if self.opaque:
            x = self.values(state, swarm)
            reward += self.tilt.rewards(x)
            changes = on_host(state["reward"])
            changes += pack(self.tilt.flips(x), np.float32)
            state["reward"] = swarm.workers.put(changes)
        return reward

    def propose(self, state: State, rates: Rates, step: int, swarm: Swarm) -> Floats:
        keys = streams.pack_keys(swarm.keys(step))
        loop = _loops(rates, swarm).propose
        return self._launch(loop, state, swarm, self._step(state, rates, swarm), keys)

    def weigh(self, state: State, rates: Rates, swarm: Swarm) -> Floats:
        return self._diverge(_loops(rates, swarm).weigh, state, rates, swarm)

    def balance(self, state: State, rates: Rates, swarm: Swarm) -> Floats:
        source = self._diverge(_loops(rates, swarm).balance, state, rates, swarm)
        return source + state["reward_rate"]

    def sweep(self, state: State, level: Level, step: int, swarm: Swarm) -> bool:
        if self.opaque or (self.probed and not level.sigma):
            return False  # a reward that is not compiled in cannot be asked after every site
        laid, spins = layout(self.graph.shape), state["spins"]
        log_odds = laid.log_odds(self.gamma * self.score.coefficients(level.sigma)[0])
        odd = bool(log_odds[:, ::2].any())
        law = Law(laid.network, laid.holders, log_odds, odd, np.float32(level.ramp))
        keys = streams.pack_keys(swarm.keys(step, GIBBS))
        swarm.workers.launch(
            sweep, len(spins), self.sites * LANES, spins, law, self.couplings, keys
        )
        return True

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
        if self.trained_on:
            dataset["energy"] = (datasets.SAMPLE_DIMS, self.trained_on.energy(values))
        if self.tilt.reward is not None:
            rewards = self.tilt.rewards(values.reshape(-1, self.sites))
            dataset["reward"] = (datasets.SAMPLE_DIMS, rewards.reshape(values.shape[:2]))
        return dataset


def annealing_exponent(target: Any, trained_on: Any) -> float:
    """The γ for which p^γ has the target's mean coupling, or 1 if the score knows no coupling."""
    trained = trained_on.beta * np.mean(trained_on.coupling)
    return max(0.0, round(target.beta * np.mean(target.coupling) / trained, 14)) if trained else 1.0


def _loops(rates: Rates, swarm: Swarm) -> FlipKernels:
    return swarm.workers.version(flip_kernels)(rates.bases)


def _pulls(model: lattice.Ising) -> tuple[Any, Any]:
    """βJ and βh."""
    return model.beta * model.coupling, model.beta * model.field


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
