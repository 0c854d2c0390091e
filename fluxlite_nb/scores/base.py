"""What `sample` asks of a score.

A new kind of score subclasses `Score`. If a file can hold it, it is also listed in
`SampleJob.stored_types`; see `lattice.runtime.requests`. Paths import scores, so each `plans`
imports its path when it is called.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from lattice.graphs import Graph

from ..smc.planning import Plan, Planner, Route


class Score(ABC):
    """A diffusion model, which supplies the path that steers it and the memory that this takes."""

    gpu_site_bytes: ClassVar[int] = 0
    """`site_bytes` on a GPU; 0 if no GPU kernel covers its path."""

    @abstractmethod
    def plans(self, target: Any, planner: Planner) -> Iterator[Plan]:
        """Ever stronger runs towards `target`. A target that cannot work is refused here."""

    def route(self, target: Any, planner: Planner) -> Route:
        """Its `plans`, unless it has a choice of paths."""
        return Route(self.plans(target, planner))

    @abstractmethod
    def site_bytes(self, target: Any) -> int:
        """A run's memory for each site of each particle, from the peaks of real runs."""

    def graph_for(self, target: Any) -> Graph | None:
        """The graph that a run towards `target` lies on, if there is one."""
        return getattr(target, "graph", None)

    def trained(self, progress: bool | None, threads: int | None) -> "Score":
        """The score to run with: itself, unless it has yet to be fitted."""
        return self


class NoScore(Score):
    """Stands in for `score=None`: the target's Hamiltonian alone leads the way."""

    gpu_site_bytes = 18

    def plans(self, target: Any, planner: Planner) -> Iterator[Plan]:
        from ..paths.temperature.plan import plan_temperature

        return plan_temperature(target, planner)

    def route(self, target: Any, planner: Planner) -> Route:
        from ..paths.choosing import Choice

        return Choice(target, planner.options).route(planner)

    def site_bytes(self, target: Any) -> int:
        return 3


def as_score(score: Any) -> Score:
    """The argument `score` of `sample`, checked."""
    if score is None:
        return NoScore()
    if not isinstance(score, Score):
        raise TypeError(
            "score must come from fl.fit or fl.load_score, or be your own function wrapped in "
            f"fl.ExternalScore or fl.MaskedDenoiser, got {score!r}"
        )
    return score
