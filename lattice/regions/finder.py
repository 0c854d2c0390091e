"""The three ways from a model to the planned legs of its regions, for both samplers."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime import streams
from . import search
from .hysteresis import hysteresis
from .legs import Leg
from .planning import pilot_particles
from .pooling import SEGMENTS, Regions
from .sweeps import Sweeper
from .trials import temperatures
from .weighing import Goal

EXPLORATORY_WORK = 1e9  # nominal nanoseconds, where sampling has failed and nothing shows why


class RegionFinder(NamedTuple):
    """A sampler chooses when to search, and whether the regions that it gets are weighed."""

    sweeper: Sweeper
    goal: Goal

    def by_hysteresis(self, key: Any) -> Regions | None:
        """Before sampling. This also shows a rare valley of high energy and high entropy."""
        candidates = hysteresis(self.sweeper, streams.derive(key, 0))
        if not len(candidates):
            return None
        self.goal.budget.tell("the model shows hysteresis, so cooling may miss a region")
        return Regions(self.sweeper, candidates, self.goal, streams.derive(key, 1))

    def by_pilots(self, key: Any, work: float = EXPLORATORY_WORK) -> Regions:
        """With no candidate. The pilots end at this `work`, unless a region has shown weight."""
        none = np.empty((0, self.sweeper.terms.sites), np.int16)
        return Regions(self.sweeper, none, self.goal, key, work)

    @property
    def least_work(self) -> float:
        """Of the shortest pilots of the hot leg and of one other, which `by_pilots` always runs."""
        sweeper, levels = self.sweeper, temperatures(self.sweeper.model, SEGMENTS)[1:]
        anchor = np.zeros(sweeper.terms.sites, np.int16)
        legs = Leg.hot(levels), Leg.released(sweeper, anchor, levels)
        return pilot_particles(sweeper) * sum(leg.with_sweeps(0).cost(sweeper) for leg in legs)

    def missed_by(
        self, spins: NDArray[Any], weight: Floats, key: Any, log_z: float = math.inf
    ) -> Regions | None:
        """After sampling, from the `spins` [sample, site] and their `weight`."""
        candidates, gap = search.missed(self.sweeper, spins, weight, streams.derive(key, 0), log_z)
        if not len(candidates):
            return None
        self.goal.budget.tell("a state was found that the samples may have missed")
        regions = Regions(self.sweeper, candidates, self.goal, streams.derive(key, 1))
        regions.gap = abs(gap)
        return regions
