"""The look-ahead of each row: the partition function of the rows below it, given its spins."""

import math
from collections.abc import Callable

import numpy as np

from ..resampling import Floats
from ..runtime.blocks import aligned
from .contraction import Tensors, Workspace, absorb
from .factors import Factors

Tick = Callable[[], object]
"""Called for each row of work. It may raise an error to stop the work."""

KEPT_BYTES = 2**26  # of states, for one side. Memory that is new costs as much as making them again
LEAD = 32  # columns before a ring's seam. On cold glasses 16 to 128 did alike, and 8 did worse


def band_of(rows: int, guides: int, state_bytes: int) -> int:
    """How many states each of so many `guides` keeps. √rows takes the least memory."""
    return min(max(KEPT_BYTES // (guides * state_bytes), math.isqrt(rows)), rows)


class Guide:
    """The boundary states of some `rows`, from the product state `end` [column, s, s'] on the last.

    They are made from the last row up, and read from the first row down. So only a `band` of them
    is kept, with the last state of each other band, from which that is made again when it is read.
    """

    def __init__(
        self, factors: Factors, rows: range, end: Floats, bond: int, band: int, tick: Tick
    ) -> None:
        self.factors, self.rows, self.band = factors, rows, band
        self.discarded = 0.0
        """The largest share of a state's squared norm that a truncation has dropped."""
        self.bond, bands = bond, -(-len(rows) // band)
        shape = factors.columns, factors.states * bond, factors.states * bond
        self._states, self._ends = aligned((band, *shape), float), aligned((bands, *shape), float)
        self._ends[-1, :, ::bond, ::bond] = end
        self._symmetric = factors.symmetric and bool((end == 1).all())
        self._log_divisors = np.zeros(len(rows))
        for number in reversed(range(bands)):
            self._fill(number, tick, first_time=True)

    def state(self, row: int, tick: Tick) -> Tensors:
        """That of a `row`. It lasts until one of another band is read."""
        number, place = divmod(self.rows.index(row), self.band)
        if number != self._held:
            self._fill(number, tick)
        tick()
        return self._states[place]

    def log_divisor(self, row: int) -> float:
        """The log of what the state of a `row` has been divided by."""
        return self._log_divisors[self.rows.index(row)]

    def _fill(self, number: int, tick: Tick, first_time: bool = False) -> None:
        first, states, logs = number * self.band, self._states, self._log_divisors
        factors, log_divisors = self.factors[self.rows[first : first + self.band]]
        work = Workspace.of(self.factors.columns, self.factors.states, self.bond, self._symmetric)
        lead = LEAD * self.factors.side.ring
        states[len(factors) - 1], self._held = self._ends[number], number
        top = 0 if first_time and number else 1  # then it goes on to the end of the band above
        for place in reversed(range(top, len(factors))):
            above = states[place - 1] if place else self._ends[number - 1]
            log_scale, discarded = absorb(states[place], factors[place], lead, above, work)
            logs[first + place - 1] = logs[first + place] + log_divisors[place] + log_scale
            self.discarded = max(self.discarded, discarded)
            tick()
