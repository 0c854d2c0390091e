"""The temperature path of a model whose regions are weighed apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.datasets import Contents
from lattice.regions.pooling import Regions
from lattice.regions.weighing import Pooled
from lattice.resampling import Floats, normalise

from ...smc.path import Path, RunContext, State, Transition
from .annealing import curves, observed

UNDERFLOW = 1000.0  # a log-weight so far below its chain's is a weight of 0, but can be undone


@dataclass
class PooledPath(Path):
    """Presents the legs' particles to the driver in the order of β, though some legs ran backwards.

    Its state is the step that it has reached.
    """

    regions: Regions
    pooled: Pooled
    samples: Callable[[NDArray[Any]], Contents]
    """Serves as `describe`."""
    log_offset: float = 0.0

    resamples = False

    def __post_init__(self) -> None:
        self.model, self.steps = self.regions.model, len(self.regions.betas)
        self.sites, given = self.model.graph.n_sites, self.pooled.log_weight
        total = np.nan_to_num(normalise(given.reshape(self.steps, -1))[1], neginf=0)
        lowest = total[:, None, None] - UNDERFLOW
        self.particles, self.count = given.shape[2], 1 + self.regions.count
        log_weight = np.maximum(given, lowest) + np.log(self.particles) + self.log_offset
        self._increments = np.diff(log_weight, axis=0, prepend=0)

    def start(self, context: RunContext) -> Transition:
        return Transition({}, np.zeros(context.size))

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        pooled = self.pooled
        means = observed(pooled.energy[step], pooled.magnetization[step], self.sites)
        variance = np.full(len(weight), pooled.variance)
        diagnostics = {"family_variance": variance, "least_variance": variance}
        return Transition(
            {"step": np.array(step)}, self._increments[step].ravel(), diagnostics, means
        )

    def failed_checks(self, history: Mapping[str, NDArray[Any]]) -> list[str]:
        return self.pooled.failed_checks

    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        return self.pooled.spins[int(state["step"])].reshape(context.size, -1)

    def describe(self, values: NDArray[Any]) -> Contents:
        return self.samples(values)

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        regions = self.regions
        report = curves(regions.model, regions.betas, self.pooled.sweeps, history, regions.gap)
        return report.assign_attrs(
            moves="local and cluster", regions=self.count, energy_gap=regions.gap
        )
