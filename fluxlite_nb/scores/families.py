"""The patch families, and the network of sums that lays them on a torus of any size."""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import patches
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


class Layout(NamedTuple):
    """The families on one torus."""

    network: Network
    to_powers: NDArray[np.float64]
    """Takes θ to the coefficients of each layer's f(S), as [layer, power, feature]."""

    def polynomials(self, theta: NDArray[np.float64], rate: NDArray[np.float64]) -> Polynomials:
        """What the kernel needs for the model `theta`, and for its `rate` of change."""
        f = self.to_powers @ np.stack([theta, rate], axis=1)
        u, w = (np.asarray(f[..., 0] @ table, np.float32) for table in (_TO_U, _TO_W))
        odd = f[:, np.array(MOMENTS) % 2 == 1].any(axis=(1, 2))
        form = np.where(odd, patches.ODD, np.where(f.any(axis=(1, 2)), patches.EVEN, patches.BARE))
        return Polynomials(f, u, w, form.astype(np.int8))


@functools.lru_cache(maxsize=4)
def layout(shape: tuple[int, int]) -> Layout:
    """Lay the families on a torus."""
    sizes: dict[str, int] = {}
    nodes: dict[str, NDArray[np.intp]] = {}  # the node of each family at each position
    children, bounds = [], [0]
    to_powers = np.zeros((len(FAMILIES), len(MOMENTS), len(FEATURES)))
    for layer, (name, family) in enumerate(FAMILIES.items()):
        anchors = tuple(slice(None, None, math.gcd(family.stride, side)) for side in shape)
        nodes[name] = np.zeros(shape, np.intp)
        own = nodes[name][anchors]
        own[...] = bounds[-1] + np.arange(own.size).reshape(own.shape)
        bounds.append(bounds[-1] + own.size)
        links = [np.roll(nodes[part], (-r, -c), (0, 1))[anchors] for part, (r, c) in family.parts]
        children.append(np.array(links, np.intp).reshape(len(links), own.size).T)

        sizes[name] = sum(sizes[part] for part, _ in family.parts) or 1
        # An odd side has no stride: it has more patches, and each counts for less.
        share = (family.width <= min(shape)) * math.prod(shape) / family.stride**2 / own.size
        for power in family.powers:
            feature = FEATURES.index((name, power))
            to_powers[layer, MOMENTS.index(power), feature] = share / sizes[name] ** power
        to_powers[layer, MOMENTS.index(2), 0] = _BOND_FROM_SQUARES.get(name, 0)
    return Layout(_link(bounds, children), to_powers)


def _link(bounds: list[int], children: list[NDArray[np.intp]]) -> Network:
    """The network in which each layer's nodes have these [node, part] children."""
    counts = np.concatenate([np.full(len(table), table.shape[1]) for table in children])
    child = np.concatenate([table.ravel() for table in children])
    parent = np.repeat(np.arange(len(counts)), counts)[np.argsort(-child, kind="stable")]
    parent_counts = np.bincount(child, minlength=len(counts))[::-1]
    return Network(
        np.array(bounds, np.int64),
        np.insert(child, np.cumsum(counts[bounds[1] :]), END).astype(np.uint32),
        np.insert(parent, np.cumsum(parent_counts), END).astype(np.uint32),
    )
