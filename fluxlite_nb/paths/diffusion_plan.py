"""Plans steps and particles for the diffusion path."""

from collections.abc import Iterator
from dataclasses import replace

from ..controls.named import rule_for
from ..smc.planning import Pilot, Plan, particle_variance
from .diffusion import ExactDiffusion, Frozen, PaperDiffusion
from .walker import Walker

FIRST_STEPS = 32
PAPER_STEPS = 2000
GOOD_VARIANCE = 6.0


def plan_diffusion(walker: Walker, pilot: Pilot) -> Iterator[Plan]:
    """Runs that steer `walker`'s score, each stronger than the last."""
    settings, limits = pilot.settings, walker.limits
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
        outcome = pilot.run(exact, limits.pilot_particles)
        variance = particle_variance(outcome)
        if settings.steps or variance < GOOD_VARIANCE or exact.steps >= limits.most_steps:
            break
        exact = replace(exact, steps=2 * exact.steps)
    frozen = Frozen(outcome.history["theta"][0], outcome.history["centre"][0])
    most = int(limits.most_updates / (settings.chains * exact.steps * walker.sites))
    wanted = max(limits.fewest_particles, min(pilot.particles_for(variance), most))
    particles = settings.particles or wanted
    yield Plan(replace(exact, frozen=frozen), particles, {})
