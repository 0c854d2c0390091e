"""The temperature path q ∝ e^(−βH), for any model with a Hamiltonian."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice import datasets, observables
from lattice.models import Model
from lattice.runtime.blocks import pack, unpack

from ...kernels.measures import measure
from ...kernels.noise import random_spins
from ...smc.outcome import pooled_replicas, replica_error
from ...smc.path import START, SWEEP, Floats, Move, Path, State, Swarm
from ...smc.resampling import effective_fraction, normalise
from .moves import Moves

MOMENTS = ("e", "e2", "m", "abs_m", "m2", "m4")


class Start(NamedTuple):
    """Equally weighted `spins` [particle, site] of the model at `beta`."""

    beta: float
    spins: NDArray[Any]


@dataclass
class TemperaturePath(Path):
    """Changes β a little, weighs the particles by their energy, and sweeps them; over and over.

    The sweeps are shared out evenly between the steps.
    """

    moves: Moves
    betas: Floats
    """Where the path starts, and then the β of each sweep."""
    steps: int
    initial: NDArray[Any] | None = None
    """Particles [particle, site] at the first β, to use in turn. None are needed at β = 0."""
    probing: bool = False
    """Whether to note what a pilot needs to know."""

    def __post_init__(self) -> None:
        self.model: Model = self.moves.model
        self.sites = self.model.graph.n_sites
        self.packed, self.cost = ("spins",), self.moves.cost * (len(self.betas) - 1)
        self.stops = np.arange(self.steps + 1) * (len(self.betas) - 1) // self.steps

    def start(self, swarm: Swarm) -> Move:
        if self.initial is None:
            keys = swarm.keys(0, START)
            spins = random_spins(keys, self.sites, swarm.workers, self.model.values)
            log_z = self.sites * np.log(self.model.states)
        else:
            first = swarm.chains.start * swarm.particles
            turns = np.arange(first, first + swarm.size)
            spins = swarm.workers.put(pack(self.initial.take(turns, axis=0, mode="wrap")))
            log_z = 0.0
        return Move(self.adopt(spins, swarm), np.full(swarm.size, log_z))

    def adopt(self, spins: NDArray[Any], swarm: Swarm) -> State:
        """The state before the first step, from `spins` [block, site, lane] at the first β."""
        state = {"spins": spins}
        self._measure(state, swarm)
        return state

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        first, last = self.stops[step : step + 2]
        betas = self.betas[first : last + 1]
        gain = self.moves.sweep(state, betas, swarm.keys(int(first), SWEEP), swarm.workers)
        gain = gain - (betas[-1] - betas[0]) * state["energies"]
        self._measure(state, swarm)
        return self._move(state, gain, {}, swarm)

    def _measure(self, state: State, swarm: Swarm) -> None:
        totals = measure(self.model, state["spins"], swarm.workers)
        state["energies"], state["magnetizations"] = (total[: swarm.size] for total in totals)

    def _move(self, state: State, gain: Floats, notes: State, swarm: Swarm) -> Move:
        if self.probing:  # the variance of the gain, and its covariance with the one before
            excess = excess_of(gain.reshape(swarm.shape))
            before = state.get("excess", 0 * gain).reshape(swarm.shape)
            notes["variance"] = (excess**2).mean(axis=1)
            notes["lag_covariance"] = (excess * before).mean(axis=1)
            state["excess"] = excess.ravel()
        observed = observables.powers(state["energies"], state["magnetizations"], self.sites)
        return Move(state, gain, notes, observed)

    def values(self, state: State, swarm: Swarm) -> NDArray[Any]:
        return unpack(state["spins"], swarm.size)

    def describe(self, values: NDArray[Any]) -> xr.Dataset:
        return datasets.from_spins(values, self.model)

    def report(self, history: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        beta = self.betas[self.stops[1:]]
        moments = {name: pooled_replicas(history[name], history["log_z"]) for name in MOMENTS}
        found = observables.from_moments(moments, beta, self.sites)
        found["energy"] = self.sites * moments["e"]
        variables = {"path_beta": ("step", beta), "path_sweeps": ("step", self.stops[1:])}
        for name, replicas in found.items():
            variables[f"path_{name}"] = ("step", replicas[0])
            variables[f"path_{name}_error"] = ("step", replica_error(replicas))
        attrs = {"path": "temperature", "moves": self.moves.name, "sweeps": len(self.betas) - 1}
        # Steered or not, a run has the same variables, so that the two can be set side by side.
        theta = (("chain", "step", "basis"), np.zeros((*history["log_z"].shape, 1)))
        return xr.Dataset({**variables, "theta": theta}, {"basis": ["energy"]}, attrs)


def excess_of(gain: Floats) -> Floats:
    """How far each gain lies above its chain's mean, scaled to the variance that resampling feels.

    Normal gains are left as they are. A particle that is frozen high in energy may lose any amount,
    but costs no more than its own weight.
    """
    excess = gain - gain.mean(axis=1, keepdims=True)
    felt = -np.log(effective_fraction(np.exp(normalise(excess)[0])))
    return excess * np.sqrt(np.minimum(felt / (excess.var(axis=1) + 1e-30), 1))[:, None]
