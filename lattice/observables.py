"""The observables, as functions of the moments of e = H/n and m = M/n."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

Arrays = dict[str, NDArray[np.float64]]


def powers(energy: ArrayLike | None, magnetization: ArrayLike | None, n_sites: int) -> Arrays:
    """For each sample, the terms whose weighted means are the moments. Both inputs are totals."""
    terms: Arrays = {}
    if energy is not None:
        e = np.asarray(energy, np.float64) / n_sites
        terms.update(e=e, e2=e**2)
    if magnetization is not None:
        m = np.asarray(magnetization, np.float64) / n_sites
        terms.update(m=m, abs_m=np.abs(m), m2=m**2, m4=(m**2) ** 2)
    return terms


def from_moments(
    moments: Mapping[str, NDArray[np.float64]], beta: ArrayLike | None, n_sites: int
) -> Arrays:
    """Every observable that `moments`, the weighted means of `powers`, allow.

    The moments may have any axes, and `beta` broadcasts against them. Without `beta` there is no
    specific heat or susceptibility.
    """
    found = {}
    if "e" in moments:
        found["energy_per_site"] = moments["e"]
    if "m" in moments:
        found["magnetization_per_site"] = moments["m"]
        found["abs_magnetization_per_site"] = moments["abs_m"]
    if "e" in moments and beta is not None:
        found["specific_heat"] = np.square(beta) * n_sites * _variance(moments["e"], moments["e2"])
    if "m" in moments and beta is not None:
        spread = _variance(moments["abs_m"], moments["m2"])
        found["susceptibility"] = np.asarray(beta) * n_sites * spread
    if "m" in moments:
        with np.errstate(invalid="ignore"):  # undefined if m is always 0
            found["binder"] = 1 - moments["m4"] / (3 * moments["m2"] ** 2)
    return found


def _variance(mean: NDArray[np.float64], mean_square: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(mean_square - mean**2, 0)  # rounding can take it below 0
