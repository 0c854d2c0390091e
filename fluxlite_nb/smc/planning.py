"""The planner: run pilots, estimate the variance, size the run, grow it on failure, stop at the
budget. A path takes part through a `Forecast`."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple, Self, TypeVar

from lattice.runtime import streams
from lattice.runtime.budget import GROWTH, LEAST_GROWTH, MARGIN, PILOT_SHARE, Budget, growth
from lattice.runtime.checkpointing import Checkpoints
from lattice.runtime.progress import progress_bar
from lattice.runtime.threads import Workers

from ..options import Options
from . import driver
from .outcome import Outcome, collect
from .path import Path, RunContext

FINAL, PILOT, CHECK, SEARCH = range(4)  # the labels of a job's random streams
TRUSTED = 32  # particles a chain. Undersized runs of 8 have passed their checks and been wrong
MOST_SITES, PARTICLE_SITES = 2**28, 1000
"""Planned particles hold so many sites at most, with each one's bookkeeping counted as sites."""


class Size(NamedTuple):
    length: int
    """In steps, or in whatever else a path's cost is proportional to."""
    particles: int
    """In each chain."""

    def outgrows(self, other: "Size") -> bool:
        """Whether a run of this size is worth making after one of the `other` has failed."""
        return self.length * self.particles >= LEAST_GROWTH * other.length * other.particles


NO_RUN = Size(0, 0)


class Plan(NamedTuple):
    """A run to make."""

    path: Path
    particles: int
    work: float = 0.0
    """What it takes from the budget: nothing, if the planner did not choose its size."""
    summary: str = ""
    undersized: bool = False
    """Whether a given budget has left it too small for the checks to be trusted."""
    regions: int = 1
    """How many it weighs apart."""
    tentative: bool = False
    """Whether it only shows what the pilots foresee so far, and is not to be run."""


class Route(NamedTuple):
    """All the runs that a job may make."""

    plans: Iterator[Plan]
    anneals_first: bool = True
    """False if the first plans are of a path that hysteresis cannot harm."""
    last_resort: Iterable[Plan] = ()
    """For when those, and any regions that were weighed apart, have all failed."""


class Forecast(ABC):
    """The variance and the cost of a path at each length, as far as pilot runs have shown them."""

    sites: int
    lengths: Sequence[int]
    """Those that a run may have, in rising order."""
    fewest: int
    """The particles a chain that a run has even if the tolerance needs less."""
    step_cost: float
    """Of one particle and one unit of length, in nominal nanoseconds."""
    start_cost = shared_cost = 0.0
    """Of one particle before its first step; and of one step, whatever the particles."""
    allowance = math.inf
    """The work that a run may take, if another path can do the job instead."""
    unit = "steps"
    pilots = 0
    """How many it rests on."""
    good_variance = most_variance = math.inf
    """Below the first, particles help as much as length. Above the second, errors do not hold."""
    lengthening = 0.3
    """The power of a run's growth that goes into its length, and not into particles. Among lengths
    that double, this takes the next for any growth up to `GROWTH`²."""
    free_work, ample = 0.0, 0
    """A run that needs less work gets this much, with up to `ample` particles in all."""

    @abstractmethod
    def path(self, size: Size) -> Path: ...

    def cost(self, length: int) -> float:
        """Of one particle."""
        return self.start_cost + self.step_cost * length

    def describe(self, length: int) -> str:
        """For the log, after the number of particles."""
        return f"× {length:,} {self.unit}"

    def grows_in_length(self, path_failed: bool) -> bool:
        """Whether it does after a failed run, given whether the path's own checks had failed."""
        return True

    def variance(self, length: int) -> float:
        """N·Var log Z for N particles, which does not grow with `length`; 0 if it is unknown."""
        return 0.0

    def pilot_for(self, length: int) -> Size | None:
        """The next pilot run that a run of this `length` needs, if it needs one."""
        return None

    def refined(self, pilot: Size, planner: "Planner") -> Self:
        """The forecast after that `pilot`."""
        return self


@dataclass
class Unpiloted(Forecast):
    """For a path on which a pilot would cost as much as a run. A failed run serves as one."""

    build: Callable[[Size], Path]
    sites: int
    lengths: Sequence[int]
    fewest: int
    step_cost: float
    shared_cost: float = 0.0

    def path(self, size: Size) -> Path:
        return self.build(size)


