"""Graphs: the regular lattices, and any other given by its edges."""

import math
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .runtime import checks

Table = TypeVar("Table")

LONG_ROW = 16  # NumPy is slow along shorter rows
MAX_SITES = 2**29  # so that sites and edges are numbered in 32 bits


class Bond(NamedTuple):
    """One direction of a lattice's edges: from each site in `columns` to the one `offset` away."""

    offset: tuple[int, ...]
    columns: slice = slice(None)


BONDS = {
    "chain": (Bond((1,)),),
    "square": (Bond((0, 1)), Bond((1, 0))),
    "triangular": (Bond((0, 1)), Bond((1, 0)), Bond((1, 1))),
    "honeycomb": (Bond((0, 1)), Bond((1, -1), slice(1, None, 2))),
    "cubic": (Bond((0, 0, 1)), Bond((0, 1, 0)), Bond((1, 0, 0))),
}


class Adjacency(NamedTuple):
    """Site i meets `neighbours[k]` along edge `edge[k]`, for k from `start[i]` to `start[i+1]`."""

    start: NDArray[np.uint32]
    neighbours: NDArray[np.uint32]
    edge: NDArray[np.uint32]


class Graph:
    """Sites numbered from 0, and the edges between them.

    Parameters
    ----------
    edges : (m, 2) array of int
        Each bond once, in either order. A pair that is listed twice is bonded twice.
    n_sites : int
        The number of sites, those with no edge included.

    Examples
    --------
    >>> lattice.Graph([(0, 1), (1, 2)], n_sites=4)
    graph of 4 sites and 2 edges
    """

    kind = "graph"
    periodic = False

    def __init__(self, edges: ArrayLike, n_sites: int) -> None:
        self.shape: tuple[int, ...] = (checks.count("n_sites", n_sites),)
        self._check_size()
        self._edges = _checked_edges(edges, self.n_sites)

    @property
    def edges(self) -> NDArray[np.int32]:
        """The (m, 2) array of bonded sites."""
        return self._edges

    @cached_property
    def n_sites(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def n_edges(self) -> int:
        return len(self.edges)

    @property
    def dims(self) -> tuple[str, ...]:
        """What a Dataset calls the axes of `shape`."""
        return ("site",) if len(self.shape) == 1 else ("layer", "row", "col")[-len(self.shape) :]

    @cached_property
    def adjacency(self) -> Adjacency:
        """The edges, listed by site."""
        ends = self.edges.ravel()
        order = np.argsort(ends, kind="stable")
        start = np.append(0, np.cumsum(np.bincount(ends, minlength=self.n_sites)))
        return Adjacency(*(a.astype(np.uint32) for a in (start, ends[order ^ 1], order // 2)))

    def flatten(self, spins: Any) -> NDArray[Any]:
        """`spins`, given flat or as grids with any leading axes, as [..., site]."""
        if set(self.dims) <= set(getattr(spins, "dims", ())):  # a DataArray, in any order
            spins = spins.transpose(..., *self.dims)
        array = np.asarray(spins)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"spins must be numbers, got the type {array.dtype}")
        if array.shape[-len(self.shape) :] == self.shape:
            return array.reshape(*array.shape[: -len(self.shape)], self.n_sites)
        if array.shape[-1:] == (self.n_sites,):
            return array
        raise ValueError(
            f"spins must end in the shape {self.shape} or in {self.n_sites} sites, "
            f"got the shape {array.shape}"
        )

    def agreeing(self, spins: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether the ends of each edge are equal, as [sample, edge] for spins [sample, site]."""
        by_site = np.ascontiguousarray(spins.T)  # so that an edge picks whole rows
        return np.equal(*(by_site.take(end, axis=0) for end in self.edges.T)).T

    def _check_size(self) -> None:
        if self.n_sites > MAX_SITES:
            raise ValueError(f"a graph may have {MAX_SITES:,} sites, got {self.n_sites:,}")

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if isinstance(self, Lattice) and isinstance(other, Lattice):
            return repr(self) == repr(other)
        return (
            isinstance(other, Graph)
            and self.shape == other.shape
            and np.array_equal(self.edges, other.edges)
        )

    def __hash__(self) -> int:
        return hash(self.shape)

    def __repr__(self) -> str:
        return f"graph of {self.n_sites} sites and {self.n_edges} edges"


class Lattice(Graph):
    """A regular lattice, numbered row by row. Its edges are listed only when asked for."""

    def __init__(self, kind: str, shape: tuple[int, ...], periodic: bool) -> None:
        self.kind, self.shape, self.periodic = kind, shape, bool(periodic)
        self.bonds = BONDS[kind]
        self._check_size()

    @cached_property
    def edges(self) -> NDArray[np.int32]:
        """The (m, 2) array of bonded sites: one direction after another, each in site order."""
        sites = np.arange(self.n_sites, dtype=np.int32).reshape(self.shape)
        edges, filled = np.empty((self.n_edges, 2), np.int32), 0
        for bond in self.bonds:  # in place, since a large lattice's edges are most of its memory
            one, other = self._ends(sites, bond)
            np.stack((one, other), -1, out=edges[filled : filled + one.size].reshape(*one.shape, 2))
            filled += one.size
        edges.flags.writeable = False
        return edges

    @cached_property
    def n_edges(self) -> int:
        sites = np.broadcast_to(0, self.shape)
        return sum(sites[self._starts(bond)].size for bond in self.bonds)

    def agreeing(self, spins: NDArray[Any]) -> NDArray[np.bool_]:
        if self.shape[-1] < LONG_ROW and len(spins) >= LONG_ROW:
            return super().agreeing(spins)
        grids = spins.reshape(-1, *self.shape)
        parts = [np.equal(*self._ends(grids, bond)) for bond in self.bonds]
        return np.hstack([part.reshape(len(spins), -1) for part in parts])

    def _ends(self, grids: NDArray[Any], bond: Bond) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values of `grids` at the two ends of every edge in one direction."""
        axes = tuple(range(-len(self.shape), 0))
        shifted = np.roll(grids, [-step for step in bond.offset], axes)
        return grids[self._starts(bond)], shifted[self._starts(bond)]

    def _starts(self, bond: Bond) -> tuple[Any, ...]:
        """The index of the sites where an edge in this direction starts."""
        spans = [range(side) for side in self.shape]
        if not self.periodic:  # a step back comes from odd columns only, so it never leaves
            spans = [s[:-1] if step > 0 else s for s, step in zip(spans, bond.offset, strict=True)]
        spans[-1] = spans[-1][bond.columns]
        return (..., *(slice(span.start, span.stop, span.step) for span in spans))

    def __repr__(self) -> str:
        boundary = "periodic" if self.periodic else "open"
        return f"{'x'.join(map(str, self.shape))} {boundary} {self.kind} lattice"


def per_graph(function: Callable[[Graph], Table]) -> Callable[[Graph], Table]:
    """Cache a table for as long as its graph lives. `functools.cache` would keep both for ever."""
    tables: WeakKeyDictionary[Graph, Table] = WeakKeyDictionary()

    @wraps(function)
    def cached(graph: Graph) -> Table:
        if graph not in tables:
            tables[graph] = function(graph)
        return tables[graph]

    return cached


def chain(length: int, periodic: bool = True) -> Lattice:
    """A ring of `length` sites, or a line if it is not periodic.

    Examples
    --------
    >>> lattice.chain(3, periodic=False).edges.tolist()
    [[0, 1], [1, 2]]
    """
    return Lattice("chain", _sides(periodic, length=length), periodic)


def square(rows: int, cols: int | None = None, periodic: bool = True) -> Lattice:
    """A square lattice. `cols` defaults to `rows`.

    Examples
    --------
    >>> lattice.square(4, 6)
    4x6 periodic square lattice
    """
    return Lattice("square", _sides(periodic, rows=rows, cols=cols), periodic)


def triangular(rows: int, cols: int | None = None, periodic: bool = True) -> Lattice:
    """A triangular lattice: the square one, with a diagonal from (r, c) to (r + 1, c + 1).

    Examples
    --------
    >>> lattice.triangular(4).n_edges
    48
    """
    return Lattice("triangular", _sides(periodic, rows=rows, cols=cols), periodic)


def honeycomb(rows: int, cols: int | None = None, periodic: bool = True) -> Lattice:
    """A honeycomb of `rows` by `cols` cells with two sites each, in a (rows, 2·cols) grid.

    Each row is a zigzag chain, and site (r, 2c + 1) is also bonded to (r + 1, 2c).

    Examples
    --------
    >>> lattice.honeycomb(3).shape
    (3, 6)
    """
    rows, cols = _sides(periodic, rows=rows, cols=cols)
    return Lattice("honeycomb", (rows, 2 * cols), periodic)


def cubic(
    layers: int, rows: int | None = None, cols: int | None = None, periodic: bool = True
) -> Lattice:
    """A simple cubic lattice. `rows` and `cols` default to `layers`.

    Examples
    --------
    >>> lattice.cubic(4).n_sites
    64
    """
    return Lattice("cubic", _sides(periodic, layers=layers, rows=rows, cols=cols), periodic)


def _sides(periodic: bool, **given: int | None) -> tuple[int, ...]:
    """Checked side lengths; one that is None takes the first."""
    checks.choice("periodic", periodic, (True, False))
    first = next(iter(given.values()))
    sides = {name: checks.count(name, first if s is None else s) for name, s in given.items()}
    for name, side in sides.items():
        if periodic and side == 1:
            raise ValueError(
                f"a periodic side of length 1 wraps onto itself: {name} must be at least 2, "
                "or the lattice open (periodic=False)"
            )
    return tuple(sides.values())


def _checked_edges(edges: ArrayLike, n_sites: int) -> NDArray[np.int32]:
    pairs = checks.finite_array("edges", edges)
    if pairs.size == 0:
        pairs = pairs.reshape(0, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"edges must have the shape (m, 2), got {pairs.shape}")
    rules = {
        f"sites are whole numbers from 0 to {n_sites - 1}": (
            (pairs < 0) | (pairs >= n_sites) | (pairs != np.floor(pairs))
        ).any(axis=1),
        "a site cannot be bonded to itself": pairs[:, 0] == pairs[:, 1],
    }
    for rule, broken in rules.items():
        if broken.any():
            index = broken.argmax()
            raise ValueError(f"edge {index} is ({pairs[index, 0]:g}, {pairs[index, 1]:g}): {rule}")
    checked = pairs.astype(np.int32, order="C")
    checked.flags.writeable = False
    return checked
