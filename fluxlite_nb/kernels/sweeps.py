"""Metropolis sweeps of packed particles, each at its own β."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import kernel
from lattice.runtime.streams import lane_uniform

from .trials import Terms, heat_of

RUN = 64  # sites whose sums are kept in float32


class Sweeps(NamedTuple):
    """The sweeps of one step."""

    heats: NDArray[np.float32]
    ahead: NDArray[np.float64]
    """The rise in β that is still to come in this step, after each sweep."""
    keys: NDArray[np.uint32]


@functools.cache
def sweep_kernel(trial: Callable[..., Any]) -> Callable[..., None]:
    """The loop with `trial` compiled in. It gives the log-weight that the moves add."""

    def sweep(first: int, last: int, spins: Any, terms: Terms, sweeps: Sweeps, gain: Any) -> None:
        sites, uniforms = len(terms.order), np.empty((RUN, LANES), np.float32)
        for block in range(first, last):
            own = spins[block]
            low, high = load(sweeps.keys, (block, 0)), load(sweeps.keys, (block, 1))
            total = cast(0, np.float64)
            for turn in range(len(sweeps.heats)):
                heat = heat_of(sweeps.heats[turn])
                for begin in range(0, sites, RUN):
                    for draw in range(RUN):
                        store(uniforms, draw, lane_uniform(low, high, turn * sites + begin + draw))
                    risen = cast(0, np.float32)
                    for slot in range(np.uint64(begin), np.uint64(min(begin + RUN, sites))):
                        counter = np.uint64(turn * sites) + slot
                        spin, offer, rise, chance = trial(
                            terms, own, slot, heat, (low, high, counter)
                        )
                        taken = load(uniforms, slot % np.uint64(RUN)) <= chance
                        store(own, terms.order[slot], np.where(taken, offer, spin))
                        risen += np.where(taken, rise, 0)
                    total -= sweeps.ahead[turn] * cast(risen, np.float64)
            store(gain, block, total)

    return kernel(sweep)
