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
from .matrices import WIDTH, Matrix, get, multiply, normalise, orthogonalise, put, splat

Tensors = NDArray[np.float64]


class Workspace(NamedTuple):
    """For a row of so many columns and q states, from bond dimension D to D'. n is q·D."""

    metrics: Tensors
    """[column, n, n]: the square root of the Gram matrix of the link to the left."""
    carried: Matrix
    """[n, D']: the directions kept on the link to the right."""
    seam: Matrix
    """`carried` at the seam, where the sweep back began."""
    moved: Matrix
    stacked: Matrix
    mixed: Matrix
    joined: Matrix
    weighed: Matrix
    basis: Matrix
    system: Matrix
    along: Matrix
    squares: Matrix
    order: NDArray[np.uint64]

    @classmethod
    def of(cls, columns: int, q: int, old: int, new: int) -> "Workspace":
        n, m = q * old, q * new
        shapes = (columns, n, n), (n, new), (n, new), (n, n), (n, q * n), (n, m), (n, m), (m, n)
        shapes_after = (m, new), (2 * new, n + new), (2 * new, new), (3, n + m)
        arrays = [aligned(shape, float) for shape in (*shapes, *shapes_after)]
        return cls._make([*arrays, np.zeros(n + m, np.uint64)])


@kernel
def absorb(below: Tensors, factors: Tensors, lead: int, above: Tensors, work: Workspace) -> float:
    """Fill in the state `above`, and return the log of the number that it was divided by.

    On a ring, sweeps start `lead` columns before the seam. On an open row that is 0.
    """
    below, factors, above, work = borrowed((below, factors, above, work))
    columns, old, n = below.shape
    metrics, carried = work.metrics, work.carried
    for i in range(n):  # a ring's metric starts even; an open row's sums over the first spin
        for j in range(n):
            metrics[-lead, i, j] = i == j if lead else i % old == j == 0
        for j in range(carried.shape[1]):
            carried[i, j] = i % old == j if lead else i == j == 0
    for c in range(-lead, columns - 1):
        _advance(metrics[c], below[c], factors[c], metrics[c + 1], work)
    log_scale = 0.0
    for c in range(columns - 1 + lead, -1, -1):
        if c == columns - 1:
            log_scale = 0.0
            _copy(carried, work.seam)
        column = c % columns
        _truncate(metrics[column], below[column], factors[column], above[column], work)
        log_scale += math.log(normalise(carried))
    _close(metrics[0], above[0], work)
    return log_scale


@subroutine
def _advance(metric: Matrix, tensor: Matrix, factor: Tensors, out: Matrix, work: Workspace) -> None:
    """From the metric on the link to the left of a column, that on the link to its right."""
    (old, n), q, moved, stacked = tensor.shape, len(factor), work.moved, work.stacked
    for s in range(0, n, old):
        multiply(tensor[:, s : s + old].T, metric[s : s + old], moved[s : s + old])
    for t in range(q):
        for right in range(q):
            _mix(factor[t, :, right], moved, stacked[right * old : (right + 1) * old, t * n :])
    orthogonalise(stacked[:, :n * q], n, q * n, out[:, :n], work.squares, work.order)
    normalise(out)


@subroutine
def _truncate(metric: Matrix, tensor: Matrix, factor: Tensors, out: Matrix, work: Workspace) -> None:
    """Make `out` the column's new tensor, with orthonormal rows, and carry the rest to the left."""
    (old, n), (new, m), q = tensor.shape, out.shape, len(factor)
    mixed, joined, weighed = work.mixed, work.joined, work.weighed
    for s in range(q):
        own = slice(s * old, (s + 1) * old)
        for t in range(q):
            _mix(factor[t, s], work.carried, mixed[own, t * new :])
        multiply(tensor[:, own], mixed[own], joined[own])
    multiply(joined.T, metric, weighed)
    orthogonalise(weighed[:, :n], m, n, out.T[:, :new], work.squares, work.order)
    orthogonalise(out[:, :m], new, m, work.along[:new, :new], work.squares, work.order)
    _copy(out.T, work.basis)
    multiply(joined, work.basis, work.carried)


@subroutine
def _close(metric: Matrix, first: Matrix, work: Workspace) -> None:
    """Express what has been carried round in the directions of the seam, by least squares."""
    n, new = work.carried.shape
    system = work.system  # an identity beside the seam's directions records how they are combined
    multiply(work.seam.T, metric, system[:new])
    multiply(work.carried.T, metric, system[new:])
    for i in range(2 * new):
        for j in range(new):
            system[i, n + j] = -(i == j)
    orthogonalise(system[:, : n + new], new, n, work.along[:, :new], work.squares, work.order)
    multiply(system[new:, n:].T, first, work.mixed[:new])
    _copy(work.mixed[:new], first)


@borrowing_formula
def _mix(weights: NDArray[np.float64], blocks: Matrix, out: Matrix) -> None:
    """Start the rows of `out` with Σ weights[s]·block s, of the blocks stacked in `blocks`."""
    height = len(out)
    for i in range(height):
        for j in range(0, blocks.shape[1], WIDTH):
            partial = splat(0)
            for s in range(len(weights)):
                partial += weights[s] * get(blocks, s * height + i, j)
            put(out, i, j, partial)


@borrowing_formula
def _copy(source: Matrix, target: Matrix) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]
