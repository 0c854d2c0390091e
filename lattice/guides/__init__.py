"""Guides computed from the Hamiltonian, behind which a lattice is drawn row by row."""
