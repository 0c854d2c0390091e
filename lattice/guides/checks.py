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
# States that a guide makes too rare to be drawn are not in the spread. On 90 open glasses the miss
# in log Z was 0.09 of the spread in root mean square, half again what 256 samples would give.
UNSEEN_SHARE = 0.1
# A rare first row lies this many deviations from the rest, and at most so far in weight. Chosen on
# 180 cold 24×24 tori, where it raised the coverage of 16 first rows from 89% to 96%.
TAIL, FARTHEST_ROW = 12, 1.2
MOST_DISCARDED = 1e-3  # sound open guides drop under 10⁻⁴; one of several equal phases is far more
ERRORS_APART = 6  # the range of four sides, with errors from 12 degrees of freedom: once in 200
NEGLIGIBLE = 0.1  # of the tolerance
ROUNDING = 1e-13  # of log Z
BANDS = 8
# Of one variance ratio, so that a sound run fails about once in 200. With 16 chains the limit is
# 15: ten sound tori gave at most 9, and seven that had lost a winding gave 30 or more.
FALSE_ALARM, LEAST_RATIO = 2.3e-4, 15
UNLIKE = "guides from different sides put the energy in different places"
MOST_UNLIKE = 2  # once may be chance; but no bond dimension brings back a lost winding


def spread(log_weight: Floats, first_row: NDArray[np.intp]) -> Floats:
    """Each chain's variance of the log-weights [chain, particle] that share a `first_row`."""
    squares, groups = np.zeros(len(log_weight)), np.unique(first_row)
    for group in groups:
        own = np.maximum(log_weight[:, first_row == group], -1e300)
        distance = (own - np.median(own, axis=1, keepdims=True)).clip(-FARTHEST, FARTHEST)
        lost = own.max(axis=1) == -1e300
        squares += np.where(lost, FARTHEST**2, distance.var(axis=1)) * own.shape[1]
    return squares / max(len(first_row) - len(groups), 1)


def energy_profile(side: Side, coupling: Floats, spins: NDArray[Any], log_weight: Floats) -> Floats:
    """One chain's mean energies, and the variances of those means, as [2, place].

    The places are the bonds of each direction: all of them, and in bands of rows and of columns.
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
    return np.array([mean, np.square((energies - mean[:, None]) * weight).sum(axis=1)])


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
        pooled, (sides, error) = _log_mean(self.log_z), self._by_side()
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
        """By analysis of variance, against both the scatter of chains and that of particles."""
        if self.profile is None:
            return False
        means, weight = self.profile[:, 0], np.exp(normalise(self.log_z)[0]) + 1e-300
        members = self.side == np.unique(self.side)[:, None]
        shares = members * weight / (members @ weight)[:, None]  # of a chain, in its side
        sides, effective = shares @ means, np.mean(1 / np.square(shares).sum(axis=1))
        between = effective * sides.var(axis=0, ddof=1)
        particles = self.profile[:, 1].mean(axis=0) + (1e-9 * abs(means).max()) ** 2
        if freedom := len(means) - len(sides):
            within = np.square(means - members.T @ sides).sum(axis=0) / freedom
            limit = fdtri(len(sides) - 1, freedom, 1 - FALSE_ALARM) * within
        else:  # particles behind one first row may scatter half as much as independent ones
            limit = 4 * LEAST_RATIO * particles
        return bool((between > np.maximum(limit, LEAST_RATIO * particles)).any())

    def _unseen(self) -> float:
        return UNSEEN_SHARE * math.sqrt(self.spread.mean())

    def _unseen_first_row(self) -> float:
        """What one more first row could change, if it were of a kind that has not been drawn."""
        shares = np.exp(self.log_z - _log_mean(self.log_z))
        deviation = shares.std() * math.sqrt(self.first_rows.mean())
        return min(TAIL * deviation, FARTHEST_ROW) / max(self.first_rows.sum(), 1)

    def _by_side(self) -> tuple[Floats, float]:
        """Each side's log Z, and the error of one. With a chain for each, that is not known."""
        log_z = np.maximum(self.log_z, self.log_z.max() - 1e3)
        own = [log_z[self.side == side] for side in np.unique(self.side)]
        freedom = len(log_z) - len(own)
        squares = sum(len(chains) * chains.var() for chains in own)
        error = math.sqrt(squares / freedom * len(own) / len(log_z)) if freedom else math.inf
        return np.array([_log_mean(chains) for chains in own]), error


def _log_mean(logs: Floats) -> float:
    return float(normalise(logs)[1]) - math.log(len(logs))
