"""Plain importance sampling from a listed law: the baselines that samplers are set against."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..smc.path import START, Floats, Move, State, Swarm
from .chain import floored_log
from .jumps import draw
from .listing import Listing, probabilities
from .population import diffusion, follow
from .schemes import ListedPath

BASELINES = ("is_prior", "is_guided", "independent")


@dataclass
class ImportanceSampling(ListedPath):
    """Draws from `proposal`, and in its one step weighs by the target over the proposal."""

    proposal: Floats

    def start(self, swarm: Swarm) -> Move:
        return Move({"index": draw(self.proposal, swarm.keys(0, START))}, np.zeros(swarm.size))

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        gain = (self.listing.log_target - floored_log(self.proposal))[state["index"]]
        self._settle(state)
        return Move(state, gain)

    def report(self, history: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        return xr.Dataset(attrs={"path": "importance"})


def baseline(listing: Listing, name: str, scheme: str, steps: int) -> ImportanceSampling:
    """Draws from the chain's own law, from where `pg` ends after `steps`, or from the target."""
    if name == "is_guided":
        proposal = follow(diffusion(listing, "pg", scheme, steps))[0]
    elif name == "is_prior":
        proposal = listing.chain.noised(0).ravel()
    else:
        proposal = probabilities(listing.log_target)
    return ImportanceSampling(listing, 1, proposal)
