"""Targets that have no Hamiltonian: tilts of a score, and their rewards."""
