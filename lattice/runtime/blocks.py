"""Arrays laid out for lanes: particles come in blocks of `LANES`, on the last axis.

Kernels import `load`, `store` and `cast` from here, which also brings `np.exp` and its kin.
"""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import lane_math  # noqa: F401  (importing it extends NumPy's functions to lanes)
from .jit import kernel
from .lanes import LANES, cast, load, store

__all__ = ["LANES", "cast", "load", "store"]

CACHE_LINE = 64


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


def pack(values: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """[particle, ...] as [block, ..., lane]. Spare lanes repeat the last particle."""
    full, rest = divmod(len(values), LANES)
    inner = values.shape[1:]
    packed = aligned((count_blocks(len(values)), *inner, LANES), dtype or values.dtype)
    by_lane = np.moveaxis(packed, -1, 1)
    by_lane[:full] = values[: full * LANES].reshape(full, LANES, *inner)
    if rest:
        by_lane[full, :rest] = values[-rest:]
        by_lane[full, rest:] = values[-1]
    return packed


def unpack(packed: NDArray[Any], particles: int) -> NDArray[Any]:
    """[block, ..., lane] as [particle, ...], without the spare lanes."""
    by_lane = np.moveaxis(on_host(packed), -1, 1)
    return by_lane.reshape(len(packed) * LANES, *packed.shape[1:-1])[:particles]


@functools.singledispatch
def take(packed: NDArray[Any], ancestors: NDArray[np.intp]) -> None:
    """Make particle i of `packed` a copy of particle `ancestors[i]`, in place."""
    moved = np.flatnonzero(ancestors != np.arange(len(ancestors)))
    _copy_particles(packed.reshape(len(packed), -1, LANES), ancestors[moved], moved)


@kernel
def _copy_particles(packed: NDArray[Any], sources: NDArray[Any], targets: NDArray[Any]) -> None:
    tile = 64  # rows at a time: all are read before any is written, in little memory
    held = np.empty((len(sources), tile), packed.dtype)
    for first in range(0, packed.shape[1], tile):
        rows = min(tile, packed.shape[1] - first)
        for i, source in enumerate(sources):
            for row in range(rows):
                held[i, row] = packed[source // LANES, first + row, source % LANES]
        for i, target in enumerate(targets):
            for row in range(rows):
                packed[target // LANES, first + row, target % LANES] = held[i, row]
