"""Absorb a row of the lattice into a boundary matrix product state, and truncate it.

A state over the spins of a row is an array [column, (s, a), (s', b)]. It stands for the trace of
the product of the matrices A[s, s'](a, b), where s' is the spin to the right of s. So each link
lies on a site, and has D directions for each of its q states. An open row uses only a = 0 at its
left end, and b = 0 at its right. With the row's factors F, the row above has the matrices

    B[t, t']((s, a), (s', b)) = F(t, t', s, s')·A[s, s'](a, b),

with n = q·D directions for each state. A sweep to the right finds the metric that the columns to
the left give each link. A sweep back keeps the D directions that count most in that metric. It
chooses them by pivoted Gram–Schmidt, which is nearly as good as a singular value decomposition
(Stewart, SIAM J. Sci. Comput. 20, 1336, 1999). On a ring, each sweep starts before the seam.

If relabelling all spins by s → s + 1 changes nothing, only the blocks of t = 0 are computed, and
the others are shifted copies.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.blocks import aligned
from ..runtime.borrowing import borrowed
from ..runtime.jit import borrowing_formula, kernel, subroutine
from .matrices import TINY, WIDTH, Matrix, factorise, get, multiply, normalise, put, transpose

Tensors = NDArray[np.float64]


class Workspace(NamedTuple):
    metrics: Tensors
    """[column, (t, i), (s, a)]: for each t, the square root of the Gram matrix of the link."""
    carried: Matrix
    """[(s', b), (t', b')]: the directions that were kept on the link to the right."""
    seam: Matrix
    """`carried` as it was when the sweep back passed the seam."""
    terms: Tensors
    stacked: Matrix
    joined: Matrix
    weighed: Matrix
    leading: Matrix
    basis: Matrix
    unused: Matrix
    squares: Matrix
    distinct: int
    """How many of the q blocks are computed."""

    @classmethod
    def of(cls, columns: int, q: int, bond: int, symmetric: bool = False) -> "Workspace":
        n = q * bond
        shapes = [(columns, q * n, n), (n, n), (n, n), (q, q * n, n), (q * n, n), (n, n), (n, n)]
        shapes += [(bond, n), (n, bond), (n, q * n), (1, n)]
        return cls._make([*(aligned(shape, float) for shape in shapes), 1 if symmetric else q])


@kernel
def absorb(
    below: Tensors, factors: Tensors, lead: int, above: Tensors, work: Workspace
) -> tuple[float, float]:
    """Fill in the state `above`. The sweeps start `lead` columns before a ring's seam.

    Returns the log of what the state was divided by, and the largest share of its squared norm that
    was dropped at a link. `lead` is 0 for an open row.
    """
    below, factors, above, work = borrowed((below, factors, above, work))
    columns, (n, bond) = len(below), work.basis.shape
    metrics, carried = work.metrics, work.carried
    for j in range(n):  # a ring starts evenly, and an open row sums over the spin under its first
        for i in range(metrics.shape[1]):
            metrics[-lead % columns, i, j] = i % n == j if lead else i % n == j % bond == 0
        for i in range(n):
            carried[i, j] = i % bond == j % bond if lead else i == j and j % bond == 0
    for step in range(-lead, columns - 1):
        c = step % columns
        _advance(metrics[c], below[c], factors[c], metrics[(c + 1) % columns], work)
    log_scale = discarded = 0.0
    for step in range(columns - 1 + lead, -1, -1):
        if step == columns - 1:
            log_scale = discarded = 0.0
            transpose(carried, work.seam.T)
        c = step % columns
        discarded = max(discarded, _truncate(metrics[c], below[c], factors[c], above[c], work))
        log_scale += math.log(normalise(carried))
    for t in range(work.distinct):
        _close(metrics[0, t * n : (t + 1) * n], t, above[0, t * bond : (t + 1) * bond], work)
    _relabel(above[0], bond, bond, work.distinct, False)
    return log_scale, discarded


@subroutine
def _advance(metric: Matrix, tensor: Matrix, factor: Tensors, out: Matrix, work: Workspace) -> None:
    """From the metric on the link of a column, that on the next."""
    (n, bond), q = work.basis.shape, len(factor)
    for s in range(q):
        own = slice(s * bond, (s + 1) * bond)
        multiply(metric[:, own], tensor[own], work.terms[s])
    for beside in range(work.distinct):
        for t in range(q):
            for right in range(q):
                _mix(
                    factor[t, beside, :, right],
                    work.terms,
                    t * n,
                    right * bond,
                    n,
                    bond,
                    work.stacked,
                )
        factorise(
            work.stacked, False, work.unused, out[beside * n : (beside + 1) * n], work.squares
        )
    _relabel(out, n, bond, work.distinct, False)
    normalise(out)


@subroutine
def _truncate(
    metric: Matrix, tensor: Matrix, factor: Tensors, out: Matrix, work: Workspace
) -> float:
    """Make `out` the column's new tensor, with orthonormal rows, and carry the rest to the left."""
    (n, bond), q = work.basis.shape, len(factor)
    for right in range(q):
        own = slice(right * bond, (right + 1) * bond)
        multiply(tensor[:, own], work.carried[own], work.terms[right])
    whole, dropped = TINY, 0.0
    for t in range(work.distinct):
        for s in range(q):
            for beside in range(q):
                _mix(
                    factor[t, beside, s],
                    work.terms,
                    s * bond,
                    beside * bond,
                    bond,
                    bond,
                    work.joined,
                )
        own = slice(t * bond, (t + 1) * bond)
        multiply(metric[t * n : (t + 1) * n], work.joined, work.weighed)
        before, after = factorise(work.weighed, True, work.unused, work.leading, work.squares)
        whole, dropped = whole + before, dropped + after
        transpose(work.leading, work.basis)
        factorise(work.basis, False, out[own], work.leading, work.squares)
        transpose(out[own], work.basis)
        multiply(work.joined, work.basis, work.carried[:, own])
    _relabel(out, bond, bond, work.distinct, False)
    _relabel(work.carried, bond, bond, work.distinct, True)
    return dropped / whole


@subroutine
def _close(metric: Matrix, t: int, first: Matrix, work: Workspace) -> None:
    """Express what has been carried round in the directions of the seam, by least squares."""
    bond, r = len(first), work.leading
    own, system = slice(t * bond, (t + 1) * bond), work.weighed[:, : 2 * bond]
    multiply(metric, work.seam[:, own], system)
    multiply(metric, work.carried[:, own], system[:, bond:])
    factorise(system, False, work.unused, r, work.squares)
    for k in range(bond - 1, -1, -1):  # back substitution, in the right half of r
        for j in range(bond, 2 * bond):
            for later in range(k + 1, bond):
                r[k, j] -= r[k, later] * r[later, j]
            r[k, j] = r[k, j] / r[k, k] if r[k, k] else 0.0
    multiply(r[:, bond : 2 * bond], first, work.joined)
    transpose(work.joined[:bond], first.T)


@subroutine
def _relabel(matrix: Matrix, rows: int, cols: int, distinct: int, by_columns: bool) -> None:
    """In q × q blocks of this size, fill in the rest from the first row or column of blocks."""
    q = len(matrix) // rows
    for shift in range(distinct, q):
        for block in range(q):
            row, col = (block, 0) if by_columns else (0, block)
            top, left = (row + shift) % q * rows, (col + shift) % q * cols
            for j in range(0, cols, WIDTH):
                for i in range(rows):
                    put(matrix, top + i, left + j, get(matrix, row * rows + i, col * cols + j))


@borrowing_formula
def _mix(
    weights: Matrix, terms: Tensors, top: int, left: int, rows: int, cols: int, out: Matrix
) -> None:
    """In one block of so many `rows` and `cols`, make `out` = Σ weights[s]·terms[s]."""
    for j in range(left, left + cols, WIDTH):
        one, other = terms[0], terms[1]
        for i in range(top, top + rows):
            put(out, i, j, weights[0] * get(one, i, j) + weights[1] * get(other, i, j))
        for s in range(2, len(weights)):
            for i in range(top, top + rows):
                put(out, i, j, get(out, i, j) + weights[s] * get(terms[s], i, j))
