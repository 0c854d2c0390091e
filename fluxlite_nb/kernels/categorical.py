"""Draws from rows of logits, which may be as long as a vocabulary."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.runtime.blocks import LANES, cast, load, store
from lattice.runtime.jit import formula, kernel

from ..smc.path import Floats

UNDERFLOW = -80.0


def draw(
    logits: NDArray[Any], rows: NDArray[np.intp], uniforms: Floats
) -> tuple[NDArray[np.int32], Floats]:
    """Tokens ∝ e^`logits[rows[i]]`, one for each of `uniforms[i]`, and the log of each row's sum.

    A row that rules out every token gives token 0 and −inf. Equal `rows` should be neighbours.
    """
    tokens, log_total = np.zeros(uniforms.shape, np.int32), np.empty(len(rows))
    logits = np.ascontiguousarray(logits, np.float32)
    top = logits.max(axis=1)
    _draw(logits, top, rows, np.ascontiguousarray(uniforms), tokens, log_total)
    return tokens, log_total


def log_totals(logits: NDArray[Any]) -> Floats:
    """log Σ e^`logits` of each row."""
    return draw(logits, np.arange(len(logits)), np.empty((len(logits), 0)))[1]


@formula
def _exponentiate(weights: Any, top: np.float32, totals: Any) -> None:
    """Turn logits [block, lane] into weights, and sum each lane."""
    total = cast(0, np.float64)
    for block in range(len(weights)):
        shifted = load(weights, block) - top
        weight = np.where(shifted > UNDERFLOW, np.exp(shifted), 0)
        store(weights, block, weight)
        total += cast(weight, np.float64)
    store(totals, 0, total)


@formula
def find(weights: Any, goal: float) -> tuple[int, float]:
    """Where the running sum passes `goal`, never at a weight of 0, and what is left of `goal`."""
    found, left = 0, goal
    for index in range(len(weights)):
        if weights[index] > 0:
            found, left = index, goal
            goal -= weights[index]
            if goal < 0:
                break
    return found, left


@kernel
def _draw(logits: Any, top: Any, rows: Any, uniforms: Any, tokens: Any, log_total: Any) -> None:
    # A draw picks a lane and then a block, so it reads one weight in LANES.
    states = logits.shape[1]
    weights = np.empty(((states + LANES - 1) // LANES, LANES), np.float32)
    flat, totals, total = weights.reshape(-1), np.empty((1, LANES)), 0.0
    for i, row in enumerate(rows):
        if i == 0 or row != rows[i - 1]:
            for token in range(states):
                flat[token] = logits[row, token]
            for token in range(states, len(flat)):
                flat[token] = -np.inf
            _exponentiate(weights, top[row], totals)
            total = totals.sum()
        log_total[i] = top[row] + np.log(total)
        for k in range(uniforms.shape[1]):
            lane, left = find(totals[0], uniforms[i, k] * total)
            tokens[i, k] = find(weights[:, lane], left)[0] * LANES + lane
