"""Metropolis sweeps of packed particles, steered or not. Each half sweep has its own β.

Steering twists the chance p of a trial to p + p(1 − p)·δ, and divides the weight by the factor
1 + (taken − p)·δ by which that favoured the outcome. This is exact for any δ between −1 and 1 that
is known before the draw. Here δ = θ₀·(the rise in H) + s·(the push of the spin's blocks).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import borrowing_formula, formula, kernel
from lattice.runtime.streams import lane_uniform

from .scales import Tree, add, add_projections, find_pushes
from .trials import Terms, heat_of

RUN = 64  # trials whose sums are kept in float32


class Sweeps(NamedTuple):
    """Some half sweeps, with the arrays that take their results."""

    heats: NDArray[np.float32]
    ahead: NDArray[np.float64]
    """The rise in β that is still to come after each."""
    keys: NDArray[np.uint32]
    theta: NDArray[np.float32]
    """[block, flux, lane]"""
    gain: NDArray[np.float64]
    """The log-weight that the moves add, as [block, lane]."""
    gradient: NDArray[np.float32]
    """∂ log F/∂θ ≈ Σ (taken − its chance)·∂δ/∂θ of the moves, as [block, flux, lane]."""


class Mode(NamedTuple):
    """What is compiled into a sweep."""

    steered: bool = False
    blocks: bool = False
    learning: bool = False


class Scratch(NamedTuple):
    """One thread's working memory, as [trial of a run, lane] or [block of the tree, lane]."""

    uniforms: NDArray[np.float32]
    sums: NDArray[np.int8]
    """Of the spins that the last half sweep met. They lead the other half's next moves."""
    means: NDArray[np.float32]
    pushes: NDArray[np.float32]
    gradient: NDArray[np.float32]


@formula
def _allocate(tree: Tree) -> Scratch:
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
        """Try `count` slots from `head`. Gives ΔH, log(F steered/F plain), and ∂ log F/∂θ₀."""
        (terms, tree), (head, count), (heat, flux, low, high, drawn) = tables, slots, setting
        for k in range(count):
            store(scratch.uniforms, k, lane_uniform(low, high, drawn + head + k))
        risen = twist = gradient = cast(0, np.float32)
        for k in range(count):
            slot = head + k
            spin, offer, rise, chance = trial(terms, spins, slot, heat, (low, high, drawn + slot))
            twisted = chance
            if steered:
                delta = flux * rise
                if blocks:
                    cell, sign = tree.cell[slot], cast(spin, np.float32)
                    delta += sign * load(scratch.pushes, cell)
                twisted = chance + (chance - chance * chance) * delta
            taken = load(scratch.uniforms, k) <= twisted
            spin = np.where(taken, offer, spin)
            store(spins, terms.order[slot], spin)
            risen += np.where(taken, rise, 0)
            if steered:  # the product of the factors is kept less 1, or rounding would bias it
                excess = np.where(taken, delta, 0) - chance * delta
                twist += excess + twist * excess
            if blocks:
                add(scratch.sums, cell, spin)
            if learning:
                surprise = np.where(taken, 1.0, 0.0) - twisted
                gradient += surprise * rise
                if blocks:
                    add(scratch.gradient, cell, surprise * sign)
        return risen, _log1p(twist) if steered else twist, gradient

    return run


@functools.cache
def sweep_kernel(trial: Callable[..., Any], mode: Mode) -> Callable[..., None]:
    """The loop with `trial` and `mode` compiled in, so that what is not used costs nothing."""
    run, (_, blocks, learning) = run_of(trial, mode), mode

    def sweep(first: int, last: int, spins: Any, terms: Terms, tree: Tree, sweeps: Sweeps) -> None:
        sites, scratch = len(terms.order), _allocate(tree)
        middle = (sites + 1) // 2
        for block in range(first, last):
            own, theta, gradient = spins[block], sweeps.theta[block], sweeps.gradient[block]
            low, high = load(sweeps.keys, (block, 0)), load(sweeps.keys, (block, 1))
            gain = cast(0, np.float64)
            if blocks:
                scratch.sums[:] = 0
                for slot in range(middle, sites):
                    add(scratch.sums, tree.cell[slot], load(own, terms.order[slot]))
            for turn in range(len(sweeps.heats)):
                if blocks:
                    find_pushes(tree, theta, scratch.sums, scratch.means, scratch.pushes)
                    scratch.sums[:] = 0
                    if learning:
                        scratch.gradient[:] = 0
                heat = heat_of(sweeps.heats[turn])
                setting = (heat, load(theta, 0), low, high, np.uint64(turn * sites))
                begin, end = (middle, sites) if turn % 2 else (0, middle)
                for head in range(begin, end, RUN):
                    slots = (np.uint64(head), np.uint64(min(RUN, end - head)))
                    risen, twist, energy_gradient = run(own, (terms, tree), slots, setting, scratch)
                    gain -= sweeps.ahead[turn] * cast(risen, np.float64) + cast(twist, np.float64)
                    if learning:
                        add(gradient, 0, energy_gradient)
                if learning and blocks:
                    add_projections(tree, scratch.means, scratch.gradient, gradient)
            store(sweeps.gain, block, gain)

    sweep.__qualname__ += "".join(name[0] for name in mode._fields if getattr(mode, name))
    return kernel(sweep)
