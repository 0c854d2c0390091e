"""Sizes and runs the planned legs of one connected model, and sets their particles side by side."""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, normalise, offspring
from ..runtime import streams
from ..runtime.budget import Budget
from ..runtime.checkpointing import Arrays, Checkpoints
from .legs import HOT, NO_LEVEL, Leg, anneal
from .partition import log_weight_variance
from .planning import LegPlanner, RegionPlan
from .terms import States

FEWEST, AMPLE = 128, 1024  # particles of a leg, over all chains
FEWEST_IN_CHAIN = 8  # so that each of many chains still has an estimate of every region
FREE_WORK = 4e8  # nominal nanoseconds that nobody waits for
MOST_STRETCH = 16  # on the sweeps of a leg, with what ample particles leave of that
# The variance of log-weights to plan for, in a leg with `MAIN_SHARE` of Z or more and in any other.
# At the first, a given error costs within a third of the least. Past the third, errors do not hold.
GOOD_VARIANCE, FAIR_VARIANCE, MOST_VARIANCE = 0.5, 1.5, 3.0
# A run's variance over that which its pilot predicts by 1/sweeps, for modes that the pilot was too
# short to relax. The ordered leg of the 32×32, q = 10 Potts model had a median of 1.5 in six runs.
SHORTFALL = 1.4
MAIN_SHARE = 0.3  # below which a leg adds under a tenth of its variance to that of log Z


class Goal(NamedTuple):
    chains: int
    error: float
    """Of log Z, to plan for."""
    budget: Budget
    particles: int | None = None
    """In each chain, if the user chose them."""
    steps: int = 1
    """How many β to report at. The last is the target's."""


class Pooled(NamedTuple):
    """Weighted particles [step, chain, draw]. The weights of a chain sum to its estimate of Z."""

    log_weight: Floats
    energy: Floats
    magnetization: Floats
    spins: dict[int, NDArray[Any]]
    """[chain, draw, site] at the steps that were asked for."""
    variance: float
    """Of a chain's log Z at the target, from the spread within the legs."""
    sweeps: NDArray[np.intp]
    """[step]: those that the hot leg has made."""
    failed_checks: list[str]


def neyman(spread: Floats, cost: Floats, variance: float, least: NDArray[Any]) -> Floats:
    """The cheapest numbers N of particles, no fewer than `least`, with Σ spread²/N ≤ `variance`.

    They go as the spread over the root of the cost: Neyman's allocation for stratified sampling.
    """
    free = np.ones(len(cost), bool)
    while free.any():
        left = variance - np.sum(spread**2 / least, where=~free)
        best = spread / np.sqrt(cost) * np.sum(spread * np.sqrt(cost), where=free) / left
        if (best >= least)[free].all():
            break
        free &= best >= least
    return np.where(free, best, least)


