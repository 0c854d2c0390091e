"""Reading a result for analysis. A scan has many cells, one for each setting; others have one."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .datasets import SAMPLE_DIMS
from .graphs import Graph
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


def one_result(result: Any, name: str = "result") -> xr.Dataset:
    """`result`, which must be one run or reference and no whole scan."""
    result = checked(name, result)
    if dims := sweep_dims(result):
        raise ValueError(f"{name} is a sweep: select one cell, with .sel({dims[0]}=…)")
    return unpadded(result)


def unpadded(cell: xr.Dataset) -> xr.Dataset:
    """One cell of a scan at its own size. Any other result is left as it is."""
    if "failed" not in cell:
        return cell
    if cell["failed"]:
        raise ValueError(f"this cell of the sweep failed, with {cell['error'].item()}")
    filled = [cell[name].notnull() for name in ("weight", "ess", "frame_step") if name in cell]
    for name in {"spins", "tokens"}.intersection(cell):
        first = cell[name].isel(chain=0, draw=0, missing_dims="ignore")
        filled.append(first != np.iinfo(first.dtype).min)
    kept = {
        dim: np.flatnonzero(mask.any(set(mask.dims) - {dim}))
        for mask in filled
        if mask.any()
        for dim in mask.dims
    }
    cell = cell.set_coords([name for name in cell if str(name).startswith("frame_")]).isel(kept)
    blank = [name for name, v in cell.items() if v.dtype.kind == "f" and v.isnull().all()]
    return cell.drop_vars(blank)


def samples_of(result: xr.Dataset) -> Any:
    """The spins, or the tokens."""
    for name in ("spins", "tokens"):
        if name in result:
            return result[name]
    raise ValueError("result holds no spins or tokens: in a sweep, they need keep='all'")


def map_cells(
    result: xr.Dataset, measure: Callable[[xr.Dataset], Mapping[str, Any]], axes: Mapping[str, Any]
) -> xr.Dataset:
    """Gather what `measure` finds in each cell: arrays along the coordinates `axes`."""
    dims = sweep_dims(result)
    shape = tuple(result.sizes[dim] for dim in dims)
    cells = [measure(result.isel(dict(zip(dims, at, strict=True)))) for at in np.ndindex(shape)]
    shape += tuple(len(labels) for labels in axes.values())
    blank = np.full(shape[len(dims) :], np.nan)
    found = {
        name: ((*dims, *axes), np.reshape([cell.get(name, blank) for cell in cells], shape))
        for name in dict.fromkeys(name for cell in cells for name in cell)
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
    if "n_sites" in cell.variables:  # a scan over sizes
        return int(cell["n_sites"].fillna(1))
    if "shape" in cell.attrs:
        return int(np.prod(cell.attrs["shape"]))
    if "spins" not in cell:
        raise ValueError("the Dataset has neither spins nor the attribute 'shape' of its lattice")
    return math.prod(size for dim, size in cell["spins"].sizes.items() if dim not in SAMPLE_DIMS)


def spin_batches(
    cell: xr.Dataset, graph: Graph, weight: NDArray[np.float64]
) -> Iterator[tuple[NDArray[Any], NDArray[np.float64]]]:
    """The samples whose `weight` is above 0, and those weights, read a few at a time."""
    held = [v for name, v in cell.variables.items() if str(name).startswith("spins")]
    own = [variable for variable in held if set(variable.dims) == {*SAMPLE_DIMS, *graph.dims}]
    if not own:
        raise ValueError("the Dataset has no variable 'spins'")
    spins = own[0].isel(dict(zip(graph.dims, map(slice, graph.shape), strict=True)))  # unpadded
    size = max(1, BATCH_SITES // graph.n_sites)
    for chain in np.flatnonzero(weight.any(axis=1)):
        draws = np.flatnonzero(weight[chain])
        for part in np.split(draws, np.flatnonzero(np.diff((draws - draws[0]) // size)) + 1):
            span = spins.isel(chain=chain, draw=slice(part[0], part[-1] + 1))  # quicker than a list
            yield span.transpose("draw", *graph.dims).values[part - part[0]], weight[chain, part]
