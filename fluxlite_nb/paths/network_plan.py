"""Plans for users' own models, whose calls are the whole cost of a run."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..controls import bases
from ..controls.named import rule_for
from ..controls.rule import Regime, Rule
from ..scores.external import ExternalScore
from ..scores.products import factors_of
from ..settings import Settings
from ..smc.planning import Pilot, Plan
from .diffusion.plan import plan_diffusion
from .diffusion.schemes import ExactDiffusion, PaperDiffusion
from .diffusion.token_walker import TokenWalker
from .masked.continuous import MaskedRates, masked_rule
from .masked.law import MaskedLaw
from .masked.stepwise import MaskedPath, StepByStep

FEWEST_TO_FIT = 16  # with fewer particles, and no pilot, a fitted θ is worse than a sensible one
PAPER_UNIFORM_STEPS, PAPER_MASKED_STEPS = 512, 128
FEWEST_PARTICLES, USUAL_PARTICLES, MOST_PARTICLES = 8, 256, 2**14
GROWTH = 4
TOKEN_COST = 100  # a token costs about this many logits, however small the vocabulary
MOST_LOGITS = 4e9  # a plan's cap: some minutes of a small language model


def plan_network(target: Any, score: Any, pilot: Pilot) -> Iterator[Plan]:
    """Runs that steer an `ExternalScore`, a `MaskedDenoiser` or a product of either."""
    if isinstance(factors_of(score)[0].model, ExternalScore):
        return _plan_uniform(TokenWalker(target, score, pilot.settings), pilot)
    return _plan_masked(target, score, pilot.settings)


def _plan_uniform(walker: TokenWalker, pilot: Pilot) -> Iterator[Plan]:
    settings = pilot.settings
    steps, particles = settings.steps, settings.particles
    if settings.scheme == "paper":
        rule = rule_for(settings.control, walker.regime)
        paper = PaperDiffusion(walker, rule, steps or PAPER_UNIFORM_STEPS)
        yield Plan(paper, particles or walker.limits.fewest_particles)
    elif settings.control == "auto" and steps and particles and particles < FEWEST_TO_FIT:
        yield Plan(ExactDiffusion(walker, _unfitted_rule(walker.regime), steps), particles)
    else:
        yield from plan_diffusion(walker, pilot)


def _unfitted_rule(regime: Regime) -> Rule:
    """The guided rate. Where the reward is strong, a bounded flux takes over from it."""
    speed = regime.gamma if regime.gamma > 0 else 1.0
    if regime.strong:
        return Rule((bases.gated_tilted, bases.reward_flux), fixed=(speed, 0.5))
    return Rule((bases.tilted,), fixed=(speed,))


def _plan_masked(target: Any, score: Any, settings: Settings) -> Iterator[Plan]:
    if settings.scheme == "paper":
        rule = masked_rule(settings.control)
        path: MaskedPath = MaskedRates(
            MaskedLaw(target, score), settings.steps or PAPER_MASKED_STEPS, rule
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
    return (Plan(path, particles) for particles in counts)


def _particle_counts(path: MaskedPath, chains: int) -> list[int]:
    """Ever more particles. There is no pilot: a run that falls short has served as one."""
    cost = chains * path.steps * path.sites * (path.law.states + TOKEN_COST) * len(path.law.models)
    most = min(MOST_LOGITS / cost, MOST_PARTICLES)
    counts = [int(np.clip(most / GROWTH**2, FEWEST_PARTICLES, USUAL_PARTICLES))]
    while counts[-1] * GROWTH <= most and not path.caveat:
        counts.append(counts[-1] * GROWTH)
    return counts
