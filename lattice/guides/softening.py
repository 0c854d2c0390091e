"""A model with nearly the same law, and no frustrated loop whose bonds are all very strong.

A boundary MPS in float64 spans a range of about e³⁶, too little for such a loop. But a guide is
only a proposal, so it may come from another model. Every state breaks an odd number of the bonds of
a frustrated loop, and a likely state seldom more than one. For those states, weakening all the
bonds by the same amount changes H only by a constant. Fields count as bonds to a ghost site.

The loops are chosen to have just one bond broken in a low state, which starts as that of the
maximum spanning forest. Each broken bond is closed by a shortest path of unbroken ones, and the
loop is weakened until one of its bonds is no longer strong. If there is no such path, one side is
flipped.

This works while the strong bonds form small clusters. Where they percolate, as in a ±J glass at β =
10, likely states break three bonds of some loops, and the weights vary widely.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import traversal
from ..models import Ising, Model, Potts
from ..resampling import Floats
from ..runtime.jit import borrowing_formula, kernel
from ..traversal import Sites

ROUNDING = 1e-9  # so that a bond that was weakened to the limit does not count as strong
# The searches may visit this many sites. On 1024×1024, six decades of couplings take 0.2 for each
# strong bond. Strong bonds that percolate take 10 (±J) to hundreds, and are softened in vain.
LEAST_VISITS, VISITS_PER_BOND = 10**7, 20

Flags = NDArray[np.bool_]


def softened(model: Model, strongest: float) -> Model:
    """`model` with the frustrated loops weakened whose bonds all have β·|agreement| > `strongest`.

    The result is `model` itself if there is no such loop, or if it has more than two states. The
    time is near-linear, so long loops may be left in a large graph whose bonds are mostly strong.
    """
    if model.states != 2 or not model.may_be_frustrated:
        return model
    graph = model.graph
    terms = model.beta * model.agreement, model.beta * np.diff(model.field_table)[:, 0]
    if max(abs(term).max(initial=0) for term in terms) <= strongest:
        return model
    signed = np.concatenate([*map(np.broadcast_to, terms, (graph.n_edges, graph.n_sites))])
    strong = np.flatnonzero(abs(signed) > strongest * (1 + ROUNDING))
    sites = np.arange(graph.n_sites, dtype=np.int32)
    edges = np.vstack([graph.edges, np.column_stack([sites, np.full_like(sites, len(sites))])])
    if not _broken(edges[strong], signed[strong] < 0, len(sites) + 1).any():
        return model
    strong = strong[np.argsort(-abs(signed[strong]), kind="stable")]
    edges, strengths = edges[strong], abs(signed[strong])
    is_broken = _broken(edges, signed[strong] < 0, len(sites) + 1)
    excess = strengths - strongest
    _weaken(edges, excess, is_broken, len(sites) + 1)
    ratios = np.ones(len(signed))
    ratios[strong] = (strongest + excess) / strengths
    coupling, of_field = model.coupling * ratios[: graph.n_edges], ratios[graph.n_edges :]
    if isinstance(model, Ising):
        return Ising(graph, model.beta, coupling, model.field * of_field)
    return Potts(graph, model.beta, 2, coupling, model.field_table * of_field[:, None])


def _broken(edges: Sites, is_negative: Flags, n_sites: int) -> Flags:
    """The bonds broken by the state that satisfies each in turn, if those before it allow."""
    is_broken = np.zeros(len(edges), bool)
    _join(
        edges, is_negative, np.arange(n_sites, dtype=np.int32), np.zeros(n_sites, bool), is_broken
    )
    return is_broken


@kernel
def _join(
    edges: Sites, is_negative: Flags, parents: Sites, differs: Flags, is_broken: Flags
) -> None:
    """Union–find, which also keeps whether each spin differs from its parent's."""
    for edge in range(len(edges)):
        one, first = _find(parents, differs, edges[edge, 0])
        other, second = _find(parents, differs, edges[edge, 1])
        if one == other:
            is_broken[edge] = first ^ second ^ is_negative[edge]
        else:
            parents[one], differs[one] = other, first ^ second ^ is_negative[edge]


@borrowing_formula
def _find(parents: Sites, differs: Flags, site: int) -> tuple[int, bool]:
    is_opposite = False
    while parents[site] != site:  # with path halving
        differs[site] ^= differs[parents[site]]
        parents[site] = parents[parents[site]]
        is_opposite ^= differs[site]
        site = parents[site]
    return site, is_opposite


