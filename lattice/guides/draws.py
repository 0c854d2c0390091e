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

OPEN_BATCH = 32  # particles. On a ring each has q·D times the sums, so a batch is one vector
# The rows of `Workspace.lanes`. Each product is followed by its binary exponent.
WEIGHT, AHEAD, SCALE, FIRST, CURRENT, LANE_ROWS = 0, 2, 4, 5, 6, 7


class Workspace(NamedTuple):
    """For P particles of q states, behind bond dimension D. The seam has k indices: D, or 1."""

    right: Tensors
    """[column, (s, a), (first spin, k, P)]: the sum over all spins to the right of s."""
    terms: Tensors
    """Those of one such sum, for each next spin."""
    left: Matrix
    """[(s, a), (k, P)]: the product of the matrices so far, and 0 but at the current spin."""
    moved: Matrix
    """That product times the next matrix, for each next spin."""
    factors: Tensors
    """[column, (s, s'), P], given each particle's row above."""
    odds: Matrix
    """[s', P]: of the next spin."""
    local: Matrix
    """[s', P]: the factor that it would give."""
    lanes: Matrix
    """The weight, the size of `left`, the next scale factor, and the first and the current spin."""

    @classmethod
    def of(cls, columns: int, q: int, bond: int, particles: int, ring: bool) -> "Workspace":
        n, ends, seam = q * bond, q * bond if ring else 1, bond if ring else 1
        shapes: list[Any] = [(columns + 1, n, ends * particles), (q, n, ends * particles)]
        shapes += [(n, seam * particles)] * 2 + [(columns, q * q, particles)]
        shapes += [(q, particles), (q, particles), (LANE_ROWS, particles)]
        work = cls._make(aligned(shape, float) for shape in shapes)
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
    (columns, particles), q, lanes = spins.shape, len(work.odds), work.lanes
    for row in range(LANE_ROWS):
        for p in range(particles):
            lanes[row, p] = row in (WEIGHT, AHEAD, SCALE)
    for c in range(columns - 1, -1, -1):
        _look_up(factors[c], spins[c], spins[(c + 1) % columns], work.factors[c])
        _sum_right(state[c], work.factors[c], work.right[c + 1], work.right[c], work)
    _draw_first(keys, work)
    for c in range(columns):
        for p in range(particles):
            spins[c, p] = lanes[CURRENT, p]
        multiply(state[c].T, work.left, work.moved)
        _draw_next(work.factors[c], work.right[c + 1], keys, c + 1, work)
    for p in range(particles):
        trace = 0.0
        for k in range(work.left.shape[1] // particles):
            trace += work.left[int(lanes[FIRST, p]) * (len(work.left) // q) + k, k * particles + p]
        logs[0, p] += math.log(lanes[WEIGHT, p]) + math.log(2) * lanes[WEIGHT + 1, p]
        ahead = abs(trace) * lanes[AHEAD, p] * lanes[SCALE, p]
        logs[1, p] = math.log(ahead) + math.log(2) * lanes[AHEAD + 1, p]


@subroutine
def _look_up(
    factor: Tensors, above: NDArray[np.int8], beside: NDArray[np.int8], out: Matrix
) -> None:
    q = len(factor)
    for p in range(len(above)):
        own = factor[np.uint8(above[p]), np.uint8(beside[p])]
        for s in range(q):
            for right in range(q):
                out[s * q + right, p] = own[s, right]


@subroutine
def _sum_right(tensor: Matrix, factor: Matrix, later: Matrix, out: Matrix, work: Workspace) -> None:
    """Sum over the spin to the right of a column, scaled so that no particle's sums underflow."""
    (q, particles), terms = work.odds.shape, work.terms
    bond = len(tensor) // q
    for right in range(q):
        own = slice(right * bond, (right + 1) * bond)
        multiply(tensor[:, own], later[own], terms[right])
    for p in range(0, particles, WIDTH):
        size, scale = splat(TINY), get(work.lanes, SCALE, p)
        for s in range(q):
            for right in range(q):
                weight, term = scale * get(factor, s * q + right, p), terms[right]
                for j in range(p, later.shape[1], particles):
                    for a in range(s * bond, (s + 1) * bond):
                        partial = weight * get(term, a, j) + (get(out, a, j) if right else splat(0))
                        size = max(size, abs(partial))
                        put(out, a, j, partial)
        put(work.lanes, SCALE, p, 1 / size)


@subroutine
def _draw_first(keys: NDArray[np.uint64], work: Workspace) -> None:
    (n, span), (q, particles), sums = work.left.shape, work.odds.shape, work.right[0]
    bond, ring = n // q, span < sums.shape[1]
    for p in range(0, particles, WIDTH):
        for s in range(q):
            trace = splat(0)
            for k in range(span // particles):
                trace += get(sums, s * bond + k, ring * s * span + k * particles + p)
            put(work.odds, s, p, abs(trace))
            put(work.local, s, p, splat(1))
        drawn = _choose(keys, 0, p, work)
        put(work.lanes, FIRST, p, drawn if ring else splat(0))
        put(work.lanes, SCALE, p, splat(1))
        for a in range(n):
            for k in range(span // particles):
                identity = np.where(drawn == a // bond, splat(a % bond == k), 0)
                put(work.left, a, k * particles + p, identity)


@subroutine
def _draw_next(
    factor: Matrix, sums: Matrix, keys: NDArray[np.uint64], column: int, work: Workspace
) -> None:
    """Draw the spin to the right of the current one. Past the last column, that is the first."""
    (n, span), (q, particles) = work.left.shape, work.odds.shape
    bond, lanes, moved = n // q, work.lanes, work.moved
    for p in range(0, particles, WIDTH):
        first, current = get(lanes, FIRST, p), get(lanes, CURRENT, p)
        for right in range(q):
            ahead, local = splat(0), splat(0)
            for spin in range(q if span < sums.shape[1] else 1):
                partial = splat(0)
                for j in range(p, span, particles):
                    for b in range(right * bond, (right + 1) * bond):
                        partial += get(moved, b, j) * get(sums, b, spin * span + j)
                ahead = np.where(first == spin, partial, ahead)
            for s in range(q):
                local = np.where(current == s, get(factor, s * q + right, p), local)
            put(work.local, right, p, local)
            put(work.odds, right, p, abs(ahead) * local)
        drawn, size = _choose(keys, column, p, work), splat(TINY)
        for right in range(q):
            scale = np.where(drawn == right, get(lanes, SCALE, p), 0)
            for j in range(p, span, particles):
                for b in range(right * bond, (right + 1) * bond):
                    kept = scale * get(moved, b, j)
                    size = max(size, abs(kept))
                    put(work.left, b, j, kept)
        put(lanes, SCALE, p, 1 / size)
        _accumulate(lanes, AHEAD, p, size)


@borrowing_formula
def _choose(keys: NDArray[np.uint64], column: int, p: int, work: Workspace) -> Any:
    """Draw a spin by its `odds`. The weight gains its `local` factor over its probability."""
    whole = splat(0)
    for s in range(len(work.odds)):
        whole += get(work.odds, s, p)
    rest = cast(streams.fork(get(keys, 0, p), column) >> 11, np.float64) * 2.0**-53 * whole
    drawn, odds, local = splat(0), splat(1), splat(0)
    for s in range(len(work.odds)):
        own = get(work.odds, s, p)
        taken = (rest >= 0) & (own > 0)
        drawn, odds = np.where(taken, splat(s), drawn), np.where(taken, own, odds)
        local = np.where(taken, get(work.local, s, p), local)
        rest -= own
    _accumulate(work.lanes, WEIGHT, p, whole / odds * local)
    put(work.lanes, CURRENT, p, drawn)
    return drawn


@borrowing_formula
def _accumulate(lanes: Matrix, row: int, p: int, factor: Any) -> None:
    """Multiply a product by `factor`, and move its binary exponent to the next row."""
    product = get(lanes, row, p) * factor
    bits = view(product, np.int64)
    exponent = (bits >> 52) - 1023
    put(lanes, row, p, np.where(product > TINY, view(bits - (exponent << 52), np.float64), 0.0))
    put(lanes, row + 1, p, get(lanes, row + 1, p) + cast(exponent, np.float64))
