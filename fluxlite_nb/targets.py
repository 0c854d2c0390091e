"""Targets that are defined by a score rather than by a Hamiltonian."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import checks


@dataclass(frozen=True)
class Tilt:
    """The target p^γ·e^r, where p is the law that the score was trained on.

    Parameters
    ----------
    gamma : float
        The exponent γ.
    reward : callable, optional
        r: takes states [B, n], in the values that the result holds, and gives [B]. If it has a
        method `changes(x)`, that gives r(x with site i set to value v) − r(x) as [B, n, states].
    """

    gamma: float = 1.0
    reward: Callable[[NDArray[Any]], Any] | None = None

    def __post_init__(self) -> None:
        checks.number("gamma", self.gamma)
        if self.reward is not None and not callable(self.reward):
            raise TypeError(f"reward must be a function of states [B, n], got {self.reward!r}")

    def rewards(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """r(x), as [B]."""
        return np.zeros(len(x)) if self.reward is None else np.asarray(self.reward(x), float)

    def changes(self, x: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float32]:
        """The change in r when one site takes each of `values`, as [B, n, states]."""
        if self.reward is not None and hasattr(self.reward, "changes"):
            return np.asarray(self.reward.changes(x), np.float32)
        changes = np.zeros((*x.shape, len(values)), np.float32)
        before, rows, trial = self.rewards(x), np.arange(len(x)), x.copy()
        for site in range(x.shape[1]):
            for shift in range(1, len(values)):
                index = (np.searchsorted(values, x[:, site]) + shift) % len(values)
                trial[:, site] = values[index]
                changes[rows, site, index] = self.rewards(trial) - before
            trial[:, site] = x[:, site]
        return changes
