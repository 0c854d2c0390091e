"""Add a basis to D-VCG, and measure whether it helps."""

import sys

import numpy as np

import fluxlite_nb as fl
import lattice

SIDE, STEPS = (6, 32) if "--quick" in sys.argv else (16, 256)


def root_flux(edge):
    """Flux up the field, faster where the path's law agrees."""
    return np.sqrt(edge.ratio) * np.maximum(edge.reward, 0)


grid = lattice.square(SIDE)
score = fl.fit(lattice.reference(lattice.Ising(grid, beta=0.4), 4000, rng=0))
target = lattice.Ising(grid, beta=0.4, field=0.3)


def trial(bases):
    """With no resampling, the last ESS shows all the variance that the control leaves."""
    control = fl.VCG(bases)
    return fl.sample(
        target, score, control=control, particles=256, steps=STEPS, ess_threshold=0, rng=1
    )


def mean_and_error(per_chain):
    return float(per_chain.mean()), float(per_chain.std(ddof=1) / np.sqrt(per_chain.size))


without, added = trial(["augmented"]), trial(["augmented", root_flux])
for name, run in {"without": without, "added": added}.items():
    ess, error = mean_and_error(run.ess.isel(step=-1))
    print(
        f"{name:7}  ESS = {ess:.2f} ± {error:.2f}, log Z = {run.log_z:.2f} ± {run.log_z_error:.2f}"
    )

gain, error = mean_and_error((added.ess - without.ess).isel(step=-1))
print(
    f"The ESS gains {gain:.2f} ± {error:.2f}:", "it helps." if gain > 3 * error else "no verdict."
)
print(added.theta.mean(["chain", "step"]).to_series().round(2).to_string())
