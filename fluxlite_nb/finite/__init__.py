"""Chains small enough to list: exact scores, the optimal controls, and exact answers."""
