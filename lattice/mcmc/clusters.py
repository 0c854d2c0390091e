"""The Swendsen–Wang sweep, for any graph, couplings of either sign, and fields.

Each satisfied edge is bonded with chance 1 − e^(−β|K|), and each cluster of bonded sites then
changes as one. A change is a bit pattern that is xor-ed onto the spins, and there are two kinds:

- A cluster of a ferromagnetic Potts model takes any state. In a field it does so with the
  Metropolis chance, which is what bonds to a ghost spin come to.
- Otherwise the states are paired, s with s ^ `swap`, and a cluster keeps its states or swaps them
  by a heat bath in its summed field. For Ising spins that is a flip. For Potts spins the pairing is
  drawn anew for each sweep, as Wang, Swendsen and Kotecký do for antiferromagnets.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..runtime.blocks import LANES, cast, count_blocks, load, store
from ..runtime.jit import borrowing_formula, formula, kernel
from ..runtime.lanes import bit_mask
from ..runtime.streams import fork, lane_bits, lane_uniform
from ..runtime.threads import Workers
from . import terms
from .components import QUEUE, connect
from .edges import TILE, Edges, by_block, compare_ends, list_edges
from .noise import below, lane_keys
from .terms import state_of


class Clusters(NamedTuple):
    """A model as the sweep reads it. Tables of edges are [block, lane], or one row if uniform."""

    edges: Edges
    threshold: NDArray[np.uint32]  # 2³² times the chance that a satisfied edge is bonded
    opposed: NDArray[Any]  # all bits set where the coupling is negative
    field: NDArray[np.float64]  # β times `terms.field_table`
    swaps: NDArray[Any]  # the pairings to draw from; only 0 if clusters take any state
    states: int


class Scratch(NamedTuple):
    """One thread's working memory."""

    halves: NDArray[np.uint32]
    difference: NDArray[Any]
    bonds: NDArray[np.uint16]
    parent: NDArray[np.uint32]
    queue: NDArray[np.uint32]
    change: NDArray[Any]
    gain: NDArray[np.float64]


def sweep(model: Model, spins: NDArray[Any], keys: NDArray[np.uint64], workers: Workers) -> None:
    """Give each configuration one Swendsen–Wang sweep, in place.

    Parameters
    ----------
    model : Ising or Potts
        The sweep keeps its law. For another temperature, pass `model.at(beta)`.
    spins : (particle, site) array
        C-contiguous, with the values and the type of `model.values`.
    keys : (particle,) array of uint64
        Fresh keys for each sweep, from `streams.derive`. They alone decide the result.
    workers : Workers
    """
    sites, dtype = model.graph.n_sites, model.values.dtype
    if spins.shape != (len(keys), sites) or spins.dtype != dtype or not spins.flags.c_contiguous:
        raise ValueError(
            f"spins must be {dtype} of the shape {(len(keys), sites)} and in C order, "
            f"got {spins.dtype} of the shape {spins.shape}"
        )
    clusters = prepare(model)

    def share(first: int, last: int) -> None:
        _sweep_each(spins[first:last], keys[first:last], clusters, allocate(clusters, sites))

    workers.launch(share, len(spins), sites)


def prepare(model: Model) -> Clusters:
    """The tables for sweeps of `model`."""
    agreement, dtype = model.agreement, model.values.dtype
    return Clusters(
        edges=list_edges(model.graph),
        threshold=by_block(bond_threshold(model.beta * agreement).astype(np.uint32)),
        opposed=by_block(-(agreement < 0).astype(dtype)),
        field=model.beta * terms.field_table(model),
        swaps=pairings(model.values, agreement),
        states=model.states,
    )


def pairings(values: NDArray[Any], agreement: NDArray[np.float64]) -> NDArray[Any]:
    """`Clusters.swaps` for spins that take these `values`."""
    if len(values) == 2:
        return values[:1] ^ values[1:]
    if (agreement < 0).any():
        return np.arange(1, 2 ** (len(values) - 1).bit_length()).astype(values.dtype)
    return np.zeros(1, values.dtype)


@formula
def bond_threshold(strength: Any) -> Any:
    """2³² times the probability that a satisfied edge with βK = `strength` is bonded."""
    return np.minimum(np.rint(-np.expm1(-np.abs(strength)) * 2**32), 2**32 - 1)


def allocate(clusters: Clusters, sites: int) -> Scratch:
    """Working memory for sweeps of this many sites."""
    blocks = count_blocks(sites)
    return Scratch(
        halves=np.empty((2, LANES), np.uint32),
        difference=np.empty((TILE, LANES), clusters.swaps.dtype),
        bonds=np.zeros_like(clusters.edges.in_step),
        parent=np.empty(sites, np.uint32),
        queue=np.empty(QUEUE, np.uint32),
        change=np.zeros((blocks, LANES), clusters.swaps.dtype),
        gain=np.zeros((blocks + 1 if len(clusters.field) else 0, LANES)),
    )


@borrowing_formula
def pairing(key: Any, swaps: Any) -> Any:
    """The `swap` of the sweep with this `key`."""
    return swaps[fork(key, LANES) % np.uint64(len(swaps))]


