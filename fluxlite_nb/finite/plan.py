"""Plans steps and particles for a finite chain."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lattice.resampling import probabilities

from ..options import Control, Enumerated, Options
from ..smc.planning import Plan, Planner, Size, Unpiloted, doubling
from .chain import FiniteChain
from .enumeration import Enumeration
from .population import propagate_law
from .schemes import PAPER_STEPS, EnumeratedPath, ImportanceSampling, diffusion

PAPER_PARTICLES = 4000  # as in the paper
FIRST, MOST_STEPS = Size(length=32, particles=256), 256
PARTICLE_COST, EDGE_COST = 60.0, 200.0
"""Nominal nanoseconds of a step, which moves the particles and the whole law. Measured: 45 to 90 a
particle, and 110 to 300 an edge on chains of 1,024 to 65,536 states."""


def plan_finite(target: Any, chain: FiniteChain, planner: Planner) -> Iterator[Plan]:
    """Runs on `chain`, each stronger than the last. A pilot would cost as much as the first."""
    options, enumeration = planner.options, Enumeration(target, chain)
    path = _first_path(enumeration, options)
    if not options.exact:
        return iter([Plan(path, options.particles or PAPER_PARTICLES)])
    fixed = options.steps or isinstance(path, ImportanceSampling)
    lengths = [path.steps] if fixed else doubling(path.steps, MOST_STEPS)

    def build(size: Size) -> EnumeratedPath:
        return replace(path, steps=size.length)

    costs = PARTICLE_COST, EDGE_COST * enumeration.graph.ends.size
    return planner.plans(Unpiloted(build, path.sites, lengths, FIRST.particles, *costs))


def _first_path(enumeration: Enumeration, options: Options) -> EnumeratedPath:
    """The diffusion path, unless the control names a baseline of importance sampling."""
    steps = options.steps or (FIRST.length if options.exact else PAPER_STEPS)
    match options.steering.enumerated:
        case Enumerated.IS_PRIOR:
            proposal = enumeration.chain.noised(0).ravel()
        case Enumerated.IS_GUIDED:
            guided = diffusion(enumeration, Control.of("pg"), options.exact, steps)
            proposal = propagate_law(guided)[0]
        case Enumerated.INDEPENDENT:
            proposal = probabilities(enumeration.log_target)
        case _:
            return diffusion(enumeration, options.steering, options.exact, steps)
    return ImportanceSampling(enumeration, 1, proposal)
