"""Refuses data that plainly follow no Ising law with one coupling and one field on a torus."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import lattice

from .residuals import Effect, Residuals, fit_pseudo_likelihood, inhomogeneity
from .surroundings import SUMS, Spins, Surroundings

# A departure must be both significant and large. Honest data then pass with room to spare, also
# when they are very many and their sampler was not quite in equilibrium.
ERRORS = 5.0
LEAST_EFFECT = 0.03  # a correlation with the residuals: at βJ = 0.4, that of βJ off by 0.025
# Broken bonds last longer in a Markov chain than residuals do, so their pattern must be stronger,
# in standard deviations. Where they are rare, a floor on those keeps one slow defect from counting.
LEAST_PATTERN, LEAST_SPREAD = 0.3, 0.3
FROZEN_WALLS = 0.02  # a share of the bonds
MOST_COPIES = 0.9  # a share of the samples

ADVICE = (
    "The built-in score holds only Ising laws with one coupling and one field on a torus: "
    "give your own network to fl.ExternalScore, or sample a known model with no score"
)
Finding = tuple[float, str]  # an effect's size, which is 0 unless it is significant, and its cause


def require_ising(data: xr.Dataset, grids: NDArray[Any], claim: lattice.Ising | None) -> None:
    """Raise an error if `grids`, the spins of `data`, are of no such law or not of the `claim`."""
    seen = Surroundings(data, grids)
    law = fit_pseudo_likelihood(seen)
    size, cause = max(_departures(Residuals(seen, law)))
    if size:
        raise ValueError(f"cannot fit these data: {cause}. {ADVICE}")
    if claim is None:
        return
    claimed = claim.beta * claim.coupling, claim.beta * claim.field
    residuals = Residuals(seen, claimed)
    if any(_significant(residuals.correlation(other)) for other in (seen.neighbours, 1)):
        raise ValueError(
            f"the data are not from their stated model, which has βJ = {claimed[0]:.3g} and "
            f"βh = {claimed[1]:.3g}: they show βJ = {law[0]:z.2f} and βh = {law[1]:z.2f}. Give the "
            "right model as trained_on, or draw the data nearer to equilibrium"
        )


def _departures(residuals: Residuals) -> Iterator[Finding]:
    seen, at = residuals.seen, residuals.seen.at
    seams = {
        "row": (at(-1, 0), seen.rows, seen.cols, seen.shape[1]),
        "column": (at(0, -1), seen.cols, seen.rows, seen.shape[0]),
    }
    for name, (across, depth, along, length) in seams.items():
        # An open lattice's corners differ from its edges, which would swell the error.
        if (sites := (depth == 0) & (along > 0) & (along < length - 1)).any():
            yield (
                _significant(residuals.correlation(across, shared=1, sites=sites)),
                f"the first {name} is not bonded to the last as others are, as on an open lattice",
            )
    yield (
        _significant(residuals.correlation(at(0, 1) + at(0, -1) - at(1, 0) - at(-1, 0))),
        "they are anisotropic, with one coupling along the rows and another along the columns",
    )
    for name, other in _beyond_bonds(seen):
        yield (
            _significant(residuals.correlation(other)),
            f"a spin also depends on {name}, as in images or in another model's samples",
        )
    yield (
        _significant(
            residuals.correlation(np.sign(seen.magnetization - seen.spins), len(seen.rows))
        ),
        "a spin depends on the whole sample's magnetisation, as when that is held fixed",
    )
    varies = "their law varies from place to place, as with disorder, open edges or images"
    for factor in (1, at(0, 1), at(1, 0)):
        yield _significant(inhomogeneity(seen, residuals.terms(factor))), varies
    # A blank margin leaves hardly any residual, but it has fewer broken bonds than the middle.
    spread = max(seen.agreement.std(), LEAST_SPREAD)
    yield _significant(inhomogeneity(seen, seen.agreement / spread), LEAST_PATTERN), varies
    yield _frozen(seen), "they have domain walls but no thermal noise, as drawn images do"
    yield (
        LEAST_EFFECT * (seen.copies.max() > MOST_COPIES),
        "nearly all are copies of one sample, as with frozen disorder or after heavy resampling",
    )


def _beyond_bonds(seen: Surroundings) -> Iterator[tuple[str, Spins]]:
    """Functions of the other spins that tell nothing more under an Ising law."""
    at, corners = seen.at, [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    rising, falling = (at(*one) + at(*other) for one, other in (corners[:2], corners[2:]))
    yield "its diagonal neighbours", rising + falling
    yield "its diagonal neighbours", rising - falling
    # On a side of 2, two steps lead back to the spin itself.
    steps = [step for step, side in zip([(2, 0), (0, 2)], seen.shape, strict=True) if side > 2]
    for down, right in steps:
        yield "spins two steps away", at(down, right) + at(-down, -right)
    plaquettes = [at(down, 0) * at(0, right) * at(down, right) for down, right in corners]
    yield "its plaquettes", np.sum(plaquettes, axis=0, dtype=np.int8)
    squares = seen.neighbours**2
    yield "pairs of its neighbours", squares - 4
    yield "triples of its neighbours", seen.neighbours * (squares - 10)


def _significant(effect: Effect, least: float = LEAST_EFFECT) -> float:
    return abs(effect.size) * (abs(effect.size) > max(ERRORS * effect.error, least))


def _frozen(seen: Surroundings) -> float:
    """The share of broken bonds, where no spin opposes its neighbours and no residual is left."""
    opposed = np.outer([-1, 1], SUMS) < 0
    if seen.shares[opposed].any() or seen.independent * len(seen.rows) < 1e4:
        return 0.0
    walls = seen.groups @ (1 - seen.agreement.mean(axis=0)) / 2
    least = float((walls / seen.mass).min())
    return least * (least > FROZEN_WALLS)
