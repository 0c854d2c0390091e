"""Markov chain Monte Carlo: the moves, and the reference sampler built from them."""
