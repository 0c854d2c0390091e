"""Whether a finished run can be trusted."""

from ..settings import Settings
from .outcome import Outcome
from .path import Path


def faults(outcome: Outcome, path: Path, settings: Settings) -> list[str]:
    """The reasons to distrust a run, each with what to raise. None means that it converged."""
    found = []
    if not outcome.log_z_error <= settings.tolerance:
        found.append(
            f"the error of log Z is {outcome.log_z_error:.2g}, over the tolerance of "
            f"{settings.tolerance:g}: raise particles or steps"
        )
    return found
