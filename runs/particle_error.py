"""Theorem 4.2: the particles' error falls as 1/√N, from a level that the control sets."""

import numpy as np
import xarray as xr

import fluxlite_nb as fl
from runs.experiment import options, panels, save, style
from runs.score_bias import CHAIN, TARGET

SAMPLERS = ["fkc", "heu", "vcg", "den", "auto", "independent"]
PARTICLES = [64, 256, 1024, 4096]


def measure(sampler, particles, chains) -> xr.Dataset:
    """The mean over `chains` of their total variation from the sampler's own limit."""
    setting = {"control": sampler, "scheme": "exact" if sampler == "auto" else "paper", "steps": 40}
    size = {"particles": particles, "chains": chains, "rng": particles}
    # The theorem is about a sampler that resamples at every step.
    run = fl.sample(TARGET, CHAIN, ess_threshold=1, progress=False, **setting, **size)
    exact = sampler == "independent"
    limit = fl.exact_law(TARGET, CHAIN) if exact else fl.propagate(TARGET, CHAIN, **setting)
    run["weight"] = run.weight / run.weight.sum("draw")
    errors = [fl.distances(run.isel(chain=[k]), limit).total_variation for k in range(chains)]
    spread = np.std(errors, ddof=1) / np.sqrt(chains)
    return xr.Dataset({"total_variation": np.mean(errors), "standard_error": spread})


def draw(results: xr.Dataset):
    figure, ((ax,),) = panels(1, 1, (6, 4.2))
    for sampler in SAMPLERS:
        curve = results.sel(sampler=sampler)
        ax.errorbar(curve.particles, curve.total_variation, curve.standard_error, **style(sampler))
    ax.plot(results.particles, results.particles**-0.5, "k:", label="1/√N")
    ax.set(xscale="log", yscale="log", xlabel="particles", ylabel="total variation from the limit")
    ax.legend()
    return figure


if __name__ == "__main__":
    args = options(__doc__)
    grid = {"sampler": SAMPLERS, "particles": PARTICLES[: 2 if args.quick else None]}
    results = fl.sweep(grid, cell=measure, chains=8 if args.quick else 64)
    logs = np.log(results.total_variation).assign_coords(particles=np.log(results.particles))
    results["slope"] = logs.polyfit("particles", 1).polyfit_coefficients.sel(degree=1, drop=True)
    save(results, draw(results), args.output / "particle_error")
    print(results[["total_variation", "standard_error", "slope"]].to_dataframe().to_string())
