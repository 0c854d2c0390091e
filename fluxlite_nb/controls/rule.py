"""A rule says which bases make up the jump rates, and with what coefficients θ."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..kernels.regression import least_variance
from ..smc.path import Floats
from .bases import Basis, anchor, reads_drift

FEWEST_TO_FIT = 16  # particles: about three for each of the five coefficients of the default


class Regime(NamedTuple):
    """What a control may know of the problem."""

    gamma: float
    strength: float
    """The size of the reward, β_r for a field: 0 if there is none."""
    neighbours: int
    """How many states are one change away."""
    has_energy: bool
    particles: float = math.inf
    """In a chain that has to fit θ on its own, with no pilot."""

    @property
    def few(self) -> bool:
        """Whether there are too few particles to fit θ on, as with a large network."""
        return self.particles < FEWEST_TO_FIT

    @property
    def strong(self) -> bool:
        """Whether one change can move the reward so far that guided rates have a heavy tail."""
        return self.strength >= 1


@dataclass(frozen=True)
class Rule:
    """Rates Σ θ_j·Q_j over `bases`. θ is `fixed`, or else it minimises the weights' variance."""

    bases: tuple[Basis, ...]
    fixed: tuple[float, ...] | None = None
    damping: float = 1.0
    penalty: float = 0.0
    """On the distance from the anchor, at the end of the path; it grows as the ramp squared."""
    weighted: bool = True
    shrink: bool = False
    """Whether to shrink a θ far above 1, which noise can give a basis with little divergence."""
    sweep: bool = False
    """Whether Markov sweeps that keep q follow the steps, where the score allows one."""

    @property
    def names(self) -> list[str]:
        """A distinct label for each basis."""
        names = [basis.__name__.strip("<>") for basis in self.bases]
        return [n if names.count(n) == 1 else f"{n}_{i}" for i, n in enumerate(names)]

    @property
    def caveat(self) -> str | None:
        """Why a run under this rule is biased, if it is."""
        if self.weighted:
            return None
        return "control 'pg' carries no weights, so it is biased: use another control"

    @cached_property
    def reads_drift(self) -> bool:
        """Whether the rates need ∂ℓ/∂t, which costs a second pass of the score."""
        return any(map(reads_drift, self.bases))

    def choose(self, source: Floats, divergence: Floats, weight: Floats, ramp: float) -> Floats:
        """θ [chain, basis]. The arrays are [chain, particle], and div Q adds a basis axis."""
        if self.fixed is not None:
            return np.array([self.fixed], float).repeat(len(weight), axis=0)
        terms = (np.ascontiguousarray(array, float) for array in (source, divergence, weight))
        chains, count = len(weight), len(self.bases)
        theta, buffer = np.zeros((chains, count)), np.zeros((chains, count + 4, count + 1))
        penalty = float(self.penalty * ramp**2)
        if not least_variance(*terms, self._anchor, penalty, self.shrink, buffer, theta):
            raise FloatingPointError("a basis or the score gave a rate that is not finite")
        return self.damping * theta

    @cached_property
    def _anchor(self) -> Floats:
        return np.array([basis is anchor for basis in self.bases], float)


class Rules(Protocol):
    """A control, as a path with a score sees it."""

    def rule(self, regime: Regime) -> Rule: ...
