"""Uniformly random particles, packed in lanes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.mcmc.noise import below
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, aligned, cast, load, store
from lattice.runtime.jit import kernel
from lattice.runtime.streams import lane_bits
from lattice.runtime.threads import Workers

SPINS = np.array([-1, 1], np.int8)


def random_spins(
    keys: NDArray[np.uint64], sites: int, workers: Workers, values: NDArray[Any] = SPINS
) -> NDArray[Any]:
    """Spins [block, site, lane] of evenly spaced `values`, from one key a particle."""
    packed = streams.pack_keys(keys)
    spins = aligned((len(packed), sites, LANES), values.dtype)
    workers.launch(_fill, len(spins), sites * LANES, packed, values, spins)
    return spins


@kernel
def _fill(first: int, last: int, keys: Any, values: Any, spins: Any) -> None:
    for block in range(first, last):
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        for site in range(spins.shape[1]):
            state = cast(below(lane_bits(low, high, site), len(values)), spins.dtype.type)
            store(spins, (block, site), values[0] + (values[1] - values[0]) * state)
