"""Large arrays that a job fills piece by piece, in memory or in a file."""

import itertools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends.locks import HDF5_LOCK

from . import store

CHUNK = 2**20  # values that netCDF compresses together, and so all that is in memory at once
LEVEL = 2  # of zlib: random spins take 1.66 bits, against 1.78 at level 1; level 3 is twice as slow


class Tape:
    """An array in memory. Writing a piece twice does no harm, so a cut job may repeat its last."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.array: NDArray[Any] = np.empty(shape, dtype)

    def write(self, index: tuple[int, ...], values: NDArray[Any]) -> None:
        """Put `values` in C order, from the first place that the leading `index` selects."""
        start = self.offset(index)
        self.array.reshape(-1)[start : start + values.size].reshape(values.shape)[...] = values

    def read(self, start: int, count: int) -> NDArray[Any]:
        """`count` values, from the flat position `start`."""
        return self.array.reshape(-1)[start : start + count]

    def offset(self, index: tuple[int, ...]) -> int:
        return sum(at * math.prod(self.array.shape[axis + 1 :]) for axis, at in enumerate(index))


class FileTape(Tape):
    """The same as raw bytes in a file. Its `array` has the shape and type, and no content.

    The file is not mapped, since a full disk would then kill the process without an error.
    """

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, path: Path) -> None:
        self.array, self.path = np.broadcast_to(np.zeros((), dtype), shape), path
        path.touch()

    def write(self, index: tuple[int, ...], values: NDArray[Any]) -> None:
        with self.path.open("r+b") as file:
            file.seek(self.offset(index) * self.array.itemsize)
            file.write(np.ascontiguousarray(values, self.array.dtype).data)

    def read(self, start: int, count: int) -> NDArray[Any]:
        values = np.fromfile(self.path, self.array.dtype, count, offset=start * self.array.itemsize)
        if len(values) < count:
            raise store.DamagedFileError(f"{self.path} is truncated: start the run afresh")
        return values

    def sync(self) -> None:
        with self.path.open("r+b") as file:
            os.fsync(file.fileno())


def write_with_tapes(dataset: xr.Dataset, tapes: Mapping[str, Tape], path: Path) -> None:
    """Write `dataset`, and take the variables named in `tapes` from there, a chunk at a time."""
    import netCDF4

    store.write(dataset.drop_vars(tapes), path)
    if not tapes:
        return
    with store.NETCDF, HDF5_LOCK, netCDF4.Dataset(path, "a") as file:
        for name, tape in tapes.items():
            _copy(tape, name, dataset.variables[name], file)


def _copy(tape: Tape, name: str, layout: xr.Variable, file: Any) -> None:
    for dim, size in layout.sizes.items():
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    shape, chunk = layout.shape, _chunk(layout.shape)
    options = {"zlib": True, "complevel": LEVEL, "chunksizes": chunk, "fill_value": False}
    variable = file.createVariable(name, layout.dtype, layout.dims, **options)
    variable.setncatts(layout.attrs)
    for corner in itertools.product(*(range(0, n, c) for n, c in zip(shape, chunk, strict=True))):
        ends = np.minimum(np.add(corner, chunk), shape)
        values = tape.read(int(np.ravel_multi_index(corner, shape)), math.prod(ends - corner))
        variable[tuple(map(slice, corner, ends))] = values.reshape(tuple(ends - corner))


def _chunk(shape: tuple[int, ...]) -> list[int]:
    """A block of at most `CHUNK` values that are next to each other in C order."""
    inner = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return [min(side, max(1, CHUNK // size)) for side, size in zip(shape, inner, strict=True)]
