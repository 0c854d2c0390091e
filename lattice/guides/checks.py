"""Whether weighted samples from guides can be trusted.

Even weights prove nothing, since a truncation can drop a whole valley. That lowers the Z from one
side, and seldom from another by the same amount. But on a uniform torus, symmetry makes all sides
lose alike a domain wall that winds round. Their samples then differ in where the energy lies.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtri

from ..resampling import Floats, normalise
from .sides import OFFSETS, Side

MOST_SPREAD = 0.5  # a guide whose log-weights spread further has been seen to miss by as much
FARTHEST = 2.0  # from the median: one sample of no weight costs only its share
# States that a guide makes too rare to be drawn are not in the spread. On 92 open glasses the miss
# in log Z was at most 0.2 of the spread in all but three, where it was 0.23, 0.44 and 2.
UNSEEN_SHARE = 0.1
# A rare first row lies this many deviations from the rest, and at most so far in weight. Chosen on
# 180 cold 24×24 tori, where it raised the coverage of 16 first rows from 91% to 97%.
TAIL, FARTHEST_ROW = 12, 1.2
TAILS_BEGIN = 0.06  # the deviation below which the same tori showed no need of that
NEAREST_ROW = 0.01  # a frozen torus, whose first rows all weighed the same, has missed by 6·10⁻⁴
MOST_DISCARDED = 1e-3  # sound open guides drop under 10⁻⁴; one of several equal phases is far more
ERRORS_APART = 6  # the range of four sides, with errors from 12 degrees of freedom: once in 200
NEGLIGIBLE = 0.1  # of the tolerance
ROUNDING = 1e-13  # of log Z
BANDS = 8
# Of one variance ratio, so that a sound run fails about once in 200. With 16 chains the limit is
# 15: ten sound tori gave at most 9, and seven that had lost a winding gave 30 or more.
FALSE_ALARM, LEAST_RATIO = 2.3e-4, 15
# With fewer degrees of freedom the first rows' scatter would hide a lost winding.
LEAST_FREEDOM = 12
UNLIKE = "guides from different sides put the energy in different places"
"""No bond dimension brings back a lost winding. But this may be chance, so one more run follows."""


def spread(log_weight: Floats, first_row: NDArray[np.intp]) -> Floats:
    """Each chain's variance of the log-weights [chain, particle] that share a `first_row`."""
    squares, groups = np.zeros(len(log_weight)), np.unique(first_row)
    for group in groups:
        own = np.maximum(log_weight[:, first_row == group], -1e300)
        distance = (own - np.median(own, axis=1, keepdims=True)).clip(-FARTHEST, FARTHEST)
        lost = own.max(axis=1) == -1e300
        squares += np.where(lost, FARTHEST**2, distance.var(axis=1)) * own.shape[1]
    return squares / max(len(first_row) - len(groups), 1)


def energy_profile(
    side: Side,
    coupling: Floats,
    first_row: NDArray[np.intp],
    spins: NDArray[Any],
    log_weight: Floats,
) -> Floats:
    """One chain's mean energies, their variances, and their sums of squares over first rows.

    The result is [3, place]. The places are the bonds of each direction: all of them, and in bands
    of rows and of columns.
    """
    grids, places = spins[:, side.sites], []
    for edges, offset in zip(side.edges, OFFSETS, strict=True):
        if edges.max() >= 0:
            agreeing = grids == np.roll(grids, np.negative(offset), (1, 2))
            for line in ("r", "c"):
                lines = np.einsum(f"prc,rc->p{line}", agreeing, coupling[edges])
                places += [band.sum(axis=1) for band in np.array_split(lines, BANDS, axis=1)]
            places.append(lines.sum(axis=1))
    energies, weight = np.reshape(places, (-1, len(spins))), np.exp(normalise(log_weight)[0])
    mean = (energies * weight).sum(axis=1)
    parts = (energies - mean[:, None]) * weight
    by_row = np.add.reduceat(parts, np.unique(first_row, return_index=True)[1], axis=1)
    return np.array([mean, (parts**2).sum(axis=1), by_row.shape[1] * (by_row**2).sum(axis=1)])


