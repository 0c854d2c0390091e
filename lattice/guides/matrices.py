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
NOISE = 1e-14
"""A column that is shorter than the whole matrix by this factor holds only rounding errors. They
would make impossible states likely, so it is dropped."""
TINY = 1e-290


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


@subroutine
def normalise(matrix: Matrix) -> float:
    """Divide `matrix` by about its largest entry, and return the divisor."""
    sizes = splat(0)
    for j in range(0, matrix.shape[1], WIDTH):
        for i in range(len(matrix)):
            sizes = max(sizes, abs(get(matrix, i, j)))
    size = total(sizes) + TINY
    for j in range(0, matrix.shape[1], WIDTH):
        for i in range(len(matrix)):
            put(matrix, i, j, get(matrix, i, j) * (1 / size))
    return size


@borrowing_formula
def transpose(matrix: Matrix, out: Matrix) -> None:
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            out[j, i] = matrix[i, j]


@subroutine
def factorise(matrix: Matrix, pivoting: bool, q: Matrix, r: Matrix, squares: Matrix) -> Any:
    """`matrix` ≈ `q`ᵀ·`r`, in as many steps of modified Gram–Schmidt as `r` has rows.

    Step k takes column k, or with `pivoting` the longest, out of all the others. `matrix` is left
    with the remainder. Returns its squared norm before and after. `squares` is workspace. `r` is as
    accurate as Householder's: Björck and Paige, SIAM J. Matrix Anal. Appl. 13, 176 (1992).
    """
    (height, count), before, after = matrix.shape, splat(0), splat(0)
    for j in range(0, count, WIDTH):
        partial = splat(0)
        for i in range(height):
            partial += get(matrix, i, j) * get(matrix, i, j)
        put(squares, 0, j, partial)
        before += partial
    floor = NOISE**2 * total(before) + TINY
    for k in range(len(r)):
        pivot, square = k, squares[0, k]
        for j in range(count * pivoting):
            if squares[0, j] > square:
                pivot, square = j, squares[0, j]
        scale = 1 / math.sqrt(square) if square > floor else 0.0
        for i in range(height):
            q[k, i] = matrix[i, pivot] * scale
        for j in range(0, count, WIDTH):
            live = scale > 0 and (pivoting or j + WIDTH > k)
            put(r, k, j, _project_out(q, k, matrix, j, squares) if live else splat(0))
    for j in range(0, count, WIDTH):
        after += get(squares, 0, j)
    return total(before), total(after)


@borrowing_formula
def _project_out(q: Matrix, k: int, matrix: Matrix, j: int, squares: Matrix) -> Any:
    """Take row k of `q` out of one vector of columns, and return how much of it each held."""
    a = b = c = d = splat(0)
    for block in range(len(matrix) // 4):
        i = 4 * block
        a, b = a + q[k, i] * get(matrix, i, j), b + q[k, i + 1] * get(matrix, i + 1, j)
        c, d = c + q[k, i + 2] * get(matrix, i + 2, j), d + q[k, i + 3] * get(matrix, i + 3, j)
    held = (a + b) + (c + d)
    a = b = splat(0)
    for block in range(len(matrix) // 2):
        i = 2 * block
        c, d = get(matrix, i, j) - q[k, i] * held, get(matrix, i + 1, j) - q[k, i + 1] * held
        put(matrix, i, j, c), put(matrix, i + 1, j, d)
        a, b = a + c * c, b + d * d
    put(squares, 0, j, a + b)
    return held
