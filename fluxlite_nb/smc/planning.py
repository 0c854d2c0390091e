"""What the planners of all paths share: pilot runs, and particles for a tolerance."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lattice.runtime import streams
from lattice.runtime.progress import progress_bar
from lattice.runtime.threads import Workers

from ..settings import Settings
from . import driver
from .outcome import Outcome, collect
from .path import Path, Swarm

MARGIN = 0.6  # plans aim at this share of the tolerance, since the error is itself an estimate
FINAL, PILOT, CHECK = range(3)


class Plan(NamedTuple):
    """A run to make. A planner yields ever stronger ones, until one passes or it has no more."""

    path: Path
    particles: int


@dataclass
class Pilot:
    """Makes trial runs, each on random streams of its own."""

    settings: Settings
    workers: Workers
    progress: bool | None = False
    runs: int = field(default=0, init=False)

    def swarm(self, particles: int, chains: int = 1) -> Swarm:
        """Particles that no other run has used."""
        self.runs += 1
        key = int(streams.derive(self.settings.seed, PILOT, self.runs))
        return Swarm(key, range(chains), particles, self.workers)

    def run(self, path: Path, particles: int, chains: int = 1) -> Outcome:
        swarm = self.swarm(particles, chains)
        clouds = driver.run(path, swarm, self.settings.ess_threshold)
        return collect(path, swarm, self.watch(clouds, path.steps))

    def watch(self, steps: Iterable[Any], total: int) -> Iterable[Any]:
        """`steps`, shown on the progress bar."""
        return progress_bar(f"pilot {self.runs}", self.progress, total, steps)

    def particles_for(self, variance: float) -> int:
        """Particles a chain that meet the tolerance, if N particles give Var log Z = variance/N."""
        settings = self.settings
        return math.ceil(variance / (MARGIN * settings.tolerance) ** 2 / settings.chains)


def particle_variance(outcome: Outcome) -> float:
    """N·Var log Z for a chain of N particles, as its genealogy shows it. It cannot exceed N."""
    return float(outcome.family_variance.mean() * outcome.origin.shape[1])
