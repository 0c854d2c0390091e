"""The temperature path q ∝ e^(−βH), for any model with a Hamiltonian."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice import datasets, observables
from lattice.runtime.blocks import pack, take, unpack

from ..kernels.measures import measure
from ..kernels.noise import random_spins
from ..smc.outcome import pooled_replicas, replica_error
from ..smc.path import START, Floats, Move, Path, State, Swarm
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

    def __post_init__(self) -> None:
        self.model = self.moves.model
        self.sites = self.model.graph.n_sites
        self.stops = np.arange(self.steps + 1) * (len(self.betas) - 1) // self.steps

    def start(self, swarm: Swarm) -> Move:
        if self.initial is None:
            keys = swarm.keys(0, START)
            spins = random_spins(keys, self.sites, swarm.workers, self.model.values)
            log_z = self.sites * np.log(self.model.states)
        else:
            first = swarm.chains.start * swarm.particles
            turns = np.arange(first, first + swarm.size)
            spins, log_z = pack(self.initial.take(turns, axis=0, mode="wrap")), 0.0
        return Move(self.adopt(spins, swarm), np.full(swarm.size, log_z))

    def adopt(self, spins: NDArray[Any], swarm: Swarm) -> State:
        """The state before the first step, from `spins` [block, site, lane] at the first β."""
        energy = measure(self.model, spins, swarm.workers).energy
        return {"spins": spins, "energy": energy[: swarm.size]}

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        betas = self.betas[self.stops[step] : self.stops[step + 1] + 1]
        gain = self.moves.sweep(state, betas[1:], step, swarm)
        gain -= (betas[-1] - betas[0]) * state["energy"]
        totals = measure(self.model, state["spins"], swarm.workers)
        energy, magnetization = (total[: swarm.size] for total in totals)
        state["energy"] = energy
        return Move(state, gain, observed=observables.powers(energy, magnetization, self.sites))

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        take(state["spins"], ancestors)
        return {name: a if name == "spins" else a[ancestors] for name, a in state.items()}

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
        return xr.Dataset(variables, attrs=attrs)
