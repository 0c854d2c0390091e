"""The options of one run, checked."""

from dataclasses import dataclass
from typing import Any

from lattice.runtime import checks


@dataclass(frozen=True)
class Settings:
    """All that decides a run's result, besides its target and score. See `sample`."""

    control: Any
    scheme: str
    particles: int | None
    chains: int
    steps: int | None
    tolerance: float
    moves: str | None
    finish: str | None
    ess_threshold: float
    seed: int

    def __post_init__(self) -> None:
        checks.plain_numbers(self)
        checks.choice("scheme", self.scheme, ("exact", "paper"))
        checks.choice("moves", self.moves, (None, "local", "cluster"))
        checks.choice("finish", self.finish, ("auto", None))
        checks.count("chains", self.chains)
        checks.positive("tolerance", self.tolerance)
        checks.number("ess_threshold", self.ess_threshold, 0, 1)
        for name in ("particles", "steps"):
            if getattr(self, name) is not None:
                checks.count(name, getattr(self, name))

    @property
    def planned(self) -> bool:
        """Whether a pilot run has anything to choose."""
        return self.steps is None or self.particles is None
