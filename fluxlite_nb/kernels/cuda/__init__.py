"""The kernels' twins for a CUDA card: other loops over the same formulas."""

from . import flips, measures, patches, spins, sweeps, wolff  # noqa: F401  (this enlists them)
