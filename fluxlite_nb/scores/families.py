"""The patch families, and the network of sums that lays them on a torus of any size."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.patches import Network, Polynomials

Offset = tuple[int, int]


class Family(NamedTuple):
    """A patch, made of smaller ones at offsets, and the powers of its mean spin that log p uses."""

    parts: tuple[tuple[str, Offset], ...]
    powers: tuple[int, ...]
    stride: int = 1


def _grid(
    part: str, rows: tuple[int, ...], cols: tuple[int, ...]
) -> tuple[tuple[str, Offset], ...]:
    return tuple((part, offset) for offset in itertools.product(rows, cols))


FAMILIES = {
    "site": Family((), (1,)),
    "1x2": Family(_grid("site", (0,), (0, 1)), (2,)),
    "2x1": Family(_grid("site", (0, 1), (0,)), (2,)),
    "2x2": Family(_grid("1x2", (0, 1), (0,)), (2, 3, 4)),
    "1x3": Family((("1x2", (0, 0)), ("site", (0, 2))), (2,)),
    "cross": Family(_grid("site", (0,), (-1, 1)) + _grid("site", (-1, 1), (0,)), (2, 4)),
    "plus": Family((("site", (0, 0)), ("cross", (0, 0))), (3, 4)),
    "3x3": Family(_grid("1x3", (0, 1, 2), (0,)), (2, 3, 4, 6)),
    "6x6": Family(_grid("3x3", (0, 3), (0, 3)), (2, 3, 4, 6), stride=2),
    "12x12": Family(_grid("6x6", (0, 6), (0, 6)), (2, 3, 4, 6), stride=2),
}
FEATURES = [(name, power) for name, family in FAMILIES.items() for power in family.powers]
"""The model is log p = Σ θ·Σ_patches m^power, with one θ for each of these."""
ODD = np.array([power % 2 == 1 for _, power in FEATURES])

_POWERS = np.arange(7)
_BINOMIAL = np.array([[math.comb(d, k) * 2.0 ** (d - k) for k in _POWERS] for d in _POWERS])
_GAP = _POWERS[:, None] - _POWERS
# (S + 2)^d = Σ_k binomial[d, k]·S^k. U takes its terms with an even d − k, and W those with an odd.
_TO_U = _BINOMIAL * ((_GAP > 0) & (_GAP % 2 == 0))
_TO_W = _BINOMIAL * (_GAP % 2 == 1)


class Layout(NamedTuple):
    """The families on one torus."""

    network: Network
    to_powers: NDArray[np.float64]
    """Takes θ to the coefficients of S, as [layer, power, feature]."""

    def polynomials(self, theta: NDArray[np.float64], rate: NDArray[np.float64]) -> Polynomials:
        """What the kernel needs to evaluate the model `theta`, which changes at `rate`."""
        f = self.to_powers @ theta
        tables = (f, self.to_powers @ rate, f @ _TO_U, f @ _TO_W)
        odd = bool(theta[ODD].any() or rate[ODD].any())
        return Polynomials._make((*(table.astype(np.float32) for table in tables), odd))


@functools.lru_cache(maxsize=4)
def layout(shape: tuple[int, int]) -> Layout:
    """Lay the families on a torus. A patch that would wrap onto itself is cut short."""
    cells: dict[str, set[Offset]] = {}
    nodes: dict[str, NDArray[np.intp]] = {}  # the node of each family at each position
    children, layers = [], [0]
    to_powers = np.zeros((len(FAMILIES), len(_POWERS), len(FEATURES)))
    for layer, (name, family) in enumerate(FAMILIES.items()):
        parts, cells[name] = _disjoint_parts(family, cells, shape)
        anchors = tuple(slice(None, None, math.gcd(family.stride, side)) for side in shape)
        nodes[name] = np.zeros(shape, np.intp)
        own = nodes[name][anchors]
        own[...] = layers[-1] + np.arange(own.size).reshape(own.shape)
        layers.append(layers[-1] + own.size)
        links = [np.roll(nodes[part], (-r, -c), (0, 1))[anchors].ravel() for part, (r, c) in parts]
        children.append(np.array(links, np.intp).reshape(len(parts), own.size).T)
        # An odd side has no stride: it has more patches, and each counts for less.
        share = math.prod(shape) / family.stride**2 / own.size
        for power in family.powers:
            to_powers[layer, power, FEATURES.index((name, power))] = (
                share / len(cells[name]) ** power
            )
    return Layout(_link(layers, children), to_powers)


def _disjoint_parts(
    family: Family, cells: dict[str, set[Offset]], shape: tuple[int, int]
) -> tuple[list[tuple[str, Offset]], set[Offset]]:
    """The parts that do not overlap on this torus, and the sites that they cover."""
    parts: list[tuple[str, Offset]] = []
    covered: set[Offset] = set()
    for part, (down, right) in family.parts:
        sites = {((r + down) % shape[0], (c + right) % shape[1]) for r, c in cells[part]}
        if covered.isdisjoint(sites):
            parts.append((part, (down, right)))
            covered |= sites
    return parts, covered or {(0, 0)}


def _link(layers: list[int], children: list[NDArray[np.intp]]) -> Network:
    """The network in which each layer's nodes have these [node, part] children."""
    counts = np.concatenate([np.full(len(table), table.shape[1]) for table in children])
    child = np.concatenate([table.ravel() for table in children])
    parent = np.repeat(np.arange(len(counts)), counts)[np.argsort(child, kind="stable")]
    child_start = np.append(0, np.cumsum(counts))
    parent_start = np.append(0, np.cumsum(np.bincount(child, minlength=len(counts))))
    arrays = (layers, child_start, child, parent_start, parent)
    return Network._make(np.asarray(array, np.uint32) for array in arrays)
