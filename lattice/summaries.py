"""The observables of a result, with their errors."""

import math
from typing import Any

import numpy as np
import xarray as xr

from . import cells, jackknife, observables
from .datasets import setting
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
        `binder` = 1 − ⟨m⁴⟩/(3⟨m²⟩²), `reward` and `log_z`.
    """
    return cells.map_cells(cells.checked("result", result), _summarize, {"statistic": STATISTICS})


def _summarize(cell: xr.Dataset) -> dict[str, tuple[Any, ...]]:
    groups = jackknife.Groups.of(cell)
    rows = _observables(cell, groups) if "energy" in cell or "magnetization" in cell else {}
    if (reward := cells.per_draw(cell, "reward")) is not None:
        rows["reward"] = (*groups.estimate(groups.means(reward)), *NO_MIXING)
    if "log_z" in cell:
        rows["log_z"] = (float(cell["log_z"]), float(cell.get("log_z_error", math.nan)), *NO_MIXING)
    return rows


def _observables(cell: xr.Dataset, groups: jackknife.Groups) -> dict[str, tuple[Any, ...]]:
    n_sites, beta = cells.n_sites(cell), setting(cell, "beta")
    terms = observables.powers(
        cells.per_draw(cell, "energy"), cells.per_draw(cell, "magnetization"), n_sites
    )
    moments = {name: groups.means(values) for name, values in terms.items()}
    series = {} if jackknife.is_run(cell) else _fluctuations(terms, moments)
    rows = {}
    for name, replicas in observables.from_moments(moments, beta, n_sites).items():
        chains = jackknife.time_series(series[name], groups.weight > 0) if series else None
        mixing = NO_MIXING if chains is None else (autocorrelation_time(chains), r_hat(chains))
        rows[name] = (*groups.estimate(replicas), *mixing)
    return rows


def _fluctuations(terms: Arrays, moments: Arrays) -> Arrays:
    """For each observable, the series that its estimate follows to first order, up to scale."""
    mean = {name: replicas[0] for name, replicas in moments.items()}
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
