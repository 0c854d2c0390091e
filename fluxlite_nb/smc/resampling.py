"""Weights, effective sample size and systematic resampling. Each row is one chain."""

import numpy as np
from numpy.typing import NDArray

from .path import Floats


def normalise(log_weight: Floats) -> tuple[Floats, Floats]:
    """Log-weights whose weights sum to 1 in each row, and the log of each row's sum.

    A row with no weight at all comes back uniform, with a sum of −inf.
    """
    top = log_weight.max(axis=-1, keepdims=True)
    alive = top > -np.inf
    shifted = np.where(alive, log_weight - np.where(alive, top, 0), 0)
    log_total = np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted - log_total, (top + log_total)[..., 0]


def effective_fraction(weight: Floats) -> Floats:
    """ESS/N of weights that sum to 1."""
    return np.minimum(1 / (weight.shape[-1] * np.square(weight).sum(axis=-1)), 1)


def systematic(weight: Floats, offset: float) -> NDArray[np.intp]:
    """Ancestors for one chain: the particles under a comb shifted by `offset`, in [0, 1).

    A particle that survives keeps its place, so that few have to be copied.
    """
    size = len(weight)
    cumulative = np.cumsum(weight)
    below = np.ceil(cumulative * (size / cumulative[-1]) - offset)
    below[cumulative == cumulative[-1]] = size  # whatever the rounding, from the last live one on
    children = np.diff(np.minimum(below, size), prepend=0).astype(np.intp)
    ancestors = np.arange(size)
    ancestors[children == 0] = np.repeat(ancestors, np.maximum(children - 1, 0))
    return ancestors
