"""Time and check the guided path, and print Markdown tables.

    python -m runs.bench_guided speed [NAME ...] [--gset FOLDER]
    python -m runs.bench_guided sizes
    python -m runs.bench_guided quimb            # needs the extra `bench`
    python -m runs.bench_guided coverage [--instances N]

The truth is Kaufman's or the Kac–Ward formula. The second is asked for only four decimals here, so
that it serves colder glasses than in `lattice.exact_log_z`.
"""

import argparse
import itertools
import json
import math
import resource
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fluxlite_nb as fl
import lattice
from lattice.exact import drawings, kac_ward

CRITICAL = math.log(1 + math.sqrt(2)) / 2
KAC_WARD_SITES = 2**17


def glass(side, beta, couplings="±J", periodic=False, field=0.0, seed=0):
    """On a square lattice. `field` is the spread of random fields."""
    graph, rng = lattice.square(side, periodic=periodic), np.random.default_rng(seed)
    normal = rng.normal(size=graph.n_edges)
    coupling = {"±J": np.sign(normal), "Gaussian": normal, "uniform": 1.0}[couplings]
    return lattice.Ising(graph, beta, coupling, field * rng.normal(size=graph.n_sites))


def truth(model):
    """log Z, or NaN where no formula gives it."""
    if model.field.any() or (model.coupling.ndim and model.graph.n_sites > KAC_WARD_SITES):
        return math.nan
    if not model.coupling.ndim and model.graph.periodic:
        return lattice.exact_log_z(model)
    try:
        return kac_ward.log_z(
            drawings.draw(model.graph, model.agreement / 2), model.beta, 1e-4
        ).real
    except kac_ward.Refusal:
        return math.nan


def timed(model, **options):
    began = time.perf_counter()
    run = fl.sample(model, **{"rng": 0, "progress": False} | options)
    return run, time.perf_counter() - began


def compile_kernels():
    for periodic, field in itertools.product((False, True), (0, 0.1)):
        timed(glass(48, 3, "Gaussian", periodic, field))


def speed(options):
    """Default calls. Memory is the peak of the process so far."""

    def gset(name, beta):
        return lattice.read_ising(options.gset / f"{name}.txt", beta, "gset")

    cases = {
        "torus-64-±J-β2": lambda: glass(64, 2, periodic=True),
        "torus-64-Gaussian-β2": lambda: glass(64, 2, "Gaussian", True),
        "G81-β1": lambda: gset("G81", 1),
        "G57-β2": lambda: gset("G57", 2),
        "open-256-Gaussian-β2": lambda: glass(256, 2, "Gaussian"),
        "open-256-fields-β2": lambda: glass(256, 2, "uniform", field=1),
        "open-1024-±J-β1": lambda: glass(1024, 1),
        "torus-256-critical": lambda: glass(256, CRITICAL, "uniform", True),
        "G81-β2": lambda: gset("G81", 2),
        "torus-1024-±J-β1": lambda: glass(1024, 1, periodic=True),
        "torus-1024-critical": lambda: glass(1024, CRITICAL, "uniform", True),
    }
    print("| Case | Seconds | Peak GB | Attempts | D | Samples | Error | Miss | Converged |")
    print("|---" * 9 + "|")
    for name, build in cases.items():
        wanted = not options.names or name.startswith(tuple(options.names))
        if wanted and (options.gset or not name.startswith("G")):
            run, seconds = timed(model := build())
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            sizes = len(json.loads(run.attempts)), run.attrs.get("bond_dimension"), run.weight.size
            figures = f"{run.log_z_error.item():.2g} | {run.log_z.item() - truth(model):+.2g}"
            row = name, f"{seconds:.1f}", f"{peak:.1f}", *sizes, figures, run.converged.item()
            print("|", " | ".join(map(str, row)), "|", flush=True)
            del run


