"""Regions of the state space that cooling misses: the search for them, and their weights."""
