"""Weighted samples of a two-dimensional lattice, from guides on several of its sides."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats
from ..runtime import streams
from ..runtime.threads import SITES_PER_THREAD, Workers
from . import checks
from .design import GROUP, Design
from .factors import Factors, Terms
from .guide import Tick
from .rows import RowSampler
from .softening import softened

DRAWS, OPPOSITE_ROWS = range(2)  # the labels of random streams
STRONGEST = 12.0  # β·|K| round a frustrated loop: three such bonds span the e³⁶ of a float64
HIDDEN = -1  # a spin that has not been revealed
ROUNDS_PER_BOND = 8  # of messages. 20 rounds in all served random fields on 64×64 at β = 1 to 5


class Sampler:
    """Some chains of so many `particles`, out of the `chains` of a run with this `key`.

    A chain's samples do not depend on which others are drawn with it. Arrays over particles list
    one chain after another.
    """

    def __init__(self, design: Design, key: int, chains: int, particles: int, own: range) -> None:
        self.design, self.model, self.shape = design, design.model, (len(own), particles)
        self.sides, self.first_rows = (
            design.sides_of(chains)[own],
            design.first_rows_of(chains, particles),
        )
        keys = streams.derive(key, DRAWS, np.array(own)[:, None], np.arange(particles)).ravel()
        sides = self.sides.repeat(particles)
        first_rows = (np.arange(len(own))[:, None] * particles + self.first_rows).ravel()
        laws = np.arange(design.conditional_laws(chains, particles))
        terms = Terms.of(design.softened or self.model, design.side, ROUNDS_PER_BOND * design.bond)
        self.parts = _runs(sides)
        self.samplers = [
            RowSampler(
                design,
                Factors(terms, design.side.other(sides[part.start])),
                keys[part],
                _runs(first_rows[part] * design.side.wraps),
                streams.derive(key, OPPOSITE_ROWS, sides[part.start], laws),
            )
            for part in self.parts
        ]

    def hidden(self) -> tuple[NDArray[np.int8], Floats]:
        """Spins [particle, place] with none revealed, and two rows that sum to their log-weights.

        Each side has its places row by row.
        """
        count = math.prod(self.shape)
        return np.full((count, self.design.side.sites.size), HIDDEN, np.int8), np.zeros((2, count))

    def prepare(self, workers: Workers, tick: Tick) -> None:
        """Do all that comes before the first draw."""
        self._on_each_side(lambda _, sampler, *rest: sampler.prepare(*rest), workers, tick)

    def reveal(
        self,
        spins: NDArray[np.int8],
        logs: Floats,
        step: int,
        steps: int,
        workers: Workers,
        tick: Tick,
    ) -> None:
        """Draw one of so many shares of the rows. After the last, the weights are exact."""

        def reveal(part: slice, sampler: RowSampler, workers: Workers, tick: Tick) -> None:
            shape = sampler.factors.side.sites.shape
            if rows := range(*(-(-shape[0] * done // steps) for done in (step, step + 1))):
                found = sampler.reveal(spins[part].reshape(-1, *shape), rows, workers, tick)
                logs[:, part] = logs[0, part] + found[0], found[1]

        self._on_each_side(reveal, workers, tick)
        logs[~(logs < np.inf)] = -np.inf  # a guide that has run out of range gives no weight
        if (softened := self.design.softened) and step == steps - 1:
            values = self.values(spins)
            logs[0] += self.model.beta * (softened.energy(values) - self.model.energy(values))

    def values(self, spins: NDArray[np.int8]) -> NDArray[Any]:
        """`spins` [particle, site] in the model's values. A hidden one is 0, or −1 for Potts."""
        known = self.model.values
        values = np.empty((len(spins), self.model.graph.n_sites), known.dtype)
        meaning = np.append(known, known.dtype.type(-(0 in known)))
        for part, sampler in zip(self.parts, self.samplers, strict=True):
            places = np.empty(values.shape[1] + 1, np.intp)
            places[sampler.factors.side.sites.ravel()] = np.arange(spins.shape[1])
            for own, out in zip(spins[part], values[part], strict=True):
                meaning.take(own.take(places[:-1]), out=out, mode="wrap")
        return values

    def findings(self, log_weight: Floats, values: NDArray[Any] | None = None) -> dict[str, Any]:
        """What `checks.Evidence` holds beside log Z. Whole samples of rings add a profile."""
        side, log_weight, found = self.design.side, log_weight.reshape(self.shape), {}
        if values is not None and side.ring:
            coupling = self.samplers[0].factors.terms.coupling
            chains = zip(values.reshape(*self.shape, -1), log_weight, strict=True)
            profile = functools.partial(checks.energy_profile, side, coupling, self.first_rows)
            found["profile"] = np.array([profile(*chain) for chain in chains])
        discarded = np.array([sampler.discarded for sampler in self.samplers])
        return found | {
            "side": self.sides,
            "first_rows": np.full(len(self.sides), (self.first_rows[-1] + 1) * side.wraps),
            "spread": checks.spread(log_weight, self.first_rows),
            "discarded": discarded[self.sides - self.sides[0]],
        }

    def draw(self, workers: Workers, tick: Tick) -> tuple[NDArray[Any], Floats]:
        """All the way at once: the samples [particle, site] and their log-weights."""
        spins, logs = self.hidden()
        self.prepare(workers, tick)
        self.reveal(spins, logs, 0, 1, workers, tick)
        return self.values(spins), logs.sum(axis=0)

    def _on_each_side(self, work: Callable[..., None], workers: Workers, tick: Tick) -> None:
        """Share the threads between the sides. After Ctrl-C or an error, all stop within a row."""
        errors: list[BaseException] = []

        @contextlib.contextmanager
        def watched() -> Iterator[None]:
            try:
                yield
            except BaseException as error:
                errors.append(error)
                raise

        def guarded_tick() -> None:
            if errors:
                raise errors[0]
            tick()

        def some(first: int, last: int) -> None:
            with Workers(max(workers.threads // len(self.parts), 1)) as own, watched():
                for side in range(first, last):
                    work(self.parts[side], self.samplers[side], own, guarded_tick)

        with watched():
            workers.launch(some, len(self.parts), SITES_PER_THREAD)


def with_best_model(design: Design, key: int, workers: Workers) -> Design:
    """`design`, with guides of the softened model if a few of its samples weigh more."""
    if (softer := softened(design.model, STRONGEST)) is design.model:
        return design

    def typical_log_weight(rival: Design) -> float:
        return float(
            np.median(Sampler(rival, key, 2, GROUP, range(2)).draw(workers, lambda: None)[1])
        )

    return max(design._replace(softened=softer), design, key=typical_log_weight)


def _runs(labels: NDArray[np.intp]) -> list[slice]:
    """The stretches of equal `labels`."""
    bounds = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return [slice(*ends) for ends in pairwise(bounds)]
