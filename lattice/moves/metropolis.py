"""Metropolis sweeps of packed particles, steered or not. Each half sweep has its own β.

Steering twists the acceptance probability p to p + p(1 − p)·δ, and divides the weight by the factor
1 + (accepted − p)·δ by which that favoured the outcome. This is exact for any δ between −1 and 1
that is known before the draw. Here δ = θ₀·ΔE + s·(the bias field of the spin's blocks).
"""

import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..models import Ising
from ..resampling import Floats
from ..runtime import streams
from ..runtime.blocks import LANES, cast, load, store
from ..runtime.jit import borrowing_formula, formula, kernel
from ..runtime.streams import lane_uniform
from ..runtime.threads import Workers
from . import scales, trials
from .base import NativeMove
from .layout import Keys
from .scales import Tree, add, add_projections, find_biases
from .trials import Terms, table_of
from .wolff import Wolff

RUN = 64  # trials whose sums are kept in float32


class Metropolis(NativeMove):
    """Single-site Metropolis updates, one colour of sites after another: `moves="local"`.

    References
    ----------
    Metropolis, Rosenbluth, Rosenbluth, Teller and Teller, J. Chem. Phys. 21, 1087 (1953).

    Examples
    --------
    >>> model, rng = lattice.Ising(lattice.square(4), beta=0.3), np.random.default_rng(0)
    >>> lattice.moves.Metropolis().sweep(model, np.ones((5, 16)), rng).shape
    (5, 16)
    """

    name, gpu_annealing = "local", True

    @cached_property
    def terms(self) -> Terms:
        return trials.terms_of(self.model)

    @cached_property
    def trial(self) -> Callable[..., Any]:
        return trials.fastest(self.model, self.terms)

    @cached_property
    def rule(self) -> trials.Rule:
        return trials.rule_of(self.model)

    @cached_property
    def cost(self) -> float:
        by_site, by_link = trials.COSTS[self.trial]
        return by_site * len(self.terms.order) + by_link * len(self.terms.neighbours)

    @cached_property
    def fluxes(self) -> "Fluxes":
        return Fluxes(self)

    @cached_property
    def wolff(self) -> Wolff | None:
        return Wolff().on(self.model) if Wolff.serves(self.model) else None

    def update(self, spins: Any, beta: float, keys: Keys, workers: Workers) -> None:
        self.anneal(spins, np.zeros(keys.size), np.full(2, beta), keys, workers)

    def anneal(
        self, spins: Any, energy: Floats, betas: Floats, keys: Keys, workers: Workers
    ) -> Floats:
        return self.steer(spins, energy, betas, keys, None, workers)[0]

    def steer(
        self,
        spins: Any,
        energy: Floats,
        betas: Floats,
        keys: Keys,
        steering: "Steering | None",
        workers: Workers,
    ) -> tuple[Floats, NDArray[np.float32]]:
        """`anneal` under fluxes. Also gives ∂ log F/∂θ [block, flux, lane], if learning."""
        blocks, count, mode = len(spins), keys.size, PLAIN
        if steering:
            mode = Mode(True, self.fluxes.has_blocks, steering.learning)
        theta = steering.theta if steering else np.zeros((blocks, 1, LANES), np.float32)
        log_increment, gradient = np.empty((blocks, LANES)), np.zeros(theta.shape, np.float32)
        halves = 2 * len(betas) - 2
        tables, ahead = np.empty((halves, trials.ROW), np.float32), np.empty(halves)
        trials.fill_tables(betas, self.rule, mode.steered, tables, ahead)
        sweeps = Sweeps(tables, ahead, streams.pack_keys(keys), theta, log_increment, gradient)
        tree = self.fluxes.tree if mode.blocks else scales.NO_TREE
        work = spins.shape[1] * LANES * (len(betas) - 1) // 8  # trials are light work
        loop = workers.version(sweep_kernel)(self.trial, mode)
        workers.launch(loop, blocks, work, spins, self.terms, tree, sweeps)
        return log_increment.ravel()[:count] - (betas[-1] - betas[0]) * energy, gradient


class Steering(NamedTuple):
    theta: NDArray[np.float32]
    """[block, flux, lane]"""
    learning: bool


class Fluxes:
    """The fluxes that can steer a move: one of the energy, and two for each scale of blocks."""

    def __init__(self, move: Metropolis) -> None:
        self.model, self.steer = move.model, move.steer
        coupling = self.model.coupling
        mixed = (coupling < 0).any() and (coupling > 0).any()
        self.has_blocks = isinstance(self.model, Ising) and not mixed
        self.cost = (0.28 if self.has_blocks else 0.15) * self.model.graph.n_sites

    @cached_property
    def tree(self) -> Tree:
        return scales.grow_tree(self.model.graph)

    @cached_property
    def names(self) -> list[str]:
        """One for each coefficient θ."""
        levels = range(len(self.tree.first) - 1 if self.has_blocks else 0)
        sizes = [scales.CELL * 4**level for level in levels]
        return ["energy", *(f"m{power} of {size}" for size in sizes for power in (2, 4))]

    @cached_property
    def most_theta(self) -> Floats:
        """With no more than this, every δ stays between −1 and 1."""
        ends = self.model.graph.edges
        strength = np.broadcast_to(np.abs(self.model.coupling), len(ends)).repeat(2)
        field = np.bincount(ends.ravel(), strength).max(initial=0) + np.abs(self.model.field).max()
        energy = scales.MOST_BIAS / (2 * field) if field else 0.0
        return np.array([energy, *np.ones(len(self.names) - 1)])  # biases bound themselves


