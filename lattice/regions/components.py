"""A model as independent parts, whose Z multiply. Together, so would their regions."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graphs import Graph
from ..models import Ising, Model, Potts
from ..resampling import evened, normalise, offspring
from .weighing import Pooled

Sites = NDArray[np.intp]

MOST_PARTS = 32  # the smallest components beyond this many form one part
DEFENSIVE = 0.2  # the share of the draws that go evenly to all particles, so that rare regions show


def split(model: Model) -> tuple[list[Sites], list[Model]]:
    """The sites and the model of each connected component, largest first.

    Lone sites hide no region, and go with the last.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    graph = model.graph
    coupling = np.broadcast_to(model.coupling, graph.n_edges)
    edges, coupling = graph.edges[coupling != 0], coupling[coupling != 0]
    bonds = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (graph.n_sites,) * 2)
    label = connected_components(bonds, directed=False)[1]
    sizes = np.bincount(label)
    count = int(np.clip(np.sum(sizes > 1), 1, MOST_PARTS))
    if count == 1:
        return [np.arange(graph.n_sites)], [model]
    label = np.argsort(np.argsort(-sizes, kind="stable"))[label].clip(max=count - 1)
    table = np.broadcast_to(model.field_table, (graph.n_sites, model.states))
    members = [np.flatnonzero(label == number) for number in range(count)]
    parts: list[Model] = []
    for number, sites in enumerate(members):
        inside = label[edges[:, 0]] == number
        own = Graph(np.searchsorted(sites, edges[inside]), len(sites))
        if isinstance(model, Potts):
            parts.append(Potts(own, model.beta, model.states, coupling[inside], table[sites]))
        else:
            parts.append(Ising(own, model.beta, coupling[inside], table[sites, 1]))
    return members, parts


def join(
    model: Model, sites: Sequence[Sites], parts: Sequence[Pooled], kept: Collection[int], key: Any
) -> Pooled:
    """Draws of the whole `model`, each made of a resampled draw of every part."""
    if len(parts) == 1:
        return parts[0]
    steps, chains = parts[0].log_weight.shape[:2]
    draws, defence = max(part.log_weight.shape[2] for part in parts), DEFENSIVE / len(parts)
    if chains == 1:  # its errors take every draw as independent, so few may share a particle
        weights = [np.exp(normalise(part.log_weight[-1, 0])[0]) for part in parts]
        draws = int(max(16, min(1 / np.sum(weight**2) for weight in weights) / 4))
    log_weight, energy, order = np.zeros((3, steps, chains, draws))
    rng, held = np.random.default_rng(int(key)), {}
    for step in range(steps):
        spins = np.empty((chains, draws, model.graph.n_sites), model.values.dtype)
        for own, part in zip(sites, parts, strict=True):
            given = part.log_weight[step]
            proposal = (1 - defence) * np.exp(normalise(given)[0]) + defence * evened(given)
            copies = offspring(proposal, rng.random(chains), draws).ravel()
            chosen = rng.permuted(np.arange(given.size).repeat(copies).reshape(chains, -1), axis=1)
            log_weight[step] += given.take(chosen) - np.log(proposal.take(chosen))
            energy[step] += part.energy[step].take(chosen)
            spins[..., own] = part.spins[step].reshape(given.size, -1)[chosen]
        order[step] = model.magnetization(spins.reshape(chains, draws, *model.graph.shape))
        if step in kept:
            held[step] = spins
    variance = sum(part.variance for part in parts)
    failed_checks = list(dict.fromkeys(check for part in parts for check in part.failed_checks))
    return Pooled(
        log_weight - np.log(draws), energy, order, held, variance, parts[0].sweeps, failed_checks
    )
