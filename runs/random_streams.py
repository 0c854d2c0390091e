"""Writes the lanes' random numbers to standard output as uint32, for a battery of tests.

Run it as `python -m runs.random_streams ORDER | dieharder -g 200 -a`, or pipe it to TestU01
through `runs/small_crush.c`. It ends when the reader does.
"""

import argparse
import itertools
import signal
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fluxlite_nb.smc.planning import FINAL
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, load, store, unpack
from lattice.runtime.jit import kernel

BATCH = 2**13
HIGH_BITS = np.array([0, 2**16, 2**31, 2**32, 2**48, 2**63, 2**64 - 1], np.uint64)


@kernel
def _fill(keys: Any, counters: Any, out: Any) -> None:
    for block in range(len(keys)):
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        for index in range(len(counters)):
            store(out, (block, index), streams.lane_bits(low, high, counters[index]))


def draw(keys: ArrayLike, counters: ArrayLike) -> NDArray[np.uint32]:
    """`streams.lane_bits` as [key, counter]."""
    keys, counters = (np.asarray(words, np.uint64).ravel() for words in (keys, counters))
    packed = streams.pack_keys(keys)
    out = np.empty((len(packed), len(counters), LANES), np.uint32)
    _fill(packed, counters, out)
    return unpack(out, len(keys))


def keys_of(
    seed: ArrayLike = 0, chain: ArrayLike = 0, particle: ArrayLike = 0, step: ArrayLike = 0
) -> NDArray[np.uint64]:
    """The keys with which the first attempt of a run moves its particles."""
    return streams.derive(seed, FINAL, 0, chain, particle, np.asarray(step) << 8)


ORDERS: dict[str, Callable[[NDArray[np.uint64]], NDArray[np.uint32]]] = {
    "counters": lambda index: draw(keys_of(), index),
    "particles": lambda index: draw(keys_of(particle=index), 0),
    "chains": lambda index: draw(keys_of(chain=index), 0),
    "steps": lambda index: draw(keys_of(step=index), 0),
    "seeds": lambda index: draw(keys_of(seed=index), 0),
    # Two particles at each counter, and two counters for each particle: neighbours form rectangles.
    "particle-pairs": lambda index: draw(keys_of(particle=[0, 1]), index).T,
    "counter-pairs": lambda index: draw(keys_of(particle=index), [0, 1]),
    # Each counter, then those that differ from it in one high bit, then its complement.
    "high-bits": lambda index: draw(keys_of(), _without_high_bits(index)[:, None] ^ HIGH_BITS),
}


def _without_high_bits(index: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Counters in rising order whose bit 16 is clear, so that flipping it repeats none."""
    return index >> 16 << 17 | index & 0xFFFF


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("order", choices=ORDERS)
    order = ORDERS[parser.parse_args().order]
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for first in itertools.count(0, BATCH):
        sys.stdout.buffer.write(order(np.arange(first, first + BATCH, dtype=np.uint64)).tobytes())


if __name__ == "__main__":
    main()