class Sweeps(NamedTuple):
    """Some half sweeps, with the arrays that take their results."""

    tables: NDArray[np.float32]
    ahead: NDArray[np.float64]
    """The change in β that is still to come after each."""
    keys: NDArray[np.uint32]
    theta: NDArray[np.float32]
    """[block, flux, lane]"""
    log_increment: NDArray[np.float64]
    """The log-weight that the moves add, as [block, lane]."""
    gradient: NDArray[np.float32]
    """∂ log F/∂θ ≈ Σ (accepted − its probability)·∂δ/∂θ of the moves, as [block, flux, lane]."""


class Mode(NamedTuple):
    """What is compiled into a sweep."""

    steered: bool = False
    blocks: bool = False
    learning: bool = False


PLAIN = Mode()


class Scratch(NamedTuple):
    """One thread's working memory, as [trial of a run, lane] or [block of the tree, lane]."""

    uniforms: NDArray[np.float32]
    sums: NDArray[np.int8]
    """Of the spins that the last half sweep met. They lead the other half's next moves."""
    means: NDArray[np.float32]
    biases: NDArray[np.float32]
    gradient: NDArray[np.float32]


@formula
def allocate(tree: Tree) -> Scratch:
    floats = np.empty((3, tree.first[-1] + 1, LANES), np.float32)
    uniforms, sums = np.empty((RUN, LANES), np.float32), np.empty((tree.first[1], LANES), np.int8)
    return Scratch(uniforms, sums, floats[0], floats[1], floats[2])


@formula
def _log1p(x: Any) -> Any:
    whole = np.maximum(1 + x, 1e-30)
    return np.log(whole) + (x - (whole - 1)) / whole


def run_of(trial: Callable[..., Any], mode: Mode) -> Callable[..., Any]:
    steered, blocks, learning = mode

    @borrowing_formula
    def run(spins: Any, tables: Any, slots: Any, setting: Any, scratch: Scratch) -> Any:
        """Try `count` slots from `head`. Gives ΔE, log(F steered/F plain), and ∂ log F/∂θ₀."""
        (terms, tree), (head, count), (table, flux, low, high, drawn) = tables, slots, setting
        for k in range(count):
            store(scratch.uniforms, k, lane_uniform(low, high, drawn + head + k))
        energy_change = twist = gradient = cast(0, np.float32)
        for k in range(count):
            slot = head + k
            noise = (low, high, drawn + slot)
            spin, proposed, delta_energy, probability = trial(terms, spins, slot, table, noise)
            twisted = probability
            if steered:
                delta = flux * delta_energy
                if blocks:
                    cell, sign = tree.cell[slot], cast(spin, np.float32)
                    delta += sign * load(scratch.biases, cell)
                twisted = probability + (probability - probability * probability) * delta
            accepted = load(scratch.uniforms, k) <= twisted
            spin = np.where(accepted, proposed, spin)
            store(spins, terms.order[slot], spin)
            energy_change += np.where(accepted, delta_energy, 0)
            if steered:  # the product of the factors is kept less 1, or rounding would bias it
                excess = np.where(accepted, delta, 0) - probability * delta
                twist += excess + twist * excess
            if blocks:
                add(scratch.sums, cell, spin)
            if learning:
                residual = np.where(accepted, 1.0, 0.0) - twisted
                gradient += residual * delta_energy
                if blocks:
                    add(scratch.gradient, cell, residual * sign)
        return energy_change, _log1p(twist) if steered else twist, gradient

    return run


@functools.cache
def sweep_kernel(trial: Callable[..., Any], mode: Mode) -> Callable[..., None]:
    """The loop with `trial` and `mode` compiled in, so that what is not used costs nothing."""
    run, (_, blocks, learning) = run_of(trial, mode), mode

    def sweep(first: int, last: int, spins: Any, terms: Terms, tree: Tree, sweeps: Sweeps) -> None:
        sites, scratch = len(terms.order), allocate(tree)
        middle = (sites + 1) // 2
        for block in range(first, last):
            own, theta, gradient = spins[block], sweeps.theta[block], sweeps.gradient[block]
            low, high = load(sweeps.keys, (block, 0)), load(sweeps.keys, (block, 1))
            log_increment = cast(0, np.float64)
            if blocks:
                scratch.sums[:] = 0
                for slot in range(middle, sites):
                    add(scratch.sums, tree.cell[slot], load(own, terms.order[slot]))
            for turn in range(len(sweeps.tables)):
                if blocks:
                    find_biases(tree, theta, scratch.sums, scratch.means, scratch.biases)
                    scratch.sums[:] = 0
                    if learning:
                        scratch.gradient[:] = 0
                table = table_of(sweeps.tables[turn])
                setting = (table, load(theta, 0), low, high, np.uint64(turn * sites))
                begin, end = (middle, sites) if turn % 2 else (0, middle)
                for head in range(begin, end, RUN):
                    slots = (np.uint64(head), np.uint64(min(RUN, end - head)))
                    change, twist, slope = run(own, (terms, tree), slots, setting, scratch)
                    ahead = sweeps.ahead[turn]
                    log_increment -= ahead * cast(change, np.float64) + cast(twist, np.float64)
                    if learning:
                        add(gradient, 0, slope)
                if learning and blocks:
                    add_projections(tree, scratch.means, scratch.gradient, gradient)
            store(sweeps.log_increment, block, log_increment)

    sweep.__qualname__ += "".join(name[0] for name in mode._fields if getattr(mode, name))
    return kernel(sweep)
