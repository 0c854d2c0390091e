"""Whether a finished run can be trusted, as far as its weights and its genealogy can tell."""

import numpy as np

from ..options import Options
from .outcome import Outcome
from .path import Path

MOST_CHAIN_SPREAD = 0.8  # of log Z; beyond this the mean of Z rests on chains too rare to be seen
FEWEST_FAMILIES = 25  # in all chains together, or an eighth of the particles if that is less
EVEN_WEIGHTS = 0.01  # Σ (1/ESS − 1/N) over the rounds of resampling, with the chains pooled


def failed_checks(outcome: Outcome, path: Path, options: Options) -> list[str]:
    """The reasons to distrust a run, each with what to raise. None means that it converged."""
    if outcome.log_z == -np.inf:
        return [_extinct(outcome, path)]
    # A path with no log Z has the same figure, but it means nothing beyond these checks.
    name = "log Z" if path.normalised else "the mean weight's logarithm"
    found = (
        *path.failed_checks(outcome.history),
        _unmet(outcome),
        _imprecise(outcome, name, options.tolerance, path.remedy),
        _wrong(outcome, path.known_log_z, options.tolerance),
        _disagreeing(outcome, name, path.remedy),
        _collapsed(outcome),
    )
    return [reason for reason in found if reason]


def _extinct(outcome: Outcome, path: Path) -> str:
    step = np.isfinite(outcome.history["log_z"]).any(axis=0).sum() + 1
    return (
        f"step {step}: the target rules out every particle, so the samples mean nothing: "
        f"{path.if_extinct}"
    )


def _unmet(outcome: Outcome) -> str | None:
    """A reward that all particles share is sound only if the run saw it lower, and never higher."""
    history = outcome.history
    if "most_reward" not in history or ("exact" in history and history["exact"][:, -1].all()):
        return None
    least, most = np.fmin.reduce(history["least_reward"]), np.fmax.reduce(history["most_reward"])
    if least[-1] < most[-1] or np.nanmin(least) < most[-1] == np.nanmax(most):
        return None
    return (
        f"the reward never varied from {most[-1]:.3g} among the final particles, so they may miss "
        "all that it favours: raise particles, or give a reward that slopes towards that"
    )


def _imprecise(outcome: Outcome, name: str, tolerance: float, remedy: str) -> str | None:
    if outcome.log_z_error <= tolerance:
        return None
    return (
        f"the error of {name} is {outcome.log_z_error:.3g}, over the tolerance of {tolerance:g}: "
        f"raise {remedy}"
    )


def _wrong(outcome: Outcome, known_log_z: float | None, tolerance: float) -> str | None:
    miss = 0 if known_log_z is None else abs(outcome.log_z - known_log_z)
    if miss <= max(tolerance, 3 * outcome.log_z_error):
        return None
    return (
        f"log Z is {miss:.2g} from its exact value, far outside its error: raise particles or "
        "steps, or use another control"
    )


def _disagreeing(outcome: Outcome, name: str, remedy: str) -> str | None:
    """However many chains there are, and however loose the tolerance."""
    live = outcome.chain_log_z[np.isfinite(outcome.chain_log_z)]
    # Chains far below the rest cost only their share, so the median sets the scale.
    spread = np.sqrt(2 * np.mean(np.maximum(live - np.median(live), 0) ** 2))
    if spread <= MOST_CHAIN_SPREAD:
        return None
    return (
        f"the chains disagree on {name} by {spread:.2g}, too much for an error bar to hold: "
        f"raise {remedy}"
    )


def _collapsed(outcome: Outcome) -> str | None:
    """Few ancestors are harmless if the weights were even: needless resampling loses them too."""
    if "family_variance" in outcome.history:  # the path has counted its own families
        return None
    weight = outcome.weight
    ends_round = outcome.history["resampled"].astype(bool)
    ends_round[:, -1] = True
    unevenness = ((1 / outcome.history["ess"] - 1) * ends_round).sum(axis=1).mean() / weight.size
    families = 1 / (weight.sum(axis=1) ** 2 / outcome.families).sum()
    if families >= min(FEWEST_FAMILIES, weight.size / 8) or unevenness <= EVEN_WEIGHTS:
        return None
    return f"the particles descend from only {families:.2g} ancestors: raise particles or steps"
