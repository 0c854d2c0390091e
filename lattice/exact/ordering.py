"""The order in which to sum sites out, so that the tables stay small.

Summing a site out leaves a table over its *scope*: the sites still there that it is bonded to,
directly or through sites already gone. That table joins the one of its *parent*, the first site of
the scope to go.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import traversal
from ..graphs import Graph, Lattice
from ..runtime.jit import borrowing_formula, kernel
from ..traversal import Neighbours, Sites

MAX_TABLE = 2**26  # entries in the table of one site and its scope
PROBE_SITES = 2**13  # a patch of a two-dimensional lattice this large is 60 sites wide or more
GOOD_ENOUGH = 64  # entries a site, which take less time to sum than another order takes to try

Offsets = NDArray[np.int64]


class Order(NamedTuple):
    """Step t sums out `sites[t]`, whose scope is the steps `scopes[start[t] : start[t + 1]]`."""

    sites: Sites
    start: Sites
    scopes: Sites
    work: int  # entries in all tables


class Tree(NamedTuple):
    """An order, arranged so that the tables which wait for their parents form a stack."""

    sites: Sites  # [step]
    steps: Sites  # [site]
    start: Sites
    scopes: Sites  # ascending within each scope
    sizes: Offsets  # [step]: the number of states of its scope
    firsts: Offsets  # [step]: the sum of the sizes before it
    postorder: Sites  # the steps, each straight after its descendants
    places: Offsets  # [step]: where on the stack its table waits


def cheapest(graph: Graph, bonded: NDArray[np.bool_], states: int, most_work: int) -> Order | None:
    """The best of a few orders for the edges that are `bonded`; None if all cost too much."""
    widest = _widest(states, min(MAX_TABLE, most_work))
    if isinstance(graph, Lattice) and bonded.all() and _least_width(graph) > widest:
        return None
    edges = graph.edges
    if not bonded.all():
        edges = edges.compress(np.broadcast_to(bonded, len(edges)), axis=0)
    if widest < 1 or _is_dense(edges, graph.n_sites, widest):
        return None
    return _cheapest(edges, graph.shape, states, most_work)


def _widest(states: int, entries: int) -> int:
    """The largest scope whose table has no more than `entries`."""
    return sum(states**axes <= entries for axes in range(1, MAX_TABLE.bit_length())) - 1


def _least_width(lattice: Lattice) -> int:
    """A scope that no order avoids: that of an open square lattice is its shorter side."""
    sides = [1, *lattice.shape]
    sides[-1] //= 2 if lattice.kind == "honeycomb" else 1
    return sorted(sides)[-2] - 1


def _is_dense(edges: Sites, n_sites: int, widest: int) -> bool:
    """Whether there are more bonded pairs than all scopes together can hold."""
    room = widest * n_sites
    if len(edges) <= room:
        return False
    pairs = np.sort(edges[: 2 * room + 1]).astype(np.int64) @ (n_sites, 1)
    return bool(np.count_nonzero(np.diff(np.sort(pairs))) >= room)


def _cheapest(edges: Sites, shape: tuple[int, ...], states: int, most_work: int) -> Order | None:
    n_sites = math.prod(shape)
    start, neighbours, _ = traversal.by_site(edges, n_sites)
    if n_sites > 2 * PROBE_SITES:  # if a small patch is too wide, spare the search of the whole
        patch = _patch(edges, start, neighbours)
        if not _cheapest(patch, (PROBE_SITES,), states, MAX_TABLE * PROBE_SITES):
            return None
    best = None
    for sites, renumbered, is_greedy in _candidates(edges, start, neighbours, shape):
        if order := _follow(*renumbered, is_greedy, states, best.work - 1 if best else most_work):
            best = order._replace(sites=sites[order.sites])
            if best.work <= GOOD_ENOUGH * n_sites:
                break
    return best


def _patch(edges: Sites, start: Sites, neighbours: Sites) -> Sites:
    """The edges among the `PROBE_SITES` sites nearest to the first, numbered from 0."""
    roots = np.arange(PROBE_SITES, dtype=np.int32)
    sites = np.sort(traversal.breadth_first(start, neighbours, roots, PROBE_SITES))
    inside = np.zeros(len(start), bool)
    inside[sites] = True
    near = edges[inside[edges[:, 0]]]
    return np.searchsorted(sites, near[inside[near[:, 1]]]).astype(np.int32)


def _candidates(
    edges: Sites, start: Sites, neighbours: Sites, shape: tuple[int, ...]
) -> Iterator[tuple[Sites, Neighbours, bool]]:
    """Orders of the sites, the graph numbered in each, and whether minimum degree overrides it.

    The numbering keeps neighbours close in memory.
    """
    sites = np.arange(len(start) - 1, dtype=np.int32)
    # Slice by slice along the longest side: the transfer matrix of a strip.
    slices = sites.reshape(shape).transpose(np.argsort(shape)[::-1]).ravel()
    if len(shape) > 1:
        yield slices, _renumbered(edges, slices), False
    # Reverse Cuthill–McKee, from a far end of each component, which a first search finds.
    for _ in range(2):
        sites = traversal.breadth_first(start, neighbours, sites, len(sites))[::-1]
    renumbered = _renumbered(edges, sites)
    yield sites, renumbered, False
    yield sites, renumbered, True
    if len(shape) == 1:
        yield slices, (start, neighbours), False


def _renumbered(edges: Sites, sites: Sites) -> Neighbours:
    return traversal.by_site(_inverse(sites).take(edges), len(sites))[:2]


def _inverse(permutation: Sites) -> Sites:
    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation), dtype=np.int32)
    return inverse


def _follow(
    start: Sites, neighbours: Sites, is_greedy: bool, states: int, most_work: int
) -> Order | None:
    """The order by number or else by minimum degree; None as soon as it proves too costly."""
    n_sites, widest = len(start) - 1, _widest(states, min(MAX_TABLE, most_work))
    room = (n_sites + 1) * (widest + 1)  # only the part that is used takes memory
    order = Order(
        np.arange(n_sites, dtype=np.int32),
        np.zeros(n_sites + 1, np.int32),
        np.empty(room, np.int32),
        0,
    )
    links = np.empty((room, 2), np.int32)
    quotient = _Quotient(start, start[1:].copy(), neighbours.copy(), links, *_blank(3, n_sites))
    queue = _Queue(*_blank(3, n_sites + widest + 2 if is_greedy else 0))
    entries = states ** np.arange(1, widest + 2)
    work = _eliminate(quotient, queue, order, entries, most_work)
    if work < 0:
        return None
    return order._replace(scopes=_inverse(order.sites)[order.scopes[: order.start[-1]]], work=work)


def _blank(count: int, length: int) -> Sites:
    return np.full((count, length), -1, np.int32)


class _Quotient(NamedTuple):
    """What is left of a graph: each site's own bonds, and the scopes that it belongs to."""

    start: Sites
    stop: Sites
    neighbours: Sites
    links: Sites  # beside each entry of `Order.scopes`: its step, and the site's previous entry
    last: Sites  # [site]: its latest entry
    mark: Sites  # [site]: −1 while it is there, or else MET or GONE
    parents: Sites  # [step]: −1 until its table has joined another


