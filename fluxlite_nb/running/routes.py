"""Which path serves a target and a score."""

from collections.abc import Iterator
from typing import Any

from ..finite.chain import FiniteChain
from ..finite.plan import plan_finite
from ..paths.diffusion.token_plan import plan_tokens
from ..paths.handover import plan_steering
from ..paths.masked.plan import plan_masked
from ..paths.temperature.plan import plan_temperature
from ..scores.external import ExternalScore, MaskedDenoiser
from ..scores.patch import PatchScore
from ..scores.products import factors_of
from ..smc.planning import Pilot, Plan


def plans(target: Any, score: Any, pilot: Pilot) -> Iterator[Plan]:
    """Ever stronger runs towards `target`. A pair that cannot work is refused here."""
    if score is None:
        return plan_temperature(target, pilot)
    if isinstance(score, PatchScore):
        return plan_steering(target, score, pilot)
    if isinstance(factors_of(score)[0].model, ExternalScore):
        return plan_tokens(target, score, pilot)
    if isinstance(factors_of(score)[0].model, MaskedDenoiser):
        return plan_masked(target, score, pilot)
    if isinstance(score, FiniteChain):
        return plan_finite(target, score, pilot)
    raise TypeError(
        "score must come from fl.fit or fl.load_score, or be your own function wrapped in "
        f"fl.ExternalScore or fl.MaskedDenoiser, got {score!r}"
    )
