"""Fits the patch model by denoising score entropy, which is convex in its coefficients."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits

import lattice
from lattice import datasets
from lattice.runtime import streams
from lattice.runtime.blocks import pack
from lattice.runtime.threads import Workers

from ..smc.path import Floats
from ..smc.resampling import systematic
from .families import FEATURES, ODD
from .patch import PatchScore, evaluate, require_torus

KNOTS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.78, 0.85, 0.9, 0.95, 0.98, 1.0])
SITES_PER_KNOT = 2**19
# Without the ridge the loss looks as good, but ordered states that the data never show blow up.
RIDGE = 1e-4
# Distant spins inform a site only through noisy ones between, so wide patches fade as a nears 1.
# Their ridge grows as this power of a/(1 − a), which keeps sampling noise out of them.
FADING = np.array([{"5x5": 2, "10x10": 3}.get(name, 0) for name, _ in FEATURES])


def fit(
    data: xr.Dataset | ArrayLike,
    trained_on: lattice.Ising | None = None,
    *,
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
    rng : int or numpy.random.Generator
        Seeds the noise. It is fixed by default, so that the same data give the same score.
    threads : int, optional
    """
    if not isinstance(data, xr.Dataset):
        data = lattice.as_samples(data, _graph_for(np.shape(data), trained_on))
    graph, model = _origin(data, trained_on)
    spins = graph.flatten(data["spins"].values).reshape(-1, graph.n_sites)
    random = np.random.default_rng(streams.resolve_seed(rng))
    used = ~ODD if model and not model.field else np.ones(len(FEATURES), bool)
    theta = np.zeros((len(KNOTS), len(FEATURES)))
    if model:
        theta[-1] = hamiltonian_coefficients(model)
    guess = np.zeros(used.sum())
    # These products are too thin for BLAS's threads, which crawl on a busy machine.
    with Workers(threads) as workers, threadpool_limits(1, "blas"):
        for knot, a in enumerate(KNOTS[:-1] if model else KNOTS):
            clean = _draw(spins, data["weight"].values.ravel(), random)
            noisy = np.where(random.random(clean.shape, np.float32) < (1 - a) / 2, -clean, clean)
            design = _half_log_odds(graph, pack(noisy), used, workers)
            ridge = RIDGE * max(1, a / (1.01 - a)) ** FADING[used]
            theta[knot, used] = guess = _minimise(design, a * pack(clean).ravel(), ridge, guess)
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
    if "spins" not in data or "weight" not in data:
        raise ValueError(f"data must hold spins and weight, got the variables {list(data)}")
    graph = datasets.graph_of(data)
    require_torus(graph, "the data's lattice")
    stated = datasets.model_of(data) if "model" in data.attrs else None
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


def _draw(spins: NDArray[Any], weight: Floats, random: np.random.Generator) -> NDArray[np.int8]:
    """Samples [B, n] in proportion to their weights: enough for one knot."""
    spins = spins[systematic(weight, random.random(), -(-SITES_PER_KNOT // spins.shape[1]))]
    if not (np.abs(spins) == 1).all():
        raise ValueError(f"spins must be -1 or 1, got {spins[np.abs(spins) != 1][0]}")
    return spins.astype(np.int8)


def _half_log_odds(
    graph: lattice.Graph, spins: NDArray[np.int8], used: NDArray[np.bool_], workers: Workers
) -> NDArray[np.float32]:
    """Each feature's share in h, where a flip has the log ratio −2·x·h, as [feature, site]."""
    design = np.empty((used.sum(), *spins.shape), np.float32)
    for unit, ratios in zip(np.eye(len(FEATURES))[used], design, strict=True):
        evaluate(graph, (unit, 0 * unit), spins, ratios, workers)
    design *= spins * np.float32(-0.5)
    return design.reshape(len(design), -1)


def _minimise(design: NDArray[np.float32], signal: Floats, ridge: Floats, theta: Floats) -> Floats:
    """Newton's method on the mean of cosh 2h − u·sinh 2h − 2hu, where u = a·x₀ is the `signal`."""
    u = signal.astype(np.float32)
    for _ in range(100):
        grow = np.exp(2 * theta.astype(np.float32) @ design)
        up, down = (1 - u) * grow, (1 + u) / grow
        gradient = design @ (up - down - 2 * u) / len(u) + ridge * theta
        scaled = design * np.sqrt(2 * (up + down) / len(u))
        step = np.linalg.solve(scaled @ scaled.T + np.diag(ridge), gradient)
        # The quadratic model of e^2h holds only while no site's h moves far.
        reach = np.abs(step.astype(np.float32) @ design).max()
        theta = theta - step / max(1.0, reach)
        if step @ gradient < 1e-6:
            break
    return theta
