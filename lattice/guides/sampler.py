"""Weighted samples of a two-dimensional lattice, from guides on several of its sides."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models import Model
from ..resampling import Floats
from ..runtime.threads import SITES_PER_THREAD, Workers
from .factors import Factors, Terms
from .guide import Tick
from .rows import RowSampler
from .sides import Side

HIDDEN = -1  # a spin that has not been revealed
ROUNDS_PER_BOND = 8  # of messages. 20 rounds in all served random fields on 64×64 at β = 1 to 5


class Sampler:
    """Particles with these `keys`, each revealed from the view of `side` that `sides` numbers.

    On a torus, particles with one of the `first_rows` labels share their first row. Particles with
    equal labels, and those with equal `sides`, lie next to each other.
    """

    def __init__(
        self,
        model: Model,
        side: Side,
        bond: int,
        keys: NDArray[np.uint64],
        sides: NDArray[np.intp],
        first_rows: NDArray[np.intp],
    ) -> None:
        self.model, self.parts = model, _runs(sides)
        terms = Terms.of(model, side, ROUNDS_PER_BOND * bond)
        self.samplers = [
            RowSampler(
                Factors(terms, side.other(sides[part.start])),
                bond,
                keys[part],
                _runs(first_rows[part]),
            )
            for part in self.parts
        ]
        self.shape = len(keys), side.sites.size

    def hidden(self) -> NDArray[np.int8]:
        """Spins [particle, place] with none revealed. Each side has its places row by row."""
        return np.full(self.shape, HIDDEN, np.int8)

    def prepare(self, workers: Workers, tick: Tick) -> None:
        """Do all that comes before the first draw."""
        self._on_each_side(lambda _, sampler, *rest: sampler.prepare(*rest), workers, tick)

    def reveal(
        self, spins: NDArray[np.int8], step: int, steps: int, logs: Floats, workers: Workers
    ) -> None:
        """Draw one of so many shares of the rows. The two rows of `logs` sum to the log-weights.

        They start at 0, and after the last step they are exact.
        """

        def reveal(part: slice, sampler: RowSampler, workers: Workers, tick: Tick) -> None:
            shape = sampler.factors.side.sites.shape
            if rows := range(*(-(-shape[0] * done // steps) for done in (step, step + 1))):
                found = sampler.reveal(spins[part].reshape(-1, *shape), rows, workers, tick)
                logs[:, part] = logs[0, part] + found[0], found[1]

        self._on_each_side(reveal, workers, lambda: None)

    def values(self, spins: NDArray[np.int8]) -> NDArray[Any]:
        """`spins` as [particle, site] in the model's values. A hidden one is 0, or −1 if 0 is one."""
        known = self.model.values
        values = np.empty((len(spins), self.model.graph.n_sites), known.dtype)
        meaning = np.append(known, known.dtype.type(-(0 in known)))
        for part, sampler in zip(self.parts, self.samplers, strict=True):
            places = np.empty(values.shape[1] + 1, np.intp)
            places[sampler.factors.side.sites.ravel()] = np.arange(spins.shape[1])
            for own, out in zip(spins[part], values[part], strict=True):
                meaning.take(own.take(places[:-1]), out=out, mode="wrap")
        return values

    def discarded(self) -> Floats:
        """For each particle, the most that a truncation of its guides has dropped so far."""
        sizes = [part.stop - part.start for part in self.parts]
        return np.repeat([sampler.discarded for sampler in self.samplers], sizes)

    def _on_each_side(self, work: Callable[..., None], workers: Workers, tick: Tick) -> None:
        """Share the threads between the sides. After Ctrl-C or an error, all stop within a row."""
        stopped, threads = threading.Event(), max(workers.threads // len(self.parts), 1)

        def guarded_tick() -> None:
            if stopped.is_set():
                raise CancelledError
            tick()

        def some(first: int, last: int) -> None:
            with Workers(threads) as own:
                for part, sampler in zip(self.parts[first:last], self.samplers[first:], strict=False):
                    work(part, sampler, own, guarded_tick)

        try:
            workers.launch(some, len(self.parts), SITES_PER_THREAD)
        finally:
            stopped.set()


def _runs(labels: NDArray[np.intp]) -> list[slice]:
    """The stretches of equal `labels`."""
    bounds = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [slice(*ends) for ends in pairwise(bounds)]
