"""`fit`: checks the data, and fits the patch model at each noise level."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

import lattice
from lattice import cells, datasets
from lattice.datasets import SAMPLE_DIMS
from lattice.runtime import streams
from lattice.runtime.threads import resolve_threads

from ..smc.path import Floats
from .denoising import fit_knot
from .families import FEATURES, ODD
from .patch import PatchScore, require_torus
from .suitability import require_ising

KNOTS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.78, 0.85, 0.9, 0.95, 0.98, 1.0])


def fit(
    data: xr.Dataset | ArrayLike,
    trained_on: lattice.Ising | None = None,
    *,
    check: bool = True,
    rng: streams.Seed = 0,
    threads: int | None = None,
) -> PatchScore:
    """Fit the built-in score to Ising samples on a periodic square lattice.

    Parameters
    ----------
    data : xarray.Dataset or array
        From `lattice.reference`, `lattice.read_samples` or `sample`, whose weights are respected,
        or plain grids [..., row, col]. A few thousand samples of 16×16 suffice.
    trained_on : lattice.Ising, optional
        The model behind the data, with one coupling and one field. A reference knows its own.
        With none, the score takes only a `Tilt` as its target.
    check : bool
        Whether to refuse data that plainly follow no such model, or another than their stated one.
        Without it you get the nearest score, whose law is not that of the data.
    rng : int or numpy.random.Generator
        Seeds the noise. It is fixed by default, so that the same data give the same score.
    threads : int, optional

    References
    ----------
    The loss is the denoising score entropy of
    A. Lou, C. Meng and S. Ermon, Discrete diffusion modeling by estimating the ratios of the data
    distribution, ICML (2024).

    Examples
    --------
    >>> model = lattice.Ising(lattice.square(4), beta=0.3)
    >>> score = fl.fit(lattice.reference(model, 2000, rng=0))
    >>> run = fl.sample(model.at(0.4), score, rng=0)
    >>> bool(abs(run.log_z - lattice.exact_log_z(model.at(0.4))) < 4 * run.log_z_error)
    True
    """
    if not isinstance(data, xr.Dataset):
        data = lattice.as_samples(data, _graph_for(np.shape(data), trained_on))
    if "spins" not in data or "weight" not in data:
        raise ValueError(f"data must hold spins and weight, got the variables {list(data)}")
    data = cells.one_result(data, "data").transpose(*SAMPLE_DIMS, ...)
    data = data.assign(weight=(SAMPLE_DIMS, cells.weights(data)))
    graph, model = _origin(data, trained_on)
    grids = graph.flatten(data["spins"]).reshape(-1, *graph.shape)
    if check:
        require_ising(data, grids, model)
    used = ~ODD if model and not model.field else np.ones(len(FEATURES), bool)
    theta, knots = np.zeros((len(KNOTS), len(FEATURES))), KNOTS[:-1] if model else KNOTS
    if model:
        theta[-1] = hamiltonian_coefficients(model)
    randoms = np.random.default_rng(streams.resolve_seed(rng)).spawn(len(knots))
    fit_at = functools.partial(fit_knot, grids, data["weight"].values.ravel(), used)
    # The knots share out the threads. Their products are too thin for BLAS's own.
    with ThreadPoolExecutor(resolve_threads(threads)) as pool, threadpool_limits(1, "blas"):
        theta[: len(knots), used] = list(pool.map(fit_at, knots, randoms))
    return PatchScore(graph, model, KNOTS, theta)


def hamiltonian_coefficients(model: lattice.Ising) -> Floats:
    """The θ for which log p = −βH."""
    known = {("bond", 2): model.beta * model.coupling, ("site", 1): model.beta * model.field}
    return np.array([known.get(feature, 0.0) for feature in FEATURES])


def _graph_for(shape: tuple[int, ...], trained_on: Any) -> lattice.Graph:
    """The lattice of a plain array of this `shape`."""
    if hasattr(trained_on, "graph"):
        return trained_on.graph
    if len(shape) < 3:
        raise ValueError(
            "data must be a Dataset of samples, or grids [sample, row, col], or come with "
            f"trained_on; got an array of shape {shape}"
        )
    return lattice.square(shape[-2], shape[-1])


def _origin(data: xr.Dataset, trained_on: Any) -> tuple[lattice.Graph, lattice.Ising | None]:
    """The data's lattice and model, if the patch model can learn them."""
    graph = datasets.graph_of(data)
    require_torus(graph, "the data's lattice")
    stated = datasets.model_of(data) if datasets.setting(data, "model") else None
    model = stated if trained_on is None else trained_on
    for claim in (stated, model):
        if claim is not None and not isinstance(claim, lattice.Ising):
            raise ValueError(f"the built-in score fits Ising data only, got {claim!r}")
    if model is None:
        return graph, None
    assert isinstance(model, lattice.Ising)
    if model.graph != graph:
        raise ValueError(f"trained_on is on a {model.graph}, but the data are on a {graph}")
    if model.coupling.ndim or model.field.ndim:
        raise ValueError(
            "the built-in score is the same at every site, so it cannot fit data whose couplings "
            "or fields vary; sample that model with no score"
        )
    return graph, model
