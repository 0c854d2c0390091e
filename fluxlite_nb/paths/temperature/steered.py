"""The temperature path with fluxes, and with Wolff's cluster flips where correlations grow long.

Plain annealing adds variance because a lucky flip lowers the energy for many sweeps to come.
A flux makes such flips likelier and charges for them at once, so that the two cancel. If F is the
probability of a step's moves and g = ∂ log F/∂θ, steering adds about −θ·g to the log-weight. The
best θ is therefore the regression of a particle's later log-weight increments on g:

    θ = fisher⁻¹·covariance,    fisher = E[g·gᵀ],    covariance = Cov(g, later increments)
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.datasets import Contents
from lattice.moves.metropolis import Steering
from lattice.runtime.blocks import LANES, pack
from lattice.runtime.jit import small_kernel

from ...smc.path import WOLFF, Floats, RunContext, State, Transition
from .annealing import TemperaturePath, excess_of

WOLFF_PERIOD = 4  # sweeps
LARGE_CLUSTER, LARGE_FLUCTUATION = 130, 15  # flips pay above this n·⟨m²⟩ and this n·Var |m|
MEMORY, WINDOW = 1 / 16, 1 / 8  # how far back g counts and θ learns, as shares of the path
RIDGE, BLOCK_RIDGE = 2e-2, 2e-3


class PilotFit(NamedTuple):
    """A pilot's estimates at each `beta`. With them, no particle's moves depend on the others."""

    beta: Floats
    slope: Floats
    """[beta, flux]: θ over the change in β of one sweep."""
    abs_m: Floats
    m2: Floats

    def at(self, betas: Floats) -> "PilotFit":
        """The estimates at other `betas`, interpolated."""
        order = np.argsort(self.beta)
        place = np.interp(betas, self.beta[order], np.arange(len(order)))
        shares = np.maximum(1 - np.abs(np.argsort(order) - place[:, None]), 0)
        return PilotFit._make(shares @ values for values in self)


@dataclass
class SteeredPath(TemperaturePath):
    """Takes θ and its Wolff flips from a pilot's `fit`. Without one, each chain learns them."""

    fluxes: bool = True
    wolff: bool = True
    fit: PilotFit | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._fluxes: Any = self.moves.fluxes
        self._wolff: Any = self.moves.wolff
        if self.fit:
            ends = self.betas[self.boundaries]
            self._fit = self.fit.at((ends[:-1] + ends[1:]) / 2)
            self._planned_seeds = _seeds(self._fit.abs_m, self._fit.m2, self.sites)

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        first, last = self.boundaries[step], self.boundaries[step + 1]
        delta_beta = float(self.betas[last] - self.betas[first]) / (last - first)
        seeds = self._seeds(state, step, weight)
        diagnostics: State = {"seeds": seeds}
        steering = None
        if self.fluxes:
            diagnostics["flux"] = theta = self._theta(state, step, delta_beta, context)
            by_lane = theta.astype(np.float32).take(_by_lane(theta.shape, context.particles))
            steering = Steering(by_lane, self.probing or not self.fit)
        log_increment, gradient = self._sweep(state, range(first, last), steering, seeds, context)
        if steering and steering.learning:
            if "trace" not in state:
                state["trace"] = np.zeros((context.size, theta.shape[1]))
            excess = excess_of(log_increment.reshape(context.shape))
            memory = math.exp(-1 / (MEMORY * self.steps))
            fisher, covariance = np.zeros((*theta.shape, theta.shape[1])), np.zeros(theta.shape)
            _add_moments(excess, gradient, state["trace"], memory, theta, fisher, covariance)
            if self.probing:
                diagnostics |= {"fisher": fisher, "covariance": covariance}
            if not self.fit:
                fading = math.exp(-1 / (WINDOW * self.steps))
                state["fisher"] = delta_beta**2 * fisher + fading * state.get("fisher", 0)
                state["covariance"] = delta_beta * covariance + fading * state.get("covariance", 0)
        return self._transition(state, log_increment, diagnostics, context)

    def _seeds(self, state: State, step: int, weight: Floats) -> NDArray[np.intp]:
        """How many clusters each chain flips."""
        if not self.wolff or self.sites <= LARGE_CLUSTER:
            return np.zeros(len(weight), np.intp)
        if self.fit and not self.probing:
            return self._planned_seeds[step : step + 1].repeat(len(weight))
        m = np.abs(state["magnetizations"]).reshape(weight.shape) / self.sites
        return _seeds((weight * m).sum(axis=1), (weight * m * m).sum(axis=1), self.sites)

    def _theta(self, state: State, step: int, delta_beta: float, context: RunContext) -> Floats:
        """θ [chain, flux], for sweeps that each raise β by `delta_beta`."""
        most = self._fluxes.most_theta
        if self.fit:
            theta = (delta_beta * self._fit.slope[step, None]).repeat(len(context.chains), axis=0)
        elif "fisher" in state:
            shrinkage = context.particles / (context.particles + len(most) / 2)
            theta = delta_beta * shrinkage * regress(state["fisher"], state["covariance"])
        else:
            theta = np.zeros((len(context.chains), len(most)))
        return np.maximum(np.minimum(theta, most), -most)

    def _sweep(
        self,
        state: State,
        sweeps: range,
        steering: Steering | None,
        seeds: Any,
        context: RunContext,
    ) -> tuple[Floats, NDArray[np.float32]]:
        """The increment and g of the `sweeps`, with cluster flips between if there are `seeds`.

        Chains differ in that only with no pilot, where a step is one sweep. So no chain's random
        numbers depend on another's seeds.
        """
        first, last, flipping = sweeps.start, sweeps.stop, np.count_nonzero(seeds)
        totals: Any = None
        while first < last:
            due = first + WOLFF_PERIOD - first % WOLFF_PERIOD if flipping else math.inf
            end = int(min(due, last))
            arguments = self._arguments(state, first, end, context)
            parts = self._fluxes.steer(*arguments, steering, context.workers)
            totals = (totals[0] + parts[0], totals[1] + parts[1]) if totals else parts
            if end == due:
                each, keys = seeds.repeat(context.particles), context.keys(end, WOLFF)
                self._wolff.flip(state["spins"], self.betas[end], each, keys, context.workers)
            self._measured(state, context)
            first = end
        return totals

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        of_chains = {name: state.pop(name) for name in ("fisher", "covariance") if name in state}
        return super().select(state, ancestors) | of_chains

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        report = super().report(history).assign(seeds=(("chain", "step"), history["seeds"]))
        if self.fluxes:
            theta = (("chain", "step", "basis"), history["flux"])
            report = report.assign(theta=theta, basis=(("basis",), np.array(self._fluxes.names)))
        return report


