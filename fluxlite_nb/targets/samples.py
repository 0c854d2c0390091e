"""Samples of a user's model as a Dataset."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from lattice.datasets import COMPRESSED, SAMPLE_DIMS, from_spins
from lattice.models import Ising, Model
from lattice.runtime import store

from .rewards import Reward

EXACT, SCORE_LIMITED = "exact", "only as good as the score"  # for the attribute `accuracy`


def from_tokens(tokens: NDArray[Any], states: int) -> xr.Dataset:
    """`tokens` [chain, draw, position] of a model that is no lattice."""
    variable = xr.Variable((*SAMPLE_DIMS, "position"), tokens, encoding=COMPRESSED)
    return xr.Dataset({"tokens": variable}, attrs={"states": states, **store.stamp("samples")})


def from_tilted(spins: NDArray[Any], trained_on: Model) -> xr.Dataset:
    """`spins` measured by the training model, which the Dataset does not name as their law."""
    dataset = from_spins(spins, trained_on).drop_vars(["coupling", "field"], errors="ignore")
    for name in ("model", "beta", "coupling", "field"):
        dataset.attrs.pop(name, None)
    if isinstance(trained_on, Ising):
        del dataset.attrs["states"]
    return dataset


def with_reward(dataset: xr.Dataset, values: NDArray[Any], reward: Reward | None) -> xr.Dataset:
    """Add the `reward` of `values` [chain, draw, site], if there is one."""
    if reward is None:
        return dataset
    rewards = reward.once_each(values.reshape(-1, values.shape[2]))
    return dataset.assign(reward=(SAMPLE_DIMS, np.reshape(rewards, values.shape[:2])))
