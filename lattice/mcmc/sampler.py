"""Reference samples by Swendsen–Wang."""

from typing import Any

import numpy as np
import xarray as xr

from .. import datasets
from ..models import Ising, Model
from ..runtime import checks, store, streams
from ..runtime.devices import resolve_device
from ..runtime.jit import formula, kernel
from ..runtime.streams import fork
from ..runtime.threads import Workers


def reference(
    model: Model,
    samples: int,
    *,
    chains: int | None = None,
    burn_in: int | None = None,
    thin: int | None = None,
    output: store.StrPath | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    rng: streams.Seed = None,
    threads: int | None = None,
    device: str = "auto",
) -> xr.Dataset:
    """Draw Swendsen–Wang samples of an Ising `model`."""
    if not isinstance(model, Ising):
        raise TypeError(f"model must be an Ising model, got {model!r}")
    resolve_device(device)
    chains = checks.count("chains", 8 if chains is None else chains)
    draws = -(-checks.count("samples", samples) // chains)
    burn_in = checks.count("burn_in", 200 if burn_in is None else burn_in, 0)
    thin = checks.count("thin", 10 if thin is None else thin)
    if output is not None:
        store.check_output(output, overwrite)
    seed, graph = streams.resolve_seed(rng), model.graph
    spins = np.empty((chains, draws, graph.n_sites), np.int8)
    coupling = model.beta * np.broadcast_to(model.coupling, graph.n_edges)
    field = model.beta * np.broadcast_to(model.field, graph.n_sites)
    keys = streams.derive(seed, np.arange(chains))
    with Workers(threads) as workers:
        work = graph.n_sites * (burn_in + draws * thin)
        workers.launch(_run, chains, work, spins, keys, graph.edges, coupling, field, burn_in, thin)
    dataset = datasets.with_verdict(datasets.from_spins(spins, model), [])
    dataset.attrs.update(burn_in=burn_in, thin=thin, seed=seed)
    if output is not None:
        store.save(dataset, output, overwrite)
    return dataset


@formula
def _uniform(key: Any, counter: int) -> float:
    return (fork(key, counter) >> np.uint64(11)) * 2.0**-53


@formula
def _root(parent: Any, site: int) -> int:
    while parent[site] != site:
        parent[site] = parent[parent[site]]
        site = parent[site]
    return site


@kernel
def _run(
    first: int,
    last: int,
    out: Any,
    keys: Any,
    edges: Any,
    coupling: Any,
    field: Any,
    burn_in: int,
    thin: int,
) -> None:
    n = out.shape[2]
    chance = -np.expm1(-2 * np.abs(coupling))
    for chain in range(first, last):
        spins = np.ones(n, np.int8)
        for sweep in range(burn_in + thin * out.shape[1]):
            key = fork(keys[chain], sweep)
            parent, pull = np.arange(n), np.zeros(n)
            for edge in range(len(edges)):
                i, j = np.int64(edges[edge, 0]), np.int64(edges[edge, 1])
                if (
                    spins[i] * spins[j] * coupling[edge] > 0
                    and _uniform(key, n + edge) < chance[edge]
                ):
                    parent[_root(parent, i)] = _root(parent, j)
            for site in range(n):
                pull[_root(parent, site)] += field[site] * spins[site]
            for site in range(n):
                root = _root(parent, site)
                if _uniform(key, root) * (1 + np.exp(2 * pull[root])) < 1:
                    spins[site] = -spins[site]
            if sweep >= burn_in:
                for site in range(n):
                    out[chain, (sweep - burn_in) // thin, site] = spins[site]
