"""The paper's figure 3: the finite-state benchmark against the tilt and the particles."""

import numpy as np
import xarray as xr

import fluxlite_nb as fl
from runs.experiment import geometric_mean, options, panels, save, style
from runs.finite_benchmark import METRICS, REGIMES, measure

SAMPLERS = ["pg", "fkc", "pr", "heu", "vcg", "den", "auto", "independent"]
STRENGTHS = [1 / 3, 2 / 3, 1, 4 / 3]
PARTICLES = [500, 1000, 2000, 4000, 8000, 16000]


def draw(results: xr.Dataset):
    figure, axes = panels(4, 4, (12, 10), sharey="row")
    means = geometric_mean(results.drop_vars(["failed", "error", "cell"]))
    for column, regime in zip(axes.T, REGIMES, strict=True):
        column[0].set_title(regime)
        errors = means.sel(regime=regime)
        tilts = errors.tilt.sel(sampler="vcg")
        for (by_tilt, by_size), metric in zip(column.reshape(2, 2).T, METRICS, strict=True):
            for sampler in SAMPLERS:
                curves = errors.sel(sampler=sampler)
                by_tilt.semilogy(tilts, curves[metric], ".-", **style(sampler))
                by_size.loglog(curves.particles, curves[f"sized_{metric}"], ".-", **style(sampler))
            first = errors[f"sized_{metric}"].sel(sampler="vcg").values[0]
            sizes, power = errors.particles.values, 1 if metric == "kl" else 0.5
            trend = first * (sizes[0] / sizes) ** power
            by_size.plot(sizes, trend, "k:", label="1/N for KL, 1/√N for total variation")
            by_tilt.set_xlabel("γ" if regime.endswith("annealing") else "spread of the reward")
            by_size.set_xlabel("particles")
    for ax, name in zip(axes[:, 0], np.tile(list(METRICS.values()), 2), strict=True):
        ax.set_ylabel(name)
    figure.legend(*axes[-1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=9)
    return figure


if __name__ == "__main__":
    args = options(__doc__)
    kept = slice(1 if args.quick else None)
    grid = {"regime": list(REGIMES), "sampler": SAMPLERS, "seed": range(1 if args.quick else 10)}
    by_tilt = fl.sweep({**grid, "strength": STRENGTHS[kept]}, cell=measure)
    by_size = fl.sweep({**grid, "particles": PARTICLES[kept]}, cell=measure)
    results = by_tilt.assign({f"sized_{metric}": by_size[metric] for metric in METRICS})
    save(results, draw(results), args.output / "finite_sweeps")
