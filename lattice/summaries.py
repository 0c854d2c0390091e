"""The observables of a result, with their errors."""

import contextlib
import math
from typing import Any

import numpy as np
import xarray as xr

from . import cells, jackknife, observables
from .datasets import model_of, setting
from .diagnostics import autocorrelation_time, r_hat
from .observables import Arrays

STATISTICS = ["mean", "error", "tau", "r_hat"]
NO_MIXING = (math.nan, math.nan)


def summary(result: xr.Dataset) -> xr.Dataset:
    """The weighted means of the observables, with errors such that ±2 errors cover 95%.

    Parameters
    ----------
    result : Dataset
        A reference, a run, samples from a file, or a sweep of them. Its spins are never read.

    Returns
    -------
    Dataset
        Along `statistic`: `mean`, `error`, and for Markov chains the autocorrelation time `tau`
        (1 for independent draws) and `r_hat`. With e = H/n and m = M/n, it holds those of these
        that `result` allows: `energy_per_site`, `magnetization_per_site`,
        `abs_magnetization_per_site`, `specific_heat` = β²n·Var e, `susceptibility` = βn·Var |m|,
        `binder` = 1 − ⟨m⁴⟩/(3⟨m²⟩²), `reward` and `log_z`. The verdict `converged` is a coordinate.

    References
    ----------
    Efron, The Jackknife, the Bootstrap and Other Resampling Plans (SIAM, 1982).
    Binder, Z. Phys. B 43, 119 (1981).

    Examples
    --------
    >>> data = lattice.reference(lattice.Ising(lattice.chain(100), beta=0.5), 400, rng=0)
    >>> mean, error = lattice.summary(data).energy_per_site.sel(statistic=["mean", "error"])
    >>> bool(abs(mean + np.tanh(0.5)) < 4 * error)
    True
    """
    result = cells.checked("result", result)
    table = cells.map_cells(result, _summarize, {"statistic": STATISTICS})
    return table.assign_coords(
        {"converged": result.variables["converged"]} if "converged" in result else {}
    )


def _summarize(cell: xr.Dataset) -> dict[str, tuple[Any, ...]]:
    groups = jackknife.Groups.of(cell)
    if not len(groups.mass):  # a cell of a sweep that failed
        return {}
    rows = _observables(cell, groups) if "energy" in cell or "magnetization" in cell else {}
    if (reward := cells.per_draw(cell, "reward")) is not None and np.isfinite(reward).any():
        estimate = jackknife.of_means(lambda mean: mean, groups.sums(reward), groups.mass)
        rows["reward"] = (*estimate, *NO_MIXING)
    if "log_z" in cell:
        rows["log_z"] = (float(cell["log_z"]), float(cell.get("log_z_error", math.nan)), *NO_MIXING)
    return rows


def _observables(cell: xr.Dataset, groups: jackknife.Groups) -> dict[str, tuple[Any, ...]]:
    scale = observables.Scale(cells.n_sites(cell), setting(cell, "beta"), groups.samples)
    with contextlib.suppress(ValueError):  # samples may name no model
        scale = scale._replace(flip=observables.largest_flip(model_of(cell)))
    scale = scale._replace(gap=float(np.nan_to_num(setting(cell, "energy_gap") or 0)))
    energy, magnetization = (cells.per_draw(cell, name) for name in ("energy", "magnetization"))
    if energy is not None:
        typical = np.float64(energy.flat[groups.weight.argmax()])
        energy, scale = energy - typical, scale._replace(origin=typical / scale.n_sites)
    terms = observables.powers(energy, magnetization, scale.n_sites)
    sums = {name: groups.sums(values) for name, values in terms.items()}
    series = {} if jackknife.is_run(cell) else _fluctuations(terms, sums)
    rows = {}
    for name, estimate in observables.estimates(sums, groups.mass, scale).items():
        chains = jackknife.time_series(series[name], groups.weight > 0) if series else None
        mixing = NO_MIXING if chains is None else (autocorrelation_time(chains), r_hat(chains))
        rows[name] = (*estimate, *mixing)
    return rows


def _fluctuations(terms: Arrays, sums: Arrays) -> Arrays:
    """For each observable, the series that its estimate follows to first order, up to scale."""
    mean = {name: by_group.sum() for name, by_group in sums.items()}
    series: Arrays = {}
    if "e" in terms:
        series.update(energy_per_site=terms["e"], specific_heat=np.square(terms["e"] - mean["e"]))
    if "m" in terms:
        series.update(
            magnetization_per_site=terms["m"],
            abs_magnetization_per_site=terms["abs_m"],
            susceptibility=np.square(terms["abs_m"] - mean["abs_m"]),
            binder=mean["m2"] * terms["m4"] - 2 * mean["m4"] * terms["m2"],
        )
    return series
