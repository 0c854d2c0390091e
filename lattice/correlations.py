"""Correlations between spins on a regular lattice, by FFT.

Two spins *overlap* by s·s' for Ising, and by (q·[s = s'] − 1)/(q − 1) for q-state Potts: 1 if they
are equal, and 0 on average if they are random.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import fft

from . import cells
from .datasets import graph_of, setting
from .graphs import Lattice
from .jackknife import Groups

Grid = NDArray[np.float64]
STATISTICS = ["mean", "error"]


def correlation(result: xr.Dataset) -> xr.DataArray:
    """The correlation function C(d) = ⟨s(x)·s(x + d)⟩, averaged over x. No mean is subtracted.

    Parameters
    ----------
    result : Dataset
        Weighted samples on a regular lattice. For Potts, s·s' is (q·[s = s'] − 1)/(q − 1).

    Returns
    -------
    DataArray
        Along `statistic` (`mean`, `error`) and the displacement: `d_row` and `d_col`, with
        `d_layer` on a cubic lattice, or `d_site` on a chain. Along a side of length L it runs from
        0 to L − 1, or from 1 − L if the lattice is open.
    """
    graph = _lattice_of(result)
    steps = [np.arange(0 if graph.periodic else 1 - side, side) for side in graph.shape]
    # Zero padding keeps the far edges of an open lattice from meeting.
    padded = tuple(side if graph.periodic else 2 * side for side in graph.shape)
    pairs: Any = graph.n_sites
    if not graph.periodic:
        counts = [side - abs(step) for side, step in zip(graph.shape, steps, strict=True)]
        pairs = np.prod(np.meshgrid(*counts, indexing="ij"), axis=0)

    def mean_of(cell: xr.Dataset, weight: Grid) -> Grid:
        return _overlap_sums(cell, weight, padded)[np.ix_(*steps)] / pairs

    axes = {f"d_{dim}": step for dim, step in zip(graph.dims, steps, strict=True)}
    return _with_errors(result, mean_of, axes).rename("correlation")


def structure_factor(result: xr.Dataset) -> xr.DataArray:
    """The structure factor S(k) = ⟨|Σ s(x)·e^(−ik·x)|²⟩/n. No mean is subtracted.

    Parameters
    ----------
    result : Dataset
        Weighted samples on a regular lattice. For Potts, s·s' is (q·[s = s'] − 1)/(q − 1).

    Returns
    -------
    DataArray
        Along `statistic` (`mean`, `error`) and the wave vector: `k_row` and `k_col`, with `k_layer`
        on a cubic lattice, or `k_site` on a chain. Along a side of length L, k = 2πj/L for j from 0
        to L − 1.
    """
    graph = _lattice_of(result)

    def mean_of(cell: xr.Dataset, weight: Grid) -> Grid:
        return fft.fftn(_overlap_sums(cell, weight, graph.shape)).real / graph.n_sites

    waves = (2 * np.pi * np.arange(side) / side for side in graph.shape)
    axes = {f"k_{dim}": k for dim, k in zip(graph.dims, waves, strict=True)}
    return _with_errors(result, mean_of, axes).rename("structure_factor")


def overlap_spectrum(spins: NDArray[Any], states: int | None, size: tuple[int, ...]) -> Grid:
    """The real FFT of Σ_x overlap(x, x + d) over the last axes, padded to `size`.

    `states` is the q of Potts spins, or None for spins ±1.
    """

    def power(values: NDArray[Any]) -> Grid:
        transform = fft.rfftn(values.astype(np.float64), size)
        return transform.real**2 + transform.imag**2

    if states is None:
        return power(spins)
    equal = sum(power(spins == state) for state in np.unique(spins))
    return (states * equal - power(np.ones(spins.shape[-len(size) :]))) / (states - 1)


def potts_states(cell: xr.Dataset) -> int | None:
    """The q of a Potts result, or None for spins ±1."""
    states = setting(cell, "states")
    return None if states is None or cell.attrs.get("model") == "ising" else int(states)


def _overlap_sums(cell: xr.Dataset, weight: Grid, size: tuple[int, ...]) -> Grid:
    """The weighted mean of Σ_x overlap(x, x + d), on a torus of this `size`."""
    spectrum = sum(
        np.tensordot(share, overlap_spectrum(spins, potts_states(cell), size), axes=1)
        for spins, share in cells.spin_batches(cell, weight)
    )
    return fft.irfftn(spectrum, size)


def _lattice_of(result: xr.Dataset) -> Lattice:
    graph = graph_of(cells.checked("result", result))
    if not isinstance(graph, Lattice):
        raise ValueError(f"result must lie on a regular lattice, got a {graph}")
    return graph


def _with_errors(
    result: xr.Dataset, mean_of: Callable[[xr.Dataset, Grid], Grid], axes: dict[str, Any]
) -> xr.DataArray:
    axes = {"statistic": STATISTICS, **axes}

    def measure(cell: xr.Dataset) -> dict[str, Grid]:
        groups = Groups.of(cell)
        if not len(groups.mass):
            return {"value": np.full([len(labels) for labels in axes.values()], np.nan)}
        return {"value": groups.stream(lambda weight: mean_of(cell, weight))}

    return cells.map_cells(cells.checked("result", result), measure, axes)["value"]
