"""What the legs' pilot runs show together: where the walls go, and what each leg weighs."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, effective_fraction, normalise
from .legs import HOT, NO_LEVEL, RegionMap
from .pilots import LegPilot
from .profiles import FAR
from .walls import NO_WALLS, Walls

NEGLIGIBLE = 14.0  # a region with e^(−14) of Z moves no variance, even 100 deviations away
# A leg that meets its wall in this share of its sweeps is in no valley. Legs after the first may
# have sunk into another's thermal tail, so they must get below the second figure at some level.
NO_BARRIER, LATER_BARRIER = 0.45, 0.15
WEIGHTY = 0.1  # the share of Z, or of the variance of H, above which a region counts in full
BIAS_BOUND = 1.5  # see `_upper_share`
EVEN = 2.0  # the variance of log-weights up to which a pilot's particles stand for its law
ENOUGH = 12  # effective particles, from which a mean weight can be believed
# Two legs are in different valleys if their energies differ by `FAR` deviations, or if they differ
# on one term by this much and by this many standard errors.
TERM_GAP, TERM_ERRORS = 0.3, 5.5


class Partition(NamedTuple):
    """Arrays are [leg, level], and speak of the particles in the regions that their leg weighs."""

    region_map: RegionMap
    own: NDArray[np.bool_]
    """[leg, level, particle]; none where the leg is not wanted or is negligible."""
    share: Floats
    """Of Z."""
    variance: Floats
    """Of the log-weights, times `importance`."""
    importance: Floats
    """Up to 1: how much the observables depend on the region's weight being right."""
    outside: Floats
    """[leg]: the greatest share of its particles that are outside these walls."""
    matters: NDArray[np.bool_]
    """[leg]: whether its weight is more than negligible, within these walls or not."""
    needed: NDArray[np.bool_]
    """[leg]: whether no other leg has found that weight."""

    @classmethod
    def of(cls, pilots: Sequence[LegPilot], levels: Floats, wanted: NDArray[np.bool_]) -> Self:
        log_weight = np.array([pilot.log_weight for pilot in pilots])
        (walls, apart), legs = _walls(pilots, levels), np.arange(len(pilots))
        regions = np.array([pilot.regions(walls) for pilot in pilots])
        live = log_weight > -np.inf

        # First each leg counts only its own region. A leg takes over where it holds weight behind
        # a barrier, and the hot leg has not found that weight.
        own = (regions == legs[:, None, None]) & live
        log_z, variance = _weights(log_weight, own)
        total = normalise(np.vstack([log_z, normalise(log_weight[HOT])[1]]).T)[1]
        total = np.where(total > -np.inf, total, 0)
        upper_share = _upper_share(pilots, log_z - total, variance)
        alive = upper_share > -NEGLIGIBLE
        believed = np.where(variance < EVEN, log_z, upper_share + total)
        # Beside the hot leg, uneven weights get no allowance, or a leg would be grown in its phase.
        to_match = np.where(legs[:, None] == HOT, log_z[:, None], believed[:, None])
        covered = np.array(
            [_covered(log_weight, regions == k, to_match[k]) & (legs != k)[:, None] for k in legs]
        )
        covered[:, HOT] |= _ordinary(pilots, levels, believed, regions[HOT])
        rejected = np.array([pilot.rejected for pilot in pilots])
        due = (rejected <= NO_BARRIER) & alive & ~covered[:, HOT]
        handover = np.where(due.any(axis=1), due.argmax(axis=1), len(levels)) * (legs != HOT)

        # Then the hot leg counts every region up to its handover.
        before = np.arange(len(levels)) < handover[:, None]
        own[HOT] |= np.take_along_axis(before.T, regions[HOT], axis=1) & live[HOT]
        own[1:] &= ~before[1:, :, None]
        log_z, variance = _weights(log_weight, own)
        upper_share = _upper_share(pilots, log_z - total, variance)
        reach = (upper_share > -NEGLIGIBLE) & wanted
        own &= reach[..., None]
        share = np.exp(normalise(log_z.T)[0].T) * reach
        importance = _importance(pilots, levels, share, upper_share) * reach
        outside = ((live & ~own).mean(axis=2) * importance).max(axis=1)
        outside[HOT] += (wanted & ~reach.any(axis=0)).any()  # old walls have cost it all its weight

        # Among other legs, a region that the hot leg weighs needs walls, or they would get it.
        rivals = covered if len(pilots) == 2 else covered[:, 1:]
        held = (rejected <= np.where(legs > 1, LATER_BARRIER, NO_BARRIER)[:, None]) & alive
        needed = np.asarray((held & wanted & ~rivals.any(axis=1)).any(axis=1))
        needed &= [apart[k, 1:k, -1].all() for k in legs]
        needed[HOT] = True
        anywhere = normalise(log_weight[:, -1])[1] - total[-1] > -NEGLIGIBLE
        matters = np.asarray((alive & wanted).any(axis=1) | anywhere)
        region_map = RegionMap(walls, handover)
        return cls(
            region_map, own, share, variance * importance, importance, outside, matters, needed
        )

    @property
    def reach(self) -> NDArray[np.bool_]:
        """Where each leg has a region to weigh."""
        return np.asarray(self.own.any(axis=2))


