"""The patch model and its sweep. A team crosses the network one layer at a time.

A GPU takes a torus whole, never in tiles, so all of its nodes count.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.cuda.gpu import Gpu, twin_of
from lattice.runtime.cuda.loops import (
    MOST_ROWS,
    Loop,
    barrier,
    device_function,
    report,
    row_share,
    team_sum,
    teams,
)
from lattice.runtime.streams import lane_uniform

from ..couplings import Couplings
from ..gibbs import Target, change_of, global_sign, patch_log_odds, reward_log_odds, sweep
from ..patches import (
    BARE,
    END,
    ODD,
    Network,
    Polynomials,
    add_terms,
    evaluate_patches,
    pass_down,
    sum_children,
)


class Links(NamedTuple):
    """Where each node's lists start, so that the nodes can be taken in any order."""

    children: NDArray[np.uint32]
    """For each node after the spins."""
    parents: NDArray[np.uint32]


def _find_links(net: Network) -> Links:
    children, parents = (
        np.append(0, np.flatnonzero(lists == END)[:-1] + 1) for lists in (net.children, net.parents)
    )
    return Links(children.astype(np.uint32), parents[::-1].astype(np.uint32))


def _sums(gpu: Gpu, blocks: int, net: Network) -> Any:
    return gpu.scratch("sums", (blocks, int(net.bounds[-1]), LANES), np.int16)


@device_function
def _sum_up(spins: Any, net: Network, links: Links, sums: Any) -> None:
    sites = net.bounds[1]
    for site in row_share(0, sites):
        store(sums, site, cast(load(spins, site), np.int16))
    barrier()
    for layer in range(1, len(net.bounds) - 1):
        for node in row_share(net.bounds[layer], net.bounds[layer + 1]):
            store(sums, node, sum_children(sums, net.children, links.children[node - sites])[0])
        barrier()


@twin_of(evaluate_patches)
def _launch_evaluation(
    gpu: Gpu, blocks: int, spins: Any, net: Network, c: Polynomials, ratios: Any, totals: Any
) -> None:
    changes = gpu.scratch("changes", (blocks, int(net.bounds[-1]), 2, LANES), np.float32)
    scratch = gpu.once(_find_links, net), _sums(gpu, blocks, net), changes
    gpu.run(_evaluate, teams(blocks), spins, net, c, scratch, ratios, totals)


@Loop.writing(1)
def _evaluate(
    spins: Any, net: Network, c: Polynomials, scratch: Any, ratios: Any, totals: Any
) -> None:
    block, row, rows = cuda.blockIdx.x, cuda.threadIdx.y, cuda.blockDim.y
    links, sums, changes = scratch[0], scratch[1][block], scratch[2][block]
    parts = cuda.shared.array((MOST_ROWS, 2, LANES), np.float64)
    for total in range(2):
        store(parts, (row, total), cast(0, np.float64))
    _sum_up(spins[block], net, links, sums)
    for layer in range(len(c.form) - 1, -1, -1):
        start, size = net.bounds[layer], net.bounds[layer + 1] - net.bounds[layer]
        first, last = start + size * row // rows, start + size * (row + 1) // rows
        if c.form[layer] != BARE:
            add_terms(sums, (first, last), c.f[layer], c.form[layer] == ODD, parts[row])
        link = links.parents[last - 1]
        pass_down(sums, net, c, (layer, first, last), link, (changes, ratios[block]))
        barrier()
    for total in range(2):
        report(totals, (block, total), load(parts, (row, total)))


@twin_of(sweep)
def _launch_sweep(
    gpu: Gpu, blocks: int, spins: Any, target: Target, terms: Couplings, keys: Any
) -> None:
    shape, columns = teams(blocks), target.membership.columns
    cuts = columns[-1] * np.arange(shape[1][1] + 1) // shape[1][1]
    shares = columns.clip(cuts[:-1, None], cuts[1:, None])
    scratch = gpu.once(_find_links, target.network), _sums(gpu, blocks, target.network), shares
    gpu.run(_sweep, shape, spins, target, terms, keys, scratch)


@device_function
def _spread_change(sums: Any, nodes: Any, columns: Any, change: Any) -> None:
    """Add `change` to the `nodes` in this row's columns.

    On a tiny torus a patch can hold a site many times, in adjacent columns. The row with the first
    of them takes them all, so that no two rows write to one node.
    """
    for first in range(columns[0], columns[len(columns) - 1]):
        node, column = nodes[first], first
        if first == 0 or nodes[first - 1] != node:
            while column < len(nodes) and nodes[column] == node:
                store(sums, node, load(sums, node) + change)
                column += 1


@Loop
def _sweep(spins: Any, target: Target, terms: Couplings, keys: Any, scratch: Any) -> None:
    """Sites up to nine apart share a patch, so they take turns, and the rows share the patches."""
    block, sites = cuda.blockIdx.x, spins.shape[1]
    sums, columns = scratch[1][block], scratch[2][cuda.threadIdx.y]
    buffer = cuda.shared.array((MOST_ROWS, LANES), np.float32)
    low, high = load(keys, (block, 0)), load(keys, (block, 1))
    _sum_up(spins[block], target.network, scratch[0], sums)
    field_reward = cast(0, np.float32)
    for site in range(sites):
        # All is read before the barrier in `team_sum`, and every row makes the same choice.
        spin, reward = load(sums, site), target.ramp * reward_log_odds(sums, site, terms)
        log_odds = team_sum(buffer, patch_log_odds(sums, site, spin, target, columns)) + reward
        change = change_of(spin, log_odds, lane_uniform(low, high, site))
        _spread_change(sums, target.membership.nodes[site], columns, change)
        field_reward += terms.reward_field[site] * cast(spin + change, np.float32)
        barrier()
    sign = global_sign(field_reward, target, lane_uniform(low, high, sites))
    for site in row_share(0, sites):
        store(spins, (block, site), sign * cast(load(sums, site), np.int8))
