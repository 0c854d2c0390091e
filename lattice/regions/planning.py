"""Gives each candidate a leg, lengthens the legs until their weights are even, and seeks more."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, normalise, systematic
from ..runtime import streams
from ..runtime.blocks import LANES
from ..runtime.progress import progress_bar
from . import search, trials
from .legs import HOT, NO_LEVEL, Leg, RegionMap, anneal
from .partition import ENOUGH, EVEN, NEGLIGIBLE, WEIGHTY, Partition
from .pilots import LegPilot
from .profiles import FIRST_WINDOW, Distance, Profile, Window, observe, valley_log_z
from .sweeps import Sweeper
from .terms import States, unpacked_bits

MOST_LEGS = 32  # five linked traps. Every sweep scores every region, so the cost goes as the square
UNUSUAL = 0.05  # in place of `profiles.RARE`: a leg keeps to one valley, so less marks another
PROMISING = 1e-3  # a share of Z that can double the specific heat, from 30 deviations away
MOST_MISSES = 5  # candidates in a row that prove needless or slight, after which the search ends
MOST_ROUNDS = 16  # of the search, if they find nothing
SEARCH_TERMS = 2**13  # terms × rounds, within that bound
# Pilots grow until the variance of their log-weights is so low: the second figure once they cost
# `COSTLY` nanoseconds. 64 particles then give a region's log Z to about 0.3, or to 0.6.
SETTLED, COSTLY = (EVEN, 5.0), 1e9
UNPROVEN_SHARE = 0.03  # of the costliest pilot, past which a leg that shows no weight is dropped
MOST_OUTSIDE = 0.2  # of a pilot's particles outside the walls, before it is run again
MOST_RERUNS = 3  # for that reason alone, since each moves the walls again
OVERSHOOT = 1.7  # on a pilot's growth, since the variance falls more slowly than 1/sweeps
GROWTH = 4  # of a leg's sweeps from one pilot to the next, at most
EVEN_SHARE = 0.12  # of the sweeps, for the slow modes that a pilot does not see
FIRST_WORK = 1e7  # nominal nanoseconds; a shorter pilot would be mostly Python
PILOT_PARTICLES = (64, 256)  # which give a variance to 18% or 9%
PILOT_TERMS = 2**17  # terms × particles, within those bounds


class Allowance(NamedTuple):
    """For pilot runs, in nominal nanoseconds."""

    most: float
    exploratory: float
    """All that is spent unless a leg besides the hot one shows a `PROMISING` share of Z."""


class Candidate(NamedTuple):
    state: States
    distance: Distance | None = None
    """By which the search found it far from the legs, if that is all that speaks for it."""


class PlannedLeg(NamedTuple):
    """A leg as far as it has a region, and what its pilot promises."""

    leg: Leg
    variance: float
    """Of its log-weights, where that matters most."""
    importance: Floats
    """[level]"""
    share: float
    """Of the target's Z."""
    kept: float
    """The share of its particles that are in its region at the target."""


class RegionPlan(NamedTuple):
    legs: dict[int, PlannedLeg]
    """By region."""
    region_map: RegionMap
    failed_check: str
    """Why regions may still be missing, if they may."""


