"""What one call of the denoisers tells of each particle: its children, and its masked sites."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lattice.runtime import streams

from ...kernels.selection import select
from ...scores.external import SHORTLIST
from ...smc.path import Floats, RunContext, State
from .law import MaskedLaw, Tokens

LEAST_PRIORITY = 1e-200  # so that nothing possible is left out while there is room
Indices = NDArray[np.intp]


class Children(NamedTuple):
    """Particles with one more token, as [chain, child]. The weight of each is count·mass."""

    parent: Indices
    """A flat index."""
    token: Indices
    log_mass: Floats
    """Σ log π over its revealed sites; −inf in a place that holds no child."""
    log_count: Floats
    """−log of the probability that it and its ancestors were kept."""

    @property
    def possible(self) -> NDArray[np.bool_]:
        return self.log_mass > -np.inf

    @property
    def log_weight(self) -> Floats:
        return self.log_count + self.log_mass

    def at(self, index: Indices) -> Self:
        arrays: tuple[Any, ...] = self
        return type(self)(*(np.take_along_axis(array, index, axis=1) for array in arrays))

    def keep(self, priority: Floats, count: int, offsets: Floats) -> tuple[Self, Indices]:
        """`count` of each chain's children by `select`, and where each was.

        Places that are left over repeat the child of the highest priority, with no weight.
        """
        priority = self.possible * (priority + LEAST_PRIORITY)
        chain, child, log_kept = select(priority, count, offsets)
        index = priority.argmax(axis=1)[:, None].repeat(count, axis=1)
        place, filled = (chain, _ranks(chain)), np.zeros(index.shape, bool)
        index[place], filled[place] = child, True
        kept = self.at(index)
        kept.log_count[place] -= log_kept
        kept.log_mass[~filled] = -np.inf
        return kept, index


class Lookahead(NamedTuple):
    """A particle's masked sites, taken as independent draws ∝ π·e^a under its own table a."""

    log_totals: Floats
    """[particle, site]: log Σ π·e^a at the sites after the next, and 0 elsewhere."""
    completions: Tokens
    """[particle, site, completion]"""


def branch(
    law: MaskedLaw,
    state: State,
    site: Indices,
    guides: Any,
    priority: Callable[[Indices, Floats], Floats],
    step: int,
    context: RunContext,
) -> tuple[Children, Lookahead]:
    """Each particle's children at its `site`, and its lookahead.

    If they are many, `priority(particles, log π)` draws a shortlist of them.
    """
    x, guide, alive = state["tokens"], state["guide"], state["log_mass"] > -np.inf
    room, keys = context.particles * min(law.states, SHORTLIST), law.keys(step, context)
    first, quota = _places(alive.reshape(context.shape), state["share"], room, law.states)
    parents = np.arange(0, context.size, context.particles).repeat(room)
    tokens, log_mass = np.full(len(parents), law.placeholder), np.full(len(parents), -np.inf)
    log_count, log_totals = np.zeros(len(parents)), np.zeros(x.shape)
    completions = np.zeros((*x.shape, law.completions), np.int32)

    for piece in law.conditionals(x, (x == law.mask) & alive[:, None]):
        terms = None if law.table is None else guides[guide[piece.particles], piece.sites]
        uniforms = law.spaced_uniforms(keys[piece.at[0], 1], piece.at[1])
        completions[piece.at], log_totals[piece.at] = law.draw(piece, terms, uniforms)

        if not (due := piece.at[1] == site[piece.at[0]]).any():
            continue
        particle = piece.at[0][due]
        log_pi = law.log_product([logits[piece.rows[due]] for logits in piece.logits])
        useful = (log_pi > -np.inf).astype(float)
        if law.states > SHORTLIST:
            useful *= priority(particle, log_pi)
        row, token, log_kept = select(useful, quota[particle], streams.uniforms(keys[particle, 0]))
        parent = particle[row]
        place = first[parent] + _ranks(row)
        parents[place], tokens[place] = parent, token
        log_mass[place] = state["log_mass"][parent] + log_pi[row, token]
        log_count[place] = state["log_count"][parent] - log_kept

    completions[log_totals == -np.inf] = law.placeholder
    log_totals[np.arange(context.size), site] = 0
    flat = parents, tokens, log_mass, log_count
    children = Children._make(array.reshape(-1, room) for array in flat)
    return children, Lookahead(log_totals, completions)


def _places(alive: NDArray[np.bool_], share: Floats, room: int, states: int) -> tuple[Any, Any]:
    """Where each particle's children begin on the flat shortlist, and how many there may be.

    If a chain lacks the `room` for all, up to half goes by `share` of priority, the rest evenly.
    """
    live, earned = np.maximum(alive.sum(axis=1, keepdims=True), 1), share.reshape(alive.shape) / 2
    parts = earned + (1 - earned.sum(axis=1, keepdims=True)) / live
    quota = np.minimum(room * parts, states).astype(np.intp)
    quota = alive * np.where(live * states <= room, states, quota)
    first = quota.cumsum(axis=1) - quota + room * np.arange(len(alive))[:, None]
    return first.ravel(), quota.ravel()


def _ranks(rows: Indices) -> Indices:
    """The place of each of some sorted `rows` among its equals."""
    return np.arange(len(rows)) - np.searchsorted(rows, rows)
