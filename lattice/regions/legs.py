"""A leg anneals particles into one region, and along β within it, by annealed importance sampling.

The hot leg cools from β = 0. Any other starts pinned to an anchor state, where Z is that state's
weight alone; is released at the target's β, as Frenkel and Ladd release a crystal; and then warms.
Each stays within its walls. The hot leg keeps every region until that is handed over to its own.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime import streams
from .sweeps import Schedule, Sweeper
from .terms import States
from .trials import random_states
from .walls import NO_WALLS, Walls

LEAK = 1e-8  # the share of Z that lies off the anchor under the first pin, at most
LAST_PIN = 0.05  # λ·n before the pin goes; domains that change as one feel it down to about 1
PIN_STEP = 0.3  # in log λ
LOOSE_PIN, LOOSE_SWEEPS = 4, 16  # see `Leg.loose`
NO_LEVEL = -1
HOT = 0  # the hot leg's region


class RegionMap(NamedTuple):
    """The regions, and which leg weighs each at each level."""

    walls: Walls = NO_WALLS
    handover: NDArray[np.intp] = np.zeros(1, np.intp)
    """For each region, the first level at which its own leg weighs it, in place of the hot leg."""

    def allowed(self, leg: int, level: int) -> NDArray[np.bool_]:
        """Where a leg may be on its way to `level`. That only shrinks, so no weight is lost."""
        own = np.arange(len(self.handover)) == leg
        return own | (level < self.handover) if leg == HOT else own


class Leg(NamedTuple):
    """β and λ change linearly from knot to knot, over the `sweeps` of each segment."""

    anchor: States | None
    beta: Floats
    pin: Floats
    level: NDArray[np.intp]
    """For the end of each segment, its place among the β at which results are wanted."""
    sweeps: NDArray[np.intp]
    loose: NDArray[np.bool_]
    """The segments in which the pin is so weak that the whole system may change its states.

    There λ·n is under `LOOSE_PIN` times log q + 2. The entropy of those relabellings comes in rare
    jumps that a pilot may not see, so each has `LOOSE_SWEEPS` cluster sweeps or more.
    """

    @classmethod
    def hot(cls, levels: Floats) -> Self:
        count = len(levels)
        knots = np.append(0, levels), np.zeros(count + 1)
        return cls(None, *knots, np.arange(count), np.ones(count, np.intp), np.zeros(count, bool))

    @classmethod
    def released(cls, sweeper: Sweeper, anchor: States, levels: Floats) -> Self:
        terms = sweeper.terms
        rows = np.append(anchor, np.arange(terms.states))
        unmet = np.equal(*rows[terms.pairs.T]) != (terms.coupling > 0)
        # Sites that leave the anchor together gain at most what their unmet terms could give.
        strain = np.bincount(terms.pairs.ravel(), (abs(terms.coupling) * unmet).repeat(2))
        first = levels[-1] * strain[: terms.sites].max() + math.log(
            terms.sites * terms.states / LEAK
        )
        last = LAST_PIN / terms.sites
        pins = np.geomspace(first, last, math.ceil(math.log(first / last) / PIN_STEP))
        beta = np.append(np.full(len(pins), levels[-1]), levels[::-1])
        level = np.append(np.full(len(pins) - 1, NO_LEVEL), np.arange(len(levels))[::-1])
        pins = np.append(pins, 0 * levels)
        strength = pins[:-1] * terms.sites
        loose = (strength > 0.5) & (strength < LOOSE_PIN * (math.log(terms.states) + 2))
        return cls(anchor, beta, pins, level, np.ones(len(level), np.intp), loose)

    def with_sweeps(self, sweeps: Any) -> Self:
        least = np.where(self.loose, LOOSE_SWEEPS, 2)
        return self._replace(sweeps=np.maximum(np.ceil(sweeps), least).astype(np.intp))

    @property
    def periods(self) -> NDArray[np.intp]:
        """Both kinds of sweep grow in number with a segment's length, and the cheap kind faster."""
        return (
            np.where(self.loose, np.sqrt(self.sweeps / LOOSE_SWEEPS), 2 * np.sqrt(self.sweeps) - 2)
            .clip(2 - self.loose, 64)
            .astype(np.intp)
        )

    def cost(self, sweeper: Sweeper) -> float:
        """Of one particle, in nominal nanoseconds."""
        return float(self.sweeps @ sweeper.cost(self.periods))

    def until(self, segments: int) -> Self:
        """The first `segments` of this leg."""
        kept = slice(segments)
        return self._replace(
            level=self.level[kept], sweeps=self.sweeps[kept], loose=self.loose[kept]
        )


class Knot(NamedTuple):
    """A leg's particles at the end of a segment. The next segment changes `spins` in place."""

    level: int
    spins: States
    log_weight: Floats
    """The mean weight estimates the Z of the regions that the leg is allowed."""
    energy: Floats
    rejected: Floats


def anneal(
    sweeper: Sweeper,
    leg: Leg,
    region_map: RegionMap,
    region: int,
    particles: int,
    key: Any,
    tick: Callable[[int], object],
) -> Iterator[Knot]:
    """Take `particles` along the `leg` that weighs this `region`. `tick` is told of the sweeps."""
    model, terms, anchor = sweeper.model, sweeper.terms, leg.anchor
    if anchor is None:
        spins = terms.pack(random_states(sweeper, particles, key))
        anchor, start = np.zeros(terms.sites, np.int16), terms.sites * math.log(terms.states)
    else:
        spins = terms.pack(np.broadcast_to(anchor, (particles, terms.sites)))
        start = -leg.beta[0] * float(model.energy(model.values[anchor]))
    log_weight, keys = np.full(particles, start), streams.derive(key, np.arange(len(leg.sweeps)))
    for segment, (sweeps, period) in enumerate(zip(leg.sweeps, leg.periods, strict=True)):
        share = np.arange(sweeps + 1) / sweeps
        beta, pin = (a[segment] * (1 - share) + a[segment + 1] * share for a in (leg.beta, leg.pin))
        walls = region_map.walls, region_map.allowed(region, leg.level[segment])
        swept = sweeper.run(spins, Schedule(beta, pin, anchor, int(period), *walls), keys[segment])
        log_weight = log_weight + swept.log_weight[:particles]
        energy, rejected = swept.energy[0, :particles], swept.rejected[:particles]
        tick(int(sweeps))
        yield Knot(int(leg.level[segment]), spins, log_weight, energy, rejected)