def _seeds(abs_m: Floats, m2: Floats, sites: int) -> NDArray[np.intp]:
    """1/⟨m²⟩ seeds, whose clusters cover about half of the sites; or none if they would not pay."""
    pays = (sites * m2 > LARGE_CLUSTER) & (sites * (m2 - abs_m**2) > LARGE_FLUCTUATION)
    return np.rint(pays / np.maximum(m2, 1 / sites)).astype(np.intp)


@functools.lru_cache(4)
def _by_lane(shape: tuple[int, int], particles: int) -> NDArray[np.intp]:
    """The flat indices that turn an array [chain, flux] into one [block, flux, lane]."""
    return pack(np.arange(math.prod(shape)).reshape(shape).repeat(particles, axis=0))


@small_kernel
def _add_moments(
    excess: Floats,
    gradient: Any,
    trace: Floats,
    memory: float,
    theta: Floats,
    fisher: Floats,
    covariance: Floats,
) -> None:
    """Add one step's share to each chain's `fisher` and `covariance`.

    The `trace` is the g that may still pay: this step's, the last one's, and older ones, fading.
    """
    particles, fluxes = excess.shape[1], theta.shape[1]
    for particle in range(excess.size):
        chain, block, lane = particle // particles, particle // LANES, particle % LANES
        steered, share = 0.0, 1 / particles
        for i in range(fluxes):
            steered += theta[chain, i] * gradient[block, i, lane]
        for i in range(fluxes):
            g = np.float64(gradient[block, i, lane])
            # What steering took off the increment is put back, to find θ itself and not its error.
            later = excess[chain, particle % particles] * (g + trace[particle, i])
            covariance[chain, i] += share * (later + steered * g)
            trace[particle, i] = g + memory * trace[particle, i]
            for j in range(fluxes):
                fisher[chain, i, j] += share * g * gradient[block, j, lane]


def regress(fisher: Floats, covariance: Floats) -> NDArray[Any]:
    """Solve fisher·θ = covariance along a first axis, by ridge regression."""
    _add_ridge(steadied := fisher.copy())
    return np.linalg.solve(steadied, covariance[..., None])[..., 0]


@small_kernel
def _add_ridge(fisher: Floats) -> None:
    """A flux that was barely felt then gets no θ."""
    for row in range(len(fisher)):
        of_blocks = BLOCK_RIDGE * fisher[row, 1, 1] if fisher.shape[1] > 1 else 0.0
        for i in range(fisher.shape[1]):
            fisher[row, i, i] += RIDGE * fisher[row, i, i] + of_blocks * (i > 0) + 1e-300