class _Queue(NamedTuple):
    """Sites by a lower bound on their degree, in a linked ring for each; their heads come last."""

    degrees: Sites
    before: Sites
    after: Sites


MET, GONE = 0, 1


@kernel
def _eliminate(
    graph: _Quotient, queue: _Queue, order: Order, entries: Offsets, most_work: int
) -> int:
    """Fill in `order` and return its work, or −1. With a `queue`, choose by minimum degree.

    A degree is counted only when its lower bound is the least of all, so hubs cost little.
    """
    sites, start, scopes, _ = order
    n_sites, too_wide, is_greedy = len(sites), len(entries), len(queue.after) > 0
    for node in range(len(queue.after)):
        queue.before[node] = queue.after[node] = node
    for site in range(n_sites if is_greedy else 0):
        _requeue(queue, n_sites, site, 0)
    step = work = 0
    while step < n_sites:
        site, least = sites[step], 0
        if is_greedy:
            while queue.after[n_sites + least] >= n_sites:
                least += 1
            if least == too_wide:
                return -1
            site = queue.after[n_sites + least]
        degree = _find_scope(graph, order, site, start[step], too_wide)
        if is_greedy and degree > least:
            _requeue(queue, n_sites, site, degree)
            continue
        if degree >= too_wide or work + entries[degree] > most_work:
            return -1
        work += entries[degree]
        sites[step], start[step + 1], graph.mark[site] = site, start[step] + degree, GONE
        entry = graph.last[site]
        while entry >= 0:
            graph.parents[graph.links[entry, 0]] = step
            entry = graph.links[entry, 1]
        if is_greedy:
            _unlink(queue, site)
        for entry in range(start[step], start[step + 1]):
            other = scopes[entry]
            graph.links[entry, 0], graph.links[entry, 1] = step, graph.last[other]
            graph.last[other] = entry
            if is_greedy:
                _requeue(queue, n_sites, other, max(queue.degrees[other], degree) - 1)
        step += 1
    return work


