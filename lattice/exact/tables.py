"""The arithmetic of elimination: each site's table is built, and summed over that site.

A table has its own site as the slowest axis, and then those of its scope in the order of their
steps. It holds logarithms, so no β is too large.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import traversal
from ..models import Model
from ..runtime.jit import borrowing_formula, formula, kernel
from ..traversal import Sites
from .ordering import MAX_TABLE, Offsets, Tree

BLOCK = 512  # entries that are worked on together, in the first-level cache

Floats = NDArray[np.float64]


class Terms(NamedTuple):
    """−H, less a constant, as Σ fields[site, s] + Σ strengths[edge]·tables[kinds[edge], s, s'].

    Sites are numbered by their steps. An array with one entry along its first axis serves all
    sites or edges.
    """

    fields: Floats
    strengths: Floats
    kinds: Sites
    tables: Floats  # s is the state of the edge's first site
    start: Sites  # this and the rest are the edges by site
    neighbours: Sites
    ends: Sites


def _terms(model: Model, tree: Tree) -> tuple[Terms, float]:
    """The terms, each with a maximum of 0 so that a strong one hides no weak one; the constant."""
    graph, agreement = model.graph, np.atleast_1d(model.agreement)
    agree = np.eye(model.states)
    tables, kinds = np.stack((agree - 1, -agree)), (agreement < 0).astype(np.int32)
    best = model.field_table.max(axis=1, keepdims=True)
    constant = (
        model.offset
        + np.broadcast_to(agreement.clip(0), graph.n_edges).sum()
        + np.broadcast_to(best[:, 0], graph.n_sites).sum()
    )
    edges = traversal.by_site(tree.steps.take(graph.edges), graph.n_sites)
    fields = (model.field_table - best).take(tree.sites if len(best) > 1 else [0], axis=0)
    return Terms(fields, abs(agreement), kinds, tables, *edges), constant


class Scratch(NamedTuple):
    """Working memory. Layer 0 holds log-weights, and any layer 1 their derivatives by β."""

    joint: Floats  # [layer, entry]: the table of a site and its scope
    stack: Floats  # [layer, entry]: the tables that wait for their parents
    peaks: Floats  # [layer, step]: what is taken out of each of those, to keep its entries small
    waiting: Sites  # their steps
    bonds: Floats  # [axis, state]
    strides: Offsets  # [axis]
    offsets: NDArray[np.uint32]  # [BLOCK]
    block: Floats  # [3, BLOCK]


def scratch_sizes(tree: Tree, states: int) -> tuple[int, int]:
    """The entries of the largest table, and of the stack at its highest."""
    return states * int(tree.sizes.max()), int((tree.places + tree.sizes).max())


def sum_out(model: Model, tree: Tree, scales: list[float], cumulative: Floats) -> Floats:
    """log Z for the `scales` [β], and its derivative too for [β, 1].

    Unless `cumulative` is empty, it is filled step by step with P(site ≤ state | scope), as
    [state, scope] for all states but the last.
    """
    terms, constant = _terms(model, tree)
    n_sites, axes = len(tree.sites), MAX_TABLE.bit_length()
    joint, stack, peaks = (
        np.empty((len(scales), size)) for size in (*scratch_sizes(tree, model.states), n_sites)
    )
    scratch = Scratch(
        joint,
        stack,
        peaks,
        waiting=np.empty(n_sites, np.int32),
        bonds=np.empty((axes, model.states)),
        strides=np.empty(axes, np.int64),
        offsets=np.empty(max(BLOCK, model.states), np.uint32),
        block=np.empty((3, BLOCK)),
    )
    _eliminate(terms, tree, np.array(scales, float), scratch, cumulative)
    return peaks.sum(axis=1) + np.multiply(scales, constant)


@kernel
def _eliminate(
    terms: Terms, tree: Tree, scales: Floats, scratch: Scratch, cumulative: Floats
) -> None:
    states, depth = terms.fields.shape[1], 0
    for step in tree.postorder:
        for layer in range(len(scales)):
            _set_own_terms(terms, tree, step, scales[layer], scratch.bonds, scratch.joint[layer])
        while depth and tree.scopes[tree.start[scratch.waiting[depth - 1]]] == step:
            depth -= 1
            _add_child(tree, step, scratch.waiting[depth], states, scratch)
        _sum_site(tree, step, states, scratch, cumulative[(states - 1) * tree.firsts[step] :])
        if tree.sizes[step] > 1:
            scratch.waiting[depth] = step
            depth += 1


@borrowing_formula
def _set_own_terms(
    terms: Terms, tree: Tree, step: int, scale: float, bonds: Floats, joint: Floats
) -> None:
    """Set `joint` to `scale` times the field of the site and its bonds to its scope."""
    states = terms.fields.shape[1]
    scope = tree.scopes[tree.start[step] : tree.start[step + 1]]
    for own in range(states):
        for axis in range(len(scope)):
            for state in range(states):
                bonds[axis, state] = 0.0
        for k in range(terms.start[step], terms.start[step + 1]):
            edge, other = min(terms.ends[k] >> 1, len(terms.kinds) - 1), terms.neighbours[k]
            if other > step and terms.strengths[edge]:
                axis, kind = 0, terms.kinds[edge]
                while scope[axis] != other:
                    axis += 1
                for state in range(states):
                    one, two = (state, own) if terms.ends[k] & 1 else (own, state)
                    bonds[axis, state] += terms.strengths[edge] * terms.tables[kind, one, two]
        row, size = joint[own * tree.sizes[step] :], 1
        row[0] = scale * terms.fields[min(step, len(terms.fields) - 1), own]
        for axis in range(len(scope) - 1, -1, -1):  # grow the row by one axis at a time
            for state in range(1, states):
                grown, term = row[state * size :], scale * bonds[axis, state]
                for j in range(size):
                    grown[j] = row[j] + term
            term = scale * bonds[axis, 0]
            for j in range(size if term else 0):
                row[j] += term
            size *= states


@borrowing_formula
def _add_child(tree: Tree, step: int, child: int, states: int, scratch: Scratch) -> None:
    """Add the table that `child` left to the joint one, along the axes that it has."""
    strides, offsets = scratch.strides, scratch.offsets
    axes = tree.start[step + 1] - tree.start[step] + 1
    entry, stride = tree.start[child + 1] - 1, 1
    for axis in range(axes):  # from the fastest
        is_shared = (
            axis == axes - 1 or tree.scopes[tree.start[step + 1] - 1 - axis] == tree.scopes[entry]
        )
        strides[axis] = stride if is_shared else 0
        if is_shared:
            entry, stride = entry - 1, stride * states
    offsets[0], size, fast = 0, 1, 0
    while fast < axes and size * states <= len(offsets):
        for j in range(size, size * states):
            offsets[j] = offsets[j - size] + strides[fast]
        size, fast = size * states, fast + 1
    for block in range(states * tree.sizes[step] // size):
        place, rest = tree.places[child], block
        for axis in range(fast, axes):
            place, rest = place + rest % states * strides[axis], rest // states
        for layer in range(len(scratch.joint)):
            joint, table = scratch.joint[layer, block * size :], scratch.stack[layer, place:]
            peak = scratch.peaks[layer, child]
            for j in range(size):
                joint[j] += table[offsets[j]] - peak


@borrowing_formula
def _sum_site(tree: Tree, step: int, states: int, scratch: Scratch, cumulative: Floats) -> None:
    """Sum the joint table over its site onto the stack, and note any `cumulative` probabilities."""
    size, place, has_slope = tree.sizes[step], tree.places[step], len(scratch.joint) > 1
    totals, weights, slopes = scratch.block[0], scratch.block[1], scratch.block[2]
    highest, peak = place, -np.inf
    for first in range(0, size, BLOCK):
        count, result = min(BLOCK, size - first), scratch.stack[0, place + first :]
        for j in range(count):
            result[j], totals[j], slopes[j] = -np.inf, 0.0, 0.0
        for state in range(states):
            logs = scratch.joint[0, state * size + first :]
            for j in range(count):
                result[j] = max(result[j], logs[j])
        for state in range(states):
            logs = scratch.joint[0, state * size + first :]
            for j in range(count):
                weights[j] = _exp(logs[j] - result[j])
                totals[j] += weights[j]
            if has_slope:
                given = scratch.joint[1, state * size + first :]
                for j in range(count):
                    slopes[j] += weights[j] * given[j]
            if len(cumulative) and state < states - 1:
                so_far = cumulative[state * size + first :]
                for j in range(count):
                    so_far[j] = totals[j]
        for state in range(states - 1 if len(cumulative) else 0):
            so_far = cumulative[state * size + first :]
            for j in range(count):
                so_far[j] /= totals[j]
        if has_slope:
            means = scratch.stack[1, place + first :]
            for j in range(count):
                means[j] = slopes[j] / totals[j]
        for j in range(count):
            result[j] += _log(totals[j])
        for j in range(count):
            if result[j] > peak:
                highest, peak = place + first + j, result[j]
    for layer in range(len(scratch.joint)):
        scratch.peaks[layer, step] = scratch.stack[layer, highest]


# The C library's exp and log take one number at a time. These vectorise, and miss by under 4e-16.
LOG_2_HEAD, LOG_2_TAIL = 0.6931471803691238, 1.9082149292705877e-10  # the head has 32 bits
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
ARTANH_SERIES = tuple(1 / power for power in range(19, 0, -2))
ROUNDER = 1.5 * 2**52  # adding this rounds to a whole number, left in the low bits
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@formula
def _exp(x: float) -> float:
    """e^x for x ≤ 0, as 2^k·e^r with |r| ≤ ½·log 2."""
    rounded = np.float64(x * (1 / math.log(2)) + ROUNDER)
    k = rounded - ROUNDER
    r, series = x - k * LOG_2_HEAD - k * LOG_2_TAIL, 0.0
    for coefficient in EXP_SERIES:
        series = series * r + coefficient
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    return series * power if x > -600 else 0.0


@formula
def _log(x: float) -> float:
    """log x for x ≥ 1, as k·log 2 + 2·artanh((m − 1)/(m + 1)) with m from √½ to √2."""
    bits = np.float64(x).view(np.int64)
    k = (bits - SQRT_HALF_BITS) >> 52
    m = np.int64(bits - (k << 52)).view(np.float64)
    s, series = (m - 1) / (m + 1), 0.0
    for coefficient in ARTANH_SERIES:
        series = series * (s * s) + coefficient
    return np.int32(k) * math.log(2) + 2 * s * series
