"""Both models in the one form that the moves use: −H = Σ K·[s = s'] + Σ h_i(s_i) + a constant."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models import Model, Potts
from ..runtime.jit import formula


def agreement(model: Model) -> NDArray[np.float64]:
    """K, by which H is lower where the ends of an edge agree: one number, or one for each edge."""
    return model.coupling if isinstance(model, Potts) else 2 * model.coupling


def field_table(model: Model) -> NDArray[np.float64]:
    """h as [site, state]. It has one row if all sites share it, and none if there is no field."""
    table = model.field_table if isinstance(model, Potts) else np.outer(model.field, model.values)
    return table if table.any() else table[:0]


@formula
def state_of(spin: Any) -> Any:
    """The column of `field_table` for a spin: Ising's −1 is state 0."""
    return max(spin, 0)


def may_be_frustrated(model: Model) -> bool:
    """False if one state on all sites satisfies every coupling and every field."""
    table = field_table(model)
    favoured_everywhere = (table == table.max(axis=1, keepdims=True)).all(axis=0)
    return bool((model.coupling < 0).any() or not favoured_everywhere.any())