class _Search(NamedTuple):
    """Two breadth-first searches along strong unbroken bonds, from the two ends of a broken one."""

    start: Sites
    neighbours: Sites
    ends: Sites
    flat: Sites  # the site at each end
    excess: Floats  # [edge]: its strength above the limit
    is_broken: Flags
    sides: NDArray[np.int8]  # [site]: which search has reached it, or −1
    arrivals: Sites  # [site]: the end that it was reached from, or −1
    queues: Sites  # [side, entry]
    heads: Sites  # [side]
    tails: Sites
    loop: Sites  # the bonds of the loop that they found


def _weaken(edges: Sites, excess: Floats, is_broken: Flags, n_sites: int) -> None:
    """Lower `excess` loop by loop, until no broken bond has any. The last site is the ghost."""
    arrivals, loop = np.empty((2, n_sites + 1), np.int32)
    search = _Search(
        *traversal.by_site(edges, n_sites),
        edges.ravel(),
        excess,
        is_broken,
        np.full(n_sites, -1, np.int8),
        arrivals,
        np.empty((2, n_sites), np.int32),
        np.zeros(2, np.int32),
        np.zeros(2, np.int32),
        loop,
    )
    reach, budget = 4, LEAST_VISITS + VISITS_PER_BOND * len(edges)  # the shortest loops go first
    while budget > 0 and len(pending := np.flatnonzero(is_broken & (excess > 0))):
        budget = _mend(search, pending, reach, budget)
        reach *= 2


@kernel
def _mend(search: _Search, pending: NDArray[np.intp], reach: int, budget: int) -> int:
    """Deal with each `pending` bond as far as searches of `reach` sites can. Spend the `budget`."""
    for edge in pending:
        while budget > 0 and search.is_broken[edge] and search.excess[edge] > 0:
            bridge, enclosed = _explore(search, edge, reach)
            if bridge >= 0:
                _weaken_loop(search, edge, bridge)
            elif enclosed >= 0:
                _flip(search, enclosed)
            for side in range(2):
                for site in search.queues[side, : search.tails[side]]:
                    search.sides[site] = -1
                budget -= search.tails[side]
            if bridge < 0 and enclosed < 0:
                break
    return budget


@borrowing_formula
def _explore(search: _Search, edge: int, reach: int) -> tuple[int, int]:
    """The bond on which the searches meet, and the side that runs out of sites; −1 for none."""
    heads, tails, ghost = search.heads, search.tails, len(search.sides) - 1
    for side in range(2):
        site = search.flat[2 * edge + side]
        search.queues[side, 0], heads[side], tails[side] = site, 0, 1
        search.sides[site], search.arrivals[site] = side, -1
    for turn in range(reach):
        # The ghost has too many bonds to follow, so the side that holds it waits for the other.
        side = turn % 2 if search.sides[ghost] < 0 else 1 - search.sides[ghost]
        if heads[side] == tails[side]:
            return -1, side
        site = search.queues[side, heads[side]]
        heads[side] += 1
        for k in range(search.start[site], search.start[site + 1]):
            bond, other = search.ends[k] >> 1, search.neighbours[k]
            if search.excess[bond] > 0 and not search.is_broken[bond]:
                if search.sides[other] == 1 - side:
                    return bond, -1
                if search.sides[other] < 0:
                    search.sides[other], search.arrivals[other] = side, search.ends[k]
                    search.queues[side, tails[side]] = other
                    tails[side] += 1
    return -1, -1


@borrowing_formula
def _weaken_loop(search: _Search, edge: int, bridge: int) -> None:
    loop, length = search.loop, 2
    loop[0], loop[1] = edge, bridge
    for side in range(2):
        end = search.arrivals[search.flat[2 * bridge + side]]
        while end >= 0:
            loop[length], end = end >> 1, search.arrivals[search.flat[end]]
            length += 1
    least = np.inf
    for bond in loop[:length]:
        least = min(least, search.excess[bond])
    for bond in loop[:length]:
        search.excess[bond] -= least


@borrowing_formula
def _flip(search: _Search, side: int) -> None:
    """Flip the sites of one side. The strong bonds that lead out of it are all broken till then."""
    for site in search.queues[side, : search.tails[side]]:
        for k in range(search.start[site], search.start[site + 1]):
            search.is_broken[search.ends[k] >> 1] ^= True
