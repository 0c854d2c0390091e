"""Pseudo-likelihood residuals of spins on a torus (Besag, 1975), with errors for correlated data.

Under an Ising law a spin's mean, given all others, is tanh(βJ·n + βh), where n is the sum of its
neighbours. So what is left of the spin is uncorrelated with any function of the others. That holds
at every size, temperature and field, and no slow mode of a sampler enters it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..smc.path import Floats
from .surroundings import SUMS, Surroundings

HIDDEN_COPIES = 3  # how many times fewer the independent samples may be than they seem
CHANCE_AGREEMENT = 0.75  # between two samples: three standard deviations on 16 sites


class Effect(NamedTuple):
    """A correlation with the residuals, and one standard error."""

    size: float
    error: float


def fit_pseudo_likelihood(seen: Surroundings) -> Floats:
    """The βJ and βh of the greatest pseudo-likelihood, by Newton's method."""
    (down, up), design = seen.shares, np.array([SUMS, np.ones(len(SUMS))])
    law, ridge = np.zeros(2), 1e-9  # keeps it finite where no spin opposes its neighbours
    for _ in range(30):
        mean = np.tanh(law @ design)
        gradient = design @ (up - down - (up + down) * mean) - ridge * law
        hessian = design * (up + down) * (1 - mean**2) @ design.T + ridge * np.eye(2)
        law += np.linalg.solve(hessian, gradient)
    return law


class Residuals:
    """Each spin less its mean given its neighbours, under the `law` (βJ, βh)."""

    def __init__(self, seen: Surroundings, law: Any) -> None:
        mean = np.tanh(law[0] * SUMS + law[1])
        values = np.array([[-1], [1]]) - mean
        # Rare flips may be far more or far fewer than expected, so the variance counts both.
        variance = (values**2 + 1 - mean**2) / 2 + 1e-12
        self.seen = seen
        self.values = values.astype(np.float32).take(seen.cases)
        self.variance = variance.astype(np.float32).take(seen.cases)

    def correlation(self, other: Any, shared: int = 4, sites: Any = None) -> Effect:
        """With `other`, a function of the other spins, over all sites or those that `sites` marks.

        The error is the largest of three: between groups of samples, between sites, and that of
        independent units. The second holds however the samples were correlated or shuffled. One
        product of spins recurs at up to `shared` sites, which multiplies the last two variances.
        """
        seen = self.seen
        sites = np.ones(len(self.values), bool) if sites is None else sites
        means = self.terms(other, sites) @ seen.groups.T
        by_site, by_group = means.sum(axis=1), means[sites].mean(axis=0)
        between_groups = np.square(by_group - seen.mass * by_group.sum()).sum()
        # A few marked sites may agree by accident, but the others then show the spread.
        spread = max(by_site[part].var() for part in (sites, ~sites) if part.any())
        between_units = 1 / seen.independent + seen.weight @ seen.copies
        between_sites = shared * max(spread, between_units) / sites.sum()
        return Effect(float(by_group.sum()), float(np.sqrt(max(between_groups, between_sites))))

    def terms(self, other: Any, sites: Any = slice(None)) -> NDArray[np.float32]:
        """residual·`other` as [site, sample], in its standard deviations at these `sites`."""
        other = np.broadcast_to(other, self.values.shape).astype(np.float32)
        variance = np.mean((self.variance * other * other @ self.seen.weight)[sites])
        other *= self.values
        other /= np.sqrt(variance or 1)
        return other


def inhomogeneity(seen: Surroundings, terms: NDArray[Any]) -> Effect:
    """The spread from site to site of the mean of `terms`, whose variance is 1 at most.

    Its square is a U-statistic: a covariance between distant groups, which noise leaves at 0.
    Samples that are not independent add to it, in three ways that are taken off.
    """
    terms = terms - terms.mean(axis=0)
    means = (terms @ seen.groups.T).astype(float)
    products, pairs = means.T @ means / len(means), np.outer(seen.mass, seen.mass)
    lag = np.subtract.outer(*[np.arange(len(pairs))] * 2)
    near, far = lag == 1, lag >= len(pairs) / 2
    if (total := products[far].sum()) <= 0:
        return Effect(0.0, 0.0)
    square = total / pairs[far].sum()

    slow = max(products[near].sum() / pairs[near].sum() - square, 0)  # a chain's memory
    noise = np.square(means - means.sum(axis=1, keepdims=True) * seen.mass).sum() / len(means)
    shuffled = HIDDEN_COPIES * (max(noise, 1 / seen.independent) - seen.thinning)
    # Pairs of copies add their own square. As much again allows for chance agreement between the
    # few distinct samples, but not for the full agreement that frozen disorder gives.
    own = np.square(terms).mean(axis=0) * seen.weight
    copies, distinct = own @ seen.copies, own @ (1 - seen.weight - seen.copies)
    repeated = copies + min(copies, CHANCE_AGREEMENT * distinct)
    size = np.sqrt(max(square - slow - min(shuffled, 0.5) - repeated, 0))
    return Effect(float(size), float(size * np.linalg.norm(products[far]) / total))
