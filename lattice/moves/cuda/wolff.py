"""Wolff's cluster flip on a GPU, which finds the clusters as its Swendsen–Wang sweep does.

Spins are [block, site·LANES + lane].
"""

from typing import Any

import numpy as np

from ...runtime.blocks import LANES, cast
from ...runtime.cuda.gpu import Gpu, twin_of
from ...runtime.cuda.loops import Loop, flat_grid, number, own_groups, own_items
from ..wolff import Flips, bonded, flip_clusters, seed_site
from .swendsen_wang import join, root_of


@twin_of(flip_clusters)
def _flip_clusters(gpu: Gpu, blocks: int, spins: Any, how: Flips) -> None:
    shape = (blocks, spins.shape[1] * LANES)
    parent, seeded = gpu.scratch("parent", shape, np.uint32), gpu.scratch("seeded", shape, "i1")
    flat = spins.reshape(shape)
    gpu.run(_make_roots, flat_grid(*shape), parent, seeded)
    gpu.run(_bond, flat_grid(*shape), flat, parent, how.edges, how.threshold, how.keys)
    gpu.run(_mark_seeds, flat_grid(blocks, LANES), parent, seeded, how.seeds, how.keys)
    gpu.run(_flip, flat_grid(*shape), flat, parent, seeded)


@Loop
def _make_roots(parent: Any, seeded: Any) -> None:
    for block in own_groups(len(parent)):
        for place in own_items(parent.shape[1]):
            parent[block, place], seeded[block, place] = place, 0


@Loop
def _bond(spins: Any, parent: Any, edges: Any, threshold: Any, keys: Any) -> None:
    for block in own_groups(len(spins)):
        for place in own_items(len(edges) * LANES):
            edge, lane = place // LANES, place % LANES
            one = np.int64(edges[edge, 0]) * LANES + lane
            other = np.int64(edges[edge, 1]) * LANES + lane
            ends = cast(spins[block, one], np.int8), cast(spins[block, other], np.int8)
            stream = cast(keys[block, 0, lane], np.uint32), cast(keys[block, 1, lane], np.uint32)
            if number(bonded(ends, stream, np.uint64(edge), threshold)):
                join(parent[block], one, other)


@Loop
def _mark_seeds(parent: Any, seeded: Any, seeds: Any, keys: Any) -> None:
    for block in own_groups(len(parent)):
        for lane in own_items(LANES):
            for seed in range(seeds[block, lane]):
                site = np.int64(seed_site(keys[block], lane, seed, parent.shape[1] // LANES))
                seeded[block, root_of(parent[block], site * LANES + lane)] = 1


@Loop
def _flip(spins: Any, parent: Any, seeded: Any) -> None:
    for block in own_groups(len(spins)):
        for place in own_items(spins.shape[1]):
            if seeded[block, root_of(parent[block], place)]:
                spins[block, place] = -spins[block, place]
