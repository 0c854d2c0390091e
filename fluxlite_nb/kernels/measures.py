"""The energy and magnetisation of packed particles."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lattice
from lattice.models import Model
from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import kernel
from lattice.runtime.threads import Workers, twinned

RUN = 127  # edges whose agreements fit in 8 bits


class Measures(NamedTuple):
    """Totals for each particle, spare lanes included."""

    energy: NDArray[np.float64]
    magnetization: NDArray[np.float64]


@twinned
def measure(model: Model, spins: NDArray[Any], workers: Workers) -> Measures:
    """What `model.energy` and `model.magnetization` give, for `spins` [block, site, lane]."""
    graph, blocks = model.graph, len(spins)
    agreed, ordered, in_field = np.zeros((3, blocks, LANES))
    work = graph.n_sites * LANES
    coupling = np.reshape(model.agreement, -1)
    workers.launch(_agreement, blocks, work, spins, graph.edges, coupling, agreed)
    if isinstance(model, lattice.Potts):
        workers.launch(_census, blocks, work, spins, model.field_table, ordered, in_field)
        ordered = model.order(ordered[..., None])  # only the largest count matters
    else:
        workers.launch(_spin_sums, blocks, work, spins, model.field.reshape(-1), ordered, in_field)
    return Measures(-(agreed + model.offset + in_field).ravel(), ordered.ravel())


@kernel
def _agreement(first: int, last: int, spins: Any, edges: Any, coupling: Any, out: Any) -> None:
    """Σ K·[s = s']."""
    run = RUN if len(coupling) == 1 else 1
    for block in range(first, last):
        total = cast(0, np.float64)
        for begin in range(0, len(edges), run):
            count = cast(0, np.int8)
            for edge in range(np.uint64(begin), np.uint64(min(begin + run, len(edges)))):
                one, other = (block, edges[edge, 0]), (block, edges[edge, 1])
                count += cast(load(spins, one) == load(spins, other), np.int8)
            total += coupling[min(begin, len(coupling) - 1)] * cast(count, np.float64)
        store(out, block, total)


@kernel
def _spin_sums(first: int, last: int, spins: Any, field: Any, plain: Any, weighted: Any) -> None:
    """Σ s and Σ h·s."""
    sites, run = spins.shape[1], RUN if len(field) == 1 else 1
    for block in range(first, last):
        for begin in range(0, sites, run):
            count = cast(0, np.int8)
            for site in range(begin, min(begin + run, sites)):
                count += load(spins, (block, site))
            part = cast(count, np.float64)
            store(plain, block, load(plain, block) + part)
            store(weighted, block, load(weighted, block) + field[min(begin, len(field) - 1)] * part)


@kernel
def _census(first: int, last: int, spins: Any, field: Any, largest: Any, in_field: Any) -> None:
    """The count of the commonest Potts state, and Σ h(s)."""
    counts = np.empty((LANES, field.shape[1]), np.int32)
    for block in range(first, last):
        counts[:] = 0
        for site in range(spins.shape[1]):
            row = min(site, len(field) - 1)
            for lane in range(LANES):
                state = np.uint64(spins[block, site, lane])
                counts[lane, state] += 1
                in_field[block, lane] += field[row, state]
        for lane in range(LANES):
            for count in counts[lane]:
                largest[block, lane] = max(largest[block, lane], count)
