"""The kernels' twins for a CUDA card: other loops over the same formulas."""

from . import flips, floods, measures, patches, spins, sweeps  # noqa: F401  (this enlists them)
