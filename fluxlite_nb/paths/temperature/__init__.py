"""Annealing from β = 0: plain, or steered by fluxes, and the pilots that plan it."""
