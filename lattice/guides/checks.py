"""Whether weighted samples from guides can be trusted.

Even weights prove nothing, since a truncation can drop a whole valley. That lowers the Z from one
side, and seldom from another by the same amount.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, normalise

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


def spread(log_weight: Floats, first_row: NDArray[np.intp]) -> Floats:
    """Each chain's variance of the log-weights [chain, particle] that share a `first_row`."""
    squares, groups = np.zeros(len(log_weight)), np.unique(first_row)
    for group in groups:
        own = np.maximum(log_weight[:, first_row == group], -1e300)
        distance = (own - np.median(own, axis=1, keepdims=True)).clip(-FARTHEST, FARTHEST)
        lost = own.max(axis=1) == -1e300
        squares += np.where(lost, FARTHEST**2, distance.var(axis=1)) * own.shape[1]
    return squares / max(len(first_row) - len(groups), 1)


class Evidence(NamedTuple):
    """What each chain has shown of its guides."""

    log_z: Floats
    side: NDArray[np.intp]
    spread: Floats
    discarded: Floats
    first_rows: NDArray[np.intp]
    """How many it drew, or 0 if the lattice is no torus."""

    def least_error(self) -> float:
        """Of the pooled log Z: what all chains may lack, and what one side has over the rest."""
        pooled, (sides, error) = _log_mean(self.log_z), self._by_side()
        shortfall = max(sides.max() - 2 * error - pooled, 0)
        unseen = max(self._unseen(), self._unseen_first_row())
        return math.hypot(unseen, shortfall, ROUNDING * pooled)

    def failed_checks(self, tolerance: float) -> list[str]:
        """The reasons to ask for a larger bond dimension."""
        sides, error = self._by_side()
        deviation, apart = math.sqrt(self.spread.mean()), np.ptp(sides)
        checks = {
            f"the guide leaves the log-weights a spread of {deviation:.2g}": (
                deviation > MOST_SPREAD or self._unseen() > tolerance
            ),
            f"guides from different sides disagree on log Z by {apart:.2g}": (
                apart > max(ERRORS_APART * error, NEGLIGIBLE * tolerance)
            ),
            f"a truncation drops {self.discarded.max():.2g} of a guide": (
                not self.discarded.max() <= MOST_DISCARDED
            ),
        }
        return [reason for reason, failed in checks.items() if failed]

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
