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
    miss = 0 if path.known_log_z is None else abs(outcome.log_z - path.known_log_z)
    if miss > max(settings.tolerance, 3 * outcome.log_z_error):
        found.append(
            f"log Z is {miss:.2g} from its exact value, far outside its error: raise particles or "
            "steps, or use another control"
        )
    return found
