"""The first row of a torus. Given its spins, the rest is a cylinder with a field on its last row.

Its law is roughly the product of two guides, which begin at free ends far above and below it. That
ignores that the two ends are one row, which matters when correlations reach round the torus: a
cold glass may then have to hold a domain wall that a cylinder would not. So where many first rows
are needed, they come from a mixture with their laws given a few draws of the opposite row.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, normalise
from ..runtime import streams
from .contraction import Tensors
from .factors import Factors
from .guide import Guide, Tick
from .matrices import TINY

Keys = NDArray[np.uint64]
Rows = NDArray[np.int8]

# On 32×32 tori at β = 2, one law for four first rows cost half as much again, and divided the
# weights' variance by 2 to 5; at the critical point, by 20. One for twelve did half as well.
ROWS_PER_LAW, MOST_LAWS = 4, 8
KEPT_BOND = 8  # of each guide in the product. 4 raised the weights' spread by up to a half
LAW_BYTES = 2**28


def conditional_laws(first_rows: int) -> int:
    """How many laws pay for so many `first_rows`. The fewest get none: most tori need no more."""
    return min(first_rows // ROWS_PER_LAW, MOST_LAWS) * (first_rows > ROWS_PER_LAW)


def kept_bond(states: int, columns: int) -> int:
    """The bond dimension of each guide in a law, whose sums grow as its fourth power."""
    return max(min(int((LAW_BYTES / (8 * columns * states**2)) ** 0.25), KEPT_BOND), 2)


def draw_first_rows(
    factors: Factors, bond: int, depth: int, keys: Keys, opposite_keys: Keys, tick: Tick
) -> tuple[Rows, Floats]:
    """Spins [key, column] of row 0, and the log of their probability.

    Free ends lie at most `depth` rows away. Each of the `opposite_keys` adds a law to the mixture.
    """
    q, pairs = factors.states, [_free_ends(factors, bond, depth, tick)]
    if len(opposite_keys):
        opposite = Factors(factors.terms, factors.side.shifted(factors.rows // 2, 0))
        given = RowLaw(*_free_ends(opposite, bond, depth, tick)).draw(opposite_keys)
        pairs += [_fixed_ends(factors, bond, row, tick) for row in given]
    law = functools.lru_cache(1)(lambda number: RowLaw(*pairs[number]))  # one in memory at a time
    # With no field, each law stands also for its copies with the states relabelled in turn.
    shifts = np.arange(q if factors.terms.messages is None else 1, dtype=np.int8)
    law_of, shift_of = np.divmod(streams.derive(keys, 0) % (len(pairs) * len(shifts)), len(shifts))
    spins = np.empty((len(keys), factors.columns), np.int8)
    for number in np.unique(law_of).tolist():
        spins[law_of == number] = law(number).draw(streams.derive(keys[law_of == number], 1))
    occupied = factors.side.sites[0] >= 0  # an empty place stays in state 0
    spins = (spins + shifts[shift_of, None] * occupied) % q
    copies = ((spins - shifts[:, None, None] * occupied) % q).reshape(-1, factors.columns)
    logs = np.concatenate([law(number).log_probability(copies) for number in range(len(pairs))])
    by_row = np.ascontiguousarray(logs.reshape(-1, len(keys)).T)
    return spins, normalise(by_row)[1] - math.log(by_row.shape[1])


def _free_ends(factors: Factors, bond: int, depth: int, tick: Tick) -> list[Tensors]:
    """The states of row 0 from below and from above."""
    free_end = np.ones((factors.columns, factors.states, factors.states))
    last = min(factors.rows // 2, depth)
    return [_look_ahead(own, last, free_end, bond, tick) for own in _both_ways(factors)]


def _fixed_ends(factors: Factors, bond: int, opposite: Rows, tick: Tick) -> list[Tensors]:
    """The same, given the spins of the `opposite` row."""
    half, (down, up) = factors.rows // 2, _both_ways(factors)
    views = (down, half, opposite), (up, factors.rows - half, opposite[::-1])
    ends = ((own, row - 1, own.given(row, spins[None])[0][0]) for own, row, spins in views)
    return [_look_ahead(*end, bond, tick) for end in ends]


def _both_ways(factors: Factors) -> tuple[Factors, Factors]:
    return factors, Factors(factors.terms, factors.side.turned())


def _look_ahead(factors: Factors, last: int, end: Floats, bond: int, tick: Tick) -> Tensors:
    """The state [column, s, s', a, b] of row 0, from the product state `end` on the `last` row."""
    state = Guide(factors, range(last + 1), end, bond, math.isqrt(last + 1), tick).state(0, tick)
    blocks = state.reshape(factors.columns, factors.states, bond, factors.states, bond)
    kept = kept_bond(factors.states, factors.columns)  # directions come in order of their weight
    return blocks.swapaxes(2, 3)[..., :kept, :kept].copy()


class RowLaw:
    """The law of a ring of spins that is the product of the states `below` and `above` it.

    The sums to the right are the same for all draws, so unlike in `draws` they are made only once.
    """

    def __init__(self, below: Tensors, above: Tensors) -> None:
        above = np.roll(above[::-1], -1, axis=0).transpose(0, 2, 1, 4, 3)  # it runs leftwards
        self.tensors, (columns, q, _, bond, _) = np.stack([below, above], axis=3), below.shape
        self.sums = np.empty((columns, q, bond**2, q * bond**2))
        """[column, s, (k, a), (first spin, k', a')], for the seam's indices k and the link's a."""
        running = np.eye(q * bond**2)
        for c in reversed(range(columns)):
            product = np.einsum("srab,srxy->saxrby", below[c], above[c]).reshape(running.shape)
            running = product @ running
            running /= np.abs(running).max() + TINY
            by_index = running.reshape(q, bond, bond, q, bond, bond).transpose(0, 4, 1, 3, 5, 2)
            self.sums[c] = by_index.reshape(self.sums.shape[1:])

    def draw(self, keys: Keys) -> Rows:
        columns = np.arange(len(self.tensors))
        spins = np.empty((len(keys), len(columns)), np.int8)
        self._walk(spins, streams.uniforms(streams.derive(keys, columns[:, None])))
        return spins

    def log_probability(self, spins: Rows) -> Floats:
        return self._walk(spins, None)

    def _walk(self, spins: Rows, uniforms: Floats | None) -> Floats:
        """The log of the probability of `spins`, which are first drawn if there are `uniforms`.

        Each row has products of its own, so that its rounding does not depend on the others.
        """
        (count, columns), (q, bond) = spins.shape, self.tensors.shape[2::2]
        each, states, logs = np.arange(count), np.arange(q), np.zeros(count)
        left = np.broadcast_to(np.eye(bond), (count, q, 2, bond, bond))  # [row, s, state, k, a]
        for c in range(columns):
            flat = left.reshape(count, q, 2, bond**2)
            half = (flat[:, :, :1] @ self.sums[c]).reshape(count, q, q, -1)
            own = half[each[:, None], states, spins[:, :1] if c else states]
            odds = np.abs((own * flat[:, :, 1]).sum(axis=2)) + TINY
            odds /= odds.sum(axis=1, keepdims=True)
            if uniforms is not None:
                spins[:, c] = (odds.cumsum(axis=1)[:, :-1] < uniforms[c, :, None]).sum(axis=1)
            logs += np.log(odds[each, spins[:, c]])
            kept = left[each, spins[:, c]]
            kept = kept / (np.abs(kept).max(axis=(2, 3), keepdims=True) + TINY)
            left = kept[:, None] @ self.tensors[c, spins[:, c]]
        return logs
