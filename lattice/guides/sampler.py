"""Reveal a lattice from one side, with exact weights."""

import math
import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime import streams
from .draws import Batches
from .factors import Factors
from .first_rows import draw_first_rows
from .guide import Guide, Tick

KEPT_BYTES = 2**27
FIRST_ROW = 2**32


class SideSampler:
    def __init__(self, factors: Factors, bond: int, depth: int, keys, first_row_of, tick: Tick) -> None:
        self.factors, self.bond, self.keys, self.depth = factors, bond, keys, depth
        side, rows = factors.side, factors.rows
        self.batches = Batches(factors.columns, factors.states, bond, side.ring)
        self.ones = np.ones((factors.columns, factors.states))
        self.log_start = np.full(len(keys), factors.terms.constant)
        self.groups = [slice(None)]
        span = max(depth, 1) if side.ring else rows
        last = range(max(rows - span, side.wraps), rows)
        self.segments = [range(max(stop - span, side.wraps), stop) for stop in range(last.start, side.wraps, -span)][::-1] + [last]
        self.shared = None
        if side.wraps:
            starts = np.unique(first_row_of, return_index=True)[1]
            self.groups = [slice(a, b) for a, b in zip(starts, [*starts[1:], None])]
            firsts, log_q = draw_first_rows(factors, bond, min(rows // 2, depth), streams.derive(keys[starts], FIRST_ROW), tick)
            (top,), (divisor,) = factors[range(1)]
            self.ends = top[np.arange(factors.columns), :, firsts, np.roll(firsts, -1, 1)]
            inverse = np.unique(first_row_of, return_inverse=True)[1]
            self.first_rows = firsts[inverse]
            self.log_start += divisor - log_q[inverse]
        else:
            self.ends = [self.ones]
        self.own = [self._guide(last, 0, end, len(self.ends)) for end in self.ends]

    def _guide(self, rows, beyond, end, count):
        f = self.factors
        size = 8 * f.columns * f.states * self.bond**2
        band = min(max(KEPT_BYTES // (count * size), math.isqrt(len(rows) + beyond)), len(rows))
        return Guide(f, range(rows.start, min(rows.stop + beyond, f.rows)), end, self.bond, band)

    def advance(self, spins, rows: range, tick):
        logs = np.zeros((2, len(self.keys)))
        if rows.start == 0:
            logs[0] += self.log_start
            if self.factors.side.wraps:
                spins[:, 0] = self.first_rows
        for segment in self.segments:
            part = range(max(rows.start, segment.start), min(rows.stop, segment.stop))
            if not part:
                continue
            if segment is self.segments[-1]:
                pairs = zip(self.groups, self.own)
            else:
                if self.shared is None or self.shared.rows.start != segment.start:
                    self.shared = self._guide(segment, self.depth, self.ones, 1)
                pairs = [(slice(None), self.shared)]
            factors, divisors = self.factors[part]
            for group, guide in pairs:
                guide.prepare(tick)
                ratio, ahead = self.batches.draw(self.keys[group], spins[group], part, (guide[r][0] for r in part), factors)
                logs[0, group] += ratio + divisors.sum()
                logs[1, group] = ahead + guide[part[-1]][1]
        return logs
