"""A sweep of single flips that keeps the path's distribution q exactly.

Moving all sites at once ignores how they interact, and the weights pay for that, so the rates of
a step must stay small. One site at a time costs the weights nothing, and mixes far faster.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import borrowing_formula, kernel
from lattice.runtime.streams import lane_uniform

from .couplings import Couplings, local_fields
from .patches import Network, sum_up

LAZINESS = 0.3  # 0 is Metropolis, which can cycle for ever, and 1 the slower heat bath


class Membership(NamedTuple):
    """The patches that hold each site. Those of layer l start at column `columns[l]`."""

    nodes: NDArray[np.uint32]
    columns: NDArray[np.int64]


class Target(NamedTuple):
    """q, less the couplings of its reward."""

    network: Network
    membership: Membership
    log_odds: NDArray[np.float32]
    odd: bool
    """Whether the patches tell up from down."""
    ramp: np.float32


@borrowing_formula
def patch_log_odds(sums: Any, site: int, spin: Any, target: Target, columns: Any) -> Any:
    """What the patches in these `columns` of `membership`, layer by layer, add to the log-odds."""
    total, c = cast(0, np.float32), target.log_odds
    for layer in range(len(c)):
        first, last = np.uint64(columns[layer]), np.uint64(columns[layer + 1])
        if first == last:
            continue
        c0, c1, c2, c3, c5 = c[layer, 0], c[layer, 1], c[layer, 2], c[layer, 3], c[layer, 5]
        for column in range(first, last):
            s = cast(load(sums, target.membership.nodes[site, column]) - spin, np.float32)
            z = s * s
            total += s * (c1 + z * (c3 + z * c5))
            if target.odd:
                total += c0 + c2 * z
    return total


@borrowing_formula
def reward_log_odds(sums: Any, site: int, terms: Couplings) -> Any:
    return 2 * (local_fields(sums, terms, site)[1] + terms.reward_field[site])


@borrowing_formula
def change_of(spin: Any, log_odds: Any, uniform: Any) -> Any:
    """The change in a spin when a flip is proposed: −2·spin, or 0."""
    ratio = np.exp(-cast(spin, np.float32) * log_odds)
    flips = uniform * (np.maximum(ratio, 1) + LAZINESS * np.minimum(ratio, 1)) <= ratio
    return np.where(flips, -2 * spin, 0)


@borrowing_formula
def global_sign(field_reward: Any, target: Target, uniform: Any) -> Any:
    """The factor on every spin, 1 or −1, when the whole lattice may flip.

    Single flips cannot cross between the two ordered states. Only a field tells them apart.
    """
    one = cast(1, np.int8)
    flips = uniform * (1 + np.exp(2 * target.ramp * field_reward)) <= 1
    return one if target.odd else np.where(flips, -one, one)


@kernel
def sweep(first: int, last: int, spins: Any, target: Target, terms: Couplings, keys: Any) -> None:
    """Propose a flip of each site in turn, and then of the whole lattice."""
    sites, sums = spins.shape[1], np.empty((target.network.bounds[-1], LANES), np.int16)
    for block in range(first, last):
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        sum_up(spins, block, target.network, sums)
        field_reward = cast(0, np.float32)
        for site in range(sites):
            spin = load(sums, site)
            log_odds = patch_log_odds(sums, site, spin, target, target.membership.columns)
            log_odds += target.ramp * reward_log_odds(sums, site, terms)
            change = change_of(spin, log_odds, lane_uniform(low, high, site))
            for column in range(target.membership.nodes.shape[1]):
                node = target.membership.nodes[site, column]
                store(sums, node, load(sums, node) + change)
            field_reward += terms.reward_field[site] * cast(spin + change, np.float32)

        sign = global_sign(field_reward, target, lane_uniform(low, high, sites))
        for site in range(sites):
            store(spins, (block, site), sign * cast(load(sums, site), np.int8))
