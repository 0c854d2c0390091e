"""The temperature path with fluxes, and with cluster flips where correlations grow long.

Plain annealing gains variance because a lucky flip lowers the energy for many sweeps to come.
A flux makes such flips likelier and charges for them at once, so that the two cancel. The best θ
is therefore the regression of a particle's later gains on its luck with each flux.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...smc.path import WOLFF, Floats, Move, State, Swarm
from .annealing import TemperaturePath, excess_of
from .moves import LocalMoves

FLOOD_PERIOD = 4  # sweeps
LARGE_CLUSTER, LARGE_FLUCTUATION = 130, 15  # floods pay above this n·⟨m²⟩ and this n·Var |m|
MEMORY, WINDOW = 1 / 16, 1 / 8  # how far back luck counts and θ learns, as shares of the path
RIDGE, BLOCK_RIDGE = 3e-3, 1e-4


class Guide(NamedTuple):
    """A pilot's findings at each `beta`. With them, no particle's moves depend on the others."""

    beta: Floats
    slope: Floats
    """[beta, flux]: θ over the change in β of one sweep."""
    abs_m: Floats
    m2: Floats

    def at(self, beta: float) -> "Guide":
        """The findings at one β, as a single row."""
        order = np.argsort(self.beta)
        place = np.interp(beta, self.beta[order], np.arange(len(order)))
        shares = np.maximum(1 - np.abs(np.argsort(order) - place), 0)[None]
        return Guide._make(shares @ values for values in self)


@dataclass
class SteeredPath(TemperaturePath):
    """Follows its `guide`. Without one, each chain learns from its own past."""

    moves: LocalMoves
    fluxes: bool = True
    floods: bool = True
    guide: Guide | None = None

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        first, last = self.stops[step : step + 2]
        pace = (self.betas[last] - self.betas[first]) / (last - first)
        here = self.guide.at(self.betas[first : last + 1].mean()) if self.guide else None
        notes: State = {"seeds": self._seeds(state, None if self.probing else here, weight)}
        if self.fluxes:
            notes["flux"] = self._steer(state, here, pace, swarm)
        gain = self._travel(state, range(first, last), notes["seeds"], swarm)
        if "luck" in state:
            notes |= self._learn(state, gain, pace, swarm)
        return self._move(state, gain, notes, swarm)

    def _seeds(self, state: State, here: Guide | None, weight: Floats) -> NDArray[np.intp]:
        """For each chain, 1/⟨m²⟩ seeds, whose clusters cover about half of the sites; or none."""
        m = np.abs(state["magnetizations"]).reshape(weight.shape) / self.sites
        abs_m, m2 = (here.abs_m, here.m2) if here else ((weight * m**k).sum(axis=1) for k in (1, 2))
        cluster, fluctuation = self.sites * m2, self.sites * (m2 - abs_m**2)
        pays = (cluster > LARGE_CLUSTER) & (fluctuation > LARGE_FLUCTUATION)
        seeds = np.rint(self.floods * pays / np.maximum(m2, 1 / self.sites)).astype(np.intp)
        return np.broadcast_to(seeds, len(weight))

    def _steer(self, state: State, here: Guide | None, pace: float, swarm: Swarm) -> Floats:
        """Give each particle its chain's θ."""
        theta = np.zeros((len(swarm.chains), len(self.moves.fluxes)))
        if here:
            theta += pace * here.slope
        elif "slope" in state:
            theta += pace * state["slope"][:: swarm.particles]
        theta = theta.clip(-self.moves.most_theta, self.moves.most_theta)
        state["theta"] = theta.repeat(swarm.particles, axis=0)
        if self.probing or not here:
            state["luck"] = np.zeros_like(state["theta"])
        return theta

    def _travel(self, state: State, sweeps: range, seeds: NDArray[Any], swarm: Swarm) -> Floats:
        """Make the `sweeps`, with a flood after every few if there are `seeds`.

        Chains differ in that only with no guide, where a step is one sweep. So no chain's random
        numbers depend on another's seeds.
        """
        due = [n + 1 for n in sweeps if (n + 1) % FLOOD_PERIOD == 0] if seeds.any() else []
        gain = np.zeros(swarm.size)
        for first, last in pairwise(sorted({sweeps.start, *due, sweeps.stop})):
            gain += self._sweep(state, first, last, swarm)
            if due and last % FLOOD_PERIOD == 0:
                each, keys = seeds.repeat(swarm.particles), swarm.keys(last, WOLFF)
                self.moves.flood(state["spins"], self.betas[last], each, keys, swarm.workers)
            self._measure(state, swarm)
        return gain

    def _learn(self, state: State, gain: Floats, pace: float, swarm: Swarm) -> dict[str, Floats]:
        """Gather this step's share of the regression, and solve it if no guide did."""
        luck = state.pop("luck")
        # The trace is the luck that may still pay: this step's, the last one's, and older, fading.
        trace = luck + state.get("trace", 0)
        state["trace"] = luck + np.exp(-1 / (MEMORY * self.steps)) * (trace - luck)
        luck, trace = (a.reshape(*swarm.shape, -1) for a in (luck, trace))
        gram = luck.swapaxes(1, 2) @ luck / swarm.particles
        # What steering took off the gain is put back, to find θ itself and not its error.
        link = (excess_of(gain.reshape(swarm.shape))[..., None] * trace).mean(axis=1)
        link += (gram * state["theta"][:: swarm.particles, None]).sum(axis=2)
        if self.guide is None:
            self._adapt(state, pace**2 * gram, pace * link, swarm)
        return {"gram": gram, "link": link} if self.probing else {}

    def _adapt(self, state: State, gram: Floats, link: Floats, swarm: Swarm) -> None:
        fading = np.exp(-1 / (WINDOW * self.steps))
        state["gram"] = gram + fading * state.get("gram", 0)
        state["link"] = link + fading * state.get("link", 0)
        trust = swarm.particles / (swarm.particles + link.shape[1] / 2)
        slope = trust * regress(state["gram"], state["link"])
        state["slope"] = slope.repeat(swarm.particles, axis=0)

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        of_chains = {name: state.pop(name) for name in ("gram", "link") if name in state}
        return super().select(state, ancestors) | of_chains

    def report(self, history: Mapping[str, NDArray[Any]]) -> xr.Dataset:
        report = super().report(history).assign(seeds=(("chain", "step"), history["seeds"]))
        if self.fluxes:
            theta = (("chain", "step", "basis"), history["flux"])
            report = report.drop_dims("basis").assign(theta=theta, basis=self.moves.fluxes)
        return report


def regress(gram: Floats, link: Floats) -> NDArray[Any]:
    """Solve gram·θ = link, with any leading axes. A flux that was barely felt gets no θ."""
    diagonal = np.diagonal(gram, axis1=-2, axis2=-1)
    ridge = RIDGE * diagonal + 1e-300
    ridge[..., 1:] += BLOCK_RIDGE * diagonal[..., 1:2]
    steadied = gram + ridge[..., None] * np.eye(ridge.shape[-1])
    return np.linalg.solve(steadied, link[..., None])[..., 0]
