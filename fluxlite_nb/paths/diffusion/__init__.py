"""Uniform noise: the two schemes, and the walkers that move spins or tokens along them."""
