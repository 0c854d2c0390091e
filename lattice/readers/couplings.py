"""Ising models from files of couplings."""

import numpy as np
from numpy.typing import NDArray

from ..graphs import MAX_SITES, Graph
from ..models import Ising
from ..runtime import checks
from ..runtime.store import StrPath
from .text import Table, read_table

WEIGHT_NAMES = {"w", "weight", "coupling", "strength", "value", "jij", "j_ij"}


def read_ising(
    path: StrPath, beta: float, format: str = "gset", *, first_site: int | None = None
) -> Ising:
    """An Ising model in no field, from a text file with one edge a line.

    Parameters
    ----------
    path : path
    beta : float
    format : {"gset", "edges"}
        "gset": a header `n m`, then m lines `i j w` with sites from 1. The w are max-cut weights,
        so J = −w. "edges": lines `i j J`, or `i j` for J = 1, with each pair once.
    first_site : {0, 1}, optional
        The number of the file's first site. An edge list needs it if it has no site 0.
    """
    checks.number("beta", beta, least=0)
    read = {"gset": _read_gset, "edges": _read_edges}[
        checks.choice("format", format, ("gset", "edges"))
    ]
    checks.choice("first_site", first_site, (None, 0, 1))
    graph, coupling = read(read_table(path), first_site)
    return Ising(graph, beta, coupling)


def _read_gset(table: Table, first_site: int | None) -> tuple[Graph, NDArray[np.float64]]:
    header, body = table.first_row, table.without_first_row()
    if len(header) != 2 or (header % 1).any() or not 1 <= header[0] <= MAX_SITES:
        raise table.error(
            0,
            f"expected the numbers of sites and edges, got {' '.join(map(_shown, header[:4]))} "
            "(a file with no header takes format='edges')",
        )
    n_sites, n_edges = map(int, header)
    rows = body.array(3, "3 numbers, i j w")
    if len(rows) != n_edges:
        raise table.error(0, f"the header promises {n_edges} edges, but {len(rows)} follow")
    edges = _edges(body, rows[:, :2], 1 if first_site is None else first_site, n_sites)
    return Graph(edges, n_sites), -rows[:, 2]


def _read_edges(table: Table, first_site: int | None) -> tuple[Graph, NDArray[np.float64]]:
    named = _coupling_column(table.names)
    if named is None and (table.rows.widths == 2).all():
        if table.ends_empty:
            raise table.error(0, "J is missing: give it, or for J = 1 end the line after the pair")
        pairs = table.array(2, "2 numbers, i j")
        coupling = np.ones(len(pairs))
    else:
        rows, column = table.array(3, "3 numbers, i j J"), 2 if named is None else named
        pairs, coupling = np.delete(rows, column, axis=1), rows[:, column]
    edges = _edges(table, pairs, first_site or 0, MAX_SITES)
    if first_site is None and edges.min() > 0:
        raise ValueError(f"{table.path} has no site 0: give first_site=1, or 0 if it has no edge")
    _, first, same = np.unique(
        np.sort(edges) @ [MAX_SITES, 1], return_index=True, return_inverse=True
    )
    for row in np.flatnonzero(first[same] != np.arange(len(edges)))[:1]:
        earlier = table.rows.lines[first[same[row]]]
        raise table.error(row, f"line {earlier} has this pair too: list it once, with its whole J")
    return Graph(edges, edges.max() + 1), coupling


def _coupling_column(names: list[str]) -> int | None:
    """The column that a header of three names gives to J, if it does."""
    lower = [name.lower() for name in names]
    named = [column for column, name in enumerate(lower) if name in WEIGHT_NAMES]
    if "j" in names and "J" in names:
        named.append(names.index("j" if "I" in names else "J"))  # the one unlike i
    elif lower == ["j", "i", "j"]:  # in one letter case, the site j is the one that follows i
        named.append(0)
    return named[0] if named and len(names) == 3 else None


def _edges(table: Table, pairs: NDArray[np.float64], first: int, n_sites: int) -> NDArray[np.intp]:
    """`pairs` numbered from 0."""
    last = first + n_sites - 1
    for row, end in np.argwhere((pairs < first) | (pairs > last) | (pairs % 1 != 0))[:1]:
        site = _shown(pairs[row, end])
        raise table.error(row, f"sites are whole numbers from {first} to {last}, got {site}")
    for row in np.flatnonzero(pairs[:, 0] == pairs[:, 1])[:1]:
        raise table.error(row, f"site {_shown(pairs[row, 0])} is bonded to itself")
    return pairs.astype(np.intp) - first


def _shown(number: float) -> str:
    return f"{number:.12g}"
