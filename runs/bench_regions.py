"""First-order Potts transitions at default settings, and what the search costs a healthy model."""

import argparse
import functools
import itertools
import json
import time
from unittest import mock

import numpy as np

import fluxlite_nb as fl
import lattice
from lattice.mcmc import sampler
from lattice.regions import search

from .traps.exact import potts_clique

BAXTER = {10: 2.8995221703, 20: 3.4298616976}  # log Z a site of the infinite square lattice


def square(side, states):
    """At the transition. Both phases count, up to terms that fall exponentially with the side."""
    model = lattice.Potts(lattice.square(side), np.log(1 + np.sqrt(states)), states)
    return model, side**2 * BAXTER[states] + np.log(states + 1)


def mean_field(sites, states):
    beta = 2 * (states - 1) * np.log(states - 1) / (states - 2)
    graph = lattice.Graph(list(itertools.combinations(range(sites), 2)), sites)
    log_z = potts_clique(sites, 1 / sites, np.zeros(states), beta).real
    return lattice.Potts(graph, beta, states, 1 / sites), log_z


def first_order(seeds, large):
    cases = [square(32, 10), square(32, 20), mean_field(200, 10)]
    cases.append((lattice.Potts(lattice.cubic(10), 0.8813, 10), np.nan))
    for model, exact in [square(128, 10)] if large else cases:
        runs, seconds = zip(
            *(timed(fl.sample, model, rng=seed) for seed in range(seeds)), strict=True
        )
        log_z, error = np.array([(run.log_z, run.log_z_error) for run in runs]).T
        print(
            f"{model}\n  {np.mean(seconds):.1f} s (at most {max(seconds):.1f}); log Z "
            f"{log_z.mean():.3f}, spread {log_z.std():.3f}, error {error.mean():.3f}; "
            f"exact {exact:.3f}; {sum(bool(run.converged) for run in runs)} of {seeds} converged, "
            f"after {[a['reason'] for run in runs for a in json.loads(run.attempts)[:-1]]}",
            flush=True,
        )


def healthy(seeds):
    """In processor time, on one thread."""
    rng, flat, solid = np.random.default_rng(0), lattice.square(16), lattice.cubic(6)
    models = [
        lattice.Potts(lattice.square(8), 1.0, 3),
        lattice.Potts(lattice.square(32), 0.95, 3),
        lattice.Ising(flat, 1.5, rng.choice([-1, 1], flat.n_edges)),
        lattice.Ising(solid, 0.8, rng.normal(size=solid.n_edges)),
        lattice.Ising(flat, 0.6, field=rng.normal(size=flat.n_sites)),
        lattice.Ising(lattice.triangular(12), 2, -1),
    ]
    samplers = {
        "sample": functools.partial(fl.sample, threads=1),
        "reference": functools.partial(lattice.reference, samples=4000, threads=1),
    }
    for model, (name, draw) in itertools.product(models, samplers.items()):
        draw(model, rng=0)
        both = np.zeros(2)
        for seed in range(seeds):
            both[0] += timed(draw, model, clock=time.process_time, rng=seed)[1]
            with (
                mock.patch.object(search, "may_hide_regions", return_value=False),
                mock.patch.object(sampler, "may_hide_regions", return_value=False),
            ):
                both[1] += timed(draw, model, clock=time.process_time, rng=seed)[1]
        print(
            f"{name:9} {both[1] / seeds:6.2f} s {both[0] / both[1] - 1:+5.0%}  {model}", flush=True
        )


def timed(function, *args, clock=time.perf_counter, **options):
    began = clock()
    return function(*args, **options), clock() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--large", action="store_true", help="only the 128×128 lattice")
    args = parser.parse_args()
    fl.sample(square(8, 20)[0], rng=0)  # compiles
    first_order(args.seeds, args.large)
    if not args.large:
        healthy(args.seeds)
