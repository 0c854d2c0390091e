"""Absorb a row of the lattice into a boundary matrix product state, and truncate it.

A state over the spins s of a row is an array [column, a, (s, b)], which stands for the trace of the
product of its matrices A[s](a, b). On an open row only a = 0 and b = 0 are used at the two ends.
With the row's `factors` F, the state over the spins t of the row above has the matrices

    B[t]((s, a), (s', b)) = F(t, s, s')·A[s](a, b),

where s' is the spin to the right of s. A sweep to the right finds the metric that the columns to
the left give each link. A sweep back keeps the directions that count most in that metric. It
chooses them by pivoted Gram–Schmidt, which is nearly as good as a singular value decomposition
(Stewart, SIAM J. Sci. Comput. 20, 1336, 1999). On a ring, each sweep starts before the seam.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.blocks import aligned
from ..runtime.borrowing import borrowed
from ..runtime.jit import borrowing_formula, kernel, subroutine
from .matrices import WIDTH, Matrix, factorise, get, multiply, normalise, put, transpose

Tensors = NDArray[np.float64]


class Workspace(NamedTuple):
    """For a row of q states, from bond dimension D to D'. n is q·D, and m is q·D'."""

    metrics: Tensors
    """[column, n, n]: the square root of the Gram matrix of the link to the left."""
    moved: Matrix
    stacked: Matrix
    carried: Matrix
    """[n, D']: the directions kept on the link to the right."""
    seam: Matrix
    """Those at the seam when the sweep back passed it, and beside them those when it returned."""
    mixed: Matrix
    joined: Matrix
    weighed: Matrix
    leading: Matrix
    basis: Matrix
    unused: Matrix
    squares: Matrix

    @classmethod
    def of(cls, columns: int, q: int, old: int, new: int) -> "Workspace":
        n, m = q * old, q * new
        shapes = [(columns, n, n), (n, n), (q * n, n), (n, new), (n, 2 * new)]
        shapes += [(n, m), (n, m), (n, m), (new, m), (m, new), (n, q * n), (1, n + m)]
        return cls._make(aligned(shape, float) for shape in shapes)


@kernel
def absorb(below: Tensors, factors: Tensors, lead: int, above: Tensors, work: Workspace) -> tuple[float, float]:
    """Fill in the state `above`. Returns the log of what it was divided by, and the largest share of
    its squared norm that was dropped at a link.

    On a ring, sweeps start `lead` columns before the seam. On an open row that is 0.
    """
    below, factors, above, work = borrowed((below, factors, above, work))
    (columns, old, n), new = below.shape, above.shape[1]
    metrics, carried = work.metrics, work.carried
    for i in range(n):  # a ring's metric starts even; an open row's sums over the first spin
        for j in range(n):
            metrics[-lead % columns, i, j] = i == j if lead else i == j % old == 0
        for j in range(new):
            carried[i, j] = i % old == j if lead else i == j == 0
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
    transpose(carried, work.seam.T[new:])
    _close(metrics[0], above[0], work)
    return log_scale, discarded


@subroutine
def _advance(metric: Matrix, tensor: Matrix, factor: Tensors, out: Matrix, work: Workspace) -> None:
    """From the metric on the link to the left of a column, that on the link to its right."""
    (old, n), q, moved = tensor.shape, len(factor), work.moved
    for s in range(0, n, old):
        multiply(metric[:, s : s + old], tensor[:, s : s + old], moved[:, s : s + old])
    for t in range(q):
        for right in range(q):
            part = work.stacked[t * n : (t + 1) * n, right * old : (right + 1) * old]
            _mix(factor[t, :, right], moved, 0, old, part)
    factorise(work.stacked, False, work.unused, out, work.squares)
    normalise(out)


@subroutine
def _truncate(metric: Matrix, tensor: Matrix, factor: Tensors, out: Matrix, work: Workspace) -> float:
    """Make `out` the column's new tensor, with orthonormal rows, and carry the rest to the left."""
    old, new, q, mixed, joined = len(tensor), len(out), len(factor), work.mixed, work.joined
    for s in range(q):
        own = slice(s * old, (s + 1) * old)
        for t in range(q):
            _mix(factor[t, s], work.carried, old, 0, mixed[own, t * new : (t + 1) * new])
        multiply(tensor[:, own], mixed[own], joined[own])
    multiply(metric, joined, work.weighed)
    discarded = factorise(work.weighed, True, work.unused, work.leading, work.squares)
    transpose(work.leading, work.basis)
    factorise(work.basis, False, out, work.leading, work.squares)
    transpose(out, work.basis)
    multiply(joined, work.basis, work.carried)
    return discarded


@subroutine
def _close(metric: Matrix, first: Matrix, work: Workspace) -> None:
    """Express what has been carried round in the directions of the seam, by least squares."""
    new, system, r = len(first), work.weighed[:, : work.seam.shape[1]], work.leading
    multiply(metric, work.seam, system)
    factorise(system, False, work.unused, r, work.squares)
    for k in range(new - 1, -1, -1):  # back substitution, in the right half of r
        for j in range(new, 2 * new):
            for later in range(k + 1, new):
                r[k, j] -= r[k, later] * r[later, j]
            r[k, j] = r[k, j] / r[k, k] if r[k, k] else 0.0
    multiply(r[:, new : 2 * new], first, work.mixed)
    transpose(work.mixed[:new], first.T)


@borrowing_formula
def _mix(weights: NDArray[np.float64], blocks: Matrix, down: int, across: int, out: Matrix) -> None:
    """`out` = Σ weights[s]·block s, for blocks that lie so far `down` and `across` of each other."""
    for j in range(0, out.shape[1], WIDTH):
        for i in range(len(out)):
            put(out, i, j, weights[0] * get(blocks, i, j) + weights[1] * get(blocks, i + down, j + across))
        for s in range(2, len(weights)):
            for i in range(len(out)):
                put(out, i, j, get(out, i, j) + weights[s] * get(blocks, i + s * down, j + s * across))
