"""The loops over single flips. The rows of a team share out the sites."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.cuda.gpu import twin_of
from lattice.runtime.cuda.loops import MOST_ROWS, Loop, device_function, report, row_share
from lattice.runtime.streams import lane_uniform

from ..edges import Edge, reverse, score_source, time_reversed
from ..flips import (
    FlipKernels,
    Neighbourhood,
    Step,
    add_divergences,
    edge_at,
    empty_product,
    flip_kernels,
    log_of,
    may_cache,
    move,
    multiply,
    probability_of_move,
    rates_of,
    total_rates,
)

MOST_BASES = 20  # each takes 2 kB of a team's 48 kB of shared memory, and the sums take 8


@device_function
def _clear(parts: Any) -> None:
    """Zero this row's share of the divergences, in `parts` [row, basis, lane]."""
    for basis in range(parts.shape[1]):
        store(parts, (cuda.threadIdx.y, basis), cast(0, np.float32))


@device_function
def _add_up(parts: Any, sums: Any) -> None:
    """Total the rows' `parts` in `sums` [block, basis, lane]."""
    for basis in range(parts.shape[1]):
        report(sums, (cuda.blockIdx.x, basis), load(parts, (cuda.threadIdx.y, basis)))


@twin_of(flip_kernels)
@functools.cache
def _flip_kernels(bases: tuple[Callable[[Edge], Any], ...]) -> FlipKernels:
    rates, count, cache = rates_of(bases), len(bases), may_cache(bases)
    if count > MOST_BASES:
        raise ValueError(f"a GPU takes at most {MOST_BASES} bases, got {count}: use device='cpu'")

    def propose(near: Neighbourhood, step: Step, keys: Any, log_probability: Any) -> None:
        block, product = cuda.blockIdx.x, empty_product()
        low, high = load(keys, (block, 0)), load(keys, (block, 1))
        for site in row_share(0, near.spins.shape[1]):
            edge = edge_at(near, step, block, site)
            total = total_rates(edge, rates(edge), rates(reverse(edge)), step, block)
            taken = move(near, step, (block, site), total, lane_uniform(low, high, site))
            product = multiply(product, taken)
        report(log_probability, block, log_of(product))

    def weigh(near: Neighbourhood, step: Step, sums: Any, log_probability: Any) -> None:
        block, product = cuda.blockIdx.x, empty_product()
        parts = cuda.shared.array((MOST_ROWS, count, LANES), np.float32)
        _clear(parts)
        for site in row_share(0, near.spins.shape[1]):
            edge = edge_at(near, step, block, site)
            outs, backs = rates(edge), rates(reverse(edge))
            add_divergences(edge, outs, backs, parts, cuda.threadIdx.y)
            total = time_reversed(edge, *total_rates(edge, outs, backs, step, block))
            product = multiply(product, probability_of_move(near, step, (block, site), total))
        report(log_probability, block, log_of(product))
        _add_up(parts, sums)

    def balance(near: Neighbourhood, step: Step, sums: Any, source: Any) -> None:
        block, total = cuda.blockIdx.x, cast(0, np.float32)
        parts = cuda.shared.array((MOST_ROWS, count, LANES), np.float32)
        _clear(parts)
        for site in row_share(0, near.spins.shape[1]):
            edge = edge_at(near, step, block, site)
            add_divergences(edge, rates(edge), rates(reverse(edge)), parts, cuda.threadIdx.y)
            total += score_source(edge)
        report(source, block, total)
        _add_up(parts, sums)

    return FlipKernels(Loop(propose, 1, cache), Loop(weigh, 2, cache), Loop(balance, 2, cache))
