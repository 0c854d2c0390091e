"""Targets that are defined by a score rather than by a Hamiltonian."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import checks

from ..smc.path import Floats
from .guesses import TableChanges, per_value, with_guess
from .rewards import Function, Inpainting, Reward

SPINS = np.array([-1, 1], np.int8)


@dataclass(frozen=True)
class Tilt:
    """The target p^γ·e^r, where p is the law that the score was trained on.

    Parameters
    ----------
    gamma : float
        The exponent γ, which may be 0 or negative.
    reward : callable, Reward or Inpainting, optional
        r: takes states [B, n], in the values that the result holds, and gives [B]. Its attributes
        `changes` and `sees_masks`, if it has them, mean what they do in `Reward`.
    """

    gamma: float = 1.0
    reward: Function | None = None

    def __post_init__(self) -> None:
        checks.plain_numbers(self)
        checks.number("gamma", self.gamma)
        _ = self.checked  # refuse a bad reward now

    @cached_property
    def checked(self) -> Reward | None:
        """The reward with its options, which checks what the user's function gives."""
        if self.reward is None or isinstance(self.reward, Reward):
            return self.reward
        changes = getattr(self.reward, "changes", "auto")
        return Reward(self.reward, changes, sees_masks=getattr(self.reward, "sees_masks", False))

    def guided(self, sites: int, values: NDArray[Any], scheme: str) -> "Tilt":
        """The same target, with single-site changes that a run can afford at every step."""
        if self.checked is None:
            return self
        return replace(self, reward=with_guess(self.checked, sites, values, scheme == "paper"))

    def as_table(self, sites: int, values: NDArray[Any]) -> NDArray[np.float32] | None:
        """The reward as [site, value], if it is a sum over sites or `guided` found it to be one."""
        if isinstance(self.reward, Inpainting):
            return self.reward.table(sites, values)
        changes = self.checked and self.checked.changes
        return changes.table if isinstance(changes, TableChanges) and changes.whole else None

    def rewards(self, x: NDArray[Any]) -> Floats:
        """r(x), as [B]."""
        return np.zeros(len(x)) if self.checked is None else self.checked(x)

    def changes(self, x: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float32]:
        """The change in r when one site takes each of `values`, as [B, n, states]."""
        if self.checked is None:
            return np.zeros((*x.shape, len(values)), np.float32)
        return per_value(self.checked.site_changes(x, values), x, values)

    def change_table(self, x: NDArray[Any], values: NDArray[Any]) -> NDArray[np.float32] | None:
        """`changes` up to a constant at each site: one row if all states share it, None for 0."""
        if self.checked is None or self.checked.changes == "none":
            return None
        guess = self.checked.changes
        return guess.table[None] if isinstance(guess, TableChanges) else self.changes(x, values)

    def flips(self, spins: NDArray[Any]) -> NDArray[np.float32]:
        """The change in r when one of the ±1 `spins` flips, as [B, n]."""
        if self.checked is None:
            return np.zeros(spins.shape, np.float32)
        changes = self.checked.site_changes(spins, SPINS)
        return (
            changes if changes.ndim == 2 else np.where(spins > 0, changes[..., 0], changes[..., 1])
        )
