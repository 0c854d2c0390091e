"""The guided path of a graph so narrow that elimination gives its exact conditional laws."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice import datasets
from lattice.datasets import Contents
from lattice.exact.elimination import Conditionals

from ...smc.path import Floats, Path, RunContext, State, Transition


@dataclass
class ExactPath(Path):
    """Independent samples in one step, each with the weight Z."""

    conditionals: Conditionals

    steps, resamples = 1, False

    def __post_init__(self) -> None:
        self.sites, self.memory = (
            self.conditionals.model.graph.n_sites,
            self.conditionals.plan.memory,
        )

    def start(self, context: RunContext) -> Transition:
        return Transition({}, np.zeros(context.size))

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        spins = self.conditionals.draw(context.keys(step), context.workers)
        # No error comes from the chains, however few they are.
        known = dict.fromkeys(["family_variance", "least_variance"], np.zeros(len(weight)))
        return Transition({"spins": spins}, np.full(context.size, self.conditionals.log_z), known)

    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        return state["spins"]

    def describe(self, values: NDArray[Any]) -> Contents:
        return datasets.describe_spins(values, self.conditionals.model)

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        return Contents({}, {"path": "guided", "bond_dimension": 0})
