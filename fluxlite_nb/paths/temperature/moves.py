"""The sweeps that carry particles along the temperature path."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lattice
from lattice.mcmc import clusters
from lattice.models import Model
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, pack, unpack
from lattice.runtime.threads import Workers, twinned

from ...kernels import scales, trials, wolff
from ...kernels.sweeps import Mode, Sweeps, sweep_kernel
from ...smc.path import Floats, State

Keys = NDArray[np.uint64]


class Fluxes(NamedTuple):
    theta: Floats
    """[particle, flux]"""
    learning: bool


class Moves(ABC):
    """Sweeps of one model."""

    name: str
    cost: float
    """Of one sweep of one particle, in nominal nanoseconds. Plans never read a clock."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def sweep(self, state: State, betas: Floats, keys: Keys, workers: Workers) -> Floats:
        """Sweep once on the way from each of `betas` to the next, in place.

        Returns the log-weight that each particle gains beyond what it would have at rest.
        """


class ClusterMoves(Moves):
    """Swendsen–Wang sweeps."""

    name = "cluster"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.cost = 3.0 * model.graph.n_sites + 3.0 * model.graph.n_edges + 200

    @twinned
    def sweep(self, state: State, betas: Floats, keys: Keys, workers: Workers) -> Floats:
        spins = np.ascontiguousarray(unpack(state["spins"], len(keys)))
        gain = np.zeros(len(keys))
        for turn, beta in enumerate(betas[1:]):
            if turn:
                gain -= (beta - betas[turn]) * (self.model.energy(spins) - state["energies"])
            clusters.sweep(self.model.at(beta), spins, streams.derive(keys, turn), workers)
        state["spins"] = pack(spins)
        return gain


class LocalMoves(Moves):
    """Metropolis trials, one site after another, with what `control="auto"` may add to them."""

    name = "local"

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.trial, self.terms, self.cost = trials.prepare(model)
        ising, coupling = isinstance(model, lattice.Ising), model.coupling
        self.has_blocks = ising and not ((coupling < 0).any() and (coupling > 0).any())
        self.can_flip_clusters = ising and not (coupling < 0).any() and not model.field.any()
        self.steering_cost = (0.28 if self.has_blocks else 0.15) * model.graph.n_sites
        self.wolff_cost = 0.5 * (model.graph.n_sites + 1.5 * model.graph.n_edges)

    @cached_property
    def tree(self) -> scales.Tree:
        return scales.grow_tree(self.model.graph, self.terms.order)

    @cached_property
    def fluxes(self) -> list[str]:
        """A name for each coefficient θ."""
        levels = range(len(self.tree.first) - 1 if self.has_blocks else 0)
        sizes = [scales.CELL * 4**level for level in levels]
        return ["energy", *(f"m{power} of {size}" for size in sizes for power in (2, 4))]

    @cached_property
    def most_theta(self) -> Floats:
        """With no more than this, every δ stays between −1 and 1."""
        ends = self.model.graph.edges
        strength = np.broadcast_to(np.abs(self.model.coupling), len(ends)).repeat(2)
        pull = np.bincount(ends.ravel(), strength).max(initial=0) + np.abs(self.model.field).max()
        energy = scales.MOST_PUSH / (2 * pull) if pull else 0.0
        return np.array([energy, *np.ones(len(self.fluxes) - 1)])  # pushes bound themselves

    def sweep(self, state: State, betas: Floats, keys: Keys, workers: Workers) -> Floats:
        return self.steer(state["spins"], betas, keys, None, workers)[0]

    def steer(
        self, spins: Any, betas: Floats, keys: Keys, steering: Fluxes | None, workers: Workers
    ) -> tuple[Floats, Floats]:
        """`sweep` under fluxes. Also gives ∂ log F/∂θ [particle, flux], or 0 if not learning."""
        theta, learning = steering or (np.zeros((len(keys), 1)), False)
        mode = Mode(bool(steering), bool(steering) and self.has_blocks, learning)
        halves = np.interp(np.arange(1, 2 * len(betas) - 1) / 2, np.arange(len(betas)), betas)
        sweeps = Sweeps(
            heats=trials.heats(self.model, halves, mode.steered),
            ahead=betas[-1] - halves,
            keys=streams.pack_keys(keys),
            theta=pack(theta, np.float32),
            gain=np.empty((len(spins), LANES)),
            gradient=np.zeros((len(spins), theta.shape[1], LANES), np.float32),
        )
        tables = self.terms, self.tree if mode.blocks else scales.NO_TREE
        work = spins.shape[1] * LANES * (len(betas) - 1) // 8  # trials are light work
        loop = workers.version(sweep_kernel)(self.trial, mode)
        workers.launch(loop, len(spins), work, spins, *tables, sweeps)
        return unpack(sweeps.gain, len(keys)), unpack(sweeps.gradient, len(keys))

    def flip_clusters(
        self, spins: Any, beta: float, seeds: Any, keys: Keys, workers: Workers
    ) -> None:
        """Wolff's move, from each particle's number of random `seeds`, in place."""
        graph = self.model.graph
        strength = beta * self.model.agreement.reshape(-1)
        threshold = clusters.bond_threshold(strength).astype(np.uint32)
        tables = graph.edges, graph.adjacency, self.terms.degree, threshold
        how = wolff.Wolff(*tables, pack(seeds, np.int32), streams.pack_keys(keys))
        workers.launch(wolff.flip_clusters, len(spins), spins.shape[1] * LANES // 4, spins, how)
