"""The sweeps that carry particles along the temperature path."""

from abc import ABC, abstractmethod

import numpy as np

from lattice.mcmc import clusters
from lattice.models import Model
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, pack, unpack

from ..kernels import trials
from ..kernels.sweeps import Sweeps, sweep_kernel
from ..smc.path import Floats, State, Swarm


class Moves(ABC):
    """Sweeps of one model."""

    name: str
    cost: float
    """Of one sweep of one particle, in nominal nanoseconds. Plans never read a clock."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def sweep(self, state: State, betas: Floats, step: int, swarm: Swarm) -> Floats:
        """Sweep once at each of `betas`, in place.

        Returns the log-weight that each particle gains beyond what it would have at rest.
        """


class LocalMoves(Moves):
    """Metropolis trials, one site after another."""

    name = "local"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.trial, self.terms = trials.prepare(model)
        self.cost = 0.5 * model.graph.n_sites + 0.3 * model.graph.n_edges

    def sweep(self, state: State, betas: Floats, step: int, swarm: Swarm) -> Floats:
        spins, keys = state["spins"], streams.pack_keys(swarm.keys(step))
        sweeps = Sweeps(trials.heats(self.model, betas), betas[-1] - betas, keys)
        gain = np.empty((len(spins), LANES))
        loop, work = sweep_kernel(self.trial), spins[0].size * len(betas)
        swarm.workers.launch(loop, len(spins), work, spins, self.terms, sweeps, gain)
        return gain.ravel()[: swarm.size]


class ClusterMoves(Moves):
    """Swendsen–Wang sweeps."""

    name = "cluster"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.cost = 3.0 * model.graph.n_sites + 2.5 * model.graph.n_edges + 100

    def sweep(self, state: State, betas: Floats, step: int, swarm: Swarm) -> Floats:
        spins = np.ascontiguousarray(unpack(state["spins"], swarm.size))
        keys, gain = swarm.keys(step), np.zeros(swarm.size)
        for turn, beta in enumerate(betas):
            if turn:
                gain -= (beta - betas[turn - 1]) * (self.model.energy(spins) - state["energy"])
            clusters.sweep(self.model.at(beta), spins, streams.derive(keys, turn), swarm.workers)
        state["spins"] = pack(spins)
        return gain
