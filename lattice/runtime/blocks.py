"""Arrays laid out for lanes: particles come in blocks of `LANES`, on the last axis.

Kernels import `load`, `store` and `cast` from here, which also brings `np.exp` and its kin.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import lane_math  # noqa: F401  (importing it extends NumPy's functions to lanes)
from .jit import kernel
from .lanes import LANES, cast, load, store

__all__ = ["LANES", "cast", "load", "store"]

CACHE_LINE = 64
COPIES = 32  # particles at a time: they lie in a few blocks, which are then read in order


def count_blocks(particles: int) -> int:
    """How many blocks hold this many particles."""
    return -(-particles // LANES)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def on_host(array: Any) -> NDArray[Any]:
    """`array` itself, or a copy if it lives on a card."""
    return array.copy_to_host() if hasattr(array, "copy_to_host") else array


def padded(values: NDArray[Any]) -> NDArray[Any]:
    """[particle, ...] as [block, lane, ...]. Spare lanes repeat the last particle."""
    if spare := -len(values) % LANES:
        values = np.concatenate([values, values[-1:].repeat(spare, axis=0)])
    return values.reshape(len(values) // LANES, LANES, *values.shape[1:])


def pack(values: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """[particle, ...] as [block, ..., lane]."""
    lanes_last = padded(values).transpose(0, *range(2, values.ndim + 1), 1)
    packed = aligned(lanes_last.shape, dtype or values.dtype)
    packed[...] = lanes_last
    return packed


def unpack(packed: NDArray[Any], particles: int) -> NDArray[Any]:
    """[block, ..., lane] as [particle, ...], without the spare lanes."""
    by_lane = on_host(packed).transpose(0, packed.ndim - 1, *range(1, packed.ndim - 1))
    return by_lane.reshape(len(packed) * LANES, *packed.shape[1:-1])[:particles]


@kernel
def copy_particles(first: int, last: int, flat: NDArray[Any], moves: NDArray[np.uint64]) -> None:
    """Copy these rows of the particles that start at `flat[moves[0]]` to `flat[moves[1]]`."""
    for start in range(0, moves.shape[1], COPIES):
        for row in range(first, last):
            offset = np.uint64(row * LANES)
            for move in range(np.uint64(start), np.uint64(min(start + COPIES, moves.shape[1]))):
                flat[moves[1, move] + offset] = flat[moves[0, move] + offset]
