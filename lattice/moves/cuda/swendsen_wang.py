"""The Swendsen–Wang sweep on a GPU: a thread for each site, and then for each edge.

It makes the CPU's draws, and a cluster's root is its first site there as here. So it gives the
CPU's very samples, whatever the order in which the threads join the clusters.

Spins are [group, site·width + lane]: `width` configurations side by side, as packed particles are.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...runtime.blocks import pack
from ...runtime.cuda.gpu import Gpu, twin_of
from ...runtime.cuda.loops import Loop, device_function, flat_grid, number, own_groups, own_items
from ...runtime.lanes import LANES, cast
from ...runtime.streams import fork
from ..base import Arrays, Span
from ..layout import Keys
from ..swendsen_wang import (
    Clusters,
    SwendsenWang,
    accepts,
    bonded,
    field_log_ratio,
    pairing,
    prepare,
    proposal,
)


class Forest(NamedTuple):
    """The spins and the working memory of a sweep, all laid out alike."""

    spins: Any
    parent: Any
    """A place in the same group. Parents come before their children."""
    change: Any
    log_ratio: Any


class SweepKeys(NamedTuple):
    """Configuration i is swept with the key `fork(keys[i], label)`, or `keys[i]` for label 0."""

    keys: Any
    label: int
    shift: int
    """The width is 2^shift."""


def sweep(gpu: Gpu, spins: Any, clusters: Clusters, sweep_keys: SweepKeys) -> None:
    """Sweep each configuration once."""
    shape, in_field = tuple(spins.shape), len(clusters.field) > 0
    forest = Forest(
        spins,
        gpu.scratch("parent", shape, np.uint32),
        gpu.scratch("change", shape, spins.dtype),
        gpu.scratch("log_ratio", shape if in_field else (1, 1), np.float64),
    )
    for loop in (_make_roots, _bond, _weigh, _apply) if in_field else (_make_roots, _bond, _apply):
        gpu.run(loop, flat_grid(*shape), forest, clusters, sweep_keys)


@twin_of(SwendsenWang.update)
def _update(move: SwendsenWang, spins: Any, beta: float, keys: Keys, gpu: Gpu) -> None:
    flat = spins.reshape(len(spins), spins.shape[1] * LANES)
    sweep_keys = SweepKeys(pack(keys.ravel()).ravel(), 0, LANES.bit_length() - 1)
    sweep(gpu, flat, prepare(move.model.at(beta)), sweep_keys)


@twin_of(SwendsenWang.run_chains)
def _run_chains(
    move: SwendsenWang, state: Arrays, keys: Keys, span: Span, draws: Any, gpu: Gpu
) -> None:
    (first, last, first_due, thin), held = span, state["spins"]
    spins = gpu.scratch("chains", held.shape, held.dtype)
    spins.copy_to_device(held)
    for label in range(first + 1, last + 1):
        sweep(gpu, spins, move.clusters, SweepKeys(keys, label, 0))
        if label >= first_due and (label - first_due) % thin == 0:
            draws[:, (label - first_due) // thin] = spins.copy_to_host()
    held[...] = spins.copy_to_host()


@device_function
def _locate(sweep_keys: SweepKeys, group: int, place: int) -> tuple[int, int, Any]:
    """The site or edge at `place`, its lane, and the key of its configuration."""
    index = place >> sweep_keys.shift
    lane = place - (index << sweep_keys.shift)
    key = sweep_keys.keys[(group << sweep_keys.shift) + lane]
    return index, lane, fork(key, sweep_keys.label) if sweep_keys.label else key


@device_function
def _stream(key: Any, index: int) -> tuple[Any, Any]:
    """What `noise.lane_keys` gives to the CPU's lane for this site or edge."""
    forked = fork(key, index % LANES)
    return cast(forked, np.uint32), cast(forked >> np.uint64(32), np.uint32)


@device_function
def root_of(parent: Any, place: Any) -> Any:
    """The root above `place`. The path is halved on the way, which other threads may do too.

    That race is harmless: what is written is an ancestor, and never over a root.
    """
    while True:
        above = np.int64(parent[place])
        top = np.int64(parent[above])
        if top == above:
            return top
        parent[place] = top
        place = top


@device_function
def join(parent: Any, one: Any, other: Any) -> None:
    """Hang the later root under the earlier. If it is a root no more, go on from its parent."""
    one, other = root_of(parent, one), root_of(parent, other)
    while one != other:
        later, other = max(one, other), min(one, other)
        found = np.int64(cuda.atomic.cas(parent, later, np.uint32(later), np.uint32(other)))
        one = other if found == later else found


@Loop
def _make_roots(forest: Forest, clusters: Clusters, sweep_keys: SweepKeys) -> None:
    """Make each site a root, with a proposed change."""
    for group in own_groups(len(forest.spins)):
        for place in own_items(forest.spins.shape[1]):
            site, _, key = _locate(sweep_keys, group, place)
            held = cast(forest.spins[group, place], clusters.swaps.dtype.type)
            swap = pairing(key, clusters.swaps)
            change = proposal(held, swap, clusters, _stream(key, site), site // LANES)
            forest.parent[group, place], forest.change[group, place] = place, number(change)
            if len(clusters.field):
                forest.log_ratio[group, place] = 0


@Loop
def _bond(forest: Forest, clusters: Clusters, sweep_keys: SweepKeys) -> None:
    """Draw the bonds, and join the clusters at their ends."""
    ends, dtype = clusters.edges.ends, clusters.swaps.dtype.type
    for group in own_groups(len(forest.spins)):
        for place in own_items(len(ends) // 2 << sweep_keys.shift):
            edge, lane, key = _locate(sweep_keys, group, place)
            one = (np.int64(ends[2 * edge]) << sweep_keys.shift) + lane
            other = (np.int64(ends[2 * edge + 1]) << sweep_keys.shift) + lane
            difference = cast(forest.spins[group, one] ^ forest.spins[group, other], dtype)
            at = min(edge // LANES, len(clusters.threshold) - 1), edge % LANES
            wanted = clusters.opposed[at] & pairing(key, clusters.swaps)
            stream = _stream(key, edge)
            if number(bonded(difference, wanted, clusters.threshold[at], stream, edge // LANES)):
                join(forest.parent[group], one, other)


@Loop
def _weigh(forest: Forest, clusters: Clusters, sweep_keys: SweepKeys) -> None:
    """Add up at each root what the field gives to its cluster's change."""
    for group in own_groups(len(forest.spins)):
        for place in own_items(forest.spins.shape[1]):
            root = root_of(forest.parent[group], place)
            spin, change = forest.spins[group, place], forest.change[group, root]
            log_ratio = field_log_ratio(clusters.field, place >> sweep_keys.shift, spin, change)
            cuda.atomic.add(forest.log_ratio, (group, root), log_ratio)


@Loop
def _apply(forest: Forest, clusters: Clusters, sweep_keys: SweepKeys) -> None:
    """Change each site as its root does. Every site of a cluster repeats the root's draw."""
    for group in own_groups(len(forest.spins)):
        for place in own_items(forest.spins.shape[1]):
            root, accepted = root_of(forest.parent[group], place), True
            if len(clusters.field):
                site, _, key = _locate(sweep_keys, group, root)
                log_ratio, swap = forest.log_ratio[group, root], pairing(key, clusters.swaps)
                accepted = number(accepts(log_ratio, swap, _stream(key, site), site // LANES))
            if accepted:
                forest.spins[group, place] ^= forest.change[group, root]
