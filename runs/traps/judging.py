"""Runs a sampler on one trap, and measures its miss in its own errors."""

import time
import warnings
import zlib
from typing import NamedTuple

import numpy as np

import fluxlite_nb as fl
import lattice

from . import masked, spins

SPINS, MASKED = spins.FAMILIES | spins.HELD_OUT, masked.FAMILIES | masked.HELD_OUT
STEP = 1e-5  # in β, for the specific heat
ROUNDING = 1e-12  # the relative error of a result that is exact, and reports an error of 0


class Verdict(NamedTuple):
    family: str
    seed: int
    tolerance: float | None
    """None for `lattice.reference`."""
    converged: bool
    errors: float
    """The largest miss of log Z, the energy and the specific heat."""
    seconds: float


def exact_values(trap: spins.Trap, model: lattice.models.Model) -> dict[str, float]:
    """What `lattice.summary` should give for `model`, a disguise of `trap`."""

    def energy(beta: float) -> float:
        return -trap.log_z(complex(beta, 1e-40)).imag / 1e-40 / model.graph.n_sites

    return {
        "log_z": trap.log_z(1.0).real,
        "energy_per_site": energy(1) / model.beta,
        "specific_heat": (energy(1 - STEP) - energy(1 + STEP)) / (2 * STEP),
    }


def judge(family: str, seed: int, tolerance: float | None = 0.1) -> Verdict:
    rng, score = np.random.default_rng([seed, zlib.crc32(family.encode())]), None
    if family in MASKED:
        target, score, log_z = MASKED[family](rng)
        exact = {"log_z": log_z}
    else:
        trap = SPINS[family](rng)
        target = spins.disguised(trap, rng)
        exact = exact_values(trap, target)
    began = time.process_time()
    with warnings.catch_warnings(action="ignore", category=lattice.ConvergenceWarning):
        if tolerance is None:
            result = lattice.reference(target, 4000, rng=seed, threads=1, progress=False)
        else:
            result = fl.sample(
                target, score, tolerance=tolerance, rng=seed, threads=1, progress=False
            )
    seconds, table = time.process_time() - began, lattice.summary(result)
    misses = [
        abs(table[k].values[0] - v) / max(table[k].values[1], ROUNDING * (1 + abs(v)))
        for k, v in exact.items()
        if k in table
    ]
    worst = float(max(misses, default=np.inf))
    return Verdict(family, seed, tolerance, bool(result.converged), worst, seconds)
