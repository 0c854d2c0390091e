"""Which path serves a target and a score."""

from collections.abc import Iterator
from typing import Any

from .finite.chain import FiniteChain
from .finite.plan import plan_finite
from .paths.diffusion_plan import plan_diffusion
from .paths.spin_walker import SpinWalker
from .paths.temperature_plan import plan_temperature
from .scores.patch import PatchScore
from .smc.planning import Pilot, Plan


def plans(target: Any, score: Any, pilot: Pilot) -> Iterator[Plan]:
    """Ever stronger runs towards `target`. A pair that cannot work is refused here."""
    if score is None:
        return plan_temperature(target, pilot)
    if isinstance(score, PatchScore):
        return plan_diffusion(SpinWalker(target, score), pilot)
    if isinstance(score, FiniteChain):
        return plan_finite(target, score, pilot)
    raise TypeError(f"score must come from fl.fit or fl.load_score, got {score!r}")
