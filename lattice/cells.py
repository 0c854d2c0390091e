"""Reading a result for analysis. A sweep has many cells, one for each setting; others have one."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .datasets import SAMPLE_DIMS
from .models import BATCH_SITES


def checked(name: str, result: Any) -> xr.Dataset:
    """`result` with weights and both sample dimensions, also after one chain was selected."""
    if not isinstance(result, xr.Dataset):
        raise TypeError(f"{name} must be a Dataset of samples, got a {type(result).__name__}")
    if "draw" not in result.dims:
        raise ValueError(f"{name} holds no samples: its dimensions are {tuple(result.dims)}")
    if "weight" not in result:
        raise ValueError(f"{name} has no variable 'weight': it is no reference or run")
    if "chain" in result.dims:
        return result
    per_draw = [key for key, variable in result.data_vars.items() if "draw" in variable.dims]
    result = result.drop_vars("chain", errors="ignore")
    return result.assign({key: result[key].expand_dims("chain") for key in per_draw})


def sweep_dims(result: xr.Dataset) -> list[Hashable]:
    return [dim for dim in result["weight"].dims if dim not in SAMPLE_DIMS]


def map_cells(
    result: xr.Dataset, measure: Callable[[xr.Dataset], Mapping[str, Any]], axes: Mapping[str, Any]
) -> xr.Dataset:
    """Gather what `measure` finds in each cell: arrays along the coordinates `axes`."""
    dims = sweep_dims(result)
    shape = tuple(result.sizes[dim] for dim in dims)
    cells = [measure(result.isel(dict(zip(dims, at, strict=True)))) for at in np.ndindex(shape)]
    shape += tuple(len(labels) for labels in axes.values())
    found = {
        name: ((*dims, *axes), np.reshape([cell[name] for cell in cells], shape))
        for name in cells[0]
    }
    kept = {key: c.variable for key, c in result.coords.items() if set(c.dims) <= set(dims)}
    return xr.Dataset(found, {**kept, **axes})


def per_draw(cell: xr.Dataset, name: str) -> NDArray[Any] | None:
    """A variable as [chain, draw], or None if there is none."""
    if name not in cell:
        return None
    return cell[name].variable.set_dims({dim: cell.sizes[dim] for dim in SAMPLE_DIMS}).values


def weights(cell: xr.Dataset) -> NDArray[np.float64]:
    """Weights [chain, draw] that sum to 1. Padding has 0, and so has all of a cell that failed."""
    given = np.asarray(per_draw(cell, "weight"), np.float64)
    padding = np.isnan(given)
    weight = np.where(padding, 0, given)
    if padding.all():
        return weight
    if weight.min() < 0 or not 0 < weight.max() < math.inf:
        raise ValueError(
            "weight must be finite, not negative and not all 0, "
            f"got values from {weight.min():g} to {weight.max():g}"
        )
    weight /= weight.max()
    return weight / weight.sum()


def n_sites(cell: xr.Dataset) -> int:
    """The size of the lattice, from its description or else from the shape of the spins."""
    if "n_sites" in cell.variables:  # a sweep over sizes
        return int(cell["n_sites"].fillna(1))
    if "shape" in cell.attrs:
        return int(np.prod(cell.attrs["shape"]))
    if "spins" not in cell:
        raise ValueError("the Dataset has neither spins nor the attribute 'shape' of its lattice")
    return math.prod(size for dim, size in cell["spins"].sizes.items() if dim not in SAMPLE_DIMS)


def spin_batches(
    cell: xr.Dataset, weight: NDArray[np.float64]
) -> Iterator[tuple[NDArray[Any], NDArray[np.float64]]]:
    """The samples whose `weight` is above 0, and those weights, read a few at a time."""
    if "spins" not in cell:
        raise ValueError("the Dataset has no variable 'spins'")
    spins = cell["spins"].variable
    size = max(1, BATCH_SITES // n_sites(cell))
    for chain in np.flatnonzero(weight.any(axis=1)):
        draws = np.flatnonzero(weight[chain])
        for part in np.split(draws, range(size, len(draws), size)):
            batch = spins.isel(chain=chain, draw=part).transpose("draw", ...)
            yield batch.values, weight[chain, part]
