"""Kaufman's partition function of the square Ising torus (Phys. Rev. 76, 1232, 1949).

With K = βJ, s = sinh 2K and cosh γ_k = s + 1/s − cos(πk/n), an m by n torus has

    Z = ½·(2s)^(mn/2)·Σ Π_k (e^(mγ_k/2) ± e^(−mγ_k/2))

summed over both signs, and over odd and even k below 2n. γ_0 is negative if s < 1.
"""

import numpy as np


def log_z(rows: int, cols: int, coupling: complex) -> complex:
    """log Z with a ground state at energy 0, for K = `coupling` ≥ 0 plus a tiny imaginary part."""
    n, m = sorted((rows, cols))
    # γ is the same for s and 1/s. With u the smaller of them, nothing overflows at any K.
    hot = coupling.real < np.arcsinh(1) / 2
    scale = -2 * coupling if hot else np.log((1 - np.exp(-4 * coupling)) / 2)  # log max(s, 1) − 2K
    u = np.sinh(2 * coupling) if hot else np.exp(-2 * coupling - scale)

    gap = (1 - u) ** 2 + 2 * u * np.sin(np.pi * np.arange(2 * n) / (2 * n)) ** 2  # u·(cosh γ − 1)
    root = np.append(1 - u, np.sqrt(gap[1:]))  # the first has a kink at s = 1 unless written out
    growth = gap + u + root * np.sqrt(gap + 2 * u)  # u·e^|γ|
    decay = ((u / growth) ** m).reshape(n, 2)  # e^(−m|γ|), with even and odd k as columns

    even, odd = m / 2 * np.log(growth).reshape(n, 2).sum(axis=0)
    plus, minus = (1 + decay).prod(axis=0), (1 - decay).prod(axis=0)
    terms = plus + minus * (-1 if hot else 1, 1)
    total = terms[1] + terms[0] * np.exp(even - odd)
    return m * n * (np.log(2) / 2 + scale) + odd + np.log(total / 2)