@formula
def bonded(difference: Any, wanted: Any, threshold: Any, stream: Any, block: int) -> Any:
    """Whether edges whose ends differ so are bonded. Block b of edges uses draw 3b."""
    return (difference == wanted) & (lane_bits(stream[0], stream[1], 3 * block) < threshold)


@borrowing_formula
def proposal(held: Any, swap: Any, clusters: Clusters, stream: Any, block: int) -> Any:
    """The change offered to clusters whose roots hold `held`. Block b of sites uses draw 3b + 1."""
    bits, dtype = lane_bits(stream[0], stream[1], 3 * block + 1), clusters.swaps.dtype.type
    if not swap:
        return held ^ cast(below(bits, clusters.states), dtype)
    heads = 0 if len(clusters.field) else 2**31  # in a field the heat bath tosses the coin
    return cast(((held ^ swap) <= clusters.states - 1) & (bits >= heads), dtype) * swap


@borrowing_formula
def field_gain(field: Any, site: Any, spin: Any, change: Any) -> Any:
    """The fall in βH that the field gives to this `change` of one site."""
    row = np.minimum(np.uint64(site), np.uint64(len(field) - 1))
    return field[row, np.uint64(state_of(spin ^ change))] - field[row, np.uint64(state_of(spin))]


@formula
def accepts(gain: Any, swap: Any, stream: Any, block: int) -> Any:
    """Whether clusters take changes with this `gain`. Block b of sites uses draw 3b + 2."""
    staying = 1.0 if swap else 0.0  # 1 makes it a heat bath, and 0 a Metropolis step
    odds = staying + np.exp(-cast(gain, np.float32))
    return lane_uniform(stream[0], stream[1], 3 * block + 2) * odds <= 1


@kernel
def _sweep_each(spins: Any, keys: Any, clusters: Clusters, scratch: Scratch) -> None:
    for particle in range(len(spins)):
        cluster_sweep(spins[particle], keys[particle], clusters, scratch)


@formula
def cluster_sweep(spins: Any, key: Any, clusters: Clusters, scratch: Scratch) -> None:
    """One sweep of one configuration, for kernels to call."""
    stream = lane_keys(key, scratch.halves)
    swap = pairing(key, clusters.swaps)
    _draw_bonds(spins, stream, swap, clusters, scratch)
    connect(clusters.edges, scratch.bonds, scratch.parent, scratch.queue)
    # Every site draws a change, which is cheap in lanes. Those of the roots are the ones used.
    _propose(spins, stream, swap, clusters, scratch)
    if len(clusters.field):
        _weigh(spins, stream, swap, clusters, scratch)
    change, parent = scratch.change.ravel(), scratch.parent
    for site in range(np.uint64(len(spins))):
        change[site] = change[parent[site]]
    for site in range(len(spins)):
        spins[site] ^= change[site]


@formula
def _draw_bonds(spins: Any, stream: Any, swap: Any, clusters: Clusters, scratch: Scratch) -> None:
    """Set the bit of each bonded edge."""
    threshold, opposed = clusters.threshold, clusters.opposed
    tile, bonds = scratch.difference, scratch.bonds
    for first in range(0, len(bonds), TILE):
        for part in range(compare_ends(spins, clusters.edges, first, tile)):
            block = first + part
            row = min(block, len(threshold) - 1)
            wanted, chance = load(opposed, row) & swap, load(threshold, row)
            bonds[np.uint64(block)] = bit_mask(
                bonded(load(tile, part), wanted, chance, stream, block)
            )


@formula
def _propose(spins: Any, stream: Any, swap: Any, clusters: Clusters, scratch: Scratch) -> None:
    """Draw a change for each site."""
    change, flat = scratch.change, scratch.change.ravel()
    for site in range(len(spins)):
        flat[site] = spins[site]
    for block in range(len(change)):
        store(change, block, proposal(load(change, block), swap, clusters, stream, block))


@formula
def _weigh(spins: Any, stream: Any, swap: Any, clusters: Clusters, scratch: Scratch) -> None:
    """Cancel the changes that the field refuses."""
    parent, field = scratch.parent, clusters.field
    change, gain = scratch.change.ravel(), scratch.gain.ravel()
    # Each addition to one sum waits for the last. So one cluster, likely the largest, has a block.
    spare, main = len(scratch.change), np.uint32(len(spins) // 2)
    while parent[main] != main:
        main = parent[main]
    for site in range(np.uint64(len(spins))):
        parent[site] = root = parent[parent[site]]  # parents come first, and have their roots
        slot = np.uint32(spare * LANES + np.int64(site) % LANES) if root == main else root
        gain[slot] += field_gain(field, site, spins[site], change[root])
    for lane in range(LANES):
        gain[main] += scratch.gain[spare, lane]
        scratch.gain[spare, lane] = 0
    for block in range(len(scratch.change)):
        accepted = accepts(load(scratch.gain, block), swap, stream, block)
        store(scratch.change, block, np.where(accepted, load(scratch.change, block), 0))
        store(scratch.gain, block, cast(0, np.float64))
