"""Figures of runs and sweeps. Each function draws on the axes that it is given, or on new ones."""
