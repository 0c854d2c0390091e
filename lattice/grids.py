"""Recognise a square, triangular or honeycomb lattice, however its sites are numbered.

The counts of sites and edges leave a few candidate lattices. Each is matched with the graph by
individualisation and refinement (McKay and Piperno, J. Symb. Comput. 60, 94, 2014): pair one site
of each, colour all the others by how they are reached from it, and repeat until no two share a
colour. A match counts only if it takes the edges of one onto the edges of the other.

With bonds or sites missing, a numbering row by row is tried, and then the heuristic of `embedding`.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import traversal
from .embedding import framing, settling
from .graphs import BONDS, Graph, per_graph
from .runtime.jit import kernel
from .runtime.streams import fork
from .traversal import Neighbours, Sites

COORDINATION = {"square": 4, "triangular": 6, "honeycomb": 3}
BOUNDARIES = [(False, False), (False, True), (True, False), (True, True)]
SPOT_CHECKS = 64
MAX_SYMMETRIES = 12  # of a lattice about a site: no more sites than that need be tried as a partner

Indices = NDArray[np.intp]
Colours = NDArray[np.uint64]


class Grid(NamedTuple):
    """A graph laid out as a two-dimensional lattice.

    `periodic` says whether the row and the column index wrap. `sites[row, col]` is the graph's site
    there, or −1 at a vacancy. `edges[k, row, col]` is the row of `graph.edges` that leads from it
    in the direction `BONDS[kind][k]`, or −1 if none does.
    """

    kind: str
    periodic: tuple[bool, bool]
    sites: Indices
    edges: Indices

    @property
    def positions(self) -> Indices:
        """The row and column of each site, as [site, 2]."""
        occupied = self.sites >= 0
        positions = np.empty((np.count_nonzero(occupied), 2), np.intp)
        positions[self.sites[occupied]] = np.argwhere(occupied)
        return positions

    @property
    def ends(self) -> Indices:
        """The site where each edge starts and the one that it leads to, as [edge, 2]."""
        ends = np.empty((np.count_nonzero(self.edges >= 0), 2), np.intp)
        for bond, edges in zip(BONDS[self.kind], self.edges, strict=True):
            ahead = np.roll(self.sites, np.negative(bond.offset), (0, 1))
            ends[edges[edges >= 0]] = np.stack((self.sites, ahead), -1)[edges >= 0]
        return ends


class Candidate(NamedTuple):
    """A lattice that a graph might be."""

    kind: str
    shape: tuple[int, ...]
    periodic: tuple[bool, bool]

    def starts(self) -> Iterator[tuple[range, range]]:
        """For each direction, the rows and the columns where an edge starts."""
        for bond in BONDS[self.kind]:
            rows, cols = (
                range(side - (step > 0 and not wraps))
                for side, step, wraps in zip(self.shape, bond.offset, self.periodic, strict=True)
            )
            yield rows, cols[bond.columns]

    def grid(self) -> Grid:
        """Its sites and edges, numbered as those of a built-in lattice."""
        present = np.zeros((len(BONDS[self.kind]), *self.shape), bool)
        for direction, (rows, cols) in zip(present, self.starts(), strict=True):
            direction[np.ix_(rows, cols)] = True
        edges = np.where(present, present.cumsum().reshape(present.shape) - 1, -1)
        sites = np.arange(math.prod(self.shape)).reshape(self.shape)
        return Grid(self.kind, self.periodic, sites, edges)


@per_graph
def recognise(graph: Graph) -> Grid | None:
    """`graph` as all or part of an open, cylindrical or periodic lattice, or else None.

    A built-in lattice keeps its rows and columns, as does one with bonds missing that is numbered
    row by row. Any other gets its longer side down the rows.
    """
    if graph.kind in COORDINATION:
        return Candidate(graph.kind, graph.shape, (graph.periodic, graph.periodic)).grid()
    if graph.n_edges > 3 * graph.n_sites or (graph.kind == "cubic" and min(graph.shape) > 2):
        return None
    most = np.bincount(graph.edges.ravel(), minlength=1).max()
    kinds = [kind for kind, coordination in COORDINATION.items() if most <= coordination]
    if not kinds:
        return None
    near = _neighbours(graph.edges, graph.n_sites)
    return _whole(graph, near, kinds) or _row_by_row(graph, kinds) or _diluted(graph, near, kinds)


def _neighbours(edges: NDArray[np.integer], n_sites: int) -> Neighbours:
    return traversal.by_site(edges, n_sites)[:2]


def _whole(graph: Graph, near: Neighbours, kinds: list[str]) -> Grid | None:
    for candidate in _candidates(graph, near, kinds):
        grid = candidate.grid()
        if (match := _isomorphism(grid.ends, graph, near)) is not None:
            sites, edges = match
            return grid._replace(sites=sites[grid.sites], edges=np.append(edges, -1)[grid.edges])
    return None


def _row_by_row(graph: Graph, kinds: list[str]) -> Grid | None:
    widths = np.arange(3, graph.n_sites // 3 + 1)
    gaps = np.ptp(graph.edges[:: graph.n_edges // SPOT_CHECKS + 1], axis=1)
    for kind, width in itertools.product(kinds, widths[graph.n_sites % widths == 0].tolist()):
        # Most widths fail at once: a bond steps by one column and one row at most.
        are_bonds = ((gaps + 1) % width <= 2) & (np.minimum(gaps, graph.n_sites - gaps) < 2 * width)
        if are_bonds.all() and not (kind == "honeycomb" and width % 2):
            shape = (graph.n_sites // width, width)
            if grid := _laid_out(graph, kind, shape, np.arange(graph.n_sites)):
                return grid
    return None


def _diluted(graph: Graph, near: Neighbours, kinds: list[str]) -> Grid | None:
    for kind in kinds:
        for shape, periodic, fixed in framing.frames(kind, graph.edges, near):
            host = _neighbours(Candidate(kind, shape, periodic).grid().ends, math.prod(shape))
            if (places := settling.settle(near, host, fixed)) is not None:
                return _laid_out(graph, kind, shape, places)
    return None


def _laid_out(
    graph: Graph, kind: str, shape: tuple[int, ...], places: NDArray[np.integer]
) -> Grid | None:
    """`graph` with its sites at the flat `places`, if each edge is then a bond of its own."""
    rows, cols = np.divmod(places[graph.edges.T], shape[1])
    edges = np.full((len(BONDS[kind]), *shape), -1)
    for (bond, layer), tail in itertools.product(zip(BONDS[kind], edges, strict=True), (0, 1)):
        has_bond = np.zeros(shape[1], bool)
        has_bond[bond.columns] = True
        fits = has_bond[cols[tail]]
        for along, step, side in zip((rows, cols), bond.offset, shape, strict=True):
            fits &= (along[tail] + step) % side == along[1 - tail]
        layer[rows[tail, fits], cols[tail, fits]] = np.flatnonzero(fits)
    if (np.bincount(edges[edges >= 0], minlength=graph.n_edges) != 1).any():
        return None
    sites = np.full(shape, -1)
    sites.flat[places] = np.arange(graph.n_sites)
    down, across = (bool((abs(one - other) > 1).any()) for one, other in (rows, cols))
    return Grid(kind, (down, across), sites, edges)


def _candidates(graph: Graph, near: Neighbours, kinds: list[str]) -> Iterator[Candidate]:
    """The lattices with as many sites and edges as `graph`, and tori only if as wide."""
    for kind in kinds:
        per_cell = 2 if kind == "honeycomb" else 1
        cells, left_over = divmod(graph.n_sites, per_cell)
        widths = [w for w in range(1, math.isqrt(cells) + 1) if not cells % w and not left_over]
        radius = None
        for periodic, width in itertools.product(BOUNDARIES, widths):
            sides = (cells // width, width)
            candidate = Candidate(kind, (sides[0], width * per_cell), periodic)
            n_edges = sum(len(rows) * len(cols) for rows, cols in candidate.starts())
            if n_edges != graph.n_edges or (1, True) in zip(sides, periodic, strict=True):
                continue
            if all(periodic):  # all tori have the same counts
                radius = radius or _wrapping_radius(near, COORDINATION[kind])
                if radius != (width * per_cell + 1) // 2:
                    continue
            yield candidate


def _wrapping_radius(near: Neighbours, coordination: int) -> int:
    """Half the way round a torus: the first distance r with other than coordination·r sites."""
    distances, _ = _refine(*near, _degrees(near), 0)
    shells = np.append(np.bincount(distances[distances > 0])[1:], 0)
    return int(np.argmax(shells != coordination * np.arange(1, len(shells) + 1))) + 1


def _isomorphism(bonds: Indices, graph: Graph, near: Neighbours) -> tuple[Indices, Indices] | None:
    """The site and the edge of `graph` for each one of the lattice that has these `bonds`."""
    lattice = _neighbours(bonds, graph.n_sites)

    def pair(ours: Colours, site: int, theirs: Colours, partners: Indices) -> Iterator[Indices]:
        _, ours = _refine(*lattice, ours, site)
        in_order = np.sort(ours)
        for partner in partners[:MAX_SYMMETRIES]:
            _, refined = _refine(*near, theirs, partner)
            if not np.array_equal(in_order, np.sort(refined)):
                continue
            colours, counts = np.unique(in_order, return_counts=True)
            if len(colours) == graph.n_sites:
                yield _matching(ours, refined)
            else:
                rarest = colours[counts > 1][counts[counts > 1].argmin()]
                alike = np.flatnonzero(refined == rarest)
                yield from pair(ours, int(np.argmax(ours == rarest)), refined, alike)

    # Symmetry takes any site of least degree to any other, so the first needs only one partner.
    ours, theirs = _degrees(lattice), _degrees(near)
    for sites in pair(ours, int(ours.argmin()), theirs, theirs.argmin(0, keepdims=True)):
        mapped, given = _edge_keys(sites[bonds]), _edge_keys(graph.edges)
        edges = _matching(mapped, given)
        if np.array_equal(mapped, given[edges]):
            return sites, edges
    return None


def _degrees(near: Neighbours) -> Colours:
    return np.diff(near[0]).astype(np.uint64)


def _edge_keys(edges: NDArray[np.integer]) -> NDArray[np.uint64]:
    one, other = edges.T.astype(np.uint64)
    return np.minimum(one, other) << np.uint64(32) | np.maximum(one, other)


def _matching(ours: NDArray[np.uint64], theirs: NDArray[np.uint64]) -> Indices:
    """For each of `ours`, the index of the one of `theirs` that has the same rank."""
    matching = np.empty(len(ours), np.intp)
    matching[np.argsort(ours)] = np.argsort(theirs)
    return matching


@kernel
def _refine(
    start: Sites, neighbours: Sites, old: Colours, root: int
) -> tuple[NDArray[np.int32], Colours]:
    """Distances from `root`, and colours that hash a site's own with those one step nearer."""
    colours = old.copy()
    distances = np.full(len(old), -1, np.int32)
    queue = np.empty(len(old), np.uint32)
    queue[0], distances[root], done, queued = root, 0, 0, 1
    while done < queued:
        site = queue[done]
        done += 1
        colour = colours[site] = fork(colours[site], 0)
        for other in neighbours[start[site] : start[site + 1]]:
            if distances[other] < 0:
                distances[other] = distances[site] + 1
                queue[queued] = other
                queued += 1
            if distances[other] > distances[site]:
                colours[other] += colour
    return distances, colours
