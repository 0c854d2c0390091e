"""The heat bath, or Gibbs sampler: each site is drawn afresh, given its neighbours."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graphs import Adjacency
from ..runtime import streams
from ..runtime.blocks import LANES, cast, load, store
from ..runtime.jit import borrowing_formula, kernel
from ..runtime.threads import Workers
from .base import NativeMove
from .colouring import sweep_order
from .layout import Keys

SITE_COST, EDGE_COST = 0.3, 0.07  # ns for each state: within 20% on 64² and 16³, for q of 2 to 10


class Tables(NamedTuple):
    order: NDArray[np.uint32]
    adjacency: Adjacency
    agreement: NDArray[np.float32]
    """K, for each of `adjacency.neighbours`."""
    field: NDArray[np.float32]
    values: NDArray[Any]


class HeatBath(NativeMove):
    """Draws each site from its conditional distribution in turn: `moves="heat_bath"`.

    References
    ----------
    Geman and Geman, IEEE Trans. Pattern Anal. Mach. Intell. 6, 721 (1984).

    Examples
    --------
    >>> model = lattice.Potts(lattice.chain(4), beta=1, states=3, field=[0, 0, 50])
    >>> lattice.moves.HeatBath().sweep(model, np.zeros((1, 4)), np.random.default_rng(0))
    array([[2, 2, 2, 2]], dtype=int8)
    """

    name = "heat_bath"

    @cached_property
    def cost(self) -> float:
        graph = self.model.graph
        return self.model.states * (SITE_COST * graph.n_sites + EDGE_COST * graph.n_edges) + 100

    @cached_property
    def tables(self) -> Tables:
        model, graph = self.model, self.model.graph
        agreement = np.broadcast_to(model.agreement, graph.n_edges)[graph.adjacency.edge]
        # Counted from each site's largest, a huge field cannot round the couplings away.
        field = model.field_table - model.field_table.max(axis=1, keepdims=True)
        terms = agreement.astype(np.float32), field.astype(np.float32)
        return Tables(sweep_order(graph), graph.adjacency, *terms, model.values)

    def update(self, spins: Any, beta: float, keys: Keys, workers: Workers) -> None:
        work = spins.shape[1] * LANES * self.model.states // 16
        arguments = spins, self.tables, np.float32(beta), streams.pack_keys(keys)
        workers.launch(_sweep, len(spins), work, *arguments)


@kernel
def _sweep(first: int, last: int, spins: Any, tables: Tables, beta: Any, keys: Any) -> None:
    buffer = np.empty((len(tables.values), LANES), np.float32)
    for block in range(first, last):
        own, low, high = spins[block], load(keys, (block, 0)), load(keys, (block, 1))
        for site in tables.order:
            uniform = streams.lane_uniform(low, high, site)
            store(own, site, _draw(own, site, tables, beta, uniform, buffer))


@borrowing_formula
def _draw(spins: Any, site: Any, tables: Tables, beta: Any, uniform: Any, buffer: Any) -> Any:
    """A value for `site`. The `buffer` holds −H of each state, and then the cumulative weights."""
    (start, neighbours, _), values = tables.adjacency, tables.values
    row, top = min(site, np.uint32(len(tables.field) - 1)), cast(-np.inf, np.float32)
    for state in range(np.uint64(len(values))):
        local = cast(tables.field[row, state], np.float32)
        for link in range(np.uint64(start[site]), np.uint64(start[site + np.uint32(1)])):
            local += np.where(
                load(spins, neighbours[link]) == values[state], tables.agreement[link], 0
            )
        store(buffer, state, local)
        top = np.maximum(top, local)
    total, drawn = cast(0, np.float32), cast(values[0], values.dtype.type)
    for state in range(len(values)):
        total += np.exp(beta * (load(buffer, state) - top))
        store(buffer, state, total)
    for state in range(np.uint64(1), np.uint64(len(values))):
        drawn = np.where(uniform * total > load(buffer, state - np.uint64(1)), values[state], drawn)
    return drawn
