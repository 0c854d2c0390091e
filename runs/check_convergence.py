"""Holds `converged` to exact answers, over a grid of undersized and healthy runs of both paths.

Run it as `python -m runs.check_convergence`. A run is wrong if its log Z or its energy is more than
4.5 errors off. A setting is healthy if the RMS miss and RMS error of its log Z are under 0.07.
"""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

import fluxlite_nb as fl
import lattice
from lattice.models import Model

CRITICAL = np.log(1 + np.sqrt(2)) / 2
WRONG, HEALTHY = 4.5, 0.07
TOLERANCES = (0.1, 1.0)
SIZES = ((16, 8), (16, 64), (4, 64), (1, 512))  # chains, particles
STEPS = (2, 8, 32, 256)


def settings() -> Iterator[tuple[str, Model, dict[str, Any]]]:
    strip = lattice.square(8, 24)
    couplings = np.random.default_rng(0).choice([-1, 1], strip.n_edges)
    annealed = {
        "critical 8×8": lattice.Ising(lattice.square(8), CRITICAL),
        "critical 24×24": lattice.Ising(lattice.square(24), CRITICAL),
        "cold 16×16": lattice.Ising(lattice.square(16), 1.0),
        "cold 8×8 in a field": lattice.Ising(lattice.square(8), 0.8, field=0.02),
        "glass 8×24": lattice.Ising(strip, 2.0, couplings),
        "10-state Potts 3×6": lattice.Potts(lattice.square(3, 6, periodic=False), 2.0, 10),
    }
    sizes = [{"chains": c, "particles": p, "steps": s} for c, p in SIZES for s in STEPS]
    for (name, model), size, control in itertools.product(annealed.items(), sizes, ("auto", "pr")):
        yield f"annealed, {name}", model, {"control": control, **size}
    score = fl.fit(lattice.reference(lattice.Ising(lattice.square(16), 0.4), 2000, rng=0))
    steered = {
        "8×8 in a field": lattice.Ising(lattice.square(8), 0.45, field=0.2),
        "cold 16×16": lattice.Ising(lattice.square(16), 0.5),
        "critical 32×32": lattice.Ising(lattice.square(32), CRITICAL),
    }
    for (name, model), size in itertools.product(steered.items(), sizes):
        if size["steps"] * model.graph.n_sites <= 2**15:
            for control in ("vcg", "fkc"):
                yield f"steered, {name}", model, {"score": score, "control": control, **size}


def judge(model: Model, options: dict[str, Any], seeds: range) -> Iterator[tuple[float, Counter]]:
    """For each tolerance, the counts of one setting's runs."""
    log_z, energy = lattice.exact_log_z(model), lattice.exact_energy(model) / model.graph.n_sites
    rows = []
    for seed in seeds:
        run = fl.sample(model, tolerance=max(TOLERANCES), rng=seed, progress=False, **options)
        mean, error = lattice.summary(run).energy_per_site.values[:2]
        miss = float(run.log_z) - log_z
        wrong = abs(miss) > WRONG * run.log_z_error, abs(mean - energy) > WRONG * error
        rows.append([miss, run.log_z_error, run.converged, *wrong])
    miss, error, passed, wrong_z, wrong_energy = np.array(rows, float).T
    for tolerance in TOLERANCES:
        converged = passed * (error <= tolerance)
        healthy = max(np.mean(miss**2), np.mean(error**2)) < HEALTHY**2
        counts = {
            "runs": len(seeds),
            "wrong": np.maximum(wrong_z, wrong_energy).sum(),
            "passed with a wrong log Z": converged @ wrong_z,
            "passed with a wrong energy": converged @ wrong_energy,
            "healthy": healthy * len(seeds),
            "healthy but failed": healthy * (1 - converged).sum(),
        }
        yield tolerance, Counter(counts)


@click.command()
@click.option("--seeds", default=3, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
@click.option("--verbose", is_flag=True, help="Name each setting that was misjudged.")
def main(seeds: int, first_seed: int, verbose: bool) -> None:
    table: dict[tuple[float, str], Counter] = {}
    for number, (name, model, options) in enumerate(settings()):
        start = first_seed + number * seeds
        for tolerance, counts in judge(model, options, range(start, start + seeds)):
            for row in (name, "total"):
                table.setdefault((tolerance, row), Counter()).update(counts)
            if verbose and (bad := {k: n for k, n in counts.items() if n and "ed" in k}):
                print(name, tolerance, start, {**options, "score": "score" in options}, bad)
    columns = list(table[TOLERANCES[0], "total"])
    print("| Tolerance | Model |", " | ".join(columns), "|\n|---|---|" + "---|" * len(columns))
    for (tolerance, name), counts in sorted(table.items()):
        print(f"| {tolerance} | {name} |", " | ".join(f"{counts[c]:.0f}" for c in columns), "|")


if __name__ == "__main__":
    main()
