"""The guided path of a two-dimensional lattice."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice import datasets
from lattice.datasets import Contents
from lattice.guides.checks import Evidence
from lattice.guides.design import CONTINUOUS_STATES, Design
from lattice.guides.sampler import Sampler
from lattice.runtime.progress import progress_bar

from ...smc.path import Floats, Path, RunContext, State, Transition


@dataclass
class GuidedPath(Path):
    """Masked diffusion in the order of the rows, whose denoiser is a boundary matrix product state.

    The guides follow from the seed, so they are not in its state: a resumed run makes them again.

    References
    ----------
    Frías-Pérez, Mariën, Pérez García, Bañuls and Iblisdir, SciPost Phys. 14, 123 (2023).
    """

    design: Design
    chains: int
    particles: int
    tolerance: float
    progress: bool | None = False

    resamples = False  # a guide that needed it would be too poor to trust
    remedy, if_extinct = "particles", "the guides have run out of digits, so lower beta"

    def __post_init__(self) -> None:
        model = self.design.model
        self.sites, self.steps = model.graph.n_sites, math.isqrt(len(self.design.side.sites))
        self.memory = self.design.memory(self.chains, self.particles)
        self.model = model if model.states > CONTINUOUS_STATES else None

    def start(self, context: RunContext) -> Transition:
        spins, logs = self._sampler(context).hidden()
        return Transition({"spins": spins, "logs": logs}, np.zeros(context.size))

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        sampler, logs, before = self._sampler(context), state["logs"], state["logs"].sum(axis=0)
        sampler.reveal(state["spins"], logs, step, self.steps, context.workers, lambda: None)
        after = logs.sum(axis=0)
        increment = np.subtract(after, before, where=before > -np.inf, out=before)
        whole = step == self.steps - 1 and self.design.side.ring
        findings = sampler.findings(after, sampler.values(state["spins"]) if whole else None)
        return Transition(state, increment, findings)

    def failed_checks(self, history: Mapping[str, NDArray[Any]]) -> list[str]:
        reasons = _evidence(history).failed_checks(self.tolerance)
        return [f"{reason} at bond dimension {self.design.bond}" for reason in reasons]

    def least_error(self, history: Mapping[str, NDArray[Any]]) -> float:
        return _evidence(history).least_error()

    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        return self._sampler(context).values(state["spins"])

    def describe(self, values: NDArray[Any]) -> Contents:
        return datasets.describe_spins(values, self.design.model)

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        sides = {"side": ("chain", history["side"][:, -1].astype(np.int8))}
        return Contents(sides, {"path": "guided", "bond_dimension": self.design.bond})

    def _sampler(self, context: RunContext) -> Sampler:
        arguments = context.key, self.chains, self.particles, context.chains

        def prepared() -> Sampler:
            sampler = Sampler(self.design, *arguments)
            shown = self.progress if len(context.chains) == self.chains else False
            with progress_bar("rows of the guides", shown, None) as bar:
                sampler.prepare(context.workers, bar.update)
            return sampler

        return context.workers.kept("guides", arguments, prepared)


def _evidence(history: Mapping[str, NDArray[Any]]) -> Evidence:
    # A resumed run has not made all its guides again, so only the history has what they dropped.
    last = {name: history[name][:, -1] for name in Evidence._fields if name in history}
    return Evidence(**last | {"discarded": history["discarded"].max(axis=1)})
