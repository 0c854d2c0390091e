"""The ways in which a model can be drawn without a Markov chain."""

import math
from typing import NamedTuple, Self

from ..exact import elimination
from ..models import Model
from .design import GROUP, MOST_STATES, Design
from .sides import SIDES

QUICK = 3e8  # nominal ns of elimination, up to which exact samples are worth more than the time
WORTH = 4  # beyond that, they are worth so many runs with the least guides, or one with the next


class Methods(NamedTuple):
    """A plan of elimination if the graph is `narrow`, and a `design` if guides come first."""

    model: Model
    narrow: elimination.Plan | None
    design: Design | None

    @classmethod
    def of(cls, model: Model, most_states: int = MOST_STATES) -> Self:
        """Guides are considered for at most so many states."""
        found = cls(model, elimination.plan(model), None)
        if model.states > most_states or (
            found.narrow and found.narrow.work * elimination.NANOSECONDS_PER_ENTRY < QUICK
        ):
            return found
        both = found._replace(design=Design.of(model))
        return both if WORTH * both.guide_work < found.elimination_work else found

    @property
    def elimination_work(self) -> float:
        """In nominal nanoseconds, before the first sample."""
        if self.narrow is None:
            return math.inf
        sites = elimination.NANOSECONDS_PER_SITE * self.model.graph.n_sites
        return sites + elimination.NANOSECONDS_PER_ENTRY * self.narrow.work

    @property
    def guide_work(self) -> float:
        """Of the least run with guides."""
        return self.design.work(SIDES * SIDES, GROUP) if self.design else math.inf

    @property
    def work(self) -> float:
        """The least that samples take; infinite if there is no way."""
        return min(self.elimination_work, self.guide_work)
