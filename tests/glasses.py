"""Disordered models for the tests of the guides."""

import numpy as np

import lattice

COUPLINGS = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "±J": lambda rng, size: rng.choice([-1.0, 1.0], size),
    "diluted": lambda rng, size: rng.choice([-1.0, 0.0, 1.0], size),
    "six decades": lambda rng, size: rng.choice([-1, 1], size) * 10 ** rng.uniform(-3, 3, size),
    "ferromagnet": lambda rng, size: 1.0,
    "antiferromagnet": lambda rng, size: -1.0,
}


def glass(graph, beta, couplings="gaussian", field=0.0, states=None, seed=0):
    """`field` is the spread of random fields."""
    rng = np.random.default_rng(seed)
    coupling = COUPLINGS[couplings](rng, graph.n_edges)
    if states is None:
        return lattice.Ising(graph, beta, coupling, field * rng.normal(size=graph.n_sites))
    fields = field * rng.normal(size=(graph.n_sites, states))
    return lattice.Potts(graph, beta, states, coupling, fields)


def open_square(rows, columns=None):
    return lattice.square(rows, columns, periodic=False)


def cylinder(length, girth):
    """As a bare graph."""
    torus = lattice.square(length, girth)
    return lattice.Graph(torus.edges[np.ptp(torus.edges, axis=1) <= girth], torus.n_sites)


def shuffled(graph, seed=0):
    rng = np.random.default_rng(seed)
    return lattice.Graph(
        rng.permutation(rng.permutation(graph.n_sites)[graph.edges]), graph.n_sites
    )
