"""The default temperature path beside population annealing, in squared error of log Z times time.

Run it as `python -m runs.bench_temperature`. Times include the pilot and the checks. The squared
error comes from the spread of the 16 independent chains of each run.
"""

import time
from collections.abc import Callable

import click
import numpy as np
import xarray as xr

import fluxlite_nb as fl
import lattice
from lattice.models import Model

CRITICAL = np.log(1 + np.sqrt(2)) / 2
METHODS: dict[str, dict[str, str]] = {
    "default": {},
    "fluxes": {"moves": "local"},
    "local": {"control": "pr", "moves": "local"},
    "cluster": {"control": "pr", "moves": "cluster"},
}
BASELINES = ("local", "cluster")


def glass(side: int) -> Model:
    grid = lattice.square(side)
    return lattice.Ising(grid, 1.5, np.random.default_rng(0).choice([-1, 1], grid.n_edges))


MODELS: dict[str, Callable[[int], Model]] = {
    "critical": lambda side: lattice.Ising(lattice.square(side), CRITICAL),
    "open": lambda side: lattice.Ising(lattice.square(side, periodic=False), CRITICAL),
    "cold": lambda side: lattice.Ising(lattice.square(side), 1.0),
    "field": lambda side: lattice.Ising(lattice.square(side), 0.45, field=0.2),
    "cubic": lambda side: lattice.Ising(lattice.cubic(side), 0.221654),
    "potts": lambda side: lattice.Potts(lattice.square(side), np.log(1 + np.sqrt(3)), 3),
    "glass": glass,
}


def chain_variance(run: xr.Dataset) -> float:
    """The squared error of the run's log Z."""
    return float(np.exp(run.chain_log_z - run.log_z).var(ddof=1)) / run.sizes["chain"]


def trial(model: Model, seeds: int, clock: Callable[[], float], **options: object) -> np.ndarray:
    """For each seed: seconds, squared error, log Z, and whether it converged."""
    fl.sample(
        model.at(model.beta / 50), path="temperature", tolerance=1, particles=1, rng=0, **options
    )  # compile
    rows = []
    for seed in range(1, seeds + 1):
        start = clock()
        run = fl.sample(model, path="temperature", rng=seed, progress=False, **options)
        rows.append([clock() - start, chain_variance(run), run.log_z, run.converged])
    return np.array(rows, float)


def exact_log_z(model: Model) -> float:
    try:
        return lattice.exact_log_z(model)
    except ValueError:
        return np.nan


def compare(name: str, model: Model, results: dict[str, np.ndarray]) -> None:
    prices = {method: rows[:, 0] * rows[:, 1] for method, rows in results.items()}
    best = min((prices[m].mean() for m in BASELINES if m in prices), default=np.nan)
    exact = exact_log_z(model)
    for method, rows in results.items():
        seconds, variance, log_z, converged = rows.T
        price = prices[method].mean()
        noise = price * np.sqrt(2 / 15 / len(rows))  # of a variance from 16 normal chains a run
        miss = np.sqrt(np.mean((log_z - exact) ** 2))
        print(
            f"| {name} | {method} | {converged.sum():.0f} of {len(rows)} | {seconds.mean():.1f} "
            f"| {np.sqrt(variance.mean()):.3f} | {miss:.3f} "
            f"| {1e3 * price:.2f} ± {1e3 * noise:.2f} | {best / price:.2f} |",
            flush=True,
        )


def leaps(clock: Callable[[], float], threads: int | None) -> None:
    """The ESS of 5000 samples of the critical 15×15 torus, with no resampling."""
    model = MODELS["critical"](15)
    print("\n| Sweeps, 15×15 | ESS | Seconds |\n|---|---|---|")
    for steps in (100, 300, 1000):
        start = clock()
        options = {"chains": 1, "ess_threshold": 0, "rng": 0, "threads": threads}
        run = fl.sample(model, particles=5000, steps=steps, progress=False, **options)
        print(f"| {steps} | {float(run.ess[0, -1]):.2f} | {clock() - start:.1f} |")


@click.command()
@click.argument("cases", nargs=-1)
@click.option("--methods", default=",".join(METHODS), show_default=True)
@click.option("--threads", type=int, help="By default, all cores.")
@click.option("--cpu", is_flag=True, help="Count processor time, for a busy machine.")
def main(cases: tuple[str, ...], methods: str, threads: int | None, cpu: bool) -> None:
    """Each of CASES is MODEL:SIDE:SEEDS, such as critical:128:4, or else `leaps`.

    MODEL is critical, open, cold, field, cubic, potts or glass. Cluster moves get a quarter of the
    seeds, since they are slow.
    """
    clock = time.process_time if cpu else time.perf_counter
    cases = cases or ("critical:32:20", "critical:64:6", "glass:16:4", "leaps")
    print("| Model | Method | Converged | Seconds | Error | RMS miss | 1000·error²·s | Gain |")
    print("|---|---|---|---|---|---|---|---|")
    for case in cases:
        if case == "leaps":
            leaps(clock, threads)
            continue
        name, side, seeds = case.split(":")
        model, results = MODELS[name](int(side)), {}
        for method in methods.split(","):
            count = max(1, int(seeds) // (4 if method == "cluster" else 1))
            results[method] = trial(model, count, clock, threads=threads, **METHODS[method])
        compare(f"{name} {side}", model, results)


if __name__ == "__main__":
    main()
