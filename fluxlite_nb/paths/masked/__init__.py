"""Masked noise: step by step and exact, or in continuous time as in the paper."""
