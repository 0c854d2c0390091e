"""Reveal a lattice row by row from one side, with exact weights."""

import math

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime import streams
from ..runtime.threads import Workers
from .design import Design
from .draws import Batches
from .factors import Factors
from .first_rows import draw_first_rows
from .guide import Guide, Tick, band_of

FIRST_ROW = 2**32  # labels the random stream of a first row, beside those of the rows


class RowSampler:
    """Particles with these `keys`, revealed from the side that the `factors` are laid out for.

    On a torus, each of the `groups` of particles has a first row, and behind it a last guide of
    its own. All other guides are shared. For the `opposite_keys`, see `draw_first_rows`.
    """

    def __init__(
        self,
        design: Design,
        factors: Factors,
        keys: NDArray[np.uint64],
        groups: list[slice],
        opposite_keys: NDArray[np.uint64],
    ) -> None:
        self.factors, self.bond, self.keys = factors, design.bond, keys
        self.groups, self.opposite_keys = groups, opposite_keys
        self.stretches, self.depth = design.stretches(factors.side), design.depth(factors.side)
        self.discarded = 0.0
        """The largest share of a state's squared norm that any truncation has dropped."""
        self._free_end = np.ones((factors.columns, factors.states, factors.states))
        self._ends, self._state_bytes = [self._free_end], design.state_bytes(factors.side)
        self._first_rows = np.zeros((len(keys), factors.columns), np.int8)
        self._log_start = np.full(len(keys), factors.terms.constant)
        self._current: tuple[range, list[Guide]] = range(0), []
        self._batches: dict[int, Batches] = {}

    def prepare(self, workers: Workers, tick: Tick) -> None:
        """Do all that comes before the first draw."""
        factors = self.factors
        if factors.side.wraps:
            keys = streams.derive(self.keys[[group.start for group in self.groups]], FIRST_ROW)
            spins, log_probability = draw_first_rows(
                factors, self.bond, self.depth, keys, self.opposite_keys, tick
            )
            ends, log_divisor = factors.given(0, spins)
            self._ends = list(ends)
            for group, row, log_q in zip(self.groups, spins, log_probability, strict=True):
                self._first_rows[group] = row
                self._log_start[group] += log_divisor - log_q
        self._guides(self.stretches[0], workers, tick)

    def reveal(self, spins: NDArray[np.int8], rows: range, workers: Workers, tick: Tick) -> Floats:
        """Draw these `rows` of `spins` [particle, row, column].

        Returns the log of their factors over the probability of the draws, and the log of the
        look-ahead from the last of them. The first, summed over all rows, plus the second from the
        last row, is the log of e^(−βH) over the probability of the whole sample.
        """
        logs = np.zeros((2, len(spins)))
        if 0 in rows:
            logs[0], spins[:, 0] = self._log_start, self._first_rows
        for stretch in self.stretches:
            if part := range(max(rows.start, stretch.start), min(rows.stop, stretch.stop)):
                guides = self._guides(stretch, workers, tick)
                work = len(part) * spins[:, 0].size
                workers.launch(self._draw, len(guides), work, guides, spins, part, logs, tick)
        return logs

    def _draw(
        self,
        first: int,
        last: int,
        guides: list[Guide],
        spins: NDArray[np.int8],
        rows: range,
        logs: Floats,
        tick: Tick,
    ) -> None:
        side, (factors, log_divisors) = self.factors.side, self.factors[rows]
        if first not in self._batches:  # one for each thread
            self._batches[first] = Batches(spins.shape[2], factors.shape[2], self.bond, side.ring)
        groups = self.groups if len(guides) > 1 else [slice(None)]
        for guide, group in zip(guides[first:last], groups[first:last], strict=True):
            states = (guide.state(row, tick) for row in rows)
            found = self._batches[first].draw(self.keys[group], spins[group], rows, states, factors)
            logs[0, group] += found[0] + log_divisors.sum()
            logs[1, group] = found[1] + guide.log_divisor(rows[-1])

    def _guides(self, stretch: range, workers: Workers, tick: Tick) -> list[Guide]:
        """Those of one of the `stretches`, which take the place of the last one's in memory."""
        if self._current[0] != stretch:
            factors, self._current = self.factors, (stretch, [])
            ends = self._ends if stretch.stop == factors.rows else [self._free_end]
            rows = range(stretch.start, min(stretch.stop + self.depth, factors.rows))
            band = min(band_of(len(rows), len(ends), self._state_bytes), len(stretch))
            made: dict[int, Guide] = {}

            def make(first: int, last: int) -> None:
                for number in range(first, last):
                    made[number] = Guide(factors, rows, ends[number], self.bond, band, tick)

            workers.launch(make, len(ends), math.prod(factors.side.sites.shape) * self.bond**2)
            self._current[1].extend(made[number] for number in range(len(ends)))
            self.discarded = max(self.discarded, *(guide.discarded for guide in made.values()))
        return self._current[1]
