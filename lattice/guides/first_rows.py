"""The first row of a torus. Given its spins, the rest is a cylinder with a field on its last row."""

import math

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime.blocks import aligned
from .contraction import Tensors, Workspace, absorb
from .draws import Batches
from .factors import Factors
from .guide import Guide, Tick, lead_of
from .sides import ACROSS

# Bond dimensions. On 32×32 tori at β = 2, twice either left the weights' spread as it was, and
# half the second raised it by up to a half. The product costs the sixth power of the first.
HALF_BOND, PRODUCT_BOND = 8, 16
MOST_STATES = HALF_BOND - 1  # so that each ordered phase, and the disordered one, has its place


def draw_first_rows(
    factors: Factors, bond: int, depth: int, keys: NDArray[np.uint64], tick: Tick
) -> tuple[NDArray[np.int8], Floats]:
    """Spins [key, column] of row 0, and the log of their probability.

    They follow the product of two guides, which begin at free ends `depth` rows above and below.
    """
    terms, side, q, columns = factors.terms, factors.side, factors.states, factors.columns
    turned = Factors(terms, side.turned())
    below, above = (_look_ahead(own, bond, depth, tick) for own in (factors, turned))
    product = np.einsum("casb,cysx->caxsby", below, above[::-1], order="C")
    field = terms.field[side.sites[0]] - factors.moved[0] - turned.moved[0, ::-1]
    logs = terms.coupling[side.edges[ACROSS, 0], None, None] * np.eye(q) + field[..., None]
    within = np.eye(q)[..., None] * np.exp(logs - logs.max(axis=(1, 2), keepdims=True))[:, None]
    law = _absorbed(product.reshape(columns, HALF_BOND**2, -1), within, PRODUCT_BOND, factors)
    spins, ones = np.zeros((len(keys), 1, columns), np.int8), np.ones((1, columns, q, q, q))
    logs = Batches(columns, q, PRODUCT_BOND, ring=True).draw(keys, spins, range(1), [law], ones)
    return spins[:, 0], -logs[0]


def _look_ahead(factors: Factors, bond: int, depth: int, tick: Tick) -> Tensors:
    """The state [column, a, s, b] of row 0, behind `depth` rows."""
    free_end = np.ones((factors.columns, factors.states))
    guide = Guide(factors, range(1, depth + 1), free_end, bond, math.isqrt(depth), tick)
    state = _absorbed(guide.state(1, tick), factors[range(1, 2)][0][0], HALF_BOND, factors)
    return state.reshape(factors.columns, HALF_BOND, factors.states, HALF_BOND)


def _absorbed(state: Tensors, row: Tensors, bond: int, factors: Factors) -> Tensors:
    """The `state` with one more `row` of factors, at this `bond` dimension."""
    columns, q = factors.columns, factors.states
    above = aligned((columns, bond, q * bond), float)
    absorb(state, row, lead_of(factors), above, Workspace.of(columns, q, state.shape[1], bond))
    return above
