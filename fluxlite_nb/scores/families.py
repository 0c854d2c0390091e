"""The patch families, and the network of sums that lays them on a torus of any size."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import patches
from ..kernels.gibbs import Holders
from ..kernels.patches import END, MOMENTS, Network, Polynomials

Part = tuple[str, tuple[int, int]]


class Family(NamedTuple):
    """A patch made of smaller ones at offsets, and the powers of its mean spin that log p uses."""

    parts: tuple[Part, ...]
    width: int
    """On a torus with a shorter side the patch would overlap itself, and is left out."""
    powers: tuple[int, ...] = ()
    stride: int = 1


def _grid(part: str, rows: Iterable[int], cols: Iterable[int]) -> tuple[Part, ...]:
    return tuple((part, offset) for offset in itertools.product(rows, cols))


_ABOVE_AND_BELOW = _grid("site", (-1, 1), (0,))
FAMILIES = {
    "site": Family((), 1, (1,)),
    "cross": Family(_grid("site", (0,), (-1, 1)) + _ABOVE_AND_BELOW, 3, (2, 4)),
    "1x3": Family(_grid("site", (0,), (-1, 0, 1)), 3),
    "plus": Family((("site", (0, 0)), ("cross", (0, 0))), 3, (3, 4)),
    "3x3": Family(_grid("1x3", (-1, 0, 1), (0,)), 3, (2, 3, 4, 6)),
    "1x5": Family((("1x3", (0, 0)), *_grid("site", (0,), (-2, 2))), 5),
    "5x5": Family(_grid("1x5", range(-2, 3), (0,)), 5, (2, 3, 4, 6)),
    "10x10": Family(_grid("5x5", (0, 5), (0, 5)), 10, (2, 3, 4, 6), stride=2),
}
FEATURES = [("bond", 2)] + [(name, d) for name, family in FAMILIES.items() for d in family.powers]
"""log p = Σ θ·feature. The first is Σ x·x' over bonds; the others are Σ m^power over patches."""
ODD = np.array([power % 2 == 1 for _, power in FEATURES])

# Bonds need no layer of their own: at each site, plus² − cross² − site² = 2·x·Σx'.
_BOND_FROM_SQUARES = {"plus": 0.25, "cross": -0.25, "site": -0.25}

# (S + 2)^d = Σ_k binomial[d, k]·S^k. U takes the terms with an even d − k, and W those with an odd.
_BINOMIAL = np.array([[math.comb(d, k) * 2.0 ** (d - k) for k in range(7)] for d in MOMENTS])
_GAP = np.subtract.outer(MOMENTS, range(7))
_TO_U = _BINOMIAL * ((_GAP > 0) & (_GAP % 2 == 0))
_TO_W = _BINOMIAL * (_GAP % 2 == 1)
_TO_LOG_ODDS = 2 * _TO_W / 2.0**_GAP  # f(c + 1) − f(c − 1)


class Layout:
    """The families on one torus."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.nodes: dict[str, NDArray[np.intp]] = {}
        """Each family's node at each position where it has one."""
        self.bounds = [0]
        for name in FAMILIES:
            self.nodes[name] = np.zeros(shape, np.intp)
            own = self.nodes[name][self._anchors(name)]
            own[...] = self.bounds[-1] + np.arange(own.size).reshape(own.shape)
            self.bounds.append(self.bounds[-1] + own.size)

    def _anchors(self, name: str) -> tuple[slice, ...]:
        """Where a family's patches sit. An odd side cannot keep a stride."""
        return tuple(slice(None, None, math.gcd(FAMILIES[name].stride, n)) for n in self.shape)

    def _table(self, name: str, parts: tuple[Part, ...]) -> NDArray[np.intp]:
        """The nodes of these `parts` of each of a family's patches, as [patch, part]."""
        anchors = self._anchors(name)
        nodes = [np.roll(self.nodes[part], (-r, -c), (0, 1))[anchors] for part, (r, c) in parts]
        return np.array(nodes, np.intp).reshape(len(parts), self.nodes[name][anchors].size).T

    @functools.cached_property
    def network(self) -> Network:
        tables = [self._table(name, family.parts) for name, family in FAMILIES.items()]
        counts = np.concatenate([np.full(len(table), table.shape[1]) for table in tables])
        child = np.concatenate([table.ravel() for table in tables])
        parent = np.repeat(np.arange(len(counts)), counts)[np.argsort(-child, kind="stable")]
        parent_counts = np.bincount(child, minlength=len(counts))[::-1]
        return Network(
            np.array(self.bounds, np.int64),
            np.insert(child, np.cumsum(counts[self.bounds[1] :]), END).astype(np.uint32),
            np.insert(parent, np.cumsum(parent_counts), END).astype(np.uint32),
        )

    @functools.cached_property
    def holders(self) -> Holders:
        tables = []
        for first, (name, family) in zip(self.bounds, FAMILIES.items(), strict=False):
            sites = self._table(name, _sites(name) if family.powers else ())
            patch = np.argsort(sites.ravel(), kind="stable") // max(sites.shape[1], 1)
            tables.append((first + patch).astype(np.uint32).reshape(self.bounds[1], -1))
        return Holders(np.hstack(tables), np.cumsum([0] + [table.shape[1] for table in tables]))

    @functools.cached_property
    def to_powers(self) -> NDArray[np.float64]:
        """Takes θ to the coefficients of each layer's f(S), as [layer, moment, feature]."""
        matrix = np.zeros((len(FAMILIES), len(MOMENTS), len(FEATURES)))
        for layer, (name, family) in enumerate(FAMILIES.items()):
            # Where there are more patches than the stride would give, each counts for less.
            share = self.bounds[1] / family.stride**2 / np.diff(self.bounds)[layer]
            for power in family.powers if family.width <= min(self.shape) else ():
                feature = FEATURES.index((name, power))
                matrix[layer, MOMENTS.index(power), feature] = share / len(_sites(name)) ** power
            matrix[layer, MOMENTS.index(2), 0] = _BOND_FROM_SQUARES.get(name, 0)
        return matrix

    def polynomials(self, theta: NDArray[np.float64], rate: NDArray[np.float64]) -> Polynomials:
        """What the kernel needs for the model `theta`, and for its `rate` of change."""
        f = self.to_powers @ np.stack([theta, rate], axis=1)
        u, w = (np.asarray(f[..., 0] @ table, np.float32) for table in (_TO_U, _TO_W))
        odd = f[:, np.array(MOMENTS) % 2 == 1].any(axis=(1, 2))
        form = np.where(odd, patches.ODD, np.where(f.any(axis=(1, 2)), patches.EVEN, patches.BARE))
        return Polynomials(f, u, w, form.astype(np.int8))

    def log_odds(self, theta: NDArray[np.float64]) -> NDArray[np.float32]:
        """A patch's share in a spin's log-odds, as [layer, power of its other spins' sum]."""
        return np.asarray(self.to_powers @ theta @ _TO_LOG_ODDS, np.float32)


layout = functools.lru_cache(maxsize=4)(Layout)


def _sites(name: str) -> tuple[Part, ...]:
    """A patch taken apart into single sites."""
    parts = FAMILIES[name].parts
    sites = [("site", (r + i, c + j)) for part, (r, c) in parts for _, (i, j) in _sites(part)]
    return tuple(sites) or (("site", (0, 0)),)