def sizes(_):
    """The time for each site of an open ±J glass at β = 1."""
    print("| Side | µs a site |\n|---|---|")
    for side in (64, 128, 256, 512, 1024):
        model = glass(side, 1)
        seconds = min(timed(model, path="guided")[1] for _ in range(3 if side < 512 else 1))
        print(f"| {side} | {1e6 * seconds / side**2:.1f} |", flush=True)


def quimb_log_z(model):
    """By boundary contraction from one side at bond dimension 16, and the seconds that takes."""
    import quimb.tensor as qtn

    side = model.graph.shape[0]
    ends = (tuple(sorted(divmod(int(site), side) for site in edge)) for edge in model.graph.edges)
    couplings = dict(zip(ends, model.coupling, strict=True))
    network = qtn.TN2D_classical_ising_partition_function(
        side, side, model.beta, j=lambda *pair: couplings[tuple(sorted(pair))]
    )
    began = time.perf_counter()
    mantissa, exponent = network.contract_boundary(
        max_bond=16,
        cutoff=0,
        sequence=["xmin"],
        strip_exponent=True,
        final_contract_opts={"optimize": "greedy"},
    )
    return math.log(abs(mantissa)) + exponent * math.log(10), time.perf_counter() - began


def quimb(_):
    """One thread each. Ours is the whole call, with 256 samples and log Z to 0.001."""
    print("| Model | quimb, s | Its miss | Ours, s | D | Our miss | Times faster |")
    print("|---" * 7 + "|")
    quimb_log_z(glass(8, 1))
    for side, beta, couplings in (
        (64, 1, "±J"),
        (64, 2, "Gaussian"),
        (128, 1, "±J"),
        (256, 1, "±J"),
    ):
        model = glass(side, beta, couplings)
        with threadpool_limits(1):
            theirs, slow = quimb_log_z(model)
            run, fast = timed(model, tolerance=0.001, threads=1)
        exact, name = truth(model), f"{side}×{side} {couplings}, β = {beta}"
        ours = f"{fast:.2f} | {run.bond_dimension} | {run.log_z.item() - exact:+.0e}"
        print(
            f"| {name} | {slow:.1f} | {theirs - exact:+.0e} | {ours} | {slow / fast:.0f} |",
            flush=True,
        )


def coverage(options):
    """A new instance and a new seed for each run."""
    families = {
        "open 48×48 Gaussian, β = 2": (48, 2, "Gaussian"),
        "open 48×48 ±J, β = 1": (48, 1),
        "torus 32×32 ±J, β = 1": (32, 1, "±J", True),
        "torus 32×32 ±J, β = 2": (32, 2, "±J", True),
        "torus 32×32 Gaussian, β = 2": (32, 2, "Gaussian", True),
        "torus 32×32 critical": (32, CRITICAL, "uniform", True),
    }
    print("| Family | Converged | Within 2 errors | Worst | Mean miss, in errors | Seconds |")
    print("|---" * 6 + "|")
    for name, family in families.items():
        if options.names and not any(part in name for part in options.names):
            continue
        rows = []
        for seed in range(options.first_seed, options.first_seed + options.instances):
            run, seconds = timed(model := glass(*family, seed=seed), path="guided", rng=seed)
            if run.converged:
                rows.append(((run.log_z.item() - truth(model)) / run.log_z_error.item(), seconds))
        misses, seconds = np.array(rows).T
        misses = misses[np.isfinite(misses)]
        figures = (
            f"{np.mean(abs(misses) <= 2):.0%} | {abs(misses).max():.1f} | {misses.mean():+.2f}"
        )
        print(f"| {name} | {len(rows)} | {figures} | {seconds.mean():.1f} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (speed, sizes, quimb, coverage)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", choices=tables)
    parser.add_argument("names", nargs="*", help="to run only some rows")
    parser.add_argument("--gset", type=Path, help="a folder with G57.txt and G81.txt")
    parser.add_argument("--instances", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    compile_kernels()
    tables[arguments.table](arguments)
