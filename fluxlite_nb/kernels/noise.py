"""Uniformly random particles, packed in lanes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.mcmc.noise import below
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import borrowing_formula, kernel
from lattice.runtime.streams import lane_bits
from lattice.runtime.threads import Workers

SPINS = np.array([-1, 1], np.int8)


def random_spins(
    keys: NDArray[np.uint64], sites: int, workers: Workers, values: NDArray[Any] = SPINS
) -> NDArray[Any]:
    """Spins [block, site, lane] of evenly spaced `values`, from one key a particle."""
    packed = streams.pack_keys(keys)
    spins = workers.zeros((len(packed), sites, LANES), values.dtype)
    workers.launch(fill_spins, len(spins), sites * LANES, packed, values, spins)
    return spins


@borrowing_formula
def any_of(values: Any, bits: Any) -> Any:
    """One of the evenly spaced `values`, from 32 random bits."""
    return values[0] + (values[1] - values[0]) * cast(below(bits, len(values)), values.dtype.type)


@kernel
def fill_spins(first: int, last: int, keys: Any, values: Any, spins: Any) -> None:
    for block in range(first, last):
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        for site in range(spins.shape[1]):
            store(spins, (block, site), any_of(values, lane_bits(low, high, site)))
