"""Tiny models of every kind of lattice, coupling and field."""

import numpy as np

import lattice
from lattice import Ising, Potts

_rng = np.random.default_rng(0)
_grid, _small = lattice.square(3), lattice.square(2, 3, periodic=False)
_graph = lattice.Graph([(5, 0), (1, 5), (5, 2), (3, 5), (0, 1), (1, 0), (2, 3)], 7)

CASES = {
    "chain": Ising(lattice.chain(8), 0.7),
    "square": Ising(_grid, 0.35),
    "twice bonded": Ising(lattice.square(2), 0.3),
    "open square": Ising(lattice.square(3, periodic=False), 0.6),
    "triangular": Ising(lattice.triangular(3), 0.2),
    "honeycomb": Ising(lattice.honeycomb(2), 0.6),
    "cubic": Ising(lattice.cubic(2), 0.2),
    "graph": Ising(_graph, 0.5, _rng.uniform(0, 2, 7)),
    "no edges": Ising(lattice.Graph([], 3), 1, field=0.4),
    "field": Ising(_grid, 0.3, field=0.5),
    "site fields": Ising(_grid, 0.3, field=_rng.uniform(-1, 0, 9)),
    "strong random fields": Ising(_grid, 0.9, field=3 * _rng.normal(size=9)),
    "triangular antiferromagnet": Ising(lattice.triangular(3), 1.5, -1),
    "glass in a field": Ising(_grid, 1.2, _rng.normal(size=18), 0.3),
    "potts": Potts(_small, 1, 3),
    "potts at beta 0": Potts(lattice.square(2), 0, 4),
    "potts of 2 states": Potts(_grid, 0.6, 2, field=0.3),
    "potts in a field": Potts(_small, 0.8, 4, field=0.5),
    "potts in state fields": Potts(_small, 0.8, 3, field=[0.2, -0.6, 0.5]),
    "potts in site fields": Potts(_small, 1, 3, field=_rng.normal(size=(6, 3))),
    "potts antiferromagnet": Potts(lattice.triangular(2, 3, periodic=False), 2.5, 3, -1),
    "potts glass": Potts(lattice.square(2), 1, 5, _rng.normal(size=8), _rng.normal(size=(4, 5))),
    "potts of 130 states": Potts(lattice.chain(2, periodic=False), 4, 130, field=0.5),
}

LARGER_RNG = np.random.default_rng(1)
TORUS = lattice.square(45, 37)  # several tiles of edges, and no whole number of words or blocks
SHUFFLED = lattice.Graph(
    LARGER_RNG.permutation(LARGER_RNG.permutation(TORUS.n_sites)[TORUS.edges]), TORUS.n_sites
)
LARGER = {
    "critical": lattice.Ising(TORUS, 0.44),
    "honeycomb strip": lattice.Ising(lattice.honeycomb(3, 41, periodic=False), 0.7),
    "long ring": lattice.Ising(lattice.chain(1024), 2),
    "edges by column": lattice.Ising(lattice.Graph(np.asfortranarray(TORUS.edges), 1665), 0.5),
    "frozen": lattice.Ising(TORUS, 30),
    "shuffled": lattice.Ising(SHUFFLED, 0.6),
    "star": lattice.Ising(lattice.Graph([(i, 2000) for i in range(2000)], 2001), 2),
    "large glass": lattice.Ising(
        TORUS, 0.5, LARGER_RNG.normal(size=TORUS.n_edges), LARGER_RNG.normal(size=1665)
    ),
    "large potts": lattice.Potts(lattice.cubic(9, periodic=False), 0.6, 3, field=0.01),
}
