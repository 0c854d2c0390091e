"""Linear algebra on matrices so small that a call into LAPACK would cost more than its arithmetic.

Matrices are float64 views whose rows are contiguous, in whole vectors of `WIDTH` entries.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from ..runtime.jit import borrowing_formula, subroutine
from ..runtime.lanes import Lanes, intrinsic

Matrix = NDArray[np.float64]

WIDTH = 8  # one AVX-512 register
NOISE = 1e-14  # a row that has shrunk to this share of its length holds only rounding errors
STALE = 1e-10  # a squared length that subtraction has brought so far down is measured again


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, args[0])
    entry = cgutils.get_item_pointer(context, builder, kind, matrix, args[1:3])
    return builder.bitcast(entry, context.get_value_type(Lanes(kind.dtype, WIDTH)).as_pointer())


@intrinsic
def get(_: Any, matrix: Any, row: Any, col: Any) -> Any:
    """`matrix[row, col : col + WIDTH]` as lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=8)

    return Lanes(matrix.dtype, WIDTH)(matrix, types.intp, types.intp), build


@intrinsic
def put(_: Any, matrix: Any, row: Any, col: Any, value: Any) -> Any:
    """`matrix[row, col : col + WIDTH] = value`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _pointer(context, builder, signature, args), align=8)

    return types.void(matrix, types.intp, types.intp, Lanes(matrix.dtype, WIDTH)), build


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(ir.Undefined)
        for lane in range(WIDTH):
            vector = builder.insert_element(vector, args[0], ir.IntType(32)(lane))
        return vector

    return Lanes(types.float64, WIDTH)(types.float64), build


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, by halves: in the same order on every processor."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            places = ir.VectorType(ir.IntType(32), half)
            low, high = (places(list(range(first, first + half))) for first in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, p) for p in (low, high)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(lanes), build


@subroutine
def multiply(left: Matrix, right: Matrix, out: Matrix) -> None:
    """`out` = `left`·`right`. `left` may be transposed, and has a multiple of `WIDTH` rows."""
    for block in range(len(left) // WIDTH):
        i = block * WIDTH
        for j in range(0, right.shape[1], WIDTH):
            a = b = c = d = e = f = g = h = splat(0)  # eight sums hide the latency of each
            for k in range(len(right)):
                row = get(right, k, j)
                a, b = a + left[i, k] * row, b + left[i + 1, k] * row
                c, d = c + left[i + 2, k] * row, d + left[i + 3, k] * row
                e, f = e + left[i + 4, k] * row, f + left[i + 5, k] * row
                g, h = g + left[i + 6, k] * row, h + left[i + 7, k] * row
            put(out, i, j, a), put(out, i + 1, j, b), put(out, i + 2, j, c), put(out, i + 3, j, d)
            put(out, i + 4, j, e), put(out, i + 5, j, f), put(out, i + 6, j, g)
            put(out, i + 7, j, h)


@borrowing_formula
def dot(matrix: Matrix, one: int, other: int, length: int) -> float:
    """Of two rows, over their first `length` entries."""
    partial = get(matrix, one, 0) * get(matrix, other, 0)
    for j in range(WIDTH, length, WIDTH):
        partial += get(matrix, one, j) * get(matrix, other, j)
    return total(partial)


@borrowing_formula
def scale_row(matrix: Matrix, row: int, factor: float) -> None:
    for j in range(0, matrix.shape[1], WIDTH):
        put(matrix, row, j, get(matrix, row, j) * factor)


@subroutine
def normalise(matrix: Matrix) -> float:
    """Divide `matrix` by its largest size, roughly, and return the divisor."""
    sizes = splat(0)
    for i in range(len(matrix)):
        for j in range(0, matrix.shape[1], WIDTH):
            sizes = max(sizes, abs(get(matrix, i, j)))
    size = total(sizes) + 1e-300
    for i in range(len(matrix)):
        scale_row(matrix, i, 1 / size)
    return size


@subroutine
def orthogonalise(
    rows: Matrix, candidates: int, length: int, along: Matrix, squares: Matrix, order: NDArray[Any]
) -> None:
    """Modified Gram–Schmidt with pivoting, in place, over the first `length` entries of `rows`.

    Step k normalises the longest of the first `candidates` rows that are left, and takes it out of
    all the others; `along[i, k]` is how much of it row i held. There are as many steps as `along`
    has columns. A row that runs out of digits becomes 0. `squares` and `order` are workspace.

    The coefficients are as accurate as Householder's: Björck and Paige, SIAM J. Matrix Anal. Appl.
    13, 176 (1992).
    """
    count = len(rows)
    left, measured, floor = squares[0], squares[1], squares[2]
    for i in range(count):
        left[i] = measured[i] = dot(rows, i, i, length)
        floor[i], order[i] = max(NOISE**2 * left[i], 1e-290), i
    for k in range(along.shape[1]):
        best, longest = k, 0.0
        for place in range(k, candidates):
            i = order[place]
            if left[i] < STALE * measured[i]:
                left[i] = measured[i] = dot(rows, i, i, length)
            if left[i] > longest and left[i] > floor[i]:
                best, longest = place, left[i]
        pivot = order[best]
        order[best], order[k] = order[k], pivot
        size = math.sqrt(dot(rows, pivot, pivot, length)) if longest else 0.0
        scale_row(rows, pivot, 1 / size if longest else 0.0)
        for place in range(k):
            along[order[place], k] = 0
        along[pivot, k] = size
        for place in range(k + 1, count):
            along[order[place], k] = dot(rows, order[place], pivot, length)
        for place in range(k + 1, count):
            i = order[place]
            part = along[i, k]
            left[i] -= part * part
            for j in range(0, rows.shape[1], WIDTH):
                put(rows, i, j, get(rows, i, j) - part * get(rows, pivot, j))
