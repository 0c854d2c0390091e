"""Exact log Z and mean energy, for the models that have them."""

import math

import numpy as np

from ..models import Model
from . import drawings, elimination, kac_ward, kaufman

COMPLEX_STEP = 1e-40
QUICK_WORK = 2**24  # table entries up to which elimination, which loses no digits, comes first
# Kac–Ward's three evaluations must agree to a hundredth of the promised 1e-6. Normal errors of that
# size would do so once in 36,000 times.
SCATTER = 1e-8
SCATTER_BESIDE_ELIMINATION = 1e-11  # where that could serve instead, speed may cost no digits


def exact_log_z(model: Model) -> float:
    """log Z = log Σ e^(−βH), exact up to rounding.

    - Kaufman's formula serves a periodic square lattice of any size with two states, one coupling
      and no field. An antiferromagnet needs even sides.
    - Elimination serves small graphs, trees and narrow strips, with any couplings and fields.
    - The Kac–Ward formula serves two states with any couplings and no field, on a planar graph or
      a square, triangular or honeycomb torus, however numbered. Its result is right to
      1e-6 + 1e-13·|log Z|, or else is refused, as that of a cold glass is.

    Parameters
    ----------
    model : Ising or Potts

    Raises
    ------
    ValueError
        If no method serves the model, or rounding would spoil the result.

    References
    ----------
    B. Kaufman, Phys. Rev. 76, 1232 (1949).
    M. Kac and J. C. Ward, Phys. Rev. 88, 1332 (1952).
    C. K. Thomas and A. A. Middleton, Phys. Rev. E 80, 046708 (2009).

    Examples
    --------
    >>> pair = lattice.Ising(lattice.chain(2, periodic=False), beta=1)
    >>> bool(np.isclose(lattice.exact_log_z(pair), np.log(4 * np.cosh(1))))
    True

    The triangular antiferromagnet, which is frustrated and too wide for elimination:

    >>> model = lattice.Ising(lattice.triangular(30), beta=1, coupling=-1)
    >>> round(lattice.exact_log_z(model) / 900, 3)
    1.345
    """
    _check(model)
    if model.beta == 0:
        return model.graph.n_sites * math.log(model.states)
    return float(_log_z(model, model.beta).real)


def exact_energy(model: Model) -> float:
    """The mean total energy ⟨H⟩ = −∂ log Z/∂β, for the models that `exact_log_z` serves.

    By the Kac–Ward formula it is right to 1e-5·max|J| + 1e-13·|⟨H⟩|, or else is refused.

    Examples
    --------
    >>> pair = lattice.Ising(lattice.chain(2, periodic=False), beta=1)
    >>> bool(np.isclose(lattice.exact_energy(pair), -np.tanh(1)))
    True
    """
    _check(model)
    # f(β + iε) = f(β) + iε·f'(β) to all digits, with no difference of near-equal numbers.
    return float(-_log_z(model, complex(model.beta, COMPLEX_STEP)).imag / COMPLEX_STEP)


def _check(model: Model) -> None:
    if not isinstance(model, Model):
        raise TypeError(f"model must be an Ising or Potts model, got {model!r}")


def _log_z(model: Model, beta: complex) -> complex:
    """log Z by the cheapest method that is accurate."""
    if _is_plain_torus(model):
        return _kaufman(model, beta)
    plan = elimination.plan(model, most_memory=math.inf)
    is_quick = plan is not None and plan.work <= QUICK_WORK
    if not is_quick and model.states == 2 and not np.any(model.field):
        coupling = model.agreement / 2  # K·[s = s'] = (K/2)·(s·s' + 1)
        if drawing := drawings.draw(model.graph, coupling):
            constant = model.offset + drawing.coupling.sum()
            try:
                scatter = SCATTER_BESIDE_ELIMINATION if plan else SCATTER
                return kac_ward.log_z(drawing, beta, scatter) + beta * constant
            except kac_ward.Refusal as reason:
                if not plan:
                    raise ValueError(
                        f"no exact method serves {model}: it is too wide for elimination, and the "
                        f"Kac–Ward formula {reason}"
                    ) from None
    if not plan:
        raise ValueError(
            f"no exact method serves {model}: it takes a graph that is small, a tree or a narrow "
            "strip, or two states and no field on a planar graph or a periodic two-dimensional "
            "lattice of limited size"
        )
    return elimination.log_z(model, beta, plan)


def _kaufman(model: Model, beta: complex) -> complex:
    rows, cols = model.graph.shape
    agreement = float(model.agreement)
    ground = model.offset + max(agreement, 0) * model.graph.n_edges  # its −H
    return kaufman.log_z(rows, cols, beta * abs(agreement) / 2) + beta * ground


def _is_plain_torus(model: Model) -> bool:
    graph = model.graph
    if (graph.kind, graph.periodic, model.states, model.coupling.ndim) != ("square", True, 2, 0):
        return False
    # With even sides, flipping every other spin turns an antiferromagnet into a ferromagnet.
    unfrustrated = model.coupling >= 0 or not any(side % 2 for side in graph.shape)
    return bool(unfrustrated and not np.any(model.field))
