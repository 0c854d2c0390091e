"""Ising models from the objects of other libraries, none of which is needed to import this."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..graphs import Graph
from ..models import Ising
from ..runtime import checks


def from_matrix(matrix: Any, beta: float, field: ArrayLike = 0.0) -> Ising:
    """The model H = −Σ_(i<j) J_ij·s_i·s_j − Σ h·s, in which each pair counts once.

    Parameters
    ----------
    matrix : (n, n) array or scipy.sparse matrix
        J, symmetric or triangular, with a zero diagonal. Positive is ferromagnetic.
    beta : float
    field : float or array
    """
    matrix = matrix if sparse.issparse(matrix) else checks.finite_array("matrix", matrix)
    if matrix.ndim != 2 or not 0 < matrix.shape[0] == matrix.shape[1]:
        raise ValueError(f"matrix must be square, got the shape {matrix.shape}")
    matrix = sparse.csr_array(matrix)
    checks.finite_array("matrix", matrix.data)
    matrix = matrix.astype(np.float64)
    for site in np.flatnonzero(matrix.diagonal())[:1]:
        raise ValueError(
            f"matrix must have a zero diagonal, got {matrix[site, site]:g} at site {site}: "
            "give fields as `field`"
        )
    upper, lower = (sparse.triu(half, format="csr") for half in (matrix, matrix.T))
    if upper.count_nonzero() and lower.count_nonzero():
        gap = abs(upper - lower)
        if gap.max() > 1e-12 * abs(matrix).max():  # more than rounding
            i, j = np.unravel_index(gap.argmax(), gap.shape)
            raise ValueError(
                f"matrix must be symmetric or triangular, got {matrix[i, j]} at ({i}, {j}) "
                f"and {matrix[j, i]} at ({j}, {i})"
            )
    *ends, coupling = sparse.find(upper if upper.count_nonzero() else lower)
    return Ising(Graph(np.column_stack(ends), matrix.shape[0]), beta, coupling, field)


def from_networkx(graph: Any, beta: float, weight: str = "weight", field: str = "field") -> Ising:
    """The model H = −Σ J·s·s' − Σ h·s on an undirected networkx graph.

    Sites are the nodes in sorted order, or in the graph's order if they cannot be sorted.

    Parameters
    ----------
    graph : networkx.Graph or networkx.MultiGraph
    beta : float
    weight, field : str
        The edge attribute that holds J, and the node attribute that holds h. Where they are
        missing, J is 1 and h is 0. Positive J is ferromagnetic.
    """
    if not hasattr(graph, "is_directed") or graph.is_directed():
        raise TypeError(f"graph must be an undirected networkx graph, got a {type(graph).__name__}")
    fields = dict(graph.nodes(data=field, default=0.0))
    return _labelled(fields, list(graph.edges(data=weight, default=1.0)), beta)


def from_dimod(
    h: Mapping[Any, float] | Sequence[float], J: Mapping[tuple[Any, Any], float], beta: float
) -> Ising:
    """The model with dimod's energy, E = Σ h·s + Σ J·s·s', so both change sign.

    Sites are the variables in sorted order, or as they first appear if they cannot be sorted.

    Parameters
    ----------
    h, J : dict
        As `bqm.to_ising()` gives them; `h` may also be a list. Its offset would only shift E.
    beta : float
    """
    if not isinstance(J, Mapping) or not all(isinstance(k, tuple) and len(k) == 2 for k in J):
        raise TypeError("J must be a dict from pairs of variables to numbers, such as {(0, 1): -1}")
    fields = dict(h) if isinstance(h, Mapping) else dict(enumerate(h))
    fields |= {label: 0.0 for pair in J for label in pair if label not in fields}
    model = _labelled(fields, [(*pair, bias) for pair, bias in J.items()], beta)
    return Ising(model.graph, beta, -model.coupling, 0.0 - model.field)


def _labelled(fields: Mapping[Any, Any], bonds: list[tuple[Any, Any, Any]], beta: float) -> Ising:
    """A model from the field on each label, and from (label, label, coupling) for each bond."""
    site = {label: number for number, label in enumerate(_in_order(fields))}
    for one, other, _ in bonds:
        if one == other:
            raise ValueError(f"{one!r} is bonded to itself: give it a field, or drop the bond")
    graph = Graph([(site[one], site[other]) for one, other, _ in bonds], len(site))
    return Ising(graph, beta, [bond[2] for bond in bonds], [fields[label] for label in site])


def _in_order(labels: Iterable[Any]) -> list[Hashable]:
    try:
        return sorted(labels)
    except TypeError:
        return list(labels)
