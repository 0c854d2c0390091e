"""Targets that are defined by a score rather than by a Hamiltonian."""

from dataclasses import dataclass
from functools import cached_property

from lattice.runtime import checks

from .rewards import Function, Reward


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

    Examples
    --------
    >>> def coins(x):  # every token is 0 or 1 with equal probability
    ...     return np.zeros((*x.shape, 2))
    >>> prior = fl.MaskedDenoiser(coins, length=4, states=2, mask=2)
    >>> run = fl.sample(fl.Tilt(reward=lambda x: x.sum(axis=1)), prior, rng=0)
    >>> bool(abs(run.log_z - 4 * np.log((1 + np.e) / 2)) < 0.1)
    True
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


def reward_of(target: object) -> Reward | None:
    """The checked reward of any target. Only a `Tilt` can have one."""
    return target.checked if isinstance(target, Tilt) else None
