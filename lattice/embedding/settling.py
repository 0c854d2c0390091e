"""Fit loose sites, such as dangling ends and small components, into the gaps of a lattice.

This is a min-conflicts search. A site takes a place beside its *parent*, the neighbour that is
nearest to the fixed sites, and evicts the sites that then misfit. It avoids the places from which
it was often evicted, and when it has lost all of them often enough, it makes its parent move.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import traversal
from ..runtime.jit import borrowing_formula, kernel
from ..runtime.streams import fork, uniforms
from ..traversal import Neighbours, Sites

# Most searches take about two moves for each loose site, but one tight spot can take 10⁵.
LEAST_MOVES, MOVES_PER_SITE = 10**5, 10
GAP_DRAWS = 64  # in search of a free gap, of which there is about one in ten


class _Board(NamedTuple):
    start: Sites
    neighbours: Sites
    host_start: Sites
    host_neighbours: Sites
    places: Sites  # [site], or −1
    occupants: Sites  # [place], or −1
    is_fixed: NDArray[np.bool_]  # [site]
    ranks: Sites  # [site]: in breadth-first order from the fixed sites
    gaps: Sites  # the places of no fixed site
    losses: Sites  # a hash table: how often a site was evicted from a place
    pending: Sites  # a stack of sites to place, whose height comes first
    is_pending: NDArray[np.bool_]


def settle(graph: Neighbours, host: Neighbours, places: Sites) -> Sites | None:
    """`places` on the `host` lattice with each −1 filled in; None if the search fails."""
    n_sites, is_fixed = len(places), places >= 0
    occupants = np.full(len(host[0]) - 1, -1, np.int32)
    occupants[places[is_fixed]] = np.flatnonzero(is_fixed)
    roots = np.argsort(~is_fixed, kind="stable").astype(np.int32)
    order = traversal.breadth_first(*graph, roots, n_sites, together=int(is_fixed.sum()))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(n_sites)
    is_pending = ~is_fixed & (np.diff(graph[0]) > 0)
    loose = order[is_pending[order]][::-1]
    pending = np.concatenate([[len(loose)], loose]).astype(np.int32)
    gaps = np.flatnonzero(occupants < 0).astype(np.int32)
    losses = np.zeros(64 << len(loose).bit_length(), np.int32)  # sparse enough to ignore collisions
    places = places.copy()
    board = _Board(
        *graph, *host, places, occupants, is_fixed, ranks, gaps, losses, pending, is_pending
    )
    if not _settle(board, LEAST_MOVES + MOVES_PER_SITE * n_sites):
        return None
    isolated = places < 0
    places[isolated] = np.flatnonzero(occupants < 0)[: isolated.sum()]
    return places


@kernel
def _settle(board: _Board, most_moves: int) -> bool:
    for move in range(most_moves):
        if not board.pending[0]:
            return True
        site = board.pending[board.pending[0]]
        board.pending[0] -= 1
        board.is_pending[site] = False
        around = board.neighbours[board.start[site] : board.start[site + 1]]
        parent = site
        for other in around:
            parent = other if board.ranks[other] < board.ranks[parent] else parent
        if board.places[parent] < 0 and parent != site:
            continue  # it is called again when its parent has a place
        place = _choose(board, site, parent, fork(np.uint64(move), site))
        if place < 0:
            if board.is_fixed[parent]:
                return False
            _evict(board, parent)
            continue
        if board.occupants[place] >= 0:
            _evict(board, board.occupants[place])
        board.places[site], board.occupants[place] = place, site
        for other in around:
            if board.places[other] < 0:
                _call(board, other)
            elif not _are_bonded(board, place, board.places[other]):
                _evict(board, other)
    return False


@borrowing_formula
def _choose(board: _Board, site: int, parent: int, key: np.uint64) -> int:
    """The place beside `parent` that costs least, or −1 if that should move instead."""
    if parent == site:  # the first of a small component may go to any gap, and seeks a free one
        for trial in range(GAP_DRAWS):
            place = board.gaps[fork(key, trial) % np.uint64(len(board.gaps))]
            if board.occupants[place] < 0:
                break
        return place
    best, least, origin = -1, np.inf, board.places[parent]
    for place in board.host_neighbours[board.host_start[origin] : board.host_start[origin + 1]]:
        occupant = board.occupants[place]
        cost = board.losses[_entry(board, site, place)] / 2 + uniforms(fork(key, place))
        if occupant >= 0:
            cost += np.inf if board.is_fixed[occupant] or occupant == parent else 1
        for other in board.neighbours[board.start[site] : board.start[site + 1]]:
            if board.places[other] >= 0 and not _are_bonded(board, place, board.places[other]):
                cost += np.inf if board.is_fixed[other] else 1
        if cost < least:
            best, least = place, cost
    patience = np.inf if board.is_fixed[parent] else 2 + board.losses[_entry(board, parent, origin)]
    return best if least <= patience else -1


@borrowing_formula
def _entry(board: _Board, site: int, place: int) -> int:
    return int(np.int64(fork(np.uint64(site), place)) & (len(board.losses) - 1))


@borrowing_formula
def _are_bonded(board: _Board, place: int, other: int) -> bool:
    found = False
    for k in range(board.host_start[place], board.host_start[place + 1]):
        found |= board.host_neighbours[k] == other
    return found


@borrowing_formula
def _evict(board: _Board, site: int) -> None:
    board.losses[_entry(board, site, board.places[site])] += 1
    board.occupants[board.places[site]], board.places[site] = -1, -1
    _call(board, site)


@borrowing_formula
def _call(board: _Board, site: int) -> None:
    if not board.is_pending[site]:
        board.is_pending[site] = True
        board.pending[0] += 1
        board.pending[board.pending[0]] = site
