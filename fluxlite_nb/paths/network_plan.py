"""Plans for users' own models, whose calls are the whole cost of a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..scores.external import ExternalScore
from ..scores.products import factors_of
from ..smc.planning import Pilot, Plan
from .diffusion_plan import plan_diffusion
from .masked import MaskedPath, StepByStep
from .masked_law import MaskedLaw
from .masked_rates import MaskedRates, masked_rule
from .token_walker import TokenWalker

PAPER_STEPS = 128
FEWEST_PARTICLES, USUAL_PARTICLES, MOST_PARTICLES = 8, 256, 2**14
GROWTH = 4
TOKEN_COST = 100  # a token costs about this many logits, however small the vocabulary
MOST_LOGITS = 4e9  # a plan's cap: some minutes of a small language model


def plan_network(target: Any, score: Any, pilot: Pilot) -> Iterator[Plan]:
    """Runs that steer an `ExternalScore`, a `MaskedDenoiser` or a product of either."""
    settings = pilot.settings
    if isinstance(factors_of(score)[0].model, ExternalScore):
        return plan_diffusion(TokenWalker(target, score, settings), pilot)
    if settings.scheme == "paper":
        rule = masked_rule(settings.control)
        path: MaskedPath = MaskedRates(
            MaskedLaw(target, score), settings.steps or PAPER_STEPS, rule
        )
    elif settings.control == "auto":
        law = MaskedLaw(target, score)
        path = StepByStep(law, settings.steps or len(law.free))
    else:
        raise ValueError(
            f"a MaskedDenoiser has no rates to control in the exact scheme, got control="
            f"{settings.control!r}: leave it out, or add scheme='paper'"
        )
    counts = [settings.particles] if settings.particles else _particle_counts(path, settings.chains)
    return (Plan(path, particles, {}) for particles in counts)


def _particle_counts(path: MaskedPath, chains: int) -> list[int]:
    """Ever more particles. There is no pilot: a run that falls short has served as one."""
    cost = chains * path.steps * path.sites * (path.law.states + TOKEN_COST) * len(path.law.models)
    most = min(MOST_LOGITS / cost, MOST_PARTICLES)
    counts = [int(np.clip(most / GROWTH**2, FEWEST_PARTICLES, USUAL_PARTICLES))]
    while counts[-1] * GROWTH <= most and not path.caveat:
        counts.append(counts[-1] * GROWTH)
    return counts
