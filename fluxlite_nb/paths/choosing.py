"""Which path a model takes when there is no score."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lattice.guides.design import CONTINUOUS_STATES, MOST_STATES
from lattice.guides.methods import Methods
from lattice.models import Model
from lattice.runtime.budget import MARGIN, SECOND

from ..options import Options, PathKind
from ..smc.planning import Plan, Planner, Route
from .guided.plan import plan_guided
from .temperature.plan import plan_temperature

QUICK = 10 * SECOND  # annealing that takes less is worth its curves along β
MOST_OF_BUDGET = 0.9  # a plan that takes more has probably been cut to fit
STEERING_GAIN = 20  # generous: the most by which fluxes are taken to beat independent samples
FEWEST_SWEEPS, SITE_WORK = 512 * 64, 0.5  # of all particles in a run; nominal ns of the quickest


class Choice:
    """The runs that `options` ask for, or by default the fastest once annealing is not quick."""

    def __init__(self, model: Any, options: Options) -> None:
        if not isinstance(model, Model):
            raise TypeError(
                f"with no score, target must be a lattice.Ising or lattice.Potts, got {model!r}"
            )
        self.model, self.options, self.guided_tried = model, options, False
        self.quick = min(QUICK, MOST_OF_BUDGET * SECOND * (options.budget or math.inf))
        if options.kind is PathKind.GUIDED and self.methods.work == math.inf:
            raise ValueError(
                f"path='guided' does not serve {model}: it takes a graph narrow enough for "
                f"elimination, or with two chains or more, a square, triangular or honeycomb "
                f"lattice with at most {MOST_STATES} states. Use path='temperature'"
            )

    @functools.cached_property
    def methods(self) -> Methods:
        """One chain has guides from only one side, which nothing would check."""
        most = MOST_STATES if self.options.kind is PathKind.GUIDED else CONTINUOUS_STATES
        return Methods.of(self.model, most * (self.options.chains > 1))

    @functools.cached_property
    def anneals_first(self) -> bool:
        """False also if annealing would surely give way, so that its pilots would be wasted."""
        if self.options.kind is not PathKind.AUTO:
            return self.options.kind is PathKind.TEMPERATURE
        return not self._gives_way(least_annealing_work(self.model, self.options))

    def route(self, planner: Planner) -> Route:
        """A request that cannot work is refused at once."""
        if self.options.kind is PathKind.GUIDED:
            return Route(self._guided(planner), anneals_first=False)
        plans = self._in_turn(plan_temperature(self.model, planner), planner)
        return Route(plans, self.anneals_first, self._last_resort(planner))

    def _last_resort(self, planner: Planner) -> Iterator[Plan]:
        """Guided runs, if all others have failed and none has been tried."""
        budget = planner.budget
        if self._gives_way(math.inf) and (not budget.given or self.methods.work <= budget.left):
            yield from self._guided(planner)

    def _in_turn(self, annealing: Iterator[Plan], planner: Planner) -> Iterator[Plan]:
        if not self.anneals_first:
            yield from self._guided(planner)
            if STEERING_GAIN * least_annealing_work(self.model, self.options) > planner.budget.left:
                return
        for plan in annealing:
            if self._gives_way(planner.budget.spent + plan.work):
                planner.budget.tell("the guided path is faster than annealing")
                yield from self._guided(planner)
                if plan.work > planner.budget.left:
                    return
            yield plan

    def _guided(self, planner: Planner) -> Iterator[Plan]:
        self.guided_tried = True
        return plan_guided(self.methods, planner)

    def _gives_way(self, work: float) -> bool:
        """Whether annealing that takes so much `work` is left for the guided path."""
        free = self.options.kind is PathKind.AUTO and not self.guided_tried
        return free and work > self.quick and work > self.methods.work


def least_annealing_work(model: Model, options: Options) -> float:
    """A low estimate, from the thermodynamic length that independent bonds would have.

    With ideal sweeps, the variance of log Z is its square over the sweeps of all particles.
    """
    strength, odds = np.abs(model.agreement), math.sqrt(model.states - 1)
    # A bond is broken with the probability sin²θ, and its length is twice the turn in θ.
    turns = math.atan(odds) - np.arctan(odds * np.exp(-model.beta * strength / 2))
    square = 4 * np.sum(turns**2) * (1 if strength.ndim else model.graph.n_edges)
    sweeps = square / (MARGIN * options.tolerance) ** 2 / STEERING_GAIN
    return max(sweeps, FEWEST_SWEEPS) * model.graph.n_sites * SITE_WORK
