"""The paper's Ising configurations (figures 2, 4 and 5), with HEU, our default and the floor.

Finished cells are kept in the output folder, so a run that was cut goes on where it stopped.
"""

import functools

import numpy as np
import xarray as xr

import fluxlite_nb as fl
import lattice
from runs.experiment import options, panels, save, style

REWARDS = [0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4]  # β_r = β·field


def annealing(first: float, last: float, count: int) -> dict:
    return {beta: {"beta": beta} for beta in np.linspace(first, last, count).round(4).tolist()}


def tilting(beta: float) -> dict:
    return {reward: {"beta": beta, "field": reward / beta} for reward in REWARDS}


SIZES = {n: {"beta": 0.4, "field": 0.5, "particles": n} for n in (100, 200, 500, 1000, 2000, 5000)}
# For each: its axis, its cells, the score's β, the paper's steps, its ESS threshold, its gain.
CONFIGURATIONS = {
    "1a": ("β", annealing(0.2, 0.55, 9), 0.4, 5000, 0.5, 5.33),
    "1b": ("β", annealing(0.2, 0.6, 10), 0.3, 5000, 0.25, 1.69),
    "2a": ("β_r at β = 0.45", tilting(0.45), 0.4, 2000, 0.5, 6.77),
    "2b": ("β_r at β = 0.4", tilting(0.4), 0.4, 2000, 0.5, 5.21),
    "3": ("particles", SIZES, 0.4, 2000, 0.5, 15.21),
}
# For each: its seeds and settings. Those that are only curves in the figure get one seed.
VARIANTS = {
    "independent": (16, {"sampler": "reference"}),
    "auto": (8, {"control": "auto", "finish": "none", "steps": 400}),
    "fkc": (3, {"control": "fkc", "scheme": "paper"}),
    "vcg": (3, {"control": "vcg", "scheme": "paper"}),
    "vcg_minimal": (1, {"control": "vcg", "bases": "minimal", "scheme": "paper"}),
    "heu": (1, {"control": "heu", "scheme": "paper"}),
    "pg": (1, {"control": "pg", "scheme": "paper"}),
}
METRICS = {
    "correlation_mse": "MSE of the row correlation",
    "w2_energy": "W₂ of the energy",
    "w2_abs_magnetization": "W₂ of |m|",
    "abs_magnetization_per_site": "mean |m|",
}


@functools.cache
def score(beta: float) -> fl.PatchScore:
    return fl.fit(lattice.reference(lattice.Ising(lattice.square(16), beta), 4000, rng=0))


def run(name: str, variant: str, args) -> xr.Dataset:
    _, cells, train_beta, steps, threshold, _ = CONFIGURATIONS[name]
    seeds, settings = VARIANTS[variant]
    cells = {at: {"particles": 500, **cell} for at, cell in cells.items()}
    if variant == "independent":
        cells = {at: {"samples": cell.pop("particles"), **cell} for at, cell in cells.items()}
        settings = {**settings, "chains": 10, "burn_in": 100, "thin": 20}
    else:
        shared = {
            "score": score(train_beta),
            "chains": 1,
            "ess_threshold": threshold,
            "steps": steps,
        }
        settings = shared | settings
    if args.quick:
        cells, seeds = dict(list(cells.items())[:1]), 1
        settings |= {"steps": settings["steps"] // 40} if "steps" in settings else {}
    return (
        fl.sweep(
            {"setting": cells, "seed": range(seeds)},
            output=args.output / "ising_cells",
            lattice="16x16",
            keep="summary",
            reference={"samples": 2000 if args.quick else 100_000},
            **settings,
        )[list(METRICS)]
        .load()
        .expand_dims(variant=[variant])
    )


def gains(results: xr.Dataset) -> xr.DataArray:
    """D-FKC's error over each variant's: seed means first, then the geometric mean over cells."""
    error = results.correlation_mse.mean("seed")
    return np.exp(np.log(error.sel(variant="fkc", drop=True) / error).mean("setting"))


def draw(results: dict[str, xr.Dataset]):
    figure, axes = panels(len(results), len(METRICS), (13, 2.5 * len(results)))
    for row, (name, found) in zip(axes, results.items(), strict=True):
        row[0].set_ylabel(f"configuration {name}")
        for ax, (metric, title) in zip(row, METRICS.items(), strict=True):
            ax.set(xlabel=CONFIGURATIONS[name][0], title=title if name == "1a" else None)
            ax.set_xscale("log" if name == "3" else "linear")
            ax.set_yscale("linear" if metric.endswith("per_site") else "log")
            for variant in VARIANTS:
                values = found[metric].sel(variant=variant).dropna("seed", how="all")
                mean, error = values.mean("seed"), values.std("seed") / values.seed.size**0.5
                (line,) = ax.plot(found.setting, mean, ".-", **style(variant))
                band = (mean - error, mean + error)
                ax.fill_between(found.setting, *band, color=line.get_color(), alpha=0.15, lw=0)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return figure


if __name__ == "__main__":
    args = options(__doc__)
    runs = {
        (name, variant): run(name, variant, args) for variant in VARIANTS for name in CONFIGURATIONS
    }
    results = {
        name: xr.concat([runs[name, variant] for variant in VARIANTS], "variant", join="outer")
        for name in CONFIGURATIONS
    }
    print("| Configuration | Paper's D-VCG | D-VCG | Minimal | HEU | Default | Default / floor |")
    print("|---" * 7 + "|")
    for name, found in results.items():
        gain = gains(found).to_series()
        row = [*gain[["vcg", "vcg_minimal", "heu", "auto"]], gain["independent"] / gain["auto"]]
        print(f"| {name} | {CONFIGURATIONS[name][-1]} |", *(f"{value:.3g} |" for value in row))
    whole = xr.concat(results.values(), "configuration", join="outer")
    whole["configuration"] = list(results)
    save(whole, draw(results), args.output / "ising_benchmark")
