"""Denoising score entropy at one noise level. It is convex in the patch model's coefficients."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lattice
from lattice.runtime.blocks import LANES, aligned, pack
from lattice.runtime.threads import Workers

from ..smc.path import Floats
from ..smc.resampling import systematic
from .families import FEATURES
from .layout import AHEAD, BEHIND, TILE_SIDE
from .patch import evaluate

SITES = 2**19  # that one fit looks at
PIECE = 2**14  # sites whose terms stay in the cache
RIDGE = 1e-4
# Distant spins inform a site only through noisy ones between, so wide patches fade as a nears 1.
# Their ridge grows as this power of a/(1 − a), which keeps sampling noise out of them.
FADING = np.array([{"5x5": 2, "10x10": 3}.get(name, 0) for name, _ in FEATURES])

Flags = NDArray[np.bool_]
Singles = NDArray[np.float32]


class Penalty(NamedTuple):
    """Keeps the model sane on states that the data never show, where the loss is blind.

    No noised state is likelier than (1 + a)ⁿ times uniform, and typical ones are likelier than
    uniform. So an ordered state's log p, a site, may exceed theirs by at most `most`.
    """

    ridge: Floats
    ordered: Floats
    """[all down or all up, feature]: how far each feature lies above its mean, a site."""
    most: float

    def derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """Of ½·Σ ridge·θ² + ½·Σ [ordered·θ − most]₊²."""
        over = self.ordered[self.ordered @ theta > self.most]
        gradient = self.ridge * theta + (over @ theta - self.most) @ over
        return gradient, np.diag(self.ridge) + over.T @ over


def fit_knot(
    grids: NDArray[Any], weight: Floats, used: Flags, a: float, random: np.random.Generator
) -> Floats:
    """The coefficients of the `used` features at a = e^(−σ), from weighted `grids` of spins."""
    clean, inner = _draw(grids, weight, random)
    flips = random.random(clean.shape, np.float32) < (1 - a) / 2
    design, ordered = _features(clean * (1 - 2 * flips.view(np.int8)), inner, used)
    signal = np.float32(a) * pack(clean)[:, *inner].ravel()
    penalty = Penalty(RIDGE * max(1, a / (1.01 - a)) ** FADING[used], ordered, np.log1p(a))
    rough = _minimise(design[:, :PIECE], signal[:PIECE], penalty, np.zeros(len(design)))
    return _minimise(design, signal, penalty, rough)


def _draw(
    grids: NDArray[Any], weight: Floats, random: np.random.Generator
) -> tuple[NDArray[np.int8], list[slice]]:
    """Enough grids for one fit, in proportion to their weights, and the part of each that counts.

    A long side is cut to a window at a random place, and sites near the cut are left out.
    """
    sides, reach = grids.shape[1:], BEHIND + AHEAD
    inner = [slice(reach, TILE_SIDE - reach) if n > TILE_SIDE else slice(0, n) for n in sides]
    counted = np.prod([part.stop - part.start for part in inner])
    chosen = systematic(weight, random.random(), LANES * -(-SITES // (LANES * counted)))
    random.shuffle(chosen)  # so that the first piece is a fair sample
    rows, cols = (
        (random.integers(n, size=(len(chosen), 1)) + np.arange(min(n, TILE_SIDE))) % n
        for n in sides
    )
    spins = grids[chosen[:, None, None], rows[:, :, None], cols[:, None]]
    if not (np.abs(spins) == 1).all():
        raise ValueError(f"spins must be -1 or 1, got {spins[np.abs(spins) != 1][0]}")
    return spins.astype(np.int8), inner


def _features(grids: NDArray[np.int8], inner: list[slice], used: Flags) -> tuple[Singles, Floats]:
    """Each feature's share in h as [feature, site], and `Penalty.ordered`.

    A flip of the spin x has the log ratio −2·x·h.
    """
    graph, ordered = lattice.square(*grids.shape[1:]), np.ones_like(grids[:2])
    ordered[0] = -1
    spins = pack(np.concatenate([grids, ordered]))  # the last block holds the two ordered states
    ratios, factor = aligned(spins.shape, np.float32), spins[:-1, *inner] * np.float32(-0.5)
    flat = [array.reshape(len(spins), -1, LANES) for array in (spins, ratios)]
    design, excess = np.empty((used.sum(), *factor.shape), np.float32), []
    with Workers(1) as workers:
        for unit, shares in zip(np.eye(len(FEATURES))[used], design, strict=True):
            totals = evaluate(graph, (unit, 0 * unit), flat[0], flat[1], workers)[0]
            np.multiply(ratios[:-1, *inner], factor, out=shares)
            excess.append(totals[len(grids) :][:2] - totals[: len(grids)].mean())
    return design.reshape(len(design), -1), np.transpose(excess) / graph.n_sites


def _minimise(design: Singles, signal: Singles, penalty: Penalty, theta: Floats) -> Floats:
    """Newton's method on the mean of cosh 2h − u·sinh 2h − 2hu, where u = a·x₀ is the `signal`."""
    pieces = [slice(start, start + PIECE) for start in range(0, len(signal), PIECE)]
    for _ in range(100):
        terms = [_derivatives(design[:, piece], signal[piece], theta) for piece in pieces]
        gradient, hessian = (
            own + sum(parts) / len(signal)
            for own, *parts in zip(penalty.derivatives(theta), *terms, strict=True)
        )
        step = np.linalg.solve(hessian, gradient)
        # The quadratic model of e^2h holds only while no site's h moves far.
        reach = np.abs(step.astype(np.float32) @ design).max()
        theta = theta - step / max(1.0, reach)
        # The step just taken leaves about the square of this, unless it crossed the bound.
        if step @ gradient < 1e-5 and (penalty.ordered @ theta).max() < 1.001 * penalty.most:
            break
    return theta


def _derivatives(design: Singles, u: Singles, theta: Floats) -> tuple[Singles, Singles]:
    """The gradient and the Hessian of the summed loss."""
    grow = np.exp(2 * theta.astype(np.float32) @ design)
    up, down = (1 - u) * grow, (1 + u) / grow
    return design @ (up - down - 2 * u), (design * (2 * (up + down))) @ design.T
