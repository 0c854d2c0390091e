"""`np.exp`, `np.expm1`, `np.log` and their kin on float32 lanes, as polynomials.

The C library's versions take one number at a time. These are right to a few units in the last
place, and never overflow: the exponent saturates at ±87.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from .jit import INLINED, formula
from .lanes import Lanes, cast, view

ROUNDER = 1.5 * 2**23  # adding this rounds a float32 to a whole number, left in its low bits
LOG_2 = math.log(2)
LOG_2_HEAD = 0.693359375  # few enough bits that a multiple of it is exact
SQRT_HALF_BITS = 0x3F3504F3


@formula
def _split_exp(x: Any) -> Any:
    """(2^k, e^r − 1), where x = k·log 2 + r and |r| ≤ ½·log 2."""
    x = np.minimum(np.maximum(x, -87.0), 87.0)
    rounded = x * (1 / LOG_2) + ROUNDER
    k = rounded - ROUNDER
    r = x - k * LOG_2_HEAD - k * (LOG_2 - LOG_2_HEAD)
    z = r * r
    tail = (1 / 2 + r * (1 / 6)) + z * ((1 / 24 + r * (1 / 120)) + z * (1 / 720))
    return view((view(rounded, np.int32) + 127) << 23, np.float32), r + z * tail


def _exp(x: Any) -> Any:
    scale, rest = _split_exp(x)
    return scale * rest + scale


def _expm1(x: Any) -> Any:
    scale, rest = _split_exp(x)
    return scale * rest + (scale - 1)


def bounded_exp(x: Any, limit: float) -> Any:
    """e^x, with x held within ±`limit` (at most 87). On lanes it is quick, and right to 10⁻⁵."""
    return np.exp(np.clip(x, -limit, limit))


@overload(bounded_exp, jit_options=INLINED)
def _bounded_exp(x: Any, limit: Any) -> Any:
    def polynomial(x: Any, limit: Any) -> Any:
        x = np.minimum(np.maximum(x, -limit), limit)
        rounded = x * (1 / LOG_2) + ROUNDER
        r = x - (rounded - ROUNDER) * LOG_2
        # The least-squares quartic for e^r on |r| ≤ ½·log 2.
        near_one = 1 + r * (0.9999636 + r * (0.5000222 + r * (0.1679074 + r * 0.0415901)))
        return view(view(near_one, np.int32) + (view(rounded, np.int32) << 23), np.float32)

    return polynomial


def _log(x: Any) -> Any:
    # x = 2^k·m with m from √½ to √2, and log m = 2·artanh((m − 1)/(m + 1)).
    bits = view(x, np.int32)
    k = (bits - SQRT_HALF_BITS) >> 23
    m = view(bits - (k << 23), np.float32)
    s = (m - 1) / (m + 1)
    z = s * s
    return cast(k, np.float32) * LOG_2 + s * (2 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7))))


def _tanh(x: Any) -> Any:
    grown = np.expm1(2 * x)
    return grown / (grown + 2)


def _extend(function: Any, polynomial: Callable[[Any], Any]) -> None:
    @overload(function, jit_options=INLINED)
    def choose(x: Any) -> Any:
        return polynomial if x == Lanes(types.float32) else None


for _name, _polynomial in {"exp": _exp, "expm1": _expm1, "log": _log, "tanh": _tanh}.items():
    _extend(getattr(np, _name), _polynomial)
    _extend(getattr(math, _name), _polynomial)
