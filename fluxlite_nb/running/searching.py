"""When a job looks for regions that cooling misses, and whether what it finds is weighed apart."""

import functools
from typing import Any

from lattice.regions import search
from lattice.regions.finder import EXPLORATORY_WORK, RegionFinder
from lattice.regions.pooling import Regions
from lattice.regions.sweeps import Sweeper
from lattice.regions.weighing import Goal
from lattice.runtime import streams
from lattice.runtime.budget import EXTENSIBLE_MARGIN

from ..options import PathKind
from ..paths.temperature.tuner import STEPS
from ..smc.outcome import Outcome
from ..smc.planning import SEARCH, Plan, Planner

SEARCH_SHARE = 0.05  # of a long run's work, for pilots: half of the 10% that the search may add
MISSED = "the particles have missed a region that holds weight, as at a first-order transition"


class RegionSearch:
    """Each method gives the regions to weigh apart, if any. `failures` counts the earlier runs."""

    def __init__(self, planner: Planner, steered: bool) -> None:
        options = planner.options
        self.options, self.steered = options, steered
        self.free = options.planned and (not steered or bool(options.finish and not options.steps))
        self.free &= options.kind is not PathKind.GUIDED
        """Whether the options leave the choice of a path to the planner."""
        error, steps = EXTENSIBLE_MARGIN * options.tolerance, options.steps or STEPS
        goal = Goal(
            options.chains, error, planner.budget, options.particles, steps if self.free else 1
        )
        self.finder = functools.cache(lambda m: RegionFinder(Sweeper(m, planner.workers), goal))
        self.explored = EXPLORATORY_WORK / 16
        """The work that the last pilots before any run were allowed."""
        self.exhausted = False
        """Whether pilots have used up their whole share of the budget in vain."""

    def before_annealing(self, model: Any) -> Regions | None:
        """For a model that shows hysteresis, before annealing labours over it.

        Annealing would miss them at any length, so they are weighed even if the budget has cut
        their pilots short.
        """
        if self.steered or not (self.free and search.may_hide_regions(model)):
            return None
        regions = self.finder(model).by_hysteresis(self._key(0, 0))
        if regions and regions.count and (regions.capped or not regions.failed_check):
            return regions
        return None

    def instead_of(self, plan: Plan, failures: int) -> Regions | None:
        """For a model that is proving hard, if a small share of the work of `plan` finds any.

        With many states, the hot leg's trials alone are far better than those of plain annealing.
        """
        model, options = plan.path.model, self.options
        if not (self.free and model and search.may_hide_regions(model)) or plan.path.caveat:
            return None
        work = options.chains * plan.particles * plan.path.cost
        allowed = max(SEARCH_SHARE * work, EXPLORATORY_WORK * bool(failures))
        due = not plan.tentative if failures else allowed >= 4 * self.explored
        if not due or self.exhausted:
            return None
        if not failures and allowed < self.finder(model).least_work:
            return None
        regions = self.finder(model).by_pilots(self._key(failures, 1), allowed)
        self.explored, self.exhausted = allowed, regions.capped
        better = regions.count or (failures and model.states > 2 and options.move is None)
        return regions if better and not regions.failed_check else None

    def missed(
        self, plan: Plan, outcome: Outcome, failed_checks: list[str], failures: int
    ) -> Regions | None:
        """For a finished run whose particles have missed one. That joins its `failed_checks`."""
        path, model = plan.path, plan.path.model
        if model is None or path.caveat or not search.may_hide_regions(model):
            return None
        if plan.undersized or (failed_checks and not self.free):
            return None
        spins, log_z = (
            outcome.values.reshape(outcome.weight.size, -1),
            outcome.log_z - path.log_offset,
        )
        key = self._key(failures, 2)
        if not (regions := self.finder(model).missed_by(spins, outcome.weight.ravel(), key, log_z)):
            return None
        # A run that has failed anyway goes on to a stronger one, if cooling can find them all.
        if regions.gap or (regions.confirmed and (regions.count or not failed_checks)):
            advice = "" if self.free else ": leave path, control, finish and steps to the planner"
            failed_checks.append(MISSED + advice)
            return regions
        if regions.short_of_budget:
            failed_checks.append(
                "a state that the particles lack could not be weighed in the budget"
            )
        return None

    def _key(self, failures: int, *labels: int) -> Any:
        return streams.derive(self.options.seed, SEARCH, failures, *labels)
