"""The processor time that a job may plan for, and when it makes no further attempt.

Work is in nominal nanoseconds, from fixed tables of costs. No plan reads a clock, so a seed gives
the same result on any machine.
"""

import math

from . import checks
from .progress import announce

SECOND = 1e9
# The default budget. It is a choice: minutes on a small lattice, and three hours at the most.
SECONDS_PER_SITE, LEAST_DEFAULT, MOST_DEFAULT = 0.3, 120.0, 1e4
MARGIN = 0.6
"""Plans aim at this share of the tolerance. An error from 16 chains scatters by 1/√30 of itself,
so the tolerance then lies 3.6 of those above the aim."""
EXTENSIBLE_MARGIN = 0.8
"""The aim of a run that more particles can join, since a miss then wastes nothing. Its least
extension, by 1/0.8², is just over `LEAST_GROWTH`."""
GROWTH = 3
"""Of the work after a failure: 1/MARGIN², since a run over its tolerance had that much more
variance than was planned. Failed attempts then cost at most half as much as the last."""
LEAST_GROWTH = 1.5  # less would lower the error by under a fifth, which is within its scatter
PILOT_SHARE = 1 / GROWTH  # pilots may take as much as a failed attempt would
ATTEMPTS = 5  # under the default budget: what 81 times the work does not mend has another cause
NOTICEABLE = 3 * SECOND  # a job that takes less explains itself only to the log


def growth(error: float, aim: float, least: float = GROWTH) -> float:
    """The factor on the work of a run that failed with this `error`, for the next to meet `aim`.

    The error of a failed run is rough, so it can at most save one attempt.
    """
    excess = (error / aim) ** 2
    return min(max(excess, least), GROWTH**2) if math.isfinite(excess) else GROWTH


class Budget:
    """The account of one job on so many `sites`, which may plan for `seconds` or the default."""

    def __init__(
        self, seconds: float | None = None, sites: int = 1, progress: bool | None = False
    ) -> None:
        self.given, self.progress = seconds is not None, progress
        self.limit = 0.0 if seconds is None else SECOND * checks.positive("budget", seconds)
        self.default_for(sites)
        self.spent = 0.0
        self.shortage = ""
        """Why no further attempt was allowed, for the verdict."""

    def default_for(self, sites: int) -> None:
        """Make the default that of so many `sites`. It is the limit, unless one was given."""
        self.default = SECOND * min(max(SECONDS_PER_SITE * sites, LEAST_DEFAULT), MOST_DEFAULT)
        self.limit = self.limit if self.given else self.default

    @property
    def left(self) -> float:
        return max(self.limit - self.spent, 0)

    def spend(self, work: float, what: str, charged: bool = True) -> None:
        """Tell the user `what` this `work` is for. It counts only if it is `charged`."""
        self.spent += work * charged
        account = f", with {_seconds(self.left)} of the budget left" * charged
        self.tell(f"{what}: {_seconds(work)} of processor time{account}", work)

    def tell(self, message: str, work: float = 0) -> None:
        announce(message, max(self.spent, work) >= NOTICEABLE and self.progress)

    def allows(self, attempts: int = 0, work: float = 0) -> bool:
        """Whether another attempt may follow so many failed ones, of which the last took `work`."""
        self.shortage = ""
        if self.left <= LEAST_GROWTH * work:
            self.run_out()
        elif attempts >= ATTEMPTS and not self.given:
            self.shortage = f"{attempts} attempts have failed: give a budget to go on"
        return not self.shortage

    def run_out(self) -> None:
        self.shortage = f"the budget of {_seconds(self.limit)} allows no more: raise budget"


def _seconds(work: float) -> str:
    seconds = work / SECOND
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds:.3g} s"
