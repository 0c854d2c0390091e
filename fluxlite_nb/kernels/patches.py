"""The patch model on a network of sums.

Each node is the sum S of a few earlier ones, and the first nodes are the spins. A layer of nodes
is one patch at every position, and adds a polynomial f(S) a node to log p. Flipping spin x changes
a patch that holds it by U − x·W, with U = ½[f(S+2) + f(S−2)] − f(S) and W = ½[f(S+2) − f(S−2)].
So one pass up the network finds every S, and one pass down gathers U and W at the spins.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import borrowing_formula, kernel

RUN = 256  # nodes summed in float32 before the total moves to float64


class Network(NamedTuple):
    """Layer l has the nodes from `layers[l]` to `layers[l + 1]`. Links are in CSR form."""

    layers: NDArray[np.uint32]
    child_start: NDArray[np.uint32]
    children: NDArray[np.uint32]
    parent_start: NDArray[np.uint32]
    parents: NDArray[np.uint32]


class Polynomials(NamedTuple):
    """Coefficients of S⁰ … S⁶, as [layer, power]. f has the powers 1, 2, 3, 4 and 6."""

    f: NDArray[np.float32]
    f_rate: NDArray[np.float32]
    """∂f/∂t."""
    u: NDArray[np.float32]
    w: NDArray[np.float32]
    odd: bool
    """Whether f has odd powers; it needs them only for data in a field."""


@borrowing_formula
def _sum_up(spins: Any, block: int, net: Network, sums: Any) -> None:
    for site in range(net.layers[1]):
        store(sums, site, cast(load(spins, (block, site)), np.int16))
    for node in range(net.layers[1], net.layers[-1]):
        total = cast(0, np.int16)
        for link in range(net.child_start[node], net.child_start[node + 1]):
            total += load(sums, net.children[link])
        store(sums, node, total)


@borrowing_formula
def _node_terms(c: Polynomials, layer: int, s: Any) -> tuple[Any, Any, Any, Any]:
    """f, ∂f/∂t, U and W at the sum `s`."""
    z = s * s
    f = z * (c.f[layer, 2] + z * (c.f[layer, 4] + z * c.f[layer, 6]))
    f_rate = z * (c.f_rate[layer, 2] + z * (c.f_rate[layer, 4] + z * c.f_rate[layer, 6]))
    u = c.u[layer, 0] + z * (c.u[layer, 2] + z * c.u[layer, 4])
    w = s * (c.w[layer, 1] + z * (c.w[layer, 3] + z * c.w[layer, 5]))
    if c.odd:
        f += s * (c.f[layer, 1] + z * c.f[layer, 3])
        f_rate += s * (c.f_rate[layer, 1] + z * c.f_rate[layer, 3])
        u += s * c.u[layer, 1]
        w += c.w[layer, 0] + z * c.w[layer, 2]
    return f, f_rate, u, w


@kernel
def evaluate_patches(
    first: int, last: int, spins: Any, net: Network, c: Polynomials, ratios: Any, totals: Any
) -> None:
    """Fill in each flip's log ratio, and `totals` [block, 2, lane]: log p and ∂ log p/∂t."""
    sums = np.empty((net.layers[-1], LANES), np.int16)
    changes = np.empty((net.layers[-1], 2, LANES), np.float32)
    for block in range(first, last):
        _sum_up(spins, block, net, sums)
        log_p = log_p_rate = cast(0, np.float64)
        for layer in range(len(net.layers) - 2, -1, -1):
            for start in range(net.layers[layer], net.layers[layer + 1], RUN):
                value = rate = cast(0, np.float32)
                for node in range(
                    np.uint64(start), np.uint64(min(start + RUN, net.layers[layer + 1]))
                ):
                    s = cast(load(sums, node), np.float32)
                    f, f_rate, u, w = _node_terms(c, layer, s)
                    value, rate = value + f, rate + f_rate
                    for link in range(
                        net.parent_start[node], net.parent_start[node + np.uint64(1)]
                    ):
                        u += load(changes, (net.parents[link], 0))
                        w += load(changes, (net.parents[link], 1))
                    if layer == 0:
                        store(ratios, (block, node), u - s * w)
                    else:
                        store(changes, (node, 0), u)
                        store(changes, (node, 1), w)
                log_p += cast(value, np.float64)
                log_p_rate += cast(rate, np.float64)
        store(totals, (block, 0), log_p)
        store(totals, (block, 1), log_p_rate)