class Evidence(NamedTuple):
    """What each chain has shown of its guides."""

    log_z: Floats
    side: NDArray[np.intp]
    spread: Floats
    discarded: Floats
    first_rows: NDArray[np.intp]
    """How many it drew, or 0 if the lattice is no torus."""
    profile: Floats | None = None
    """Its `energy_profile`, if the rows are rings."""

    def least_error(self) -> float:
        """Of the pooled log Z: what all chains may lack, and what one side has over the rest."""
        sides, error = self._by_side()
        pooled = max(_log_mean(self.log_z), sides.min())
        shortfall = max(sides.max() - 2 * error - pooled, 0)
        unseen = max(self._unseen(), self._unseen_first_row())
        return math.hypot(unseen, shortfall, ROUNDING * pooled)

    def failed_checks(self, tolerance: float) -> list[str]:
        """The reasons to distrust the guides."""
        sides, error = self._by_side()
        deviation, apart = math.sqrt(self.spread.mean()), np.ptp(sides)
        checks = {
            f"the guide leaves the log-weights a spread of {deviation:.2g}": (
                deviation > MOST_SPREAD or self._unseen() > tolerance
            ),
            f"guides from different sides disagree on log Z by {apart:.2g}": (
                apart > max(ERRORS_APART * error, NEGLIGIBLE * tolerance)
            ),
            UNLIKE: self._profiles_differ(),
            f"a truncation drops {self.discarded.max():.2g} of a guide": (
                not self.discarded.max() <= MOST_DISCARDED
            ),
        }
        return [reason for reason, failed in checks.items() if failed]

    def _profiles_differ(self) -> bool:
        """By analysis of variance, against the scatter of particles and that of first rows."""
        if self.profile is None:
            return False
        means, weight = self.profile[:, 0], np.exp(normalise(self.log_z)[0]) + 1e-300
        members = self.side == np.unique(self.side)[:, None]
        shares = members * weight / (members @ weight)[:, None]  # of a chain, in its side
        sides, effective = shares @ means, np.mean(1 / np.square(shares).sum(axis=1))
        between = effective * sides.var(axis=0, ddof=1)
        particles = self.profile[:, 1].mean(axis=0) + (1e-9 * abs(means).max()) ** 2
        limit, freedom = LEAST_RATIO * particles, self.first_rows.sum() - len(sides)
        if freedom >= LEAST_FREEDOM:  # particles behind one first row are not independent
            squares = (np.square(means - members.T @ sides) + self.profile[:, 2]).sum(axis=0)
            ratio = fdtri(len(sides) - 1, freedom, 1 - FALSE_ALARM)
            limit = np.maximum(limit, ratio * squares / freedom)
        return bool((between > limit).any())

    def _unseen(self) -> float:
        return UNSEEN_SHARE * math.sqrt(self.spread.mean())

    def _unseen_first_row(self) -> float:
        """What one more first row could change, if it were of a kind that has not been drawn."""
        shares, count = len(self.log_z) * np.exp(normalise(self.log_z)[0]), self.first_rows.sum()
        deviation = shares.std() * math.sqrt(self.first_rows.mean())
        distance = TAIL * deviation * min(deviation / TAILS_BEGIN, 1)
        return float(np.clip(distance, NEAREST_ROW, FARTHEST_ROW) / count) if count else 0.0

    def _by_side(self) -> tuple[Floats, float]:
        """Each side's log Z, and the error of one. With a chain for each, that is not known."""
        top = np.nan_to_num(self.log_z.max(), neginf=0)
        log_z = np.maximum(self.log_z, top - 1e3)  # a chain may have no weight at all
        own = [log_z[self.side == side] for side in np.unique(self.side)]
        freedom = len(log_z) - len(own)
        squares = sum(len(chains) * chains.var() for chains in own)
        error = math.sqrt(squares / freedom * len(own) / len(log_z)) if freedom else math.inf
        return np.array([_log_mean(chains) for chains in own]), error


def _log_mean(logs: Floats) -> float:
    return float(normalise(logs)[1]) - math.log(len(logs))
