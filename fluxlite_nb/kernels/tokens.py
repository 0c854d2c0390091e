"""Loops over the neighbours of tokens `x` [B, n].

A site's neighbours are its other tokens in order, so arrays over them are [B, n, states − 1].
"""

from typing import Any

import numpy as np

from lattice.runtime.jit import formula, kernel

FLOOR = 0.25  # half a step takes at most half of a token's chance, under a truly noised law


@kernel
def others(per_token: Any, x: Any) -> Any:
    """[B, n, states] without the entries of the current tokens, and those entries as [B, n]."""
    kept = np.empty((*x.shape, per_token.shape[2] - 1), np.float32)
    current = np.empty(x.shape, np.float32)
    for b, site in np.ndindex(x.shape):
        token = x[b, site]
        current[b, site] = per_token[b, site, token]
        for other in range(kept.shape[2]):
            kept[b, site, other] = per_token[b, site, other + (other >= token)]
    return kept, current


@kernel
def potts_terms(links: Any, bonds: Any, field: Any, x: Any) -> Any:
    """Σ bond·[x_i = x_j] + Σ field[i, x_i] as [B], and its changes. `bonds` follow `links`."""
    totals, local = np.zeros(len(x)), np.empty(field.shape[1])
    changes = np.empty((*x.shape, len(local) - 1), np.float32)
    for b, site in np.ndindex(x.shape):
        for token in range(len(local)):
            local[token] = field[site, token]
        for k in range(links.start[site], links.start[site + 1]):
            local[x[b, links.neighbours[k]]] += bonds[k]
        token = x[b, site]
        totals[b] += (local[token] + field[site, token]) / 2  # each bond is met at both ends
        for other in range(changes.shape[2]):
            changes[b, site, other] = local[other + (other >= token)] - local[token]
    return totals, changes


@formula
def _carried(chance: float, growth: float, states: int) -> float:
    return max(chance + growth * (chance - 1 / states), FLOOR * chance)


@kernel
def carried_chances(odds: Any, total: Any, x: Any, y: Any, dt: float) -> Any:
    """P(x_i)·P(y_i) as [B, n], where P is a site's law given the rest of x, with `dt` less noise.

    `odds` are e^ℓ at x, and `total` is 1 plus their sum at each site.
    """
    growth, states = np.expm1(dt), odds.shape[2] + 1
    chances = np.empty(x.shape, np.float32)
    for b, site in np.ndindex(x.shape):
        here, there, chance = x[b, site], y[b, site], 1 / total[b, site]
        other = chance if here == there else chance * odds[b, site, there - (there > here)]
        chances[b, site] = _carried(chance, growth, states) * _carried(other, growth, states)
    return chances