class LegRun:
    """One run of a `plan`, as one of several `parts` that share the `goal`'s error.

    `effort` is a factor on both the sweeps and the particles. To fit a budget, the sweeps are
    `cut` by a factor, and then the particles until they take `most_work`.
    """

    def __init__(
        self,
        planner: LegPlanner,
        plan: RegionPlan,
        goal: Goal,
        parts: int,
        effort: float,
        cut: float = 1,
        most_work: float = math.inf,
    ) -> None:
        self.sweeper, self.wanted, self.plan = planner.sweeper, planner.wanted, plan
        self.chains, planned = goal.chains, plan.legs.values()
        variance, share, kept = np.array([(c.variance, c.share, c.kept) for c in planned]).T
        free = FREE_WORK / (len(planned) * math.sqrt(parts))
        stretch = free / (AMPLE * np.array([each.leg.cost(self.sweeper) for each in planned]))
        aim = np.where(share > MAIN_SHARE, GOOD_VARIANCE, FAIR_VARIANCE)
        longer = np.maximum(variance / aim, stretch.clip(1, MOST_STRETCH))
        self.legs = {
            region: each.leg.with_sweeps(each.leg.sweeps * factor * effort * cut)
            for (region, each), factor in zip(plan.legs.items(), longer, strict=True)
        }
        self.cost = cost = np.array([leg.cost(self.sweeper) for leg in self.legs.values()])

        # A pilot with uneven weights may have understated its share.
        share = np.minimum(share * np.exp(variance.clip(max=400) / 8), 1)
        spread = share * np.sqrt(np.exp(SHORTFALL * variance / longer) / np.maximum(kept, 0.01) - 1)
        least = np.clip(effort * free / cost, FEWEST, AMPLE)
        least = np.maximum(least, FEWEST_IN_CHAIN * self.chains / effort)
        wanted = effort * neyman(spread, cost, goal.error**2 / parts, least)
        if goal.particles is None:
            wanted *= min(most_work / (wanted @ cost), 1)
            self.particles = np.ceil(np.maximum(wanted / self.chains, 2)).astype(np.intp)
        else:
            self.particles = 1 + offspring(wanted, 0.5, max(goal.particles - len(cost), 0))
        self.batches: dict[int, list[Arrays]] = {region: [] for region in self.legs}
        self.sizes, self.variance = np.zeros(len(cost), np.intp), np.zeros(len(cost))
        """Each leg's particles in a chain so far, and what it adds to the variance of log Z."""
        self.outliers: States = np.empty((0, self.sweeper.terms.sites), np.int16)
        """After a run with uneven weights, the heaviest particle where they were most uneven."""

    @property
    def work(self) -> float:
        """Of the next batch."""
        return float(self.chains * self.particles @ self.cost)

    def extend(self, factor: float) -> None:
        """Size the next batch to divide the variance that was measured by `factor`."""
        spread = np.sqrt(self.variance * self.sizes)
        sizes = neyman(spread, self.cost, self.variance.sum() / factor, self.sizes)
        self.particles = np.ceil(sizes).astype(np.intp) - self.sizes

    def run(
        self,
        kept: Collection[int],
        key: Any,
        checkpoints: Checkpoints,
        tick: Callable[[int], object],
    ) -> Pooled:
        """A batch of particles, with any earlier ones, and their spins at the `kept` steps."""
        for (region, leg), particles in zip(self.legs.items(), self.particles, strict=True):
            if not particles:
                tick(int(leg.sweeps.sum()))
                continue
            own = int(streams.derive(key, region))
            if (trace := checkpoints.load(f"leg-{own:x}")) is None:
                trace = self._trace(region, leg, self.chains * particles, kept, own, tick)
                if checkpoints.due():
                    checkpoints.save(f"leg-{own:x}", trace)
            self.batches[region].append(trace)
        self.sizes += self.particles

        def pooled(name: str) -> NDArray[Any]:
            arrays = [trace[name] for traces in self.batches.values() for trace in traces]
            return np.concatenate(
                [a.reshape(len(a), self.chains, -1, *a.shape[2:]) for a in arrays], 2
            )

        log_weight = pooled("log_weight") - np.log(self.sizes).repeat(self.sizes)
        weight = np.exp(normalise(log_weight[-1].ravel())[0]).reshape(self.chains, -1)
        by_leg = np.split(weight, np.cumsum(self.sizes)[:-1], axis=1)
        # Equal weights are not exact: excitations rarer than one particle are still unseen.
        squares = np.array([np.sum(own**2) for own in by_leg])
        self.variance = [own.size * own.var() for own in by_leg] + squares * squares.sum()
        hot = np.zeros(len(self.wanted), np.intp)
        if HOT in self.legs:
            hot[: len(self.legs[HOT].sweeps)] = self.legs[HOT].sweeps
        return Pooled(
            log_weight,
            pooled("energy"),
            pooled("magnetization"),
            dict(zip(sorted(kept), pooled("spins"), strict=True)),
            self.chains * self.variance.sum(),
            np.cumsum(hot)[self.wanted],
            self._failed_checks(log_weight),
        )

    def _failed_checks(self, log_weight: Floats) -> list[str]:
        """Of the `log_weight` [step, chain, draw] of all legs. This also finds the `outliers`."""
        unevenness, lost = [], np.isinf(log_weight).all(axis=(1, 2)).any()
        by_leg = np.split(log_weight, np.cumsum(self.sizes)[:-1], axis=2)
        for planned, own in zip(self.plan.legs.values(), by_leg, strict=True):
            own, importance = own.reshape(len(own), -1), planned.importance[self.wanted]
            unevenness.append(importance * log_weight_variance(own, own > -np.inf))
            lost |= importance[np.isinf(own).all(axis=1)].max(initial=0) > 0.1
        found = [self.plan.failed_check] if self.plan.failed_check else []
        if (worst := np.max(unevenness)) > MOST_VARIANCE:
            found.append(f"the log-weights within a region have the variance {worst:.2g}")
            place, step = np.argwhere(unevenness == worst)[0]
            self.outliers = list(self.batches.values())[place][-1]["heaviest"][[step]]
        if lost:
            found.append("the walls have left a region that matters with no particle")
        return found

    def _trace(
        self,
        region: int,
        leg: Leg,
        particles: int,
        kept: Collection[int],
        key: int,
        tick: Callable[[int], object],
    ) -> Arrays:
        """Arrays [step, ...] of one leg. Past its end, its particles rest with no weight."""
        sweeper, model, region_map = self.sweeper, self.sweeper.model, self.plan.region_map
        step_of, held = np.cumsum(self.wanted) - 1, {}
        log_weight, energy, order = np.full((3, step_of[-1] + 1, particles), -np.inf)
        heaviest = np.zeros((len(energy), sweeper.terms.sites), np.int16)
        for knot in anneal(sweeper, leg, region_map, region, particles, key, tick):
            if knot.level == NO_LEVEL or not self.wanted[knot.level]:
                continue
            step, states = step_of[knot.level], sweeper.terms.unpack(knot.spins, particles)
            spins, heaviest[step] = model.values[states], states[knot.log_weight.argmax()]
            energy[step], order[step] = knot.energy, model.magnetization(spins)
            if knot.level >= region_map.handover[region]:
                log_weight[step] = knot.log_weight
            if step in kept:
                held[step] = spins
        unvisited = np.isinf(energy[:, 0])
        energy[unvisited], order[unvisited] = energy[step], order[step]
        return {
            "log_weight": log_weight,
            "energy": energy,
            "magnetization": order,
            "spins": np.array([held.get(each, spins) for each in sorted(kept)]),
            "heaviest": heaviest,
        }
