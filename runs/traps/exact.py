"""Exact log Z of models that are too wide for elimination, as functions of a complex β."""

import functools
import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from scipy.special import gammaln

import lattice


def log_sum(terms: Any, axis: Any = None) -> Any:
    top = terms.real.max(axis=axis, keepdims=True)
    return (top + np.log(np.exp(terms - top).sum(axis=axis, keepdims=True))).squeeze(axis)


def log_choose(n: Any, k: Any) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def potts_clique(sites: int, coupling: float, fields: Any, beta: complex) -> complex:
    """On the complete graph: add one state at a time, and sum over how many sites take it."""
    count = np.arange(sites + 1)
    rest = count[:, None] - count
    total = np.where(count == 0, 0, -1e30)
    for field in fields:
        own = beta * (coupling * count * (count - 1) / 2 + field * count) - gammaln(count + 1)
        total = log_sum(np.where(rest >= 0, total[rest] + own, -1e30), axis=1)
    return total[-1] + gammaln(sites + 1)


def ising_groups(sizes: Any, coupling: Any, fields: Any, beta: complex) -> complex:
    """Groups of like spins, with one `coupling` for each pair of groups: sum over their counts."""
    up = np.stack(np.meshgrid(*(np.arange(size + 1) for size in sizes), indexing="ij"), axis=-1)
    spin = 2 * up - sizes
    pairs = (np.einsum("...a,ab,...b", spin, coupling, spin) - np.diag(coupling) @ sizes) / 2
    return log_sum(log_choose(sizes, up).sum(axis=-1) + beta * (pairs + spin @ fields))


def potts_torus(rows: int, cols: int, states: int, beta: complex) -> complex:
    """With J = 1, by the Fortuin–Kasteleyn sum over sets of edges."""
    counts = _subgraphs(rows, cols)
    edges, clusters = counts.nonzero()
    weights = edges * np.log(np.exp(beta) - 1) + clusters * np.log(states)
    return log_sum(np.log(counts[edges, clusters]) + weights)


@functools.cache
def _subgraphs(rows: int, cols: int) -> Any:
    """How many sets of edges there are, as [edges, clusters].

    Edges are taken in turn, with a table for each way in which the open sites may be joined.
    """
    edges = sorted(map(sorted, lattice.square(rows, cols).edges.tolist()), key=max)
    last = {site: number for number, edge in enumerate(edges) for site in edge}
    start = np.zeros((len(edges) + 1, rows * cols + 1))
    start[0, -1] = 1
    tables: dict[Any, Any] = {frozenset(): start}
    for number, edge in enumerate(edges):
        grown: dict[Any, Any] = defaultdict(int)
        done = {site for site in edge if last[site] == number}
        for (joined, table), used in itertools.product(tables.items(), (False, True)):
            ends = {next((b for b in joined if site in b), frozenset([site])) for site in edge}
            blocks = set(joined)
            if used:
                blocks = blocks - ends | {frozenset().union(*ends)}
                table = np.roll(table, (1, 1 - len(ends)), (0, 1))
            key = frozenset(block - done for block in blocks if len(block - done) > 1)
            grown[key] = grown[key] + table
        tables = grown
    return tables[frozenset()]
