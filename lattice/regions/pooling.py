"""A model's regions from start to end: plan their legs, run them, and pool their particles."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..resampling import normalise
from ..runtime import streams
from ..runtime.budget import GROWTH, LEAST_GROWTH, PILOT_SHARE, growth
from ..runtime.checkpointing import Checkpoints
from ..runtime.progress import progress_bar
from . import components
from .legs import HOT
from .planning import Allowance, LegPlanner, RegionPlan
from .sweeps import Sweeper
from .terms import States
from .trials import temperatures
from .weighing import Goal, LegRun, Pooled

SEGMENTS = 64  # between β = 0 and the target, at least


class Regions:
    """The legs of a model, planned from any `candidates` [state, site].

    Pilots end at the work `exploratory`, unless a region that cooling misses has shown weight.
    """

    def __init__(
        self,
        sweeper: Sweeper,
        candidates: States,
        goal: Goal,
        key: Any,
        exploratory: float = math.inf,
    ) -> None:
        self.sweeper, self.goal, self.key = sweeper, goal, key
        self.model = model = sweeper.model
        stride = -(-SEGMENTS // goal.steps)
        levels = temperatures(model, stride * goal.steps)[1:]
        wanted = np.arange(1, len(levels) + 1) % stride == 0
        self.betas, self.budget = levels[wanted], goal.budget
        self.allowance = min(PILOT_SHARE * self.budget.limit, self.budget.left)
        """For the pilots of all parts."""
        self.capped = False
        """Whether they have used it up."""
        self.gap = 0.0
        """In H, from the mean to a state that is known to hold weight, though perhaps little."""
        self.sites, parts = components.split(model)
        sweepers = [sweeper if part is model else Sweeper(part, sweeper.workers) for part in parts]
        self.planners = [
            LegPlanner(own, levels, wanted, streams.derive(key, 0, number), self.budget.progress)
            for number, own in enumerate(sweepers)
        ]
        most = min(self.allowance, exploratory)
        self.budget.spend(most, "pilots of the regions, at most", charged=False)
        self.plans = [
            self._plan(planner, candidates[:, sites], exploratory)
            for planner, sites in zip(self.planners, self.sites, strict=True)
        ]

    @property
    def confirmed(self) -> bool:
        """Whether a candidate proved to lie in a region that holds weight."""
        return any(planner.confirmed for planner in self.planners)

    @property
    def short_of_budget(self) -> bool:
        """Whether the pilots were cut short sooner than they would be by a whole default budget."""
        return self.capped and self.allowance < PILOT_SHARE * self.budget.default

    @property
    def count(self) -> int:
        """How many regions have legs besides the hot one."""
        return sum(len(plan.legs.keys() - {HOT}) for plan in self.plans)

    @property
    def failed_check(self) -> str:
        """Why regions may still be missing, if they may."""
        return max(plan.failed_check for plan in self.plans)

    def attempts(self, steps: Collection[int], checkpoints: Checkpoints) -> Iterator[Pooled]:
        """Ever stronger runs within the budget, with the spins at the last and at these `steps`."""
        runs, scale, least_total = self._sized(1), 1.0, -math.inf
        for attempt in itertools.count():
            work = sum(run.work for run in runs)
            pooled = self._run(runs, steps, streams.derive(self.key, 1, attempt), checkpoints)
            log_z = normalise(pooled.log_weight[-1])[1]
            relative, total = normalise(log_z)[0], float(normalise(log_z)[1])
            variance = pooled.variance + len(log_z) * (max(least_total - total, 0) / 2) ** 2
            yield pooled._replace(variance=variance)
            if self.failed_check and self.capped:
                self.budget.run_out()
            if self.failed_check or not self.budget.allows(attempt + 1, work):
                return
            error = math.sqrt(max(variance / len(log_z), len(log_z) * np.exp(relative).var()))
            # A run that failed on one huge weight has shown that much Z, which the next may miss.
            least_total = max(least_total, total - math.sqrt(pooled.variance / len(log_z)))
            if pooled.failed_checks:  # then the error says nothing of the next run
                error = math.nan
            for part, (planner, run) in enumerate(zip(self.planners, runs, strict=True)):
                if len(run.outliers):  # it has found a valley that the search did not
                    self.plans[part] = self._plan(planner, run.outliers)
            factor = growth(error, self.goal.error, LEAST_GROWTH)
            if not (error > self.goal.error and factor < GROWTH and self._extend(runs, factor)):
                factor = growth(error, self.goal.error)
                runs = self._sized(math.sqrt(scale * factor))
            scale *= factor

    def _run(
        self, runs: list[LegRun], steps: Collection[int], key: Any, checkpoints: Checkpoints
    ) -> Pooled:
        """Run the next batch of each part, and join the parts."""
        wanted = {*steps, len(self.betas) - 1}
        kept = range(len(self.betas)) if len(runs) > 1 else wanted
        keys = streams.derive(key, np.arange(len(runs) + 1))
        sweeps = sum(int(leg.sweeps.sum()) for run in runs for leg in run.legs.values())
        particles = self.goal.chains * sum(run.particles.sum() for run in runs)
        legs = sum(len(run.legs) for run in runs)
        what = f"{legs} legs of {particles:,} particles and {sweeps:,} sweeps in all"
        self.budget.spend(sum(run.work for run in runs), what)
        with progress_bar("regions", self.budget.progress, sweeps) as bar:
            found = [run.run(kept, keys[i], checkpoints, bar.update) for i, run in enumerate(runs)]
        return components.join(self.model, self.sites, found, wanted, keys[-1])

    def _extend(self, runs: list[LegRun], factor: float) -> bool:
        """Size a batch to join the `runs`, which were only too small. False if none may."""
        for run in runs:
            run.extend(factor)
        return not self.goal.particles and sum(run.work for run in runs) <= self.budget.left

    def _sized(self, effort: float) -> list[LegRun]:
        """A run for each part. If they would exceed the budget, all are cut alike."""
        pairs = zip(self.planners, self.plans, strict=True)
        parts = [(*pair, self.goal, len(self.plans), effort) for pair in pairs]
        runs = [LegRun(*part) for part in parts]
        if (cut := self.budget.left / sum(run.work for run in runs)) >= 1:
            return runs
        return [LegRun(*parts[i], cut, cut * run.work) for i, run in enumerate(runs)]

    def _plan(
        self, planner: LegPlanner, candidates: States, exploratory: float = math.inf
    ) -> RegionPlan:
        """Run the pilots of one part, on what the other parts leave of the allowance."""
        before, others = planner.work, sum(p.work for p in self.planners if p is not planner)
        left = Allowance(self.allowance - others, min(self.allowance, exploratory) - others)
        plan = planner.plan(candidates, left)
        self.capped |= planner.work > left.most
        self.budget.spend(planner.work - before, "pilots of the regions")
        if self.short_of_budget:
            self.budget.run_out()
        return plan
