"""Theorem 4.1: the bias of the paper's weights grows as the root of the score's loss.

Exact weights have none.
"""

import numpy as np
import xarray as xr

import fluxlite_nb as fl
from fluxlite_nb.finite.graphs import one_site_graph
from fluxlite_nb.finite.schemes import PAPER_HORIZON
from runs.experiment import geometric_mean, options, panels, save, style

# No state is very rare, so that D-FKC's time step adds next to no bias of its own.
CHAIN = fl.FiniteChain(np.random.default_rng(0).uniform(0.1, 1, (3, 3, 3)))
TARGET = fl.Tilt(1.5, lambda x: 0.5 * (x[:, 0] == x[:, 2]))
SCALES = [0.003, 0.01, 0.03, 0.1, 0.3]
SCHEMES = {"paper": ("the paper's weights", "fkc"), "exact": ("exact weights", "auto")}


def score_loss(chain: fl.FiniteChain) -> float:
    """Equation 4.1: ∫ Σ κ·p(y)·(u − 1 − log u), where each ratio is off by a factor u."""
    graph = one_site_graph(chain.states, chain.length)
    log_u = graph.change(chain.error.ravel())
    sigmas = PAPER_HORIZON * (np.arange(200) + 0.5) / 200
    law = np.mean([chain.noised(sigma).ravel() for sigma in sigmas], axis=0)
    return PAPER_HORIZON * chain.kappa * np.sum(law[graph.ends] * (np.expm1(log_u) - log_u))


def measure(scheme, scale, seed, particles) -> xr.Dataset:
    """D-FKC's total variation, with `particles` in each of 16 chains, and in their limit."""
    rng = np.random.default_rng(seed)
    chain, exact = CHAIN.perturbed(scale, rng), fl.exact_law(TARGET, CHAIN)
    setting = {"control": "fkc", "scheme": scheme, "steps": 80}
    run = fl.sample(TARGET, chain, particles=particles, rng=rng, progress=False, **setting)
    limit = fl.propagate(TARGET, chain, **setting)
    error, bias = (fl.distances(each, exact).total_variation for each in (run, limit))
    return xr.Dataset(
        {"root_loss": score_loss(chain) ** 0.5, "total_variation": error, "bias": bias}
    )


def draw(means: xr.Dataset):
    figure, ((ax,),) = panels(1, 1, (6, 4.2))
    for scheme, (name, colour_of) in SCHEMES.items():
        curve, colour = means.sel(scheme=scheme), style(colour_of)["color"]
        ax.loglog(
            curve.root_loss, curve.total_variation, "o", color=colour, label=f"{name}: one run"
        )
    paper = means.sel(scheme="paper")
    ax.plot(
        paper.root_loss,
        paper.bias,
        color=style("fkc")["color"],
        label="the paper's weights: bias alone",
    )
    ax.set(xlabel="√(score entropy loss)", ylabel="total variation")
    ax.legend()
    return figure


if __name__ == "__main__":
    args = options(__doc__)
    grid = {"scheme": list(SCHEMES), "scale": SCALES, "seed": range(1 if args.quick else 5)}
    results = fl.sweep(grid, cell=measure, particles=50 if args.quick else 8000)
    means = geometric_mean(results[["root_loss", "total_variation", "bias"]])
    save(results, draw(means), args.output / "score_bias")
    print(means.to_dataframe().to_string())
