"""Affordable guesses at a reward's single-site changes, from trying it on a few random states."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams

from ..calls import naming_step
from .rewards import Reward

PROBES = 8
MOST_PROBED = 2**14  # neighbours of a state: with more, even a few states cost too many calls
MOST_TRIED = 2**10  # the same, for trying them all at every step
FEW = 2**6  # with so few, first-order weights need not trust the probes
WEAK = 4.0  # a guess whose squared errors sum to less than this costs less than trying them all
ROUNDING = 1e-6


class Terms(NamedTuple):
    """The part of a reward that is a sum over sites."""

    table: NDArray[np.float32]
    """[site, value]"""
    residual: float
    """The variance of what the table leaves out of the single-site changes, summed over sites."""
    known: bool = False
    """Whether the table is the reward by definition, and no guess."""


@dataclass(frozen=True)
class TableChanges:
    """The single-site changes of a sum over sites."""

    table: NDArray[np.float32]
    values: NDArray[Any]
    whole: bool
    """Whether the probes found nothing else in the reward, so that the rest can wait to the end."""

    def __call__(self, x: NDArray[Any]) -> NDArray[np.float32]:
        if len(self.values) == 2:
            rise = self.table[:, 1] - self.table[:, 0]
            return rise * (1 - 2 * (x == self.values[1]).view(np.int8))
        return self.table - self.table[np.arange(x.shape[1]), x][..., None]


@naming_step(0)
def site_terms(
    reward: Reward, values: NDArray[Any], template: NDArray[Any], blank: int
) -> Terms | None:
    """`reward` as a sum over the `blank` sites of `template`; None if that costs too much."""
    if (known := reward.known_table(len(template), values)) is not None:
        return Terms(known, 0.0, known=True)
    free, usable = np.flatnonzero(template == blank), values != blank
    costly = not callable(reward.changes) and len(free) * (len(values) - 1) > MOST_PROBED
    if reward.changes == "none" or costly:
        return None
    x = np.tile(template, (PROBES, 1))
    keys = streams.derive(0, np.arange(PROBES)[:, None], free)  # the same in every run
    x[:, free] = values[usable][(streams.uniforms(keys) * usable.sum()).astype(int)]
    mean, scatter = _moments(_probe(reward, state[None], values, free, usable) for state in x)
    # Trust the mean less for the share of it that is luck, and far less where any interaction is
    # strong: a large term that is wrong would hide part of the target from the draws.
    signal = 1 - scatter.sum() / PROBES / max(np.square(mean).sum(), ROUNDING)
    table = np.zeros((len(template), len(values)), np.float32)
    table[:, usable] = mean * max(signal, 0) / (1 + scatter.max())
    return Terms(table, float(4 * scatter.mean(axis=1).sum()))


def _probe(
    reward: Reward, x: NDArray[Any], values: NDArray[Any], free: NDArray[np.intp], usable: Any
) -> NDArray[np.float32]:
    """What each site's `usable` values add to the reward of one state, less their mean."""
    if callable(reward.changes):
        changes = per_value(reward.site_changes(x, values), x, values)[0][:, usable]
    else:
        changes = reward.try_changes(x, values[usable], free)[0]
    return changes - changes.mean(axis=1, keepdims=True)


def _moments(probes: Iterator[NDArray[np.float32]]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and the variance, by Welford's method, which holds one probe at a time."""
    mean = next(probes)
    squares = np.zeros_like(mean)
    for count, probe in enumerate(probes, start=2):
        step = probe - mean
        mean += step / count
        squares += step * (probe - mean)
    return mean, squares / (PROBES - 1)


def with_guess(reward: Reward, sites: int, values: NDArray[Any], strict: bool) -> Reward:
    """`reward` with "auto" changes decided. First-order weights are `strict`: no guess does."""
    if strict and reward.changes == "none":
        raise ValueError("scheme='paper' is wrong without the reward's changes, got changes='none'")
    if reward.changes != "auto":
        return reward
    neighbours = sites * (len(values) - 1)
    blank = int(values[-1]) + 1
    terms = site_terms(reward, values, np.full(sites, blank), blank)
    if terms is None:
        return replace(reward, changes="all" if strict else "none")
    if terms.known:
        tabled = True
    elif strict:
        tabled = terms.residual < ROUNDING and neighbours > FEW
    else:
        tabled = terms.residual < WEAK or neighbours > MOST_TRIED
    whole = not strict and terms.residual < ROUNDING and bool(terms.table.any())
    return replace(reward, changes=TableChanges(terms.table, values, whole) if tabled else "all")


def per_value(
    changes: NDArray[np.float32], x: NDArray[Any], values: NDArray[Any]
) -> NDArray[np.float32]:
    """`changes` as [B, n, states], also if they came as flips."""
    return changes if changes.ndim == 3 else changes[..., None] * (x[..., None] != values)
