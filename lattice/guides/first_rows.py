"""The first row of a torus. Given its spins, the rest is a cylinder with a field on its last row."""

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime.blocks import aligned
from .contraction import Tensors, Workspace, absorb
from .draws import Batches
from .factors import Factors
from .guide import Guide, Tick, lead_of
from .sides import ACROSS
import os
DIN, DOUT, SHARE = (float(os.environ.get(k, v)) for k, v in (("DIN", 8), ("DOUT", 16), ("SHARE", 0.5)))
DIN, DOUT = int(DIN), int(DOUT)


def draw_first_rows(
    factors: Factors, bond: int, depth: int, keys: NDArray[np.uint64], tick: Tick
) -> tuple[NDArray[np.int8], Floats]:
    """Spins [key, column] of row 0, and the log of their probability.

    They follow the product of two guides, which begin at free ends `depth` rows above and below.
    """
    terms, side, q, columns = factors.terms, factors.side, factors.states, factors.columns
    turned = Factors(terms, side.turned())
    below, above = (_look_ahead(own, bond, depth, tick) for own in (factors, turned))
    product = np.einsum("casb,cysx->caxsby", below, above[::-1]).reshape(columns, DIN**2, -1)
    field = terms.field[side.sites[0]] - factors.moved[0] - turned.moved[0, ::-1]
    logs = terms.coupling[side.edges[ACROSS, 0], None, None] * np.eye(q) + field[..., None]
    logs = logs - logs.max(axis=(1, 2), keepdims=True)
    same = np.eye(q)[:, :, None] * np.exp(SHARE * logs)[:, None]
    state = _absorbed(np.ascontiguousarray(product), same, DOUT, lead_of(factors))
    rest = np.exp((1 - SHARE) * logs)[:, None].repeat(q, axis=1)
    spins = np.zeros((len(keys), 2, columns), np.int8)
    log_ratio, _ = Batches(columns, q, DOUT, True).draw(keys, spins, range(1, 2), [state], rest[None])
    spins = spins[:, 1]
    log_factors = (1 - SHARE) * logs[np.arange(columns), spins, np.roll(spins, -1, 1)].sum(axis=1)
    return spins, log_factors - log_ratio


def _look_ahead(factors: Factors, bond: int, depth: int, tick: Tick) -> Tensors:
    """The state [column, a, s, b] of row 0, behind `depth` rows."""
    ones = np.ones((factors.columns, factors.states))
    guide = Guide(factors, range(1, depth + 1), ones, bond, band=int(depth**0.5) + 1)
    guide.prepare(tick)
    state = _absorbed(guide[1][0], factors[range(1, 2)][0][0], DIN, lead_of(factors))
    return state.reshape(factors.columns, DIN, factors.states, DIN)


def _absorbed(state: Tensors, factors: Tensors, bond: int, lead: int) -> Tensors:
    columns, q = factors.shape[:2]
    above = aligned((columns, bond, q * bond), float)
    absorb(state, factors, lead, above, Workspace.of(columns, q, state.shape[1], bond))
    return above
