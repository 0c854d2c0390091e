"""The observables and their errors, from moments of e = H/n and m = M/n in groups of samples."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import jackknife
from .graphs import Lattice
from .models import Model

Arrays = dict[str, NDArray[np.float64]]

MOMENTS = ("e", "e2", "m", "abs_m", "m2", "m4")
OF_ENERGY = ("energy_per_site", "specific_heat")  # the other observables need the magnetisation
UNSEEN = 2  # samples' worth of an excitation that may have been missed: the least error


class Scale(NamedTuple):
    """What the errors must know besides the moments. Arrays broadcast against those."""

    n_sites: int
    beta: Any
    """None if it is not known. Then there is no specific heat or susceptibility."""
    samples: Any
    """The effective number."""
    flip: float = 0.0
    """The most that one spin can change H by."""
    gap: float = 0.0
    """In H, to a region that is known to be rare."""
    origin: Any = 0.0
    """The e from which the moments count the energy."""


def largest_flip(model: Model) -> float:
    """The most that changing one spin can change H by."""
    graph, strength = model.graph, np.abs(model.agreement)
    if isinstance(graph, Lattice):  # whose edges may be too many to list
        bonds = 2 * len(graph.bonds) * strength.max(initial=0)
    else:
        each = np.broadcast_to(strength, graph.n_edges).repeat(2)
        bonds = np.bincount(graph.edges.ravel(), each).max(initial=0)
    return float(bonds + np.ptp(model.field_table, axis=1).max())


def powers(energy: ArrayLike | None, magnetization: ArrayLike | None, n_sites: int) -> Arrays:
    """For totals [chain, draw], the terms whose weighted means are the `MOMENTS`.

    Count the energy from a value that occurs, or rounding will swamp its variance when cold.
    """
    terms: Arrays = {}
    if energy is not None:
        e = np.asarray(energy, np.float64) / n_sites
        terms.update(e=e, e2=e * e)
    if magnetization is not None:
        m = np.asarray(magnetization, np.float64) / n_sites
        m2 = m * m
        terms.update(m=m, abs_m=np.abs(m), m2=m2, m4=m2 * m2)
    return terms


def estimates(sums: Arrays, mass: NDArray[np.float64], scale: Scale) -> dict[str, tuple[Any, Any]]:
    """The value and error of every observable that the weighted `sums` of `powers` allow.

    They are [group, part, ...], as is `mass`, which holds the sums of the weights.
    """
    least = _least_errors(scale)
    names = [name for name in least if ("e" if name in OF_ENERGY else "m") in sums]

    def observables(means: NDArray[np.float64]) -> NDArray[np.float64]:
        found = _from_moments(dict(zip(sums, means.swapaxes(0, 1), strict=True)), scale)
        return np.stack([found[name] for name in names], axis=1)

    values, errors = jackknife.of_means(
        observables, np.stack([*sums.values()], 2), mass[:, :, None]
    )
    return {
        name: (value + scale.origin * (name == "energy_per_site"), np.maximum(error, least[name]))
        for name, value, error in zip(names, values, errors, strict=True)
    }


def _from_moments(moments: Arrays, scale: Scale) -> Arrays:
    beta, found = np.asarray(np.nan if scale.beta is None else scale.beta), {}
    if "e" in moments:
        found["energy_per_site"] = moments["e"]
        found["specific_heat"] = beta**2 * scale.n_sites * _variance(moments["e"], moments["e2"])
    if "m" in moments:
        found["magnetization_per_site"] = moments["m"]
        found["abs_magnetization_per_site"] = moments["abs_m"]
        found["susceptibility"] = beta * scale.n_sites * _variance(moments["abs_m"], moments["m2"])
        with np.errstate(invalid="ignore"):  # undefined if m is always 0
            found["binder"] = 1 - moments["m4"] / (3 * moments["m2"] ** 2)
    return found


def _least_errors(scale: Scale) -> dict[str, Any]:
    """What `UNSEEN` more samples, each with one spin excited, would do to each observable.

    Samples that are all alike show no error, but they rule out only the likelier excitations.
    """
    n, beta, unseen = scale.n_sites, scale.beta, UNSEEN / scale.samples
    # One of n excitations is expected once in N samples where β·ΔH is log(nN).
    with np.errstate(divide="ignore"):
        rarest = np.log(n * scale.samples + 1) / np.asarray(0.0 if beta is None else beta)
    de, dm = np.maximum(np.minimum(rarest, scale.flip), scale.gap) / n, 2 / n
    change = {"energy_per_site": de, "magnetization_per_site": dm, "abs_magnetization_per_site": dm}
    if beta is not None:
        change.update(specific_heat=np.square(beta * de) * n, susceptibility=beta * n * dm**2)
    return {name: unseen * size for name, size in (change | {"binder": dm**2}).items()}


def _variance(mean: NDArray[np.float64], mean_square: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.maximum(mean_square - mean**2, 0)  # rounding can take it below 0
