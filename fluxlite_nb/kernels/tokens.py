"""Reads the neighbourhoods of tokens `x` [particle, site] out of tables, as a network gives them.

A site's neighbours are its other tokens, in order. The lanes are `LANES` consecutive sites, counted
through all particles, so the cost of an edge is the same for any vocabulary and any shape. They
take `TILE` neighbours at a time, so that nothing as large as a table is ever made.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import borrowing_formula, formula, kernel
from lattice.runtime.lane_math import bounded_exp

TILE = 128
FLOOR = 0.25  # under true noising, half a step takes at most half of a token's probability


class Table(NamedTuple):
    """A function of the state: setting a site to v changes it by `values[v] − values[current]`."""

    values: NDArray[np.float32]
    """[row, site, token]. It may be a network's own output, so nothing writes to it."""
    rows: NDArray[np.intp]
    """The row of each particle."""
    limit: Any
    """Changes are cut to ±limit."""

    @classmethod
    def of(cls, values: NDArray[Any], rows: NDArray[np.intp], limit: Any = np.inf) -> "Table":
        """A table in the types that the loops are compiled for."""
        values = np.ascontiguousarray(values, np.float32).view()
        values.flags.writeable = False
        return cls(values, rows, np.float32(limit))


@formula
def allocate_tile() -> tuple[Any, Any]:
    """Working memory for `assign_lanes` and `gather`."""
    return np.empty((LANES, 3), np.uint32), np.empty((TILE + 1, LANES), np.float32)


@borrowing_formula
def assign_lanes(x: Any, block: int, items: Any) -> int:
    """Set each lane's (particle, site, token), and count the lanes. Spare ones repeat the last."""
    particle, site = divmod(block * LANES, x.shape[1])
    used = min(LANES, x.size - block * LANES)
    for lane in range(LANES):
        items[lane, 0], items[lane, 1], items[lane, 2] = particle, site, x[particle, site]
        if lane + 1 < used:
            particle, site = (particle, site + 1) if site + 1 < x.shape[1] else (particle + 1, 0)
    return used


@borrowing_formula
def _baseline(row: Any, token: int) -> np.float32:
    """What changes are counted from. A score may rule out even the current token."""
    return row[token] if row[token] > -np.inf else np.float32(0)


@borrowing_formula
def gather(table: Table, items: Any, first: int, count: int, tile: Any) -> None:
    """Copy `count` neighbours from `first` into `tile` [TILE + 1, lane]; the current token last."""
    start, one = np.uint64(first), np.uint64(1)  # unsigned, so that no index is tested for its sign
    for lane in range(LANES):
        row, token = table.values[table.rows[items[lane, 0]], items[lane, 1]], items[lane, 2]
        tile[TILE, lane] = _baseline(row, token)
        if first <= token < first + count:
            for k in range(np.uint64(count)):
                tile[k, lane] = row[start + k + np.uint64(start + k >= token)]
        else:
            shifted = start + one * np.uint64(token < first)
            for k in range(np.uint64(count)):
                tile[k, lane] = row[shifted + k]


@formula
def change_at(tile: Any, k: int, limit: Any) -> Any:
    """The change towards neighbour `k` of a tile."""
    return np.minimum(np.maximum(load(tile, k) - load(tile, TILE), -limit), limit)


@kernel
def sum_odds(first: int, last: int, table: Table, x: Any, totals: Any) -> None:
    """Σ e^change over all of each site's tokens, as [block, lane]. The limit must be finite."""
    others = table.values.shape[2] - 1
    items, tile = allocate_tile()
    for block in range(first, last):
        assign_lanes(x, block, items)
        total = cast(1, np.float64)
        for start in range(0, others, TILE):
            count, part = min(TILE, others - start), cast(0, np.float32)
            gather(table, items, start, count, tile)
            for k in range(count):
                part += bounded_exp(load(tile, k) - load(tile, TILE), table.limit)
            total += cast(part, np.float64)
        store(totals, block, cast(total, np.float32))


@formula
def _propagated(probability: float, growth: float, states: int) -> float:
    return max(probability + growth * (probability - 1 / states), FLOOR * probability)


@kernel
def propagated_probabilities(table: Table, totals: Any, x: Any, y: Any, dt: float) -> Any:
    """P(x_i)·P(y_i) as [particle, site], where P is a site's distribution given the rest of x.

    P has `dt` less noise than `table`, which holds ℓ at x and has the `totals` of `sum_odds`.
    """
    growth, states = np.expm1(dt), table.values.shape[2]
    probabilities = np.empty(x.shape, np.float32)
    for particle in range(len(x)):
        for site in range(x.shape[1]):
            here = there = 1 / np.float64(totals[particle, site])
            if y[particle, site] != x[particle, site]:
                row = table.values[table.rows[particle], site]
                change = row[y[particle, site]] - _baseline(row, x[particle, site])
                there *= np.exp(min(max(change, -table.limit), table.limit))
            propagated = _propagated(here, growth, states) * _propagated(there, growth, states)
            probabilities[particle, site] = propagated
    return probabilities


@kernel
def potts_terms(links: Any, bonds: Any, states: int, x: Any) -> Any:
    """Σ bond·[x_i = x_j] as [particle], and as a table's values. `bonds` follow `links`."""
    totals, values = np.zeros(len(x)), np.zeros((*x.shape, states), np.float32)
    start, neighbours = links.start, links.neighbours
    for particle in range(len(x)):
        total = 0.0
        for site in range(x.shape[1]):
            for k in range(np.uint64(start[site]), np.uint64(start[site + 1])):
                token = x[particle, np.uint64(neighbours[k])]
                values[particle, site, np.uint64(token)] += bonds[k]
                total += bonds[k] * (token == x[particle, site])
        totals[particle] = total / 2  # each bond is met at both ends
    return totals, values