def pilot_particles(sweeper: Sweeper) -> int:
    count = np.clip(PILOT_TERMS // max(len(sweeper.terms.pairs), 1), *PILOT_PARTICLES)
    return int(count) // LANES * LANES


class LegPlanner:
    """Plans the legs of one connected model, for the β in `levels`, of which some are `wanted`."""

    def __init__(
        self,
        sweeper: Sweeper,
        levels: Floats,
        wanted: NDArray[np.bool_],
        key: Any,
        progress: bool | None,
    ) -> None:
        self.sweeper, self.levels, self.wanted, self.progress = sweeper, levels, wanted, progress
        self.keys = (streams.derive(key, label) for label in itertools.count())
        self.particles, self.work = pilot_particles(sweeper), 0.0
        self.pilots: list[LegPilot] = []
        self.negligible: list[Profile] = []
        self.covered: list[Profile] = []
        """Of dropped legs whose weight the present legs have found."""
        self.confirmed = False
        """Whether any candidate's region has held weight, whichever leg weighs it."""

    def plan(self, candidates: States, allowance: Allowance) -> RegionPlan:
        """Add the first of any `candidates`, and all else that a search then finds."""
        first = list(candidates[:1])
        if not self.pilots:
            self.pilots.append(self._first_pilot(Leg.hot(self.levels)))
            if search.may_hide_regions(self.sweeper.model):
                first += list(trials.lowest(self.sweeper, next(self.keys)))
        waiting, misses, searched = [Candidate(state) for state in first], 0, False
        while True:
            legs = len(self.pilots)
            partition = self._try(waiting.pop(0), allowance) if waiting else self._settle(allowance)
            misses += 1
            if len(self.pilots) > legs:
                self.covered, share, searched = [], partition.share[-1], False
                misses *= not (share[-1] > PROMISING or share.max() > WEIGHTY)
            if self._spent(partition, allowance):
                return self._planned(
                    partition, "the pilot runs of the regions used up their share of the budget"
                )
            if not waiting and misses < MOST_MISSES:
                waiting = self._probes(partition)
            # Needless probes must not use up the turns of a search that has yet to see these legs.
            if not waiting and (misses < MOST_MISSES or not searched):
                waiting, searched = self._finds(partition), True
            if waiting and len(self.pilots) >= MOST_LEGS:
                return self._planned(partition, f"cooling misses more than {MOST_LEGS} regions")
            if not waiting:
                if not self._stalled(partition).any():
                    return self._planned(partition, "")
                # No missing leg explains the uneven weights, so they only need more sweeps.
                self.pilots, misses = [p._replace(earlier=()) for p in self.pilots], 0

    def _planned(self, partition: Partition, failed_check: str) -> RegionPlan:
        regions = np.flatnonzero(partition.reach.any(axis=1)).tolist()
        if not regions:  # the pilots were cut short, and show nothing
            hot = PlannedLeg(self.pilots[HOT].leg, SETTLED[1], np.ones(len(self.levels)), 1, 1)
            return RegionPlan({HOT: hot}, RegionMap(), failed_check)
        legs = {k: self._planned_leg(k, partition) for k in regions}
        return RegionPlan(legs, partition.region_map, failed_check)

    def _try(self, candidate: Candidate, allowance: Allowance) -> Partition:
        """Give `candidate` a leg, which stays if it is needed."""
        legs, limit = len(self.pilots), allowance.most if self.confirmed else allowance.exploratory
        for anchor in trials.anchors(self.sweeper, candidate.state, next(self.keys)):
            if pilot := self._released(anchor, candidate.distance, limit):
                self.pilots.append(pilot)
            partition = self._settle(allowance)
            if len(self.pilots) > legs or self._spent(partition, allowance):
                break
        return partition

    def _released(
        self, anchor: States, distance: Distance | None, limit: float = math.inf
    ) -> LegPilot | None:
        """The first pilot from `anchor`; or from where its particles went, if nearly all left.

        They are followed until the work passes `limit`. There is no pilot if it would repeat a
        leg: by its anchor, or by ending in a known valley.
        """
        if self._has_leg(anchor):
            return None
        for _ in range(MOST_MISSES):
            pilot = self._first_pilot(Leg.released(self.sweeper, anchor, self.levels))
            stayed = np.sum(pilot.escapes == 0) >= ENOUGH
            weight = pilot.typical[-1] if stayed else np.ones(self.particles)
            ends = pilot.states[systematic(weight, 0.5, LANES)]
            if distance and self._far(ends, distance).mean() <= 1 / 4:  # a passing excitation
                return None
            if stayed or self.work > limit:
                break
            anchor = pilot.states[pilot.escapes.argmax()]
        return pilot

    def _has_leg(self, anchor: States) -> bool:
        """Whether a leg's anchor satisfies the same terms, so that no wall could part the two."""
        states = np.array([anchor, *(pilot.leg.anchor for pilot in self.pilots[1:])])
        bits = unpacked_bits(self.sweeper.satisfied(self.sweeper.terms.pack(states)), len(states))
        return bool((bits[:, 1:] == bits[:, :1]).all(axis=0).any())

    def _far(self, states: States, distance: Distance) -> NDArray[np.bool_]:
        """Which `states` stay out of all known valleys for a few sweeps."""
        spins = self.sweeper.terms.pack(states)
        window = observe(self.sweeper, spins, self.levels[-1], FIRST_WINDOW, next(self.keys))
        return distance(window) > 1

    def _spent(self, partition: Partition, allowance: Allowance) -> bool:
        promising = partition.share[1:].max(initial=0) > PROMISING
        return self.work > (allowance.most if promising else allowance.exploratory)

    def _first_pilot(self, leg: Leg) -> LegPilot:
        """A leg's first run knows no walls."""
        sweeps = np.clip(FIRST_WORK / (self.particles * leg.cost(self.sweeper)), 2, 8)
        return self._pilot(leg.with_sweeps(sweeps * leg.sweeps), RegionMap(), HOT)

    def _pilot(self, leg: Leg, region_map: RegionMap, region: int) -> LegPilot:
        self.work += self.particles * leg.cost(self.sweeper)
        with progress_bar(f"pilot of region {region}", self.progress, int(leg.sweeps.sum())) as bar:
            knots = anneal(
                self.sweeper, leg, region_map, region, self.particles, next(self.keys), bar.update
            )
            return LegPilot.of(self.sweeper, leg, self.particles, knots, next(self.keys))

    def _settle(self, allowance: Allowance) -> Partition:
        """Lengthen the legs until their weights are even, or they stall."""
        reruns = 0
        while True:
            partition = self._pruned()
            excess = self._excess(partition)
            moving = ~self._stalled(partition)
            due = moving & (excess > 1)
            crossed = moving & (partition.outside > MOST_OUTSIDE) & (reruns < MOST_RERUNS)
            # Within walls, the hot leg could no longer show that it covers an unproven region.
            crossed[HOT] &= not due[1:].any()
            reruns += not due.any()
            due |= crossed
            if not due.any() or self._spent(partition, allowance):
                return partition
            for k in np.flatnonzero(due).tolist():
                factor = np.clip(OVERSHOOT * excess[k], 1, GROWTH)
                earlier = (*self.pilots[k].earlier, partition.variance[k].max())
                pilot = self._pilot(self._respaced(k, partition, factor), partition.region_map, k)
                self.pilots[k] = pilot._replace(earlier=earlier if factor == GROWTH else ())

    def _pruned(self) -> Partition:
        """Drop the needless legs, latest first, and share out the states among the rest."""
        while True:
            partition, costs = Partition.of(self.pilots, self.levels, self.wanted), self._costs()
            self.confirmed |= bool(partition.matters[1:].any())
            unproven = partition.share.max(axis=1) < math.exp(-NEGLIGIBLE)
            needless = ~partition.needed | unproven & (
                costs > max(COSTLY / 4, UNPROVEN_SHARE * costs.max())
            )
            if not needless[1:].any():
                return partition
            k = np.flatnonzero(needless)[-1]
            weightless = partition.needed[k] or not partition.matters[k]
            (self.negligible if weightless else self.covered).append(self.pilots.pop(k).profile)

    def _costs(self) -> Floats:
        return np.array([self.particles * pilot.leg.cost(self.sweeper) for pilot in self.pilots])

    def _excess(self, partition: Partition) -> Floats:
        """Each leg's variance, over that at which it is settled."""
        return partition.variance.max(axis=1) / np.take(SETTLED, self._costs() > COSTLY)

    def _stalled(self, partition: Partition) -> NDArray[np.bool_]:
        """The uneven legs whose variance has fallen, over two pilots, less than as 1/√sweeps.

        They have a few particles in a better valley than the rest.
        """
        before = np.array([(np.inf, np.inf, *pilot.earlier)[-2] for pilot in self.pilots])
        return (partition.variance.max(axis=1) > before / GROWTH) & (self._excess(partition) > 1)

    def _respaced(self, k: int, partition: Partition, factor: float) -> Leg:
        """Leg `k` with `factor` times the sweeps within its reach, shared out for least variance.

        If the walls have left its anchor outside, one of its particles becomes the anchor.
        """
        sweeper, pilot = self.sweeper, self.pilots[k]
        if not partition.reach[k].any():
            return pilot.leg
        leg, end = pilot.leg, _segments(pilot.leg, partition.reach[k])
        increments = pilot.increments[:end, partition.own[k, leg.level[end - 1]]]
        cost = sweeper.cost(leg.periods[:end])
        length = np.sqrt(increments.var(axis=1) * leg.sweeps[:end] / cost) + 1e-12
        shares = (1 - EVEN_SHARE) * length / length.sum() + EVEN_SHARE / end
        sweeps = np.zeros(len(leg.sweeps))
        sweeps[:end] = factor * leg.sweeps[:end].sum() * shares
        if leg.anchor is not None:
            states = np.vstack([leg.anchor, pilot.states])
            energy = sweeper.model.energy(sweeper.model.values[states])
            regions = partition.region_map.walls.region(
                sweeper.satisfied(sweeper.terms.pack(states)), energy
            )
            if regions[0] != k:
                other = Leg.released(sweeper, states[(regions == k).argmax()], self.levels)
                # The pins end alike, so the segments match from the last.
                more = len(other.sweeps) - len(sweeps)
                leg, sweeps = other, np.pad(sweeps, (max(more, 0), 0))[max(-more, 0) :]
        return leg.with_sweeps(sweeps)

    def _planned_leg(self, k: int, partition: Partition) -> PlannedLeg:
        pilot, variance = self.pilots[k], partition.variance[k].max()
        end = _segments(pilot.leg, partition.reach[k])
        if self.particles * pilot.leg.cost(self.sweeper) > COSTLY:
            # Its segments are long and so independent. Their sum steadies a costly estimate.
            increments = pilot.increments[:end, partition.own[k, pilot.leg.level[end - 1]]]
            variance = np.clip(increments.var(axis=1).sum(), variance / 1.5, variance * 1.5)
        leg = self._respaced(k, partition, 1).until(end)
        return PlannedLeg(
            leg,
            variance,
            partition.importance[k],
            partition.share[k, -1],
            partition.own[k, -1].mean(),
        )

    def _probes(self, partition: Partition) -> list[Candidate]:
        """A leg's furthest escape, or a stalled leg's heaviest particle.

        An escape into another leg's region counts if it is far from that leg's own particles.
        """
        for k, stalled in enumerate(self._stalled(partition)):
            pilot, unexplained = self.pilots[k], partition.own[k, -1]
            if pilot.probed:
                continue
            if pilot.escapes[~unexplained].any():
                unexplained = unexplained | self._far(pilot.states, self._distance(partition))
            escapes = pilot.escapes * unexplained
            if stalled or escapes.any():
                self.pilots[k] = pilot._replace(probed=True)
                rank = escapes if escapes.any() else pilot.log_weight[-1]
                return [Candidate(pilot.states[rank.argmax()])]
        return []

    def _finds(self, partition: Partition) -> list[Candidate]:
        """The search's best find; or after two needless legs any, since the best may come back."""
        if not search.may_hide_regions(self.sweeper.model):
            return []
        distance = self._distance(partition)
        for _ in range(np.clip(SEARCH_TERMS // len(self.sweeper.terms.pairs), 1, MOST_ROUNDS)):
            if len(found := self._search(distance)):
                break
        order = np.argsort([-valley_log_z(self.sweeper, state) for state in found])
        if len(self.covered) > 1:
            order = np.random.default_rng(int(next(self.keys))).permutation(order)
        return [Candidate(found[best], distance) for best in order[:1]]

    def _distance(self, partition: Partition) -> Distance:
        """From the leg that would weigh each particle, or from a dropped one if that is nearer.

        A heavy state is far in any case if the walls give it to a leg that has found no weight.
        """
        weighed = np.array([pilot.log_weight[-1] for pilot in self.pilots])[partition.own[:, -1]]
        heavy = normalise(np.append(weighed, -np.inf))[1] + math.log(PROMISING / self.particles)
        profiles = [pilot.profile for pilot in self.pilots]
        dropped = self.negligible + self.covered
        ceiling = max(profile.mean[0] + profile.spread[0] for profile in profiles)

        def distance(window: Window) -> Floats:
            energy = window.totals[:, 0] / self.levels[-1]
            owner = partition.region_map.walls.region(self.sweeper.satisfied(window.spins), energy)
            each = np.array([window.distance(p, ceiling, UNUSUAL) for p in profiles + dropped])
            own = each[owner, np.arange(len(owner))]
            found = np.vstack([own, each[len(profiles) :]]).min(axis=0)
            states = self.sweeper.terms.unpack(window.spins, len(owner))
            for i in np.flatnonzero((found <= 1) & (partition.share[owner, -1] < PROMISING / 10)):
                found[i] = 2 * (valley_log_z(self.sweeper, states[i]) > heavy)
            return found

        return distance

    def _search(self, distance: Distance) -> States:
        known = [
            pilot.states[systematic(np.exp(normalise(pilot.log_weight[-1])[0]), 0.5, LANES)]
            for pilot in self.pilots
        ]
        fresh = trials.low_states(self.sweeper, LANES, next(self.keys))
        count = self.particles * min(len(self.pilots), 4) // (8 * LANES) * LANES or LANES
        return search.lasting_trials(
            self.sweeper, fresh, np.concatenate(known), count, distance, next(self.keys)
        )


def _segments(leg: Leg, reach: NDArray[np.bool_]) -> int:
    """How many segments it takes to pass every level in `reach`."""
    return 1 + int(np.flatnonzero((leg.level != NO_LEVEL) & reach[leg.level])[-1])
