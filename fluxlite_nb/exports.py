"""Weighted samples as equally weighted draws, for tools that know no weights."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice import cells
from lattice.datasets import SAMPLE_DIMS
from lattice.resampling import systematic
from lattice.runtime import checks, streams

LEAST_DRAWS = 1000  # in all, so that rounding the weights to whole draws moves no mean much
PER_DRAW = ("energy", "magnetization", "reward")


def to_arviz(
    result: xr.Dataset, draws: int | None = None, *, spins: bool = False, rng: streams.Seed = 0
) -> Any:
    """A run or a reference as an ArviZ posterior, resampled so that plain means are right.

    Parameters
    ----------
    result : xarray.Dataset
    draws : int, optional
        For each chain. By default a reference keeps its own draws, and a run has as many as its
        particles, or 1000 in all if that is more.
    spins : bool
        Whether to include the spins or tokens, besides the energy, magnetization and reward.
    rng : int or numpy.random.Generator

    References
    ----------
    G. Kitagawa, J. Comput. Graph. Stat. 5, 1 (1996), for systematic resampling.

    Examples
    --------
    >>> model = lattice.Ising(lattice.square(4), beta=0.3)
    >>> run = fl.sample(model, particles=64, steps=16, rng=0)
    >>> fl.to_arviz(run, draws=10).posterior["energy"].shape
    (16, 10)
    """
    try:
        import arviz
    except ImportError:
        raise ImportError("to_arviz needs ArviZ: pip install arviz") from None

    result = cells.one_result(result)
    chains, weight = result.sizes["chain"], cells.weights(result)
    if draws is None:
        even = np.ptp(weight) == 0
        draws = weight.shape[1] if even else max(weight.shape[1], -(-LEAST_DRAWS // chains))
    places = resampled(result, chains * checks.count("draws", draws), rng)
    at = {
        dim: xr.Variable(SAMPLE_DIMS, place.reshape(chains, draws))
        for dim, place in zip(SAMPLE_DIMS, places, strict=True)
    }
    names = [name for name in PER_DRAW if name in result]
    if spins or not names:
        names.append(cells.samples_of(result).name)
    posterior = xr.Dataset(
        {name: result.variables[name].compute().isel(at) for name in names},
        {"chain": np.arange(chains), "draw": np.arange(draws)},
    )
    # ArviZ 1 replaces its own container with xarray's DataTree.
    old = hasattr(arviz, "convert_to_inference_data")
    return getattr(arviz, "convert_to_inference_data" if old else "convert_to_datatree")(posterior)


def resampled(result: xr.Dataset, count: int, rng: streams.Seed = 0) -> tuple[NDArray[Any], ...]:
    """The chain and draw of `count` samples, by systematic resampling.

    They come chain by chain and family by family, so that kinship shows as autocorrelation.
    """
    weight, origin = cells.weights(result), cells.per_draw(result, "origin")
    order = np.arange(weight.size).reshape(weight.shape)
    if origin is not None:
        order = np.take_along_axis(order, np.argsort(origin, axis=1, kind="stable"), axis=1)
    offset = np.random.default_rng(streams.resolve_seed(rng)).uniform(1e-6, 1 - 1e-6)
    chosen = systematic(weight.ravel()[order], offset, count)
    return np.unravel_index(order.ravel()[chosen], weight.shape)
