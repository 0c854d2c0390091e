"""Loops over the single-flip neighbourhood of spins, compiled for each set of bases."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import formula, kernel
from lattice.runtime.lanes import view
from lattice.runtime.streams import lane_uniform

from .edges import (
    TINY,
    Edge,
    divergence,
    flip_probabilities,
    make_edge,
    mixing_rates,
    reverse,
    score_source,
    time_reversed,
)

# Rates are found for this many sites, and then their probabilities: the CPU overlaps the sites of
# two short loops far better than those of one long one.
TILE = 64


class Neighbourhood(NamedTuple):
    """Spins, and what flipping each would change, as [block, site, lane]."""

    spins: NDArray[np.int8]
    flipped: NDArray[np.int8]
    score: NDArray[np.float32]
    reward: NDArray[np.float32]
    energy: NDArray[np.float32]
    score_rate: NDArray[np.float32]
    """∂ℓ/∂t."""


class Step(NamedTuple):
    """The numbers of one step."""

    theta: NDArray[np.float32]
    """[basis, block, lane]"""
    source: NDArray[np.float32]
    """[block, lane]"""
    gamma: np.float32
    ramp: np.float32
    ramp_rate: np.float32
    mixing: np.float32
    dt: np.float32


class FlipKernels(NamedTuple):
    """For `Workers.launch`."""

    propose: Any
    weigh: Any
    balance: Any


@formula
def edge_at(near: Neighbourhood, step: Step, block: int, site: int) -> Edge:
    at = (block, site)
    reward = load(near.reward, at)
    drift = step.gamma * load(near.score_rate, at) + step.ramp_rate * reward
    changes = (load(near.score, at), step.ramp * reward, load(near.energy, at), drift)
    return make_edge(changes, load(step.source, block), step.gamma, np.float32(0.5))


@formula
def total_rates(edge: Edge, out: Any, back: Any, step: Step, block: int) -> tuple[Any, Any]:
    """Σ θ_j·Q_j plus mixing, out and back."""
    total_out, total_back = mixing_rates(edge, step.mixing)
    for basis in range(len(out)):
        theta = load(step.theta, (basis, block))
        total_out += theta * out[basis]
        total_back += theta * back[basis]
    return total_out, total_back


@formula
def add_divergences(edge: Edge, out: Any, back: Any, sums: NDArray[Any], block: int) -> None:
    for basis in range(len(out)):
        at = (block, basis)
        store(sums, at, load(sums, at) + divergence(edge, out[basis], back[basis]))


@formula
def move(near: Neighbourhood, step: Step, at: tuple[int, int], rates: Any, uniform: Any) -> Any:
    """Flip one spin or not, by its `rates` out and back. Gives the probability of what it did."""
    flip, stay = flip_probabilities(rates[0], rates[1], step.dt)
    flips, spin = uniform <= flip, load(near.spins, at)
    store(near.spins, at, np.where(flips, -spin, spin))
    store(near.flipped, at, cast(flips, np.int8))
    return np.where(flips, flip, stay)


@formula
def probability_of_move(near: Neighbourhood, step: Step, at: tuple[int, int], rates: Any) -> Any:
    """The probability, under these `rates`, of what the last `move` did."""
    flip, stay = flip_probabilities(rates[0], rates[1], step.dt)
    return np.where(load(near.flipped, at) > 0, flip, stay)


@formula
def _hold(held: NDArray[Any], site: int, rates: tuple[Any, Any]) -> None:
    store(held, (site & TILE - 1, 0), rates[0])
    store(held, (site & TILE - 1, 1), rates[1])


@formula
def _held(held: NDArray[Any], site: int) -> tuple[Any, Any]:
    return load(held, (site & TILE - 1, 0)), load(held, (site & TILE - 1, 1))


@formula
def empty_product() -> tuple[Any, Any]:
    """A product of probabilities that cannot underflow, as (mantissa, power of two)."""
    return cast(1, np.float32), cast(0, np.int32)


@formula
def multiply(product: tuple[Any, Any], probability: Any) -> tuple[Any, Any]:
    bits = view(product[0] * np.maximum(probability, TINY), np.int32)
    power = (bits >> 23) - 127
    return view(bits - (power << 23), np.float32), product[1] + power


@formula
def log_of(product: tuple[Any, Any]) -> Any:
    return cast(np.log(product[0]), np.float64) + cast(product[1], np.float64) * np.log(2.0)


@formula
def _no_rates(edge: Edge) -> tuple[()]:
    return ()


def rates_of(bases: tuple[Callable[[Edge], Any], ...]) -> Callable[[Edge], Any]:
    """One compiled function that gives the tuple of all the bases' rates."""
    if not bases:
        return _no_rates
    first, rest = formula(bases[0]), rates_of(bases[1:])

    @formula
    def rates(edge: Edge) -> Any:
        return (cast(first(edge), np.float32), *rest(edge))

    return rates


@functools.cache
def flip_kernels(bases: tuple[Callable[[Edge], Any], ...]) -> FlipKernels:
    """The loops with `bases` compiled in, so that what they do not read costs nothing."""
    rates = rates_of(bases)

    def propose(
        first: int, last: int, near: Neighbourhood, step: Step, keys: Any, log_probability: Any
    ) -> None:
        sites, held = near.spins.shape[1], np.empty((TILE, 2, LANES), np.float32)
        for block in range(first, last):
            low, high = load(keys, (block, 0)), load(keys, (block, 1))
            product = empty_product()
            for start in range(0, sites, TILE):
                stop = min(start + TILE, sites)
                for site in range(start, stop):
                    edge = edge_at(near, step, block, site)
                    total = total_rates(edge, rates(edge), rates(reverse(edge)), step, block)
                    _hold(held, site, total)
                for site in range(start, stop):
                    uniform = lane_uniform(low, high, site)
                    taken = move(near, step, (block, site), _held(held, site), uniform)
                    product = multiply(product, taken)
            store(log_probability, block, log_of(product))

    def weigh(
        first: int, last: int, near: Neighbourhood, step: Step, sums: Any, log_probability: Any
    ) -> None:
        sites, held = near.spins.shape[1], np.empty((TILE, 2, LANES), np.float32)
        for block in range(first, last):
            product = empty_product()
            for start in range(0, sites, TILE):
                stop = min(start + TILE, sites)
                for site in range(start, stop):
                    edge = edge_at(near, step, block, site)
                    out, back = rates(edge), rates(reverse(edge))
                    add_divergences(edge, out, back, sums, block)
                    total = total_rates(edge, out, back, step, block)
                    _hold(held, site, time_reversed(edge, *total))
                for site in range(start, stop):
                    taken = probability_of_move(near, step, (block, site), _held(held, site))
                    product = multiply(product, taken)
            store(log_probability, block, log_of(product))

    def balance(
        first: int, last: int, near: Neighbourhood, step: Step, sums: Any, source: Any
    ) -> None:
        for block in range(first, last):
            total = cast(0, np.float32)
            for site in range(near.spins.shape[1]):
                edge = edge_at(near, step, block, site)
                add_divergences(edge, rates(edge), rates(reverse(edge)), sums, block)
                total += score_source(edge)
            store(source, block, cast(total, np.float64))

    return FlipKernels(*(kernel(loop, may_cache(bases)) for loop in (propose, weigh, balance)))


def may_cache(bases: tuple[Callable[[Edge], Any], ...]) -> bool:
    """A user's basis may read globals, which Numba would freeze into a stale cache."""
    return all(basis.__module__.startswith("fluxlite_nb.") for basis in bases)
