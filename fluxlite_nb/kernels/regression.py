"""D-VCG's coefficients: the θ ≥ 0 that minimise the weighted variance of g⁰ + θ·div Q.

SciPy's `nnls` gives the same θ, and a test compares the two. But it takes one call for each chain:
with it, a step of 16 small chains took 345 µs, against 208 µs with a fixed θ.
"""

import math

import numpy as np

from lattice.runtime.jit import small_kernel

from ..smc.path import Floats

RIDGE = 1e-4  # on the bases' correlation matrix, since some are collinear early on the path


@small_kernel
def least_variance(
    source: Floats,
    divergence: Floats,
    weight: Floats,
    anchor: Floats,
    penalty: float,
    shrink: bool,
    buffer: Floats,
    theta: Floats,
) -> bool:
    """Fill in `theta` [chain, basis]. False means that a covariance was not finite.

    The variance is penalised by `penalty`·|θ − `anchor`|², and with `shrink` by Var(g⁰)·|θ|²/N.
    `buffer` [chain, basis + 4, basis + 1] and `theta` must come as zeros.
    """
    chains, particles, n = divergence.shape
    for c in range(chains):
        table, mean, term, scale = buffer[c], buffer[c, n + 1], buffer[c, n + 2], buffer[c, n + 3]
        # The covariance of the n divergences and, last, the source.
        for p in range(particles):
            for i in range(n + 1):
                mean[i] += weight[c, p] * (divergence[c, p, i] if i < n else source[c, p])
        for p in range(particles):
            for i in range(n + 1):
                term[i] = (divergence[c, p, i] if i < n else source[c, p]) - mean[i]
                for j in range(i + 1):
                    table[i, j] += weight[c, p] * term[i] * term[j]
        largest = 0.0
        for i in range(n + 1):
            if not table[i, i] < np.inf:
                return False
            if i < n:
                table[i, i] += penalty + shrink * table[n, n] / particles
                table[n, i] -= penalty * anchor[i]
                largest = max(largest, table[i, i])
        for i in range(n):
            # A divergence that is only rounding noise, as `backward`'s is at γ = 2, gets θ = 0.
            scale[i] = 1 / math.sqrt(table[i, i]) if table[i, i] > 1e-8 * largest + 1e-12 else 0.0
            for j in range(i + 1):
                table[i, j] = table[j, i] = table[i, j] * scale[i] * scale[j]
            table[i, i] += RIDGE
            table[i, n] = table[n, i] * scale[i]
        _minimise(table, n, theta[c])
        for i in range(n):
            theta[c, i] *= max(table[i, n], 0.0) * scale[i]
    return True


@small_kernel
def _minimise(table: Floats, n: int, free: Floats) -> None:
    """Minimise ½·xᵀ·A·x + bᵀ·x over x ≥ 0, for `table` = [A b] with A positive definite.

    Murty's least-index pivoting. A pivot swaps x_k with its gradient, and the last column holds
    whichever of the two is not 0. `free` goes from 0 to 1 where that is x.
    """
    for _ in range(1 << min(n, 16)):  # it meets no set twice, unless rounding hides a tie
        k = 0
        while k < n and table[k, n] >= 0:
            k += 1
        if k == n:
            return
        pivot, free[k] = table[k, k], 1 - free[k]
        table[k, k] = -1.0
        for j in range(n + 1):
            table[k, j] /= -pivot
        for i in range(n):
            if i != k:
                factor, table[i, k] = table[i, k], 0.0
                for j in range(n + 1):
                    table[i, j] += factor * table[k, j]