@borrowing_formula
def _find_scope(graph: _Quotient, order: Order, site: int, first: int, most: int) -> int:
    """Write up to `most` sites of the scope from the entry `first` on, and count them.

    Bonds and scopes that no longer count are dropped on the way, so none is met twice.
    """
    scopes, mark, links = order.scopes, graph.mark, graph.links
    mark[site], end, k = MET, first, graph.start[site]
    while k < graph.stop[site] and end < first + most:
        if mark[graph.neighbours[k]] < 0:
            scopes[end], mark[graph.neighbours[k]] = graph.neighbours[k], MET
            end, k = end + 1, k + 1
        else:
            graph.stop[site] -= 1
            graph.neighbours[k] = graph.neighbours[graph.stop[site]]
    later, entry = -1, graph.last[site]
    while entry >= 0 and end < first + most:
        step, earlier = links[entry, 0], links[entry, 1]
        if graph.parents[step] < 0:
            later = entry
            for k in range(order.start[step], order.start[step + 1]):
                if mark[scopes[k]] < 0 and end < first + most:
                    scopes[end], mark[scopes[k]] = scopes[k], MET
                    end += 1
        elif later < 0:
            graph.last[site] = earlier
        else:
            links[later, 1] = earlier
        entry = earlier
    for k in range(first, end):
        mark[scopes[k]] = -1
    mark[site] = -1
    return end - first


@borrowing_formula
def _unlink(queue: _Queue, site: int) -> None:
    queue.after[queue.before[site]] = queue.after[site]
    queue.before[queue.after[site]] = queue.before[site]


@borrowing_formula
def _requeue(queue: _Queue, n_sites: int, site: int, degree: int) -> None:
    _unlink(queue, site)
    head = n_sites + degree
    queue.degrees[site], queue.before[site], queue.after[site] = degree, head, queue.after[head]
    queue.before[queue.after[head]] = site
    queue.after[head] = site


def arrange(order: Order, states: int) -> Tree:
    """The tree of `order`."""
    sites, start = order.sites, order.start
    steps = _inverse(sites)
    sizes = np.int64(states) ** np.diff(start)
    firsts, postorder, places = sizes.cumsum() - sizes, np.empty_like(sites), np.empty_like(sizes)
    tree = Tree(sites, steps, start, order.scopes, sizes, firsts, postorder, places)
    _arrange(tree, *np.zeros((2, len(sites) + 1), np.int64))
    return tree


@kernel
def _arrange(tree: Tree, visits: Offsets, tops: Offsets) -> None:
    start, scopes, n_steps = tree.start, tree.scopes, len(tree.sites)
    for step in range(n_steps):
        for entry in range(start[step] + 1, start[step + 1]):  # insertion sort
            k = entry
            while k > start[step] and scopes[k - 1] > scopes[k]:
                scopes[k - 1], scopes[k] = scopes[k], scopes[k - 1]
                k -= 1
        visits[step] += 1  # for now, the size of its subtree
        if start[step] < start[step + 1]:
            visits[scopes[start[step]]] += visits[step]
    for step in range(
        n_steps - 1, -1, -1
    ):  # from here on, the visit at which its next child starts
        parent = scopes[start[step]] if start[step] < start[step + 1] else n_steps
        subtree, visits[step] = visits[step], visits[parent]
        visits[parent] += subtree
        tree.postorder[visits[parent] - 1] = step
        tree.places[step] = tops[step] = tops[parent]
        if parent < n_steps:
            tops[parent] += tree.sizes[step]
