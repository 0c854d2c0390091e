"""The rates that make the weights vary least, with and without a limit on the edges."""

import numpy as np

from ..smc.path import Floats
from .graphs import JumpGraph

SLACK = 1e-7  # the price of flux against variance, which picks the gentlest of the optima
MOST_ITERATIONS = 100


def dense_optimum(graph: JumpGraph, law: Floats, source: Floats) -> Floats:
    """DEN: [μ(y) − μ(x)]₊/(D·q(x)) with μ = q·g⁰. On the complete graph, weights stay even."""
    return np.maximum(graph.change(law * source), 0) / (len(law) * law[:, None])


def sparse_optimum(graph: JumpGraph, law: Floats, source: Floats) -> Floats:
    """The Q ≥ 0 on the passable edges that minimises Var(g⁰ + div Q): proposition 3.4.

    Many rates reach the minimum. A small price on Σ flux²/c, with the conductance
    c = q(x)·q(y)/(q(x) + q(y)), picks those that keep out of rare states. The flux is then
    c·[φ(y) − φ(x)]₊, and what is left of the potential is SLACK·φ. Newton's method finds φ: solve
    for it on the edges in use, then use the edges along which it rises.
    """
    conductance = graph.passable / (1 / law[:, None] + 1 / law[graph.ends])
    used = graph.passable
    for _ in range(MOST_ITERATIONS):
        links = graph.matrix(conductance * used).toarray()
        links += links.T
        diagonal = links.sum(axis=1) + SLACK * law
        phi = np.linalg.solve(np.eye(len(law)) - links / diagonal[:, None], law * source / diagonal)
        rise = graph.change(phi)
        if np.array_equal(used, used := graph.passable & (rise > 0)):
            break
    return conductance * used * rise / law[:, None]
