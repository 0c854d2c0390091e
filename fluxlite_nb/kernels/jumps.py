"""The loop over jumps between tokens under uniform noise, compiled for each set of bases.

A site with the rates λ_v out and λ'_v back leaves as a spin would with the rates Σλ_v and
Σλ_v·λ'_v/Σλ_v, and goes to v in proportion to λ_v.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams
from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import borrowing_formula, formula, kernel

from .categorical import find
from .edges import TINY, Edge, flip_probabilities, make_edge, reverse, time_reversed
from .flips import add_divergences, may_cache, rates_of, total_rates
from .tokens import TILE, Table, allocate_tile, assign_lanes, change_at, gather

CHANGES = 4  # an edge's score, reward, energy and drift


class Neighbourhood(NamedTuple):
    """Tokens [particle, site], and the changes of their edges as sums of tables."""

    tokens: NDArray[np.int32]
    tables: tuple[Table, ...]
    mix: NDArray[np.float32]
    """[table, change]: the factors in those sums. Tables past the end of this are not read."""


class Step(NamedTuple):
    """The numbers of one step."""

    theta: NDArray[np.float32]
    """[particle, basis], or in a `Work` [basis, 1, lane]."""
    source: NDArray[np.float32]
    """[particle], or in a `Work` [1, lane]."""
    gamma: np.float32
    kappa: np.float32
    mixing: np.float32
    dt: np.float32


class Jumps(NamedTuple):
    """What the loop finds."""

    goal: NDArray[np.int32]
    """[particle, site]: where each site goes. It is drawn forwards, and given backwards."""
    probability: NDArray[np.float32]
    """[particle, site]: the probability of that."""
    divergence: NDArray[np.float32]
    """[block, basis, lane]"""


class Work(NamedTuple):
    """One thread's working memory for one block of sites. Arrays of numbers have the lanes last."""

    items: NDArray[np.uint32]
    """[lane, 3]: the particle, the site and its token."""
    tile: NDArray[np.float32]
    changes: NDArray[np.float32]
    rates: NDArray[np.float32]
    """The rate out to each neighbour."""
    parts: NDArray[np.float32]
    """Their sum over each tile."""
    ends: NDArray[np.float32]
    """Their whole sum, and the probabilities of leaving and of staying."""
    step: Step


@kernel
def _make_work(step: Step, others: int) -> Work:
    theta = np.empty((step.theta.shape[1], 1, LANES), np.float32)
    source = np.empty((1, LANES), np.float32)
    return Work(
        *allocate_tile(),
        np.empty((TILE, CHANGES, LANES), np.float32),
        np.empty((others, LANES), np.float32),
        np.empty((-(-others // TILE), LANES), np.float32),
        np.empty((3, LANES), np.float32),
        Step(theta, source, step.gamma, step.kappa, step.mixing, step.dt),
    )


@borrowing_formula
def _begin(x: Any, step: Step, block: int, work: Work) -> int:
    """Give each lane its site and its particle's numbers."""
    used = assign_lanes(x, block, work.items)
    for lane in range(LANES):
        work.step.source[0, lane] = step.source[work.items[lane, 0]]
        for basis in range(step.theta.shape[1]):
            work.step.theta[basis, 0, lane] = step.theta[work.items[lane, 0], basis]
    return used


@borrowing_formula
def _mix(near: Neighbourhood, first: int, count: int, work: Work) -> None:
    """Set the changes of `count` neighbours from `first`."""
    for index in range(len(near.mix)):
        table = near.tables[index]
        gather(table, work.items, first, count, work.tile)
        mix = near.mix[index, 0], near.mix[index, 1], near.mix[index, 2], near.mix[index, 3]
        for k in range(count):
            change = change_at(work.tile, k, table.limit)
            for which in range(CHANGES):
                term = mix[which] * change
                held = load(work.changes, (k, which))
                store(work.changes, (k, which), held + term if index else term)


@formula
def _edge_at(work: Work, k: int) -> Edge:
    held, step = work.changes, work.step
    changes = load(held, (k, 0)), load(held, (k, 1)), load(held, (k, 2)), load(held, (k, 3))
    return make_edge(changes, load(step.source, 0), step.gamma, step.kappa)


@borrowing_formula
def _draw(work: Work, keys: Any, used: int, goal: Any) -> None:
    """Choose where each lane's site goes."""
    for lane in range(used):
        particle, site, token = work.items[lane, 0], work.items[lane, 1], work.items[lane, 2]
        uniform, leave = streams.uniforms(streams.fork(keys[particle], site)), work.ends[1, lane]
        goal[particle, site] = token
        if uniform < leave:  # and then its number over `leave` is uniform again
            part, left = find(work.parts[:, lane], uniform / leave * work.ends[0, lane])
            first = part * TILE
            other = first + find(work.rates[first : first + TILE, lane], left)[0]
            goal[particle, site] = other + (other >= token)


@borrowing_formula
def _note_probabilities(work: Work, used: int, found: Jumps) -> None:
    for lane in range(used):
        particle, site, token = work.items[lane, 0], work.items[lane, 1], work.items[lane, 2]
        goal, probability = found.goal[particle, site], work.ends[2, lane]
        if goal != token:
            share = work.rates[goal - (goal > token), lane] / (work.ends[0, lane] + TINY)
            probability = work.ends[1, lane] * share
        found.probability[particle, site] = max(probability, TINY)


@functools.cache
def jump_kernel(bases: tuple[Callable[[Edge], Any], ...]) -> Callable[..., None]:
    """The loop with `bases` compiled in, for `Workers.launch`.

    With a key for each particle it draws a move. With none, it finds the probability that the
    time-reversed rates make the move to `found.goal`, and each basis's divergence.
    """
    rates = rates_of(bases)

    def jump(
        first: int, last: int, near: Neighbourhood, step: Step, keys: Any, found: Jumps
    ) -> None:
        others, forwards = near.tables[0].values.shape[2] - 1, len(keys) > 0
        work = _make_work(step, others)
        for block in range(first, last):
            used = _begin(near.tokens, step, block, work)
            total = returning = cast(0, np.float64)
            for start in range(0, others, TILE):
                count = min(TILE, others - start)
                _mix(near, start, count, work)
                part = crossed = cast(0, np.float32)
                for k in range(count):
                    edge = _edge_at(work, k)
                    each_out, each_back = rates(edge), rates(reverse(edge))
                    out, back = total_rates(edge, each_out, each_back, work.step, 0)
                    if not forwards:
                        add_divergences(edge, each_out, each_back, found.divergence, block)
                        out, back = time_reversed(edge, out, back)
                    store(work.rates, start + k, out)
                    part += out
                    crossed += out * back
                store(work.parts, start // TILE, part)
                total += cast(part, np.float64)
                returning += cast(crossed, np.float64)
            out, back = cast(total, np.float32), cast(returning / (total + TINY), np.float32)
            for end, value in enumerate((out, *flip_probabilities(out, back, step.dt))):
                store(work.ends, end, value)
            if forwards:
                _draw(work, keys, used, found.goal)
            _note_probabilities(work, used, found)

    return kernel(jump, may_cache(bases))
