"""Error bars, from leaving out one independent group of samples at a time.

The spread of a few chains is itself uncertain, and they may agree by accident. So each chain of a
run is also cut into parts, each of whole families, which resampling leaves nearly independent. An
error is the larger of the jackknife over groups and the jackknife over parts.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from . import cells
from .datasets import setting
from .diagnostics import autocorrelation_time
from .resampling import Floats

MAX_GROUPS = 128  # more would cost time, and steady the error bar by under 6%
BLOCK_TIMES = 10  # the least length of a block of a Markov chain, in autocorrelation times


class Groups(NamedTuple):
    """The samples of one cell, in independent groups and the parts of those."""

    weight: Floats  # [chain, draw]
    label: NDArray[np.intp]  # [chain, draw]: the flat index into `mass`, where the weight is not 0
    mass: Floats  # [group, part]; a part may be empty, but no group

    @classmethod
    def of(cls, cell: xr.Dataset) -> Self:
        """A run's chains, the families of its only chain, or else blocks of Markov chains."""
        weight = cells.weights(cell)
        live = weight > 0
        run = is_run(cell)
        origin = cells.per_draw(cell, "origin") if run else None
        chains = np.count_nonzero(live.any(axis=1))
        if not chains or (run and chains > 1):
            units = np.indices(live.shape)[0]
        else:
            units = _blocks(cell, live) if origin is None else origin
        used, group = np.unique(units[live] % MAX_GROUPS, return_inverse=True)
        label, parts = np.zeros(weight.shape, np.intp), 1
        label[live] = group
        if origin is not None and chains > 1:
            parts = MAX_GROUPS // len(used)
            label[live] = group * parts + origin[live] % parts
        mass: NDArray[Any] = np.bincount(label[live], weight[live], len(used) * parts)
        return cls(weight, label, mass.reshape(len(used), parts))

    @property
    def samples(self) -> float:
        """The effective number."""
        return 1 / np.sum(self.weight**2)

    def sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """The weighted sums [group, part] of `values` [chain, draw]."""
        live = self.weight > 0
        sums = np.bincount(self.label[live], self.weight[live] * values[live], self.mass.size)
        return sums.reshape(self.mass.shape)

    def stream(self, mean_of: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """What `of_means` gives for the mean of a large array, with one part in memory at a time.

        `mean_of(weight)` must give its mean under weights [chain, draw] that sum to 1.
        """
        groups, parts = _RunningMean(self.mass.sum(axis=1)), _RunningMean(self.mass.ravel())
        for group in np.argsort(-groups.mass):
            group_mean: Any = 0.0
            for part in group * self.mass.shape[1] + np.argsort(-self.mass[group]):
                if mass := parts.mass[part]:
                    mean = mean_of(np.where(self.label == part, self.weight, 0) / mass)
                    parts.add(part, mean)
                    group_mean += mass / groups.mass[group] * mean
            groups.add(group, group_mean)
        return groups.first + groups.shift, np.maximum(groups.error(), parts.error())


class _RunningMean:
    """The jackknife of a mean, from one group at a time. The `mass` [group] sums to 1.

    Leaving a group out moves the mean by its leverage times its distance from the mean. A group
    with most of the mass has a huge leverage, so it must come first: distances are taken from it.
    """

    def __init__(self, mass: Floats) -> None:
        self.mass = mass
        with np.errstate(divide="ignore"):
            self.leverage = np.nan_to_num(mass / others(mass), posinf=0)
        self.first: Any = None
        self.shift = self.linear = self.square = np.zeros(())

    def add(self, group: int, mean: Floats) -> None:
        if self.first is None:
            self.first, self.first_group = mean, group
            return
        distance, leverage = mean - self.first, self.leverage[group]
        self.shift = self.shift + self.mass[group] * distance
        self.linear = self.linear + leverage**2 * distance
        self.square = self.square + (leverage * distance) ** 2

    def error(self) -> Floats:
        later = np.sum(np.delete(self.leverage, self.first_group) ** 2)
        square = self.square + (later * self.shift - 2 * self.linear) * self.shift
        return _error(square + (self.leverage[self.first_group] * self.shift) ** 2, self.mass)


def of_means(function: Callable[[Floats], Floats], sums: Floats, mass: Floats) -> tuple[Any, Any]:
    """The value and error of a `function` of weighted means, from `sums` [group, part, ...].

    `mass` holds the sums of the weights. `function` must keep the first axis of what it is given.
    """

    def over(sums: Floats, mass: Floats) -> tuple[Any, Any]:
        return estimate(function(leave_one_out(sums, mass)), mass)

    value, error = over(sums.sum(axis=1), mass.sum(axis=1))
    if mass.shape[1] > 1:
        _, floor = over(sums.reshape(-1, *sums.shape[2:]), mass.reshape(-1, *mass.shape[2:]))
        error = np.maximum(error, floor)
    return value, error


def estimate(replicas: Floats, mass: Floats) -> tuple[Any, Any]:
    """Value and error of any function of `leave_one_out`, for groups of `mass` [group, ...]."""
    return replicas[0], _error(np.sum((replicas[1:] - replicas[0]) ** 2, axis=0), mass)


def _error(sum_of_squares: Any, mass: Floats) -> Any:
    """The jackknife error, widened by Student's t so that ±2 errors keep their 95%."""
    count = np.count_nonzero(mass, axis=0)
    effective = np.maximum(mass.sum(axis=0) ** 2 / np.sum(mass**2, axis=0), 2)
    factor = np.where(count > 1, widening(effective), math.nan)
    return factor * np.sqrt(np.maximum(sum_of_squares, 0) * (count - 1) / count)


def is_run(cell: xr.Dataset) -> bool:
    """Whether the draws are particles of an SMC run, and so in no order of time."""
    # Beside runs in a scan, a reference has these variables too, as NaN.
    return any(name in cell and cell[name].notnull().any() for name in ("chain_log_z", "ess"))


def time_series(values: NDArray[Any], live: NDArray[np.bool_]) -> NDArray[Any] | None:
    """`values` [chain, draw] without the padding round the `live` ones; None if it has gaps."""
    series = values[live.any(axis=1)][:, live.any(axis=0)]
    return series if series.size and np.isfinite(series).all() else None


def _blocks(cell: xr.Dataset, live: NDArray[np.bool_]) -> NDArray[np.intp]:
    """For each draw of a reference, its population, or else its block of a Markov chain."""
    chains, draws = int(live.any(axis=1).sum()), int(live.any(axis=0).sum())
    if not (blocks := int(np.nan_to_num(setting(cell, "populations") or 0))):
        blocks = min(int(draws / (BLOCK_TIMES * _slowest_time(cell, live))), MAX_GROUPS // chains)
        blocks = max(blocks, 1 if chains > 1 else 2)
    position = np.cumsum(live.any(axis=0)) - 1
    rank = np.cumsum(live.any(axis=1)) - 1
    return rank[:, None] * blocks + position * blocks // draws


def _slowest_time(cell: xr.Dataset, live: NDArray[np.bool_]) -> float:
    """The longest autocorrelation time in sight, which is infinite if it cannot be measured."""
    times = [1.0]
    for name in ("energy", "magnetization"):
        if (values := cells.per_draw(cell, name)) is not None:
            if (series := time_series(values, live)) is None:
                return math.inf
            times.append(autocorrelation_time(series))
            if series.min() < 0 < series.max():  # cluster flips hide a slow |m| behind a fast m
                times.append(autocorrelation_time(np.abs(series)))
    return float(np.nan_to_num(np.max(times), nan=math.inf))


def others(values: NDArray[Any]) -> Floats:
    """The sum of all but each of `values`, along the first axis.

    It is no difference from the total, which one value may dwarf.
    """
    sums = np.zeros(values.shape)
    sums[1:] = np.cumsum(values[:-1], axis=0)
    sums[:-1] += np.cumsum(values[:0:-1], axis=0)[::-1]
    return sums


def leave_one_out(sums: NDArray[Any], mass: NDArray[Any]) -> Floats:
    """The mean of groups with these weighted `sums`, then the mean without each group in turn."""
    with np.errstate(invalid="ignore"):  # a lone group leaves nothing
        return np.concatenate([[sums.sum(axis=0) / mass.sum(axis=0)], others(sums) / others(mass)])


def widening(groups: Any) -> Any:
    """The factor, from Student's t, that makes ±2 errors cover 95% with so few `groups`."""
    return stdtrit(groups - 1, ndtr(2)) / 2
