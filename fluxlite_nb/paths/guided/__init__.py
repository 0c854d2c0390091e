"""The guided path: a lattice is revealed behind a look-ahead computed from its Hamiltonian."""
