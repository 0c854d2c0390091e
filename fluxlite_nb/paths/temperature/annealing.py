"""The temperature path q ∝ e^(−βH), for any model with a Hamiltonian."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice import datasets, observables
from lattice.datasets import Contents
from lattice.models import Model
from lattice.moves import NativeMove
from lattice.runtime.jit import small_kernel

from ...smc.outcome import chain_shares
from ...smc.path import START, SWEEP, Floats, Path, RunContext, State, Transition

STEPS_AT_ONCE = 256  # of the curves, whose jackknife then needs 2 MB an array at 16 chains


class Start(NamedTuple):
    """Equally weighted `spins` [particle, site] of the model at `beta`."""

    beta: float
    spins: NDArray[Any]


@dataclass
class TemperaturePath(Path):
    """Population annealing: change β a little, weigh the particles by their energy, and sweep them.

    The sweeps are shared out evenly between the steps.

    References
    ----------
    Hukushima and Iba, AIP Conf. Proc. 690, 200 (2003).
    Neal, Statistics and Computing 11, 125 (2001).
    """

    moves: NativeMove
    betas: Floats
    """Where the path starts, and then the β of each sweep."""
    steps: int
    initial: NDArray[Any] | None = None
    """Particles [particle, site] at the first β, to use in turn. None are needed at β = 0."""
    probing: bool = False
    """Whether to record the diagnostics that a pilot run needs."""

    def __post_init__(self) -> None:
        self.model: Model = self.moves.model
        self.layout, self.thread_safe = self.moves.layout, self.moves.thread_safe
        self.sites = self.model.graph.n_sites
        sweeps = len(self.betas) - 1
        self.packed, self.cost = ("spins",), self.moves.cost * sweeps
        self.boundaries = [step * sweeps // self.steps for step in range(self.steps + 1)]
        """The sweeps that are done before each step, and at the end."""

    def start(self, context: RunContext) -> Transition:
        if self.initial is None:
            spins = self.layout.random(context.keys(0, START), context.workers)
            log_z = self.sites * np.log(self.model.states)
        else:
            first = context.chains.start * context.particles
            turns = np.arange(first, first + context.size)
            spins = self.layout.pack(self.initial.take(turns, axis=0, mode="wrap"), context.workers)
            log_z = 0.0
        return Transition(self._measured({"spins": spins}, context), np.full(context.size, log_z))

    def adopt(self, spins: NDArray[Any], context: RunContext) -> State:
        """The state before the first step, from `spins` [block, site, lane] at the first β."""
        return self._measured({"spins": self.layout.adopt(spins)}, context)

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        first, last = self.boundaries[step], self.boundaries[step + 1]
        arguments = self._arguments(state, first, last, context)
        log_increment = self.moves.anneal(*arguments, context.workers)
        return self._transition(self._measured(state, context), log_increment, {}, context)

    def take(self, spins: Any, ancestors: NDArray[np.intp], context: RunContext) -> None:
        self.layout.take(spins, ancestors, context.workers)

    def _arguments(
        self, state: State, first: int, last: int, context: RunContext
    ) -> tuple[Any, Floats, Floats, Any]:
        """What a move needs to go from the β of sweep `first` to that of `last`."""
        keys = context.keys(first, SWEEP).reshape(context.shape)
        return state["spins"], state["energies"], self.betas[first : last + 1], keys

    def _measured(self, state: State, context: RunContext) -> State:
        energy, magnetization = self.layout.measure(state["spins"], context.workers)
        state.update(energies=energy[: context.size], magnetizations=magnetization[: context.size])
        return state

    def _transition(
        self, state: State, log_increment: Floats, diagnostics: State, context: RunContext
    ) -> Transition:
        shape = context.shape
        if self.probing:  # the variance of the increment, and its covariance with the one before
            excess = excess_of(log_increment.reshape(shape))
            before = state.get("excess", 0 * log_increment).reshape(shape)
            moments = np.array([excess * excess, excess * before]).sum(axis=2) / shape[1]
            diagnostics["variance"], diagnostics["lag_covariance"] = moments
            state["excess"] = excess.ravel()
        totals = state["energies"].reshape(shape), state["magnetizations"].reshape(shape)
        return Transition(state, log_increment, diagnostics, observed(*totals, self.sites))

    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        return self.layout.unpack(state["spins"], context.size)

    def describe(self, values: NDArray[Any]) -> Contents:
        return datasets.describe_spins(values, self.model)

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        sweeps = np.array(self.boundaries[1:])
        report = curves(self.model, self.betas[sweeps], sweeps, history)
        return report.assign_attrs(moves=self.moves.name)


def observed(energy: Floats, magnetization: Floats, sites: int) -> State:
    """What `curves` needs the history to keep the sums of, from totals [chain, particle]."""
    lowest = energy.min(axis=1, keepdims=True).repeat(energy.shape[1], axis=1)
    constants = {"e0": lowest / sites, "particles": np.full(energy.shape, float(energy.shape[1]))}
    return observables.powers(energy - lowest, magnetization, sites) | constants


def curves(
    model: Model, beta: Floats, sweeps: Any, history: Mapping[str, Floats], gap: float = 0.0
) -> Contents:
    """The observables at each `beta`, with their jackknife errors."""
    sites, flip = model.graph.n_sites, observables.largest_flip(model)
    pieces = []
    for first in range(0, len(beta), STEPS_AT_ONCE):
        steps = slice(first, first + STEPS_AT_ONCE)
        scale = observables.Scale(sites, beta[steps], None, flip, gap)
        pieces.append(_estimates({name: kept[:, steps] for name, kept in history.items()}, scale))
    found = {name: np.concatenate([piece[name] for piece in pieces], axis=1) for name in pieces[0]}
    found["energy"] = sites * found["energy_per_site"]
    variables: dict[str, Any] = {"path_beta": ("step", beta), "path_sweeps": ("step", sweeps)}
    for name, (value, error) in found.items():
        variables |= {f"path_{name}": ("step", value), f"path_{name}_error": ("step", error)}
    # Steered or not, a run has the same variables, so that the two can be set side by side.
    variables["theta"] = (("chain", "step", "basis"), np.zeros((*history["ess"].shape, 1)))
    variables["basis"] = (("basis",), np.array(["energy"]))
    return Contents(variables, {"path": "temperature", "sweeps": int(sweeps[-1])})


def _estimates(history: Mapping[str, Floats], scale: observables.Scale) -> dict[str, Any]:
    """Pool the chains, in proportion to their Z. Each counted its energy from its own `e0`."""
    share = chain_shares(history["log_z"])
    e0, particles = history["e0"].sum(axis=2), history["particles"].sum(axis=2)
    sums = {
        name: (share[..., None] * history[name]).swapaxes(1, 2)  # [chain, part, step]
        for name in (*observables.MOMENTS, "particles")
    }
    mass = sums.pop("particles") / particles[:, None]
    origin = np.take_along_axis(e0, share.argmax(axis=0)[None], axis=0)[0]
    shift = (e0 - origin)[:, None]
    sums["e2"] += shift * (2 * sums["e"] + shift * mass)
    sums["e"] += shift * mass
    samples = 1 / np.sum(share**2 / (history["ess"] * particles), axis=0)
    return observables.estimates(sums, mass, scale._replace(samples=samples, origin=origin))


def excess_of(log_increment: Floats) -> Floats:
    """How far each increment lies above its chain's mean, scaled to the variance that ESS implies.

    Normal increments are left as they are. A particle that is frozen high in energy may lose any
    amount, but costs no more than its own weight.
    """
    excess = log_increment.copy()
    _centre_and_scale(excess)
    return excess


@small_kernel
def _centre_and_scale(rows: Floats) -> None:
    chains, count = rows.shape
    for chain in range(chains):
        mean, top, variance, total, squares = 0.0, -math.inf, 1e-30, 0.0, 0.0
        for value in rows[chain]:
            mean, top = mean + value / count, value if value > top else top
        for value in rows[chain]:
            weight, distance = math.exp(value - top), value - mean
            variance += distance * distance / count
            total, squares = total + weight, squares + weight * weight
        ratio = math.log(count * squares / (total * total)) / variance  # the log is −log ESS/N
        scale = 1.0 if ratio > 1 else math.sqrt(ratio) if ratio > 0 else 0.0
        for particle in range(count):
            rows[chain, particle] = (rows[chain, particle] - mean) * scale