F = TypeVar("F", bound=Forecast)


@dataclass
class Planner:
    """Plans the runs of one job. Its plans follow from the seed and the failed runs' errors."""

    options: Options
    workers: Workers
    budget: Budget = field(default_factory=Budget)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    error: float = field(default=math.nan, init=False)
    """Of log Z in the last run, which whoever made that run reports here. NaN before any."""
    path_failed: Sequence[str] = field(default=(), init=False)
    """The checks of its own path that it failed."""
    pilots: int = field(default=0, init=False)

    def plans(self, forecast: Forecast) -> Iterator[Plan]:
        """Ever stronger runs, for as long as the caller finds that the last has failed."""
        options, budget, last = self.options, self.budget, NO_RUN
        if options.steps and options.particles:
            size = Size(forecast.lengths[0], options.particles)
            yield Plan(forecast.path(size), size.particles)
            return
        for attempts in count(1):
            forecast = yield from self.explore(forecast, last)
            size = self._size(forecast, last)
            if self._gives_way(forecast, size, last):
                return
            plan = self._plan(forecast, size, last)
            # An undersized run is better than none, but not than one that another path has made.
            if not size.outgrows(last) or (plan.undersized and not math.isnan(self.error)):
                budget.run_out()
                return
            yield plan
            last, can_grow = size, self._grown(forecast, size).outgrows(size)
            if plan.path.caveat or not (can_grow and budget.allows(attempts, plan.work)):
                return

    def explore(self, forecast: F, last: Size = NO_RUN) -> Generator[Plan, None, F]:
        """Run the pilots that the run after the `last` needs, as far as the budget affords them."""
        while not self._gives_way(forecast, size := self._size(forecast, last), last):
            pilot = forecast.pilot_for(size.length)
            if not (pilot and self.affords(pilot.particles * forecast.cost(pilot.length))):
                break
            if forecast.pilots:
                yield self._plan(forecast, size, last)._replace(tentative=True)
            forecast = forecast.refined(pilot, self)
            variance = forecast.variance(pilot.length)
            self.budget.tell(f"pilot {self.pilots} shows N·Var log Z = {variance:.3g}")
        return forecast

    def affords(self, work: float) -> bool:
        """Whether a pilot may take so much."""
        return work <= PILOT_SHARE * self.budget.left

    def pilot(
        self, path: Path, size: Size, cost: float, unit: str, resampling: bool = True
    ) -> Outcome:
        """One chain on random streams of its own. One that took long is saved, for resuming."""
        self.pilots += 1
        name, key = f"pilot-{self.pilots}", streams.derive(self.options.seed, PILOT, self.pilots)
        label = f"pilot {self.pilots}, {size.particles} particles × {size.length:,} {unit}"
        self.budget.spend(size.particles * cost, label)
        context = RunContext(int(key), range(1), size.particles, self.workers)
        clouds = driver.run(path, context, resampling * self.options.ess_threshold)
        first, saved = next(clouds), self.checkpoints.load(name)
        kept = Outcome.from_arrays(saved) if saved else None
        if kept and driver.began_with(kept.history, first, path.steps):
            return kept
        shown = progress_bar(label, self.budget.progress, path.steps, chain([first], clouds))
        outcome = collect(path, context, shown)
        if self.checkpoints.due():
            self.checkpoints.save(name, outcome.as_arrays())
        return outcome

    def _wanted(self, forecast: Forecast, last: Size) -> Size:
        return self._needed(forecast) if last == NO_RUN else self._grown(forecast, last)

    def _needed(self, forecast: Forecast) -> Size:
        """The size that meets the tolerance: more length while that pays, then more particles."""
        options, variance = self.options, forecast.variance
        ideal = _first(forecast.lengths, lambda length: variance(length) <= forecast.good_variance)
        # Work that nobody would wait for still leaves the budget room for a second attempt.
        free = min(forecast.free_work, self.budget.left / (1 + GROWTH)) / options.chains
        spare = min(free / forecast.cost(ideal), forecast.ample / options.chains)
        wanted = min(max(variance(ideal) / self._allowed(1), spare), self._room(forecast))
        particles = options.particles or math.ceil(max(wanted, forecast.fewest))
        goal = min(self._allowed(particles), forecast.most_variance)

        def enough(length: int) -> bool:
            ample = length >= ideal or particles * forecast.cost(length) >= free
            return ample and variance(length) <= goal

        return Size(_first(forecast.lengths, enough), particles)

    def _grown(self, forecast: Forecast, last: Size) -> Size:
        """The size after a run of the `last` has failed. That run is its pilot.

        Only its error is used. Its samples may lag or have missed a region, and are dropped.
        """
        factor = growth(self.error, MARGIN * self.options.tolerance)
        lengthening = forecast.lengthening * forecast.grows_in_length(bool(self.path_failed))
        room = self.options.particles or max(int(self._room(forecast)), last.particles)
        longer = max(factor**lengthening, factor * last.particles / room)
        length = _first(forecast.lengths, lambda length: length >= longer * last.length)
        particles = round(factor * last.particles * last.length / length)
        return Size(length, min(max(particles, last.particles), room))

    def _size(self, forecast: Forecast, last: Size) -> Size:
        """The wanted size, cut to the budget: first spare particles, then length, then the rest."""
        wanted, lengths = self._wanted(forecast, last), forecast.lengths
        most = min(self.budget.left, forecast.allowance)

        def affordable(length: int) -> int:
            own = (most - forecast.shared_cost * length) / self.options.chains
            return int(own / forecast.cost(length))

        kept = self.options.particles or min(forecast.fewest, wanted.particles)
        too_long = bisect_left(lengths, True, key=lambda length: affordable(length) < kept)
        length = min(wanted.length, lengths[max(too_long - 1, 0)])
        least = self.options.particles or (2 if self.budget.given else TRUSTED)
        return Size(length, min(wanted.particles, max(affordable(length), min(least, kept))))

    def _gives_way(self, forecast: Forecast, size: Size, last: Size) -> bool:
        """Whether the job goes to another path, as the allowance buys no run that should pass."""
        full = size.particles >= (self.options.particles or forecast.fewest)
        precise = forecast.variance(size.length) <= self._allowed(size.particles)
        fits = size.outgrows(last) and self._work(forecast, size) <= forecast.allowance
        return forecast.allowance < math.inf and not (full and precise and fits)

    def _plan(self, forecast: Forecast, size: Size, last: Size) -> Plan:
        chains, (length, particles) = self.options.chains, size
        summary = f"{chains} chains of {particles:,} particles {forecast.describe(length)}"
        if variance := forecast.variance(length):
            summary += f", for an error of {math.sqrt(variance / chains / particles):.2g}"
        if size != self._wanted(forecast, last):
            summary += ", as the budget affords no more"
        undersized = self.budget.given and not self._trusted(forecast, size)
        return Plan(forecast.path(size), particles, self._work(forecast, size), summary, undersized)

    def _trusted(self, forecast: Forecast, size: Size) -> bool:
        """Whether the errors of such a run hold. One that lacks its pilot needs more particles."""
        fewest = min(forecast.fewest, math.inf if forecast.pilot_for(size.length) else TRUSTED)
        enough = size.particles >= (self.options.particles or fewest)
        return enough and bool(forecast.variance(size.length) <= forecast.most_variance)

    def _work(self, forecast: Forecast, size: Size) -> float:
        own = self.options.chains * size.particles * forecast.cost(size.length)
        return own + forecast.shared_cost * size.length

    def _allowed(self, particles: int) -> float:
        """The N·Var log Z at which chains of so many `particles` give the planned error."""
        return self.options.chains * particles * (MARGIN * self.options.tolerance) ** 2

    def _room(self, forecast: Forecast) -> float:
        return MOST_SITES / (self.options.chains * (forecast.sites + PARTICLE_SITES))


def doubling(first: int, last: int) -> list[int]:
    """Lengths from `first` that each double the one before, up to `last`."""
    return [first << power for power in range(max(last // first, 1).bit_length())]


def _first(lengths: Sequence[int], holds: Callable[[int], bool]) -> int:
    """The shortest of the `lengths` from which a condition `holds`, or else the longest."""
    return lengths[min(bisect_left(lengths, True, key=holds), len(lengths) - 1)]
