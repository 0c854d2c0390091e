"""Lanes for Numba's CUDA simulator, which runs kernels as plain Python.

One simulated thread carries all the lanes of a row, as a NumPy array, which is that many times
quicker. Each operation follows the rules of compiled lanes: a plain number takes the lanes' type.
"""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..lanes import EMULATED, LANES


class Emulated(NDArrayOperatorsMixin):
    """A value of the type `Lanes`."""

    def __init__(self, values: Any) -> None:
        self.values = values

    def __array_ufunc__(self, function: Any, _method: str, *operands: Any, **_: Any) -> Any:
        # `out` is ignored, since `+=` on lanes makes a new value.
        return Emulated(function(*_alike(operands)))

    def __array_function__(self, function: Any, _types: Any, operands: Any, _: Any) -> Any:
        if function is np.where:
            return Emulated(np.where(operands[0].values, *_alike(operands[1:])))
        return Emulated(function(*_alike(operands)))

    def __bool__(self) -> bool:
        raise TypeError("there is no `if` on lanes: use np.where")


def _alike(operands: Any) -> list[Any]:
    dtypes = {x.values.dtype for x in operands if isinstance(x, Emulated)} or {np.float32}
    if len(dtypes) > 1:
        raise TypeError(f"lanes of the types {dtypes} do not mix: use cast")
    dtype = dtypes.pop()
    return [x.values if isinstance(x, Emulated) else np.asarray(x).astype(dtype) for x in operands]


def _store(array: Any, index: Any, lanes: Emulated) -> None:
    if lanes.values.dtype != array.dtype:
        raise TypeError(f"an array of {array.dtype} cannot store {lanes.values.dtype}: use cast")
    array[index] = lanes.values


def _cast(value: Any, dtype: Any) -> Emulated:
    values = value.values if isinstance(value, Emulated) else np.full(LANES, value)
    return Emulated(values.astype(dtype))


EMULATED.update(
    load=lambda array, index: Emulated(array[index].copy()),
    store=_store,
    cast=_cast,
    view=lambda lanes, dtype: Emulated(lanes.values.view(dtype)),
    lookup=lambda table, index: Emulated(table.copy()[index.values]),
    number=lambda lanes: lanes.values[0],
)
