"""Time `lattice.reference` beside mcising's Swendsen–Wang, and print Markdown tables.

    pip install -e ".[bench]"
    python -m runs.bench_reference

Each figure is the best wall-clock time of a few runs, divided by the sweeps that were asked for.
Ours is the whole call, with its set-up, measurements, checks and Dataset. mcising's is its bare
loop of sweeps.
"""

import functools
import subprocess
import sys
import timeit
from collections.abc import Callable

import mcising
import numpy as np

import lattice
from lattice.models import Model

SQUARE_BETA, CUBIC_BETA = 0.4406868, 0.2216546  # the critical points
SITE_UPDATES = 2**25  # in each timed run, or the least that the chains can do
CHAINS, DRAWS = 2, 2
MEMORY_JOB = """
import resource, lattice
lattice.reference(lattice.Ising(lattice.square(4096), 0.44), 4, burn_in=2, thin=1, threads=2)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def best_time(job: Callable[[], object]) -> float:
    """In nanoseconds. Compilation falls in the first run, which is then not the best."""
    return 1e9 * min(timeit.repeat(job, number=1, repeat=4))


def ours(model: Model, threads: int = 1, draws: int = DRAWS) -> float:
    """Nanoseconds per site and sweep. A chain gives this many `draws`, or one for each sweep."""
    sites = model.graph.n_sites
    sweeps = max(16, SITE_UPDATES // (CHAINS * sites))
    draws = min(draws, sweeps)
    thin = sweeps // draws
    settings = {"chains": CHAINS, "burn_in": 0, "thin": thin, "threads": threads, "progress": False}
    job = functools.partial(lattice.reference, model, CHAINS * draws, rng=0, **settings)
    return best_time(job) / (CHAINS * draws * thin * sites)


def theirs(model: Model) -> float:
    """mcising's nanoseconds per site and sweep."""
    graph = model.graph
    sweeps = max(4, SITE_UPDATES // (4 * graph.n_sites))
    peer = mcising.IsingSimulation(graph.shape[0], 1, 0, 0, 0, 0, "swendsen_wang", graph.kind)
    job = functools.partial(peer.sweep, sweeps, temperature=1 / model.beta)
    return best_time(job) / (sweeps * graph.n_sites)


def beside_mcising() -> None:
    models = [lattice.Ising(lattice.square(side), SQUARE_BETA) for side in (16, 64, 256, 1024)]
    models += [lattice.Ising(lattice.square(256), beta) for beta in (0.2, 0.6)]
    models += [lattice.Ising(lattice.cubic(side), CUBIC_BETA) for side in (16, 64)]
    print("| Lattice | β | mcising, ns a site | ours | times faster | with thin=1 | two threads |")
    print("|---" * 7 + "|")
    for model in models:
        peer, one, two = theirs(model), ours(model), ours(model, threads=2)
        gains = f"{peer / one:.1f} | {peer / ours(model, draws=SITE_UPDATES):.1f}"
        figures = f"{peer:.1f} | {one:.1f} | {gains} | {one / two:.2f}"
        print(f"| {model.graph} | {model.beta:.4f} | {figures} |", flush=True)


def other_models() -> None:
    rng, grid, beta = np.random.default_rng(0), lattice.square(256), SQUARE_BETA
    sites, edges = grid.n_sites, grid.n_edges
    shuffled = lattice.Graph(rng.permutation(rng.permutation(sites)[grid.edges]), sites)
    one = rng.integers(sites, size=edges)
    random = lattice.Graph(np.c_[one, (one + rng.integers(1, sites, edges)) % sites], sites)
    models = {
        "plain": lattice.Ising(grid, beta),
        "uniform field": lattice.Ising(grid, beta, field=0.1),
        "random couplings": lattice.Ising(grid, beta, rng.uniform(0.5, 1.5, edges)),
        "±J, with local moves": lattice.Ising(grid, beta, rng.choice([-1, 1], edges)),
        "random fields, with local moves": lattice.Ising(grid, beta, 1, rng.normal(size=sites)),
        "3-state Potts": lattice.Potts(grid, 1.005, 3),
        "3-state Potts in a field": lattice.Potts(grid, 1.005, 3, field=0.1),
        "sites and edges shuffled": lattice.Ising(shuffled, beta),
        "random graph": lattice.Ising(random, beta),
    }
    costs = {name: ours(model) * sites / edges for name, model in models.items()}
    print(f"\n| Model of {sites} sites and {edges} edges | ns an edge | times plain |")
    print("|---|---|---|")
    for name, cost in costs.items():
        print(f"| {name} | {cost:.1f} | {cost / costs['plain']:.2f} |")


def memory() -> None:
    peak = int(subprocess.check_output([sys.executable, "-c", MEMORY_JOB]))
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"\nPeak memory of 4 samples of 4096x4096 on two threads: {peak * unit / 1e6:.0f} MB")


if __name__ == "__main__":
    beside_mcising()
    other_models()
    memory()