def log_weight_variance(log_weight: Floats, own: NDArray[np.bool_]) -> Floats:
    """The variance that the mean of the `own` weights feels, along the last axis.

    Particles that are stuck far below the rest cost only their share. So it is taken from the ESS
    where that is large enough to be believed, and else from the log-weights or their upper half.
    """
    count = own.sum(axis=-1)
    held = np.where(own, log_weight, -np.inf)
    ess = effective_fraction(np.exp(normalise(held)[0])) * own.shape[-1]
    middle = np.take_along_axis(-np.sort(-held), (count[..., None] - 1) // 2, axis=-1)
    excess = np.where(own, held - np.where(middle > -np.inf, middle, 0), 0)
    upper, whole = (
        (each**2).sum(axis=-1) / np.maximum(count, 1) for each in (excess.clip(0), excess)
    )
    felt = np.log(np.maximum(count / ess, 1))
    return np.where(ess >= ENOUGH, felt, np.maximum(np.minimum(2 * upper, whole), felt))


def _weights(log_weight: Floats, own: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The log of the summed `own` weights, and the variance of their logarithms."""
    return normalise(np.where(own, log_weight, -np.inf))[1], log_weight_variance(log_weight, own)


def _walls(pilots: Sequence[LegPilot], levels: Floats) -> tuple[Walls, NDArray[np.bool_]]:
    """The walls, and whether legs are in different valleys, as [leg, leg, level].

    A region is taken as its leg shows it where it vies with another: elsewhere, and as heavy.
    """
    apart = np.zeros((len(pilots), len(pilots), len(levels)))
    if len(pilots) == 1:
        return NO_WALLS, apart > 0
    log_weight, energy = (
        np.array([getattr(p, n) for p in pilots]) for n in ("log_weight", "energy")
    )
    even = np.array([pilot.typical for pilot in pilots])
    log_share = normalise(normalise(log_weight)[1].T)[0].T
    # The quartiles, since a leg that knows no walls yet may have lost many particles to another.
    ranks = np.sort(np.where(even > 0, energy, np.inf))
    places = (np.count_nonzero(even, axis=2)[..., None] - 1) * np.arange(1, 4) // 4
    low, mean, high = np.moveaxis(np.take_along_axis(ranks, places, axis=2), 2, 0)
    variance = ((high - low) / 1.35) ** 2 + levels**-2.0
    least_gap = max(TERM_GAP, TERM_ERRORS / math.sqrt(2 * energy.shape[2]))
    for one, other in itertools.combinations(range(len(pilots)), 2):
        by_energy = abs(mean[one] - mean[other]) / np.sqrt((variance[one] + variance[other]) / 2)
        by_term = abs(pilots[one].frequency - pilots[other].frequency).max(axis=1)
        apart[one, other] = apart[other, one] = np.maximum(by_energy / FAR, by_term / least_gap)
    contest = np.minimum(log_share, log_share[:, None]) + NEGLIGIBLE * np.log(apart.clip(1e-9, 1))
    emphasis = np.exp(normalise(contest.max(axis=1))[0])

    def between(emphasis: Floats) -> Walls:
        pairs = zip(emphasis, pilots, strict=True)
        frequency = np.array([row @ pilot.frequency for row, pilot in pairs])
        means, variances = ((emphasis * each).sum(axis=1) for each in (mean, variance))
        return Walls.between(frequency, means, variances.mean(), energy.shape[2])

    walls = between(emphasis)
    # A released leg starts at the target, so walls that leave it outside there are of no use.
    excluded = [
        k
        for k, pilot in enumerate(pilots[1:], 1)
        if pilot.typical[-1] @ (pilot.regions(walls)[-1] == k) < 0.5
    ]
    emphasis[excluded] = np.arange(len(levels)) == len(levels) - 1
    return between(emphasis) if excluded else walls, apart >= 1


def _upper_share(pilots: Sequence[LegPilot], log_share: Floats, variance: Floats) -> Floats:
    """The most that each leg's `log_share` may really be.

    Uneven weights fall short of Z by half their variance, or more if some modes are frozen. A leg
    is allowed only the bias that it had when it last held weight, since after that it may lag
    without end.
    """
    upper_share = log_share.copy()
    for k, pilot in enumerate(pilots):
        order = pilot.leg.level[pilot.leg.level != NO_LEVEL]
        last = np.maximum.accumulate(np.arange(len(order)) * (log_share[k, order] > -NEGLIGIBLE))
        upper_share[k, order] += BIAS_BOUND * variance[k, order[last]]
    return upper_share


def _importance(
    pilots: Sequence[LegPilot], levels: Floats, share: Floats, log_share: Floats
) -> Floats:
    """See `Partition.importance`, for legs that have this `share` but may have this `log_share`."""
    energy = levels[:, None] * np.array([pilot.energy for pilot in pilots])
    squares = (energy.mean(axis=2) - (share * energy.mean(axis=2)).sum(axis=0)) ** 2
    variance = (share * (squares + energy.var(axis=2))).sum(axis=0) + 1
    found = np.minimum(np.exp(np.minimum(log_share, 0)) * (1 + squares / variance) / WEIGHTY, 1)
    found[1:, -1] = 1  # all that is known of a released leg rests on its first level
    return found


def _ordinary(
    pilots: Sequence[LegPilot], levels: Floats, log_z: Floats, hot_regions: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """[leg, level]: whether a region is like the hot leg's samples, and has its due of the weight.

    That holds for the many small valleys of a glass, which cooling fills in proportion.
    """
    hot, legs = pilots[HOT], np.arange(len(pilots))
    (log_weight, hot_log_z), particles = normalise(hot.log_weight), hot.energy.shape[1]
    due = particles * np.exp(np.minimum(log_z - np.maximum(hot_log_z, -1e300), 1))
    found = particles * ((hot_regions == legs[:, None, None]) * np.exp(log_weight)).sum(axis=2)
    energy = levels * np.array([(pilot.typical * pilot.energy).sum(axis=1) for pilot in pilots])
    deviations = abs(energy - energy[HOT]) / np.hypot(levels * hot.energy.std(axis=1), 1)
    order = [abs(p.profile.mean[1] - hot.profile.mean[1]) / hot.profile.spread[1] for p in pilots]
    alike = (np.maximum(deviations.T, order) < FAR / 2).T & (legs != HOT)[:, None]
    even = log_weight_variance(hot.log_weight, hot.log_weight > -np.inf) < EVEN
    return alike & even & (found >= due - np.sqrt(due))


def _covered(log_weight: Floats, inside: NDArray[np.bool_], log_z: Floats) -> NDArray[np.bool_]:
    """[leg, level]: whether a leg has found the weight `log_z` with its many particles `inside`."""
    weight, found = normalise(np.where(inside, log_weight, -np.inf))
    particles = log_weight.shape[2]
    ess = effective_fraction(np.exp(weight)) * particles * (found > -np.inf)
    share = np.exp(found - np.maximum(normalise(log_weight)[1], -1e300))
    enough = ess >= np.maximum(ENOUGH, particles * np.maximum(share / 4, 0.1))
    return enough & (found > log_z - 3 / np.sqrt(np.maximum(ess, 1)))
