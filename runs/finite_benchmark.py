"""The paper's figure 1: each sampler's error on four small chains."""

import numpy as np
import xarray as xr

import fluxlite_nb as fl
from runs.experiment import geometric_mean, options, panels, save, style

# The spread of the reward or the exponent γ, and D-VCG's damping.
REGIMES = {
    "uniform reward": (3.0, 0.25),
    "uniform annealing": (3.0, 0.25),
    "masked reward": (1.0, 0.75),
    "masked annealing": (1.3, 1.0),
}
SAMPLERS = ["pg", "fkc", "pr", "heu", "vcg", "den", "is_prior", "is_guided", "auto", "independent"]
METRICS = {"kl": "KL(target ‖ result)", "total_variation": "total variation"}


def problem(regime: str, tilt: float, rng: np.random.Generator) -> tuple[fl.Tilt, fl.FiniteChain]:
    """A random law on three tokens of five, and its tilt."""
    noise, kind = regime.split()
    chain = fl.FiniteChain.random(5, 3, noise, rng)
    if kind == "annealing":
        return fl.Tilt(tilt), chain
    table = tilt * rng.normal(size=chain.shape)
    return fl.Tilt(reward=fl.Reward(lambda x: table[tuple(x.T)], sees_masks=True)), chain


def measure(regime, sampler, seed, strength=1.0, particles=4000) -> xr.Dataset:
    """One run's errors. `strength` scales the regime's reward, or its γ − 1."""
    if sampler == "pr" and regime.startswith("masked"):
        return xr.Dataset(dict.fromkeys([*METRICS, "tilt"], np.nan))
    tilt, damping = REGIMES[regime]
    tilt = 1 + strength * (tilt - 1) if regime.endswith("annealing") else strength * tilt
    rng = np.random.default_rng(seed)
    target, chain = problem(regime, tilt, rng)
    control = fl.VCG("minimal", damping) if sampler == "vcg" else sampler
    scheme = "exact" if sampler == "auto" else "paper"
    size = {"steps": 80, "particles": particles, "chains": 1}
    run = fl.sample(target, chain, control=control, scheme=scheme, rng=rng, progress=False, **size)
    return fl.distances(run, fl.exact_law(target, chain)).assign(tilt=tilt)


def draw(results: xr.Dataset):
    """Geometric means, with one standard deviation of the logarithm."""
    figure, axes = panels(2, 4, (12, 5.6), sharex=True, sharey="row")
    for row, (metric, name) in zip(axes, METRICS.items(), strict=True):
        row[0].set(ylabel=name, yscale="log")
        for ax, regime in zip(row, REGIMES, strict=True):
            for place, sampler in enumerate(SAMPLERS):
                logs = np.log(results[metric].sel(regime=regime, sampler=sampler).values)
                low, middle, high = np.exp(logs.mean() + logs.std() * np.array([-1, 0, 1]))
                ax.errorbar(
                    place, middle, [[middle - low], [high - middle]], fmt="o", **style(sampler)
                )
            ax.set_xticks(range(len(SAMPLERS)), [style(s)["label"] for s in SAMPLERS], rotation=90)
            ax.set_title(regime if metric == "kl" else "")
            ax.grid(axis="y", alpha=0.3)
    return figure


def table(errors: xr.DataArray) -> str:
    """Geometric means in Markdown, with D-VCG's gain over D-FKC and its standard error."""
    rows = [[errors.name, *REGIMES], ["---"] * 5]
    for sampler in SAMPLERS:
        label = style(sampler)["label"]
        means = geometric_mean(errors.sel(sampler=sampler)).values
        rows.append([label, *("" if np.isnan(mean) else f"{mean:.2g}" for mean in means)])
    gain = np.log(errors.sel(sampler="fkc") / errors.sel(sampler="vcg"))
    pairs = np.exp([gain.mean("seed"), gain.std("seed", ddof=1) / gain.sizes["seed"] ** 0.5]).T
    rows.append(["D-FKC / D-VCG", *(f"{mean:.3g} ×/÷ {factor:.2f}" for mean, factor in pairs)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    args = options(__doc__)
    grid = {
        "regime": list(REGIMES),
        "sampler": SAMPLERS,
        "seed": range(2 if args.quick else 10),
    }
    results = fl.sweep(grid, cell=measure, particles=1000 if args.quick else 4000)
    save(results, draw(results), args.output / "finite_benchmark")
    print(*(table(results[metric]) for metric in METRICS), sep="\n")
