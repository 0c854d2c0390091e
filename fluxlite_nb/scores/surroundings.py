"""A fair part of some data on a torus: sites of samples, with the spins round them."""

import functools
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice.resampling import systematic

from ..calls import distinct
from ..smc.path import Floats
from .denoising import checked_spins

SPINS = 2**18  # in all, that the test examines
SAMPLES = 1024  # at least, if there are as many; of a larger lattice only some sites are seen
GROUPS = 32
SUMS = np.arange(-4, 5)  # of four neighbours

Spins = NDArray[np.int8]


class Surroundings:
    """Of the `grids` of spins in `data`. Its arrays are [site, sample]."""

    def __init__(self, data: xr.Dataset, grids: NDArray[Any]) -> None:
        self.shape, weight = grids.shape[1:], data["weight"].values.ravel()
        draws = min(len(weight), max(SAMPLES, SPINS // grids[0].size))
        chosen, copies = np.unique(systematic(weight, 0.5, draws), return_counts=True)
        self.weight = (copies / draws).astype(np.float32)
        self.thinning = np.square(copies / draws).sum() - np.square(weight / weight.sum()).sum()
        """What leaving samples out adds to the variance of a mean, over that of one sample."""

        # The particles of a run that share an ancestor are one unit; else each sample is.
        unit = np.arange(len(weight))
        if "origin" in data:
            origin = np.atleast_2d(data["origin"].values)
            unit = (origin + (origin.max() + 1) * np.arange(len(origin))[:, None]).ravel()
        unit = np.unique(unit[chosen], return_inverse=True)[1]
        self.independent = 1 / np.square(np.bincount(unit, self.weight)).sum()
        group = unit * GROUPS // (unit.max() + 1)  # neighbours in a Markov chain stay together
        self.groups = (np.unique(group)[:, None] == group) * self.weight
        """[group, sample]: the weights of its members."""
        self.mass = self.groups.sum(axis=1)

        self.rows, self.cols = _sites(self.shape, SPINS // len(chosen))
        flat = grids.reshape(len(grids), -1)
        self._near = np.unique(self._moved(*np.mgrid[-2:3, -2:3].reshape(2, -1, 1)))
        self._spins = checked_spins(flat[chosen, self._near[:, None]])
        parts = np.array_split(chosen, GROUPS)  # so that large samples are not all copied at once
        self.magnetization = np.concatenate([flat[part].sum(1, np.int32) for part in parts])

        self.spins = self.at(0, 0)
        self.neighbours = self.at(0, 1) + self.at(0, -1) + self.at(1, 0) + self.at(-1, 0)
        self.agreement = self.spins * self.neighbours / np.float32(4)
        self.cases = ((self.spins > 0) * np.int8(len(SUMS)) + self.neighbours + 4).astype(np.intp)
        """Each spin and its neighbours' sum, as a flat index into a table [spin, sum]."""

    def at(self, down: int, right: int) -> Spins:
        """The spins at this offset from the sites, of two steps at most."""
        return self._spins[np.searchsorted(self._near, self._moved(down, right))]

    def _moved(self, down: Any, right: Any) -> NDArray[np.intp]:
        return np.ravel_multi_index((self.rows + down, self.cols + right), self.shape, "wrap")

    @functools.cached_property
    def shares(self) -> Floats:
        """The weight of each of the `cases`, as [spin, sum]."""
        weight = np.tile(self.weight / len(self.rows), len(self.rows))
        return np.bincount(self.cases.ravel(), weight, 2 * len(SUMS)).reshape(2, -1).astype(float)

    @functools.cached_property
    def copies(self) -> Floats:
        """For each sample, the weight of the others with the same `cases`, as after resampling.

        It is 0 for an ordered state, which recurs by itself.
        """
        _, state = distinct(self.cases.T.astype(np.int8))
        disordered = abs(self.agreement.mean(axis=0)) < 1
        return (np.bincount(state, self.weight)[state] - self.weight) * disordered


def _sites(shape: tuple[int, ...], most: int) -> tuple[NDArray[np.intp], ...]:
    """The rows and columns of all sites, or of about `most`, with some in the first of each."""
    rows, cols = shape
    if rows * cols <= most:
        return np.divmod(np.arange(rows * cols), cols)
    random = np.random.default_rng(0)
    top, left = (random.permutation(side)[: most // 8] for side in (cols, rows))
    anywhere = random.choice(rows * cols, most - len(top) - len(left), replace=False)
    return np.divmod(np.unique(np.concatenate([top, left * cols, anywhere])), cols)
