"""The look-ahead of each row: the partition function of the rows below it, given its spins."""

import math
from collections.abc import Callable

import numpy as np

from ..resampling import Floats
from ..runtime.blocks import aligned
from .contraction import Tensors, Workspace, absorb
from .factors import Factors

Tick = Callable[[], object]
"""Called for each row that is absorbed."""

import os
LEAD = float(os.environ.get("LEAD", 1))


def product_state(weights: Floats, bond: int) -> Tensors:
    """Π weights[column, s], as a state of this `bond` dimension."""
    columns, states = weights.shape
    state = aligned((columns, bond, states * bond), float)
    state[:, 0, ::bond] = weights
    return state


def lead_of(factors: Factors) -> int:
    return int(factors.columns * factors.side.ring * LEAD)


class Guide:
    """The boundary states of some `rows`, from the product state `end` on the last of them.

    They are made from the last row up, and read from the first row down. So only a band of them is
    kept, with the last state of every other band, from which that is made again when it is read.
    """

    def __init__(self, factors: Factors, rows: range, end: Floats, bond: int, band: int) -> None:
        self.factors, self.rows, self.band = factors, rows, band
        self._ends = {(len(rows) - 1) // band: product_state(end, bond)}
        self._states = aligned((band, factors.columns, bond, factors.states * bond), float)
        self._log_scales = np.zeros(len(rows))
        self._held = -1

    def prepare(self, tick: Tick) -> None:
        """Make the pass from the last row to the first, unless it has been made."""
        if self._held < 0:
            work = self._workspace()
            for number in range(max(self._ends), -1, -1):
                self._fill(number, work, tick)

    def __getitem__(self, row: int) -> tuple[Tensors, float]:
        """The state of a `row`, and the log of its divisor. It lasts until another band is read."""
        number, place = divmod(self.rows.index(row), self.band)
        if number != self._held:
            self._fill(number, self._workspace(), lambda: None)
        return self._states[place], self._log_scales[row - self.rows.start]

    def _workspace(self) -> Workspace:
        _, columns, bond, _ = self._states.shape
        return Workspace.of(columns, self.factors.states, bond, bond)

    def _fill(self, number: int, work: Workspace, tick: Tick) -> None:
        first, states, scales = number * self.band, self._states, self._log_scales
        rows = self.rows[first : first + self.band]
        factors, divisors = self.factors[rows]
        states[len(rows) - 1], self._held = self._ends[number], number
        outputs = list(states[: len(rows) - 1])
        if number and number - 1 not in self._ends:
            outputs.insert(0, self._ends.setdefault(number - 1, aligned(states.shape[1:], float)))
        for place, above in zip(range(len(rows) - 1, -1, -1), outputs[::-1], strict=False):
            log_scale = absorb(states[place], factors[place], lead_of(self.factors), above, work)
            scales[first + place - 1] = scales[first + place] + divisors[place] + log_scale
            tick()
