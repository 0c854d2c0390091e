"""Draw a row of many particles from its factors and the boundary state behind it.

The sums over the spins to the right are made first, and then the spins are drawn from the left. On
a ring, each sum is kept apart for every first spin and every index of the seam. Particles lie along
the last axis of all arrays, so that the work is products of matrices.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime import streams
from ..runtime.blocks import aligned
from ..runtime.borrowing import borrowed
from ..runtime.jit import borrowing_formula, kernel, subroutine
from ..runtime.lanes import cast, view
from .contraction import Tensors
from .matrices import TINY, WIDTH, Matrix, get, multiply, put, splat

OPEN_BATCH = 32
# The rows of `Workspace.lanes`. Each product is followed by its binary exponent.
WEIGHT, AHEAD, SCALE, FIRST, CURRENT, DRAWN, LANE_ROWS = 0, 2, 4, 5, 6, 7, 8


class Workspace(NamedTuple):
    """For P particles of q states, behind bond dimension D. The seam has k indices: D, or 1."""

    right: Tensors
    """[column, (s, a), (first spin, k, P)]: the sum over all spins to the right of s."""
    mixed: Matrix
    left: Matrix
    """[a, (k, P)]: the product of the matrices of the spins drawn so far."""
    moved: Matrix
    factor: Matrix
    """[(s, s'), P]: of one column, given each particle's spin above."""
    odds: Matrix
    above: Matrix
    lanes: Matrix

    @classmethod
    def of(cls, columns: int, q: int, bond: int, particles: int, ring: bool) -> "Workspace":
        n, ends, seam = q * bond, q * bond if ring else 1, bond if ring else 1
        wide = (columns + 1, n, ends * particles), (n, ends * particles)
        narrow = (bond, seam * particles), (n, seam * particles)
        single = ((rows, particles) for rows in (q * q, q, columns, LANE_ROWS))
        work = cls._make(aligned(shape, float) for shape in (*wide, *narrow, *single))
        work.right[-1] = np.eye(n, ends).repeat(particles, axis=1)
        return work


class Batches:
    """Draws rows for any number of particles, a batch at a time, in one thread's workspace."""

    def __init__(self, columns: int, q: int, bond: int, ring: bool) -> None:
        self.size = WIDTH if ring else OPEN_BATCH
        self.work = Workspace.of(columns, q, bond, self.size, ring)

    def draw(
        self,
        keys: NDArray[np.uint64],
        spins: NDArray[np.int8],
        rows: range,
        states: Iterable[Tensors],
        factors: Tensors,
    ) -> Matrix:
        """Fill in these `rows` of `spins` [particle, row, column], each behind its state.

        Returns what `draw_row` gives for each particle.
        """
        count, size = len(keys), self.size
        batches = np.arange(count + -count % size).reshape(-1, size).clip(max=count - 1)
        above = np.ascontiguousarray(spins[batches, rows.start - 1].swapaxes(1, 2)).clip(0)
        logs = np.zeros((len(batches), 2, size))
        for row, state, own in zip(rows, states, factors, strict=True):
            row_keys = streams.derive(keys[batches], row)[:, None]
            for batch in zip(row_keys, above, logs, strict=True):
                draw_row(state, own, *batch, self.work)
            spins[:, row] = above.swapaxes(1, 2).reshape(batches.size, -1)[:count]
        return logs.swapaxes(0, 1).reshape(2, -1)[:, :count]


@kernel
def draw_row(
    state: Tensors,
    factors: Tensors,
    keys: NDArray[np.uint64],
    spins: NDArray[np.int8],
    logs: Matrix,
    work: Workspace,
) -> None:
    """Replace `spins` [column, particle], the row above, by this one. `keys` is [1, particle].

    `logs[0]` gains the log of the row's factors over the probability of its draws, and `logs[1]`
    becomes the log of the `state` at the new spins. Truncation can make that state negative in
    places; its size then serves as the probability, so the weights stay exact.
    """
    state, factors, keys, spins, work = borrowed((state, factors, keys, spins, work))
    (columns, particles), lanes = spins.shape, work.lanes
    for c in range(columns):
        for p in range(particles):
            work.above[c, p] = spins[c, p]
    for row in range(LANE_ROWS):
        for p in range(particles):
            lanes[row, p] = row in (WEIGHT, AHEAD, SCALE)
    for c in range(columns - 1, -1, -1):
        _look_up(factors[c], c, work)
        _sum_right(state[c], work.right[c + 1], work.right[c], work)
    _draw_first(keys, work)
    for c in range(columns):
        for p in range(particles):
            spins[c, p] = lanes[CURRENT, p]
        _look_up(factors[c], c, work)
        _extend_left(state[c], work)
        _draw_next(work.right[c + 1], keys, c + 1, work)
    for p in range(particles):
        trace = 0.0
        for k in range(work.left.shape[1] // particles):
            trace += work.left[k, k * particles + p]
        logs[0, p] += math.log(lanes[WEIGHT, p]) + math.log(2) * lanes[WEIGHT + 1, p]
        ahead = abs(trace) * lanes[AHEAD, p] * lanes[SCALE, p]
        logs[1, p] = math.log(ahead) + math.log(2) * lanes[AHEAD + 1, p]


@subroutine
def _look_up(factor: Tensors, column: int, work: Workspace) -> None:
    q = len(factor)
    for p in range(0, work.lanes.shape[1], WIDTH):
        above = get(work.above, column, p)
        for s in range(q):
            for right in range(q):
                chosen = splat(0)
                for t in range(q):
                    chosen = np.where(above == t, factor[t, s, right], chosen)
                put(work.factor, s * q + right, p, chosen)


@subroutine
def _sum_right(tensor: Matrix, later: Matrix, out: Matrix, work: Workspace) -> None:
    """Sum over the spin to the right of a column, scaled so that no particle's sums underflow."""
    (bond, n), q, particles = tensor.shape, len(work.odds), work.lanes.shape[1]
    for p in range(0, particles, WIDTH):
        size, scale = splat(TINY), get(work.lanes, SCALE, p)
        for s in range(q):
            for b in range(bond):
                for j in range(p, later.shape[1], particles):
                    partial = splat(0)
                    for right in range(q):
                        partial += get(work.factor, s * q + right, p) * get(later, right * bond + b, j)
                    partial *= scale
                    size = max(size, abs(partial))
                    put(work.mixed, s * bond + b, j, partial)
        put(work.lanes, SCALE, p, 1 / size)
    for s in range(0, n, bond):
        multiply(tensor[:, s : s + bond], work.mixed[s : s + bond], out[s : s + bond])


@subroutine
def _draw_first(keys: NDArray[np.uint64], work: Workspace) -> None:
    (bond, span), (q, particles), sums = work.left.shape, work.odds.shape, work.right[0]
    for p in range(0, particles, WIDTH):
        for s in range(q):
            trace, ends = splat(0), s * span % sums.shape[1]  # an open row has the same for all s
            for k in range(span // particles):
                trace += get(sums, s * bond + k, ends + k * particles + p)
            put(work.odds, s, p, abs(trace))
        _choose(keys, 0, p, work)
        put(work.lanes, CURRENT, p, get(work.lanes, DRAWN, p))
        put(work.lanes, FIRST, p, get(work.lanes, DRAWN, p) * np.float64(span < sums.shape[1]))
        put(work.lanes, SCALE, p, splat(1))
        for a in range(bond):
            for k in range(span // particles):
                put(work.left, a, k * particles + p, splat(a == k))


@subroutine
def _extend_left(tensor: Matrix, work: Workspace) -> None:
    """Multiply each particle's product by the matrix of its current spin."""
    (bond, n), (q, particles), left = tensor.shape, work.odds.shape, work.left
    for s in range(0, n, bond):
        multiply(tensor[:, s : s + bond].T, left, work.moved[s : s + bond])
    for p in range(0, particles, WIDTH):
        current, scale, size = get(work.lanes, CURRENT, p), get(work.lanes, SCALE, p), splat(TINY)
        for b in range(bond):
            for j in range(p, left.shape[1], particles):
                chosen = splat(0)
                for s in range(q):
                    chosen = np.where(current == s, get(work.moved, s * bond + b, j), chosen)
                chosen *= scale
                size = max(size, abs(chosen))
                put(left, b, j, chosen)
        put(work.lanes, SCALE, p, 1 / size)
        _accumulate(work.lanes, AHEAD, p, size)


@subroutine
def _draw_next(sums: Matrix, keys: NDArray[np.uint64], column: int, work: Workspace) -> None:
    """Draw the spin to the right of the current one. Past the last column, that is the first."""
    (bond, span), (q, particles), lanes = work.left.shape, work.odds.shape, work.lanes
    for p in range(0, particles, WIDTH):
        first, current = get(lanes, FIRST, p), get(lanes, CURRENT, p)
        for right in range(q):
            ahead, factor = splat(0), splat(0)
            for spin in range(sums.shape[1] // span):
                partial = splat(0)
                for b in range(bond):
                    for j in range(p, span, particles):
                        partial += get(work.left, b, j) * get(sums, right * bond + b, spin * span + j)
                ahead = np.where(first == spin, partial, ahead)
            for s in range(q):
                factor = np.where(current == s, get(work.factor, s * q + right, p), factor)
            put(work.factor, right, p, factor)
            put(work.odds, right, p, abs(ahead) * factor)
        drawn, factor = _choose(keys, column, p, work), splat(0)
        for right in range(q):
            factor = np.where(drawn == right, get(work.factor, right, p), factor)
        _accumulate(lanes, WEIGHT, p, factor)
        put(lanes, CURRENT, p, drawn)


@borrowing_formula
def _choose(keys: NDArray[np.uint64], column: int, p: int, work: Workspace) -> Any:
    """A spin in proportion to the `odds`, with the weight divided by its probability."""
    whole = splat(0)
    for s in range(len(work.odds)):
        whole += get(work.odds, s, p)
    bits = streams.fork(get(keys, 0, p), column) >> 11
    rest, drawn, odds = cast(bits, np.float64) * 2.0**-53 * whole, splat(0), splat(1)
    for s in range(len(work.odds)):
        own = get(work.odds, s, p)
        taken = (rest >= 0) & (own > 0)
        drawn, odds = np.where(taken, splat(s), drawn), np.where(taken, own, odds)
        rest -= own
    _accumulate(work.lanes, WEIGHT, p, whole / odds)
    put(work.lanes, DRAWN, p, drawn)
    return drawn


@borrowing_formula
def _accumulate(lanes: Matrix, row: int, p: int, factor: Any) -> None:
    """Multiply a product by `factor`, and move its binary exponent to the next row."""
    product = get(lanes, row, p) * factor
    bits = view(product, np.int64)
    exponent = (bits >> 52) - 1023
    put(lanes, row, p, np.where(product > TINY, view(bits - (exponent << 52), np.float64), 0.0))
    put(lanes, row + 1, p, get(lanes, row + 1, p) + cast(exponent, np.float64))
