"""Weights, effective sample size and systematic resampling. Each row is one chain."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def normalise(log_weight: Floats) -> tuple[Floats, Floats]:
    """Log-weights whose weights sum to 1 in each row, and the log of each row's sum.

    A row with no weight at all comes back uniform, with a sum of −inf.
    """
    top = log_weight.max(axis=-1, keepdims=True)
    alive = top > -np.inf
    shifted = np.where(alive, log_weight - np.where(alive, top, 0), 0)
    log_total = np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return shifted - log_total, (top + log_total)[..., 0]


def probabilities(log_weight: Floats) -> Floats:
    """Weights that sum to 1 in each row."""
    return np.exp(normalise(log_weight)[0])


def evened(log_weight: Floats) -> Floats:
    """Equal weights for those in each row that have any, or else for all."""
    return probabilities(np.where(log_weight > -np.inf, 0, log_weight))


def effective_fraction(weight: Floats) -> Floats:
    """ESS/N of weights that sum to 1."""
    return np.minimum(1 / (weight.shape[-1] * np.square(weight).sum(axis=-1)), 1)


def offspring(weight: Floats, offset: float | Floats, draws: int) -> NDArray[np.intp]:
    """Each particle's copies under systematic resampling of `draws`, at the `offset` in [0, 1)."""
    cumulative = np.cumsum(weight, axis=-1)
    total = cumulative[..., -1:]
    below = np.ceil(cumulative * (draws / total) - np.asarray(offset)[..., None])
    below[cumulative == total] = draws  # whatever the rounding, from the last live one on
    copies = np.minimum(below, draws).astype(np.intp)
    copies[..., 1:] -= copies[..., :-1]
    return copies


def systematic(weight: Floats, offset: float, draws: int) -> NDArray[np.intp]:
    """The flat indices, in order, of `draws` particles taken in proportion to `weight`."""
    return np.repeat(np.arange(weight.size), offspring(weight.ravel(), offset, draws))


def ancestors_of(children: NDArray[np.intp]) -> NDArray[np.intp]:
    """Flat ancestors for these numbers of `children` [chain, particle].

    A particle that survives keeps its place, so that few have to be copied.
    """
    ancestors, children = np.arange(children.size), children.ravel()
    ancestors[children == 0] = np.repeat(ancestors, np.maximum(children - 1, 0))
    return ancestors
