"""Chooses the moves of the temperature path."""

import math
from collections.abc import Iterator
from dataclasses import replace

from lattice.models import Model
from lattice.moves import Metropolis, SwendsenWang
from lattice.regions.trials import temperatures

from ...options import Options
from ...smc.planning import Plan, Planner
from .annealing import Start
from .tuner import SEGMENTS, ScheduleTuner


def plan_temperature(
    model: Model, planner: Planner, start: Start | None = None, start_cost: float = 0.0
) -> Iterator[Plan]:
    """Runs that anneal to `model` from β = 0, or from a `start` that costs so much a particle."""
    tuner = _first_guess(model, planner.options, start)  # refuses at once
    return _plans(replace(tuner, start_cost=start_cost), planner)


def _plans(best: ScheduleTuner, planner: Planner) -> Iterator[Plan]:
    """Try the moves that were asked for; and cluster moves too, if they could be cheaper."""
    options = planner.options
    if options.planned and options.move is None and not options.steering.always_steers:
        best = yield from planner.explore(best)
        clusters = SwendsenWang().on(best.move.model)
        if clusters.cost * best.least_friction < best.price:
            rival = ScheduleTuner(options, clusters, best.knots, best.initial, best.start_cost)
            rival = yield from planner.explore(replace(rival, most_price=best.price))
            if rival.pilots and rival.price <= best.price:
                best = replace(rival, most_price=math.inf)
    yield from planner.plans(best)


def _first_guess(model: Model, options: Options, start: Start | None) -> ScheduleTuner:
    """What the options ask for, before any pilot."""
    control = options.steering
    if control.needs_score:
        raise ValueError(
            f"control={options.control!r} needs a score: give one, or use 'auto', 'vcg' or 'pr'"
        )
    if not options.exact:
        raise ValueError(f"scheme={options.scheme!r} needs a score: give one, or use 'exact'")
    move, always = (options.move or Metropolis()).on(model), control.always_steers
    if always and not move.fluxes:
        raise ValueError("control='vcg' steers single flips: use moves='local', or control='pr'")
    # With no pilot to judge them, fluxes are used only where there are blocks to steer.
    promising = control.automatic and move.fluxes and (options.planned or move.fluxes.has_blocks)
    return ScheduleTuner(
        options,
        move,
        knots=temperatures(model, SEGMENTS, start.beta if start else 0),
        initial=start.spins if start else None,
        fluxes=bool(always or promising),
        wolff=bool(control.automatic and options.move is None and move.wolff),
    )
