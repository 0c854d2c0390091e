"""Plans the moves, schedule, sweeps and particles of the temperature path."""

import math
from collections.abc import Iterator
from typing import Any

from lattice.models import Model

from ..smc.planning import MARGIN, Pilot, Plan
from .moves import ClusterMoves, LocalMoves, Moves
from .survey import Survey, first_knots, spread_out, survey
from .temperature import Start, TemperaturePath

STEPS = 100
FIRST_SWEEPS = 64
PILOT_SHARE = 1 / 6  # the longest pilot has about this share of the run's sweeps
FEWEST_PARTICLES, FEWEST_IN_CHAIN, AMPLE_PARTICLES = 512, 32, 4096
LEAST_VARIANCE, MOST_VARIANCE = 0.5, 4.0  # of a particle's log-weight over the whole path
MOST_SPINS = 2**29
# Work is in the nominal nanoseconds of `Moves.cost`.
FREE_WORK = 1e8
WORK_A_SITE, WORK_CAPS = 1.5e8, (3e10, 1e13)


def plan_temperature(model: Any, pilot: Pilot, start: Start | None = None) -> Iterator[Plan]:
    """Runs that anneal to `model` from β = 0, or from `start`, each stronger than the last."""
    settings = pilot.settings
    _check(model, pilot)
    knots = first_knots(model, start.beta if start else 0.0)
    initial = start.spins if start else None
    moves = ClusterMoves(model) if settings.moves == "cluster" else LocalMoves(model)
    if settings.steps and settings.particles:
        path = TemperaturePath(moves, spread_out(knots, settings.steps), settings.steps, initial)
        yield Plan(path, settings.particles, {})
        return
    best = _explore(Survey(moves, knots, initial), pilot)
    if settings.moves is None and ClusterMoves(model).cost * best.static < best.price:
        best = _explore(Survey(ClusterMoves(model), best.knots, initial), pilot, rival=best)
    yield from _escalate(best, pilot)


def _check(model: Any, pilot: Pilot) -> None:
    settings = pilot.settings
    if not isinstance(model, Model):
        raise TypeError(
            f"with no score, target must be a lattice.Ising or lattice.Potts, got {model!r}"
        )
    if settings.control not in ("auto", "vcg", "pr"):
        raise ValueError(
            f"control={settings.control!r} needs a score: give one, or use 'auto', 'vcg' or 'pr'"
        )
    if settings.scheme != "exact":
        raise ValueError(f"scheme={settings.scheme!r} needs a score: give one, or use 'exact'")


def _explore(known: Survey, pilot: Pilot, rival: Survey | None = None) -> Survey:
    """Survey with ever more sweeps, until the run can be foreseen or `rival` is the cheaper."""
    sweeps = FIRST_SWEEPS
    while True:
        first, known = not known.sweeps, survey(known, sweeps, pilot)
        if rival and known.price > rival.price:
            return rival
        enough = PILOT_SHARE * _size(known, pilot)[0]
        if not first and sweeps >= enough:
            return known
        sweeps = int(min(4 * sweeps, max(sweeps, 1.3 * enough)))


def _size(known: Survey, pilot: Pilot, effort: float = 1.0) -> tuple[int, int]:
    """The sweeps, and the particles in a chain, for `effort` times what the tolerance needs."""
    settings, moves = pilot.settings, known.moves
    chains, steps = settings.chains, settings.steps or STEPS
    particles = settings.particles or max(FEWEST_IN_CHAIN, math.ceil(FEWEST_PARTICLES / chains))
    variance = min(_allowed(particles * chains * (MARGIN * settings.tolerance) ** 2), MOST_VARIANCE)
    if not settings.particles and variance < LEAST_VARIANCE:  # more sweeps would not pay
        most = max(particles, MOST_SPINS // (chains * (moves.model.graph.n_sites + 200)))
        needed = pilot.particles_for(math.expm1(min(LEAST_VARIANCE, known.friction / steps)))
        particles = min(max(particles, needed), most)
        variance = _allowed(particles * chains * (MARGIN * settings.tolerance) ** 2)
    sweeps = max(steps, known.friction / variance) * effort
    excess = sweeps * particles * chains * moves.cost / _most_work(moves)
    if not settings.particles:
        ample = min(AMPLE_PARTICLES, FREE_WORK * effort / (sweeps * moves.cost)) / chains
        particles = int(max(particles, ample))
    return max(steps, int(sweeps / max(excess, 1))), particles


def _allowed(relative_variance: float) -> float:
    """The variance of log-weights that gives N particles Var log Z = `relative_variance`/N.

    Resampling stops it from growing exponentially.
    """
    return max(
        math.log1p(relative_variance), math.log(2) * relative_variance * (relative_variance > 1)
    )


def _most_work(moves: Moves) -> float:
    return min(max(WORK_A_SITE * moves.model.graph.n_sites, WORK_CAPS[0]), WORK_CAPS[1])


def _escalate(known: Survey, pilot: Pilot) -> Iterator[Plan]:
    last = 0
    for effort in (1, 3, 9, 27):
        sweeps, particles = _size(known, pilot, effort)
        if sweeps * particles < 1.5 * last:
            return
        last = sweeps * particles
        yield Plan(known.path(sweeps, pilot.settings.steps or STEPS), particles, {})
