"""Which path serves a target and a score."""

from collections.abc import Iterator
from typing import Any

from .finite.chain import FiniteChain
from .finite.plan import plan_finite
from .paths.diffusion_plan import plan_diffusion
from .paths.network_plan import plan_network
from .paths.spin_walker import SpinWalker
from .paths.temperature_plan import plan_temperature
from .scores.external import ExternalScore, MaskedDenoiser
from .scores.patch import PatchScore
from .scores.products import Product
from .smc.planning import Pilot, Plan
from .targets import SPINS, Tilt


def plans(target: Any, score: Any, pilot: Pilot) -> Iterator[Plan]:
    """Ever stronger runs towards `target`. A pair that cannot work is refused here."""
    if score is None:
        return plan_temperature(target, pilot)
    if isinstance(score, PatchScore):
        if isinstance(target, Tilt):
            target = target.guided(score.graph.n_sites, SPINS, pilot.settings.scheme)
        return plan_diffusion(SpinWalker(target, score), pilot)
    if isinstance(score, ExternalScore | MaskedDenoiser | Product):
        return plan_network(target, score, pilot)
    if isinstance(score, FiniteChain):
        return plan_finite(target, score, pilot)
    raise TypeError(
        "score must come from fl.fit or fl.load_score, or be your own function wrapped in "
        f"fl.ExternalScore or fl.MaskedDenoiser, got {score!r}"
    )
