"""Blocks of sites at every scale, on any graph, and the fluxes that their mean spins drive.

A block with the mean spin m gives its spins the bias field a·m + b·m³, with an a and a b for each
scale. That is the gradient of Σ m² and Σ m⁴, the slowest parts of the energy of a ferromagnet.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graphs import Graph, per_graph
from ..runtime.blocks import cast, load, store
from ..runtime.jit import borrowing_formula, kernel
from .colouring import sweep_order

CELL = 16  # the most sites in a block of the finest scale; each scale joins 4 blocks of the last
MOST_BIAS = 0.45


class Tree(NamedTuple):
    """Blocks are numbered from the finest scale up. The last one holds all sites."""

    cell: NDArray[np.uint32]
    """The finest block of each slot of the sweep."""
    parent: NDArray[np.uint32]
    """The last block has a spare one above it."""
    first: NDArray[np.uint32]
    """The first block of each scale, and then the spare one."""


NO_TREE = Tree(*np.zeros((3, 2), np.uint32))


@per_graph
def grow_tree(graph: Graph) -> Tree:
    """Join the most tightly bonded blocks in pairs, over and over. A lattice gets boxes."""
    from scipy import sparse

    start, neighbours, _ = graph.adjacency
    shape = (graph.n_sites, graph.n_sites)
    bonds = sparse.csr_array((np.ones(len(neighbours), np.float32), neighbours, start), shape)
    labels: list[NDArray[Any]] = []
    while not labels or bonds.shape[0] > 1:
        label = np.arange(bonds.shape[0])
        for _ in range(2 if labels else 4):
            pair = _match(bonds.indptr.astype(np.intp), bonds.indices.astype(np.intp), bonds.data)
            join = sparse.csr_array(
                (np.ones(len(pair), np.float32), pair, np.arange(len(pair) + 1))
            )
            bonds, label = (join.T @ bonds @ join).tocsr().sorted_indices(), pair[label]
        labels.append(label)
    labels.append(np.zeros(1, np.intp))
    first = np.cumsum([0, *map(len, labels[1:])])
    parent = np.concatenate([label + at for label, at in zip(labels[1:], first[1:], strict=True)])
    return Tree(*(a.astype(np.uint32) for a in (labels[0][sweep_order(graph)], parent, first)))


@kernel
def _match(start: Any, neighbours: Any, weight: Any) -> Any:
    """Number the pairs. A node whose neighbours are all taken pairs with the next such node."""
    pair = np.empty(len(start) - 1, np.intp)
    pair[:] = -1
    pairs, waiting = 0, -1
    for node in range(len(pair)):
        if pair[node] >= 0:
            continue
        mate, most = waiting, 0.0
        for k in range(start[node], start[node + 1]):
            if neighbours[k] > node and pair[neighbours[k]] < 0 and weight[k] > most:
                mate, most = neighbours[k], weight[k]
        if mate == waiting >= 0:
            pair[node], waiting = pair[waiting], -1
            continue
        pair[node], pairs = pairs, pairs + 1
        if mate < 0:
            waiting = node
        else:
            pair[mate] = pair[node]
    return pair


@borrowing_formula
def add(array: Any, index: Any, lanes: Any) -> None:
    store(array, index, load(array, index) + lanes)


@borrowing_formula
def _add_up(tree: Tree, values: Any) -> None:
    """Given `values` on the finest scale, give each larger block the mean of its four parts."""
    for block in range(tree.first[1], tree.first[-1] + 1):
        store(values, block, cast(0, np.float32))
    for block in range(tree.first[-1]):
        add(values, tree.parent[block], 0.25 * load(values, block))


@borrowing_formula
def find_biases(tree: Tree, theta: Any, sums: Any, means: Any, biases: Any) -> None:
    """From the `sums` of half of the spins of each cell, fill in `means` and `biases`."""
    for cell in range(tree.first[1]):
        store(means, cell, cast(load(sums, cell), np.float32) * (2 / CELL))
    _add_up(tree, means)
    store(biases, tree.first[-1], cast(0, np.float32))
    for scale in range(len(tree.first) - 2, -1, -1):
        linear, cubic = load(theta, 2 * scale + 1), load(theta, 2 * scale + 2)
        for block in range(tree.first[scale], tree.first[scale + 1]):
            m = load(means, block)
            bias = load(biases, tree.parent[block]) + m * (linear + cubic * m * m)
            store(biases, block, np.minimum(np.maximum(bias, -MOST_BIAS), MOST_BIAS))


@borrowing_formula
def add_projections(tree: Tree, means: Any, values: Any, totals: Any) -> None:
    """Add Σ m·value and Σ m³·value over the cells to `totals`, for each scale's mean spin m."""
    _add_up(tree, values)
    for scale in range(len(tree.first) - 1):
        linear = cubic = cast(0, np.float32)
        for block in range(tree.first[scale], tree.first[scale + 1]):
            m = load(means, block)
            term = m * load(values, block) * (1 << 2 * scale)
            linear, cubic = linear + term, cubic + term * m * m
        add(totals, 2 * scale + 1, linear)
        add(totals, 2 * scale + 2, cubic)
