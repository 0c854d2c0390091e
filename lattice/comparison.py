"""How far one set of samples is from another, by the metrics of the FluxLite paper."""

import math
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import fft

from . import cells
from .correlations import overlaps, potts_states, power, require_spins
from .datasets import graph_of, model_of, setting
from .graphs import Graph, Lattice

LONG_ROW = 384  # up to here, the products of all pairs in a row are cheaper than its FFT


class Profile(NamedTuple):
    """What is compared: a mean correlation, and a weight and some numbers for each sample."""

    correlation: NDArray[np.float64]
    weight: NDArray[np.float64]
    values: dict[str, NDArray[np.float64]]


def compare(result: xr.Dataset, reference: xr.Dataset) -> xr.Dataset:
    """Distances between two weighted sets of samples on the same graph.

    Parameters
    ----------
    result, reference : Dataset
        If `result` is a sweep, `reference` is one set of samples or a sweep that covers it.
        Samples with no energy take theirs from the other's model.

    Returns
    -------
    Dataset
        `correlation_mse`, the mean squared difference between the row correlations C(r), which
        leave out a margin of one site (on a general graph, between the correlations on its edges);
        and the Wasserstein-2 distances `w2_energy` of the total H, `w2_magnetization` of the total
        M, and `w2_abs_magnetization` of |M|/n. If neither has a model there is no `w2_energy`.

    References
    ----------
    FluxLite, arXiv:2609.35947, appendix E.3.3.

    Examples
    --------
    >>> up = lattice.as_samples(np.ones((5, 4, 4)), lattice.square(4))
    >>> down = lattice.as_samples(-np.ones((5, 4, 4)), lattice.square(4))
    >>> round(float(lattice.compare(up, down).w2_magnetization))
    32
    """
    result, reference = require_spins("result", result), require_spins("reference", reference)
    swept = cells.sweep_dims(reference)
    for dim in swept:
        if dim not in result.coords or not result[dim].isin(reference[dim]).all():
            raise ValueError(f"reference is a sweep over {dim}, and lacks the {dim} of result")

    def measure(cell: xr.Dataset) -> dict[str, float]:
        other = reference.sel({dim: cell[dim].item() for dim in swept})
        if not (cells.weights(cell).any() and cells.weights(other).any()):  # a cell that failed
            return {"correlation_mse": math.nan}
        graph = _shared_graph(cell, other)
        return _distances(_profile(cell, other, graph), _profile(other, cell, graph))

    return cells.map_cells(result, measure, {})


def wasserstein_2(
    one: NDArray[Any], one_weight: NDArray[Any], other: NDArray[Any], other_weight: NDArray[Any]
) -> float:
    """The exact W₂ distance between two weighted sets of numbers, whose weights each sum to 1."""
    # Both quantile functions are steps, so their gap is constant between the steps of either.
    orders = np.argsort(one), np.argsort(other)
    steps = np.cumsum(one_weight[orders[0]])[:-1], np.cumsum(other_weight[orders[1]])[:-1]
    cuts = np.sort(np.concatenate([[0, 1], *steps]))
    at = [
        order[np.searchsorted(s, cuts[:-1], "right")]
        for order, s in zip(orders, steps, strict=True)
    ]
    return math.sqrt(np.diff(cuts) @ (one[at[0]] - other[at[1]]) ** 2)


def _shared_graph(result: xr.Dataset, reference: xr.Dataset) -> Graph:
    for describe in (graph_of, _kind):
        if describe(result) != describe(reference):
            raise ValueError(
                "result and reference must share their lattice and kind of spin, "
                f"got {describe(result)} and {describe(reference)}"
            )
    return graph_of(result)


def _distances(one: Profile, other: Profile) -> dict[str, float]:
    gaps = one.correlation - other.correlation
    return {"correlation_mse": float(np.mean(gaps**2)) if gaps.size else math.nan} | {
        f"w2_{name}": wasserstein_2(values, one.weight, other.values[name], other.weight)
        for name, values in one.values.items()
        if name in other.values
    }


def _profile(cell: xr.Dataset, other: xr.Dataset, graph: Graph) -> Profile:
    weight = cells.weights(cell)
    live = weight > 0
    values = {
        name: totals[live]
        for name in ("energy", "magnetization")
        if (totals := cells.per_draw(cell, name)) is not None
    }
    if "energy" not in values and setting(other, "model") is not None:
        model = model_of(other)
        energies = [model.energy(spins) for spins, _ in cells.spin_batches(cell, graph, weight)]
        values["energy"] = np.concatenate(energies)
    if "magnetization" in values:
        values["abs_magnetization"] = np.abs(values["magnetization"]) / graph.n_sites
    measure = _row_correlation if isinstance(graph, Lattice) else _edge_correlation
    correlation = np.zeros(())
    for spins, share in cells.spin_batches(cell, graph, weight):
        correlation = correlation + measure(spins, share, graph, potts_states(cell))
    return Profile(correlation, weight[live], values)


def _row_correlation(
    spins: NDArray[Any], weight: NDArray[Any], graph: Graph, states: int | None
) -> NDArray[np.float64]:
    """Σ weight·C(r) for r from 1, without a margin of one site on each side that can spare it."""
    least = [3] * (len(graph.shape) - 1) + [4]  # one row must remain, and one pair in it
    inner = [
        slice(1, -1) if s >= n else slice(None) for s, n in zip(graph.shape, least, strict=True)
    ]
    rows = spins[:, *inner]
    length = rows.shape[-1]
    sums = overlaps(_row_products, rows.reshape(len(rows), -1, length), weight, states)
    return sums[1:] / np.arange(length - 1, 0, -1)


def _row_products(rows: NDArray[np.float64], weight: NDArray[Any]) -> NDArray[Any]:
    """Σ weight·x_i·x_(i+r) for each r, as a mean over the rows of [sample, row, i]."""
    _, count, length = rows.shape
    if length > LONG_ROW:
        size = fft.next_fast_len(2 * length, real=True)
        return fft.irfft(power(rows, weight, (size,)).mean(axis=0), size)[:length]
    scaled = (rows * np.sqrt(weight / count)[:, None, None]).reshape(-1, length)
    one, other = np.triu_indices(length)
    return np.bincount(other - one, (scaled.T @ scaled)[one, other])


def _edge_correlation(
    spins: NDArray[Any], weight: NDArray[Any], graph: Graph, states: int | None
) -> NDArray[np.float64]:
    """Σ weight·overlap on each edge."""
    q = states or 2
    equal = np.einsum("i,ij->j", weight, graph.agreeing(spins).view(np.int8))
    return (q * equal - weight.sum()) / (q - 1)


def _kind(cell: xr.Dataset) -> str:
    states = potts_states(cell)
    return f"{states}-state Potts" if states else "Ising"
