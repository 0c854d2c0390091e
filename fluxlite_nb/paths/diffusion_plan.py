"""Plans steps and particles for the diffusion path."""

from collections.abc import Iterator
from dataclasses import replace

from ..controls.named import rule_for
from ..smc.planning import Pilot, Plan, particle_variance
from .diffusion import ExactDiffusion, Frozen, PaperDiffusion
from .walker import Walker

PILOT_PARTICLES = 512
FIRST_STEPS, MOST_STEPS = 32, 4096
PAPER_STEPS = 2000
FEWEST_PARTICLES = 128
GOOD_VARIANCE = 6.0
MOST_UPDATES = 2e10  # a plan's cap, in site updates: a few minutes


def plan_diffusion(walker: Walker, pilot: Pilot) -> Iterator[Plan]:
    """Runs that steer `walker`'s score, each stronger than the last."""
    settings = pilot.settings
    rule = rule_for(settings.control, walker.regime)
    if settings.scheme == "paper":
        path = PaperDiffusion(walker, rule, settings.steps or PAPER_STEPS)
        yield Plan(path, settings.particles or 500, {})
        return
    exact = ExactDiffusion(walker, rule, settings.steps or FIRST_STEPS)
    if settings.steps and settings.particles:
        yield Plan(exact, settings.particles, {})
        return
    while True:
        outcome = pilot.run(exact, PILOT_PARTICLES)
        variance = particle_variance(outcome)
        if settings.steps or variance < GOOD_VARIANCE or exact.steps >= MOST_STEPS:
            break
        exact = replace(exact, steps=2 * exact.steps)
    frozen = Frozen(outcome.history["theta"][0], outcome.history["centre"][0])
    particles = settings.particles or max(FEWEST_PARTICLES, pilot.particles_for(variance))
    yield Plan(replace(exact, frozen=frozen), particles, {})
