"""Uniformly random particles, packed in lanes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams
from lattice.runtime.blocks import LANES, aligned, cast, load, store
from lattice.runtime.jit import kernel
from lattice.runtime.streams import lane_bits
from lattice.runtime.threads import Workers


def random_spins(keys: NDArray[np.uint64], sites: int, workers: Workers) -> NDArray[np.int8]:
    """±1 spins [block, site, lane], from one key a particle."""
    packed = streams.pack_keys(keys)
    spins = aligned((len(packed), sites, LANES), np.int8)
    workers.launch(_fill, len(spins), sites * LANES, packed, spins)
    return spins


@kernel
def _fill(first: int, last: int, keys: Any, spins: Any) -> None:
    for block in range(first, last):
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        for site in range(spins.shape[1]):
            store(spins, (block, site), 2 * cast(lane_bits(low, high, site) >> 31, np.int8) - 1)
