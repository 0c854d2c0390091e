"""What the driver asks of a path: the distributions that lead from noise to the target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.datasets import Contents
from lattice.models import Model
from lattice.resampling import Floats as Floats
from lattice.runtime import streams
from lattice.runtime.threads import Workers

State = dict[str, NDArray[Any]]
"""All that a path remembers between steps, as plain arrays, laid out as it likes."""

# What a step draws random numbers for. Each use needs a label of its own.
MOVE, RESAMPLE, START, COMPLETE, JUMP, GIBBS, SWEEP, WOLFF = range(8)


@dataclass(frozen=True)
class RunContext:
    """Some independent chains of particles, with their random streams and their threads.

    Flat arrays over particles list one chain after another.
    """

    key: int
    chains: range
    particles: int
    workers: Workers

    @cached_property
    def shape(self) -> tuple[int, int]:
        return len(self.chains), self.particles

    @cached_property
    def size(self) -> int:
        return len(self.chains) * self.particles

    def keys(self, step: int, purpose: int = MOVE) -> NDArray[np.uint64]:
        """A fresh stream for each particle, flat."""
        return streams.derive(self._particle_keys, step << 8 | purpose)

    @cached_property
    def own_indices(self) -> NDArray[np.intp]:
        """[chain, particle]: each particle's place in its chain."""
        return np.arange(self.particles)[None].repeat(len(self.chains), axis=0)

    @cached_property
    def _particle_keys(self) -> NDArray[np.uint64]:
        chains = np.array(self.chains)[:, None]
        return streams.derive(self.key, chains, np.arange(self.particles)).ravel()


class Descent(NamedTuple):
    """Where the particles come from, as [chain, particle], after a step that selects them."""

    parent: NDArray[np.intp]
    origin: NDArray[np.intp]


class Transition(NamedTuple):
    """What one step did."""

    state: State
    log_increment: Floats
    """The change in each particle's log-weight, flat; with a `descent`, from its parent's."""
    diagnostics: Mapping[str, NDArray[Any]] = MappingProxyType({})
    """Arrays [chain, ...] for the history."""
    observed: Mapping[str, Floats] = MappingProxyType({})
    """Flat values for each particle. The history keeps their weighted sums [chain, step, part] over
    groups of families, which add up to each chain's mean."""
    rewards: Floats | None = None
    """What a user's reward gave, chain after chain, NaN for no call. The history has its range."""
    descent: Descent | None = None
    """Given by a step that chose among the particles itself, in place of resampling."""


def selected(state: State, ancestors: NDArray[np.intp]) -> State:
    """Each of the flat arrays in `state`, at `ancestors`."""
    state.update({name: array.take(ancestors, axis=0) for name, array in state.items()})
    return state


class Path(ABC):
    """A plan that moves and weighs particles. It holds none, so it can be shared or sent away.

    No chain may read another, so that a chain's result does not depend on its company.
    """

    steps: int
    sites: int
    normalised: bool = True
    """Whether the weights estimate a log Z that means something to the user."""
    caveat: str | None = None
    """Why the result is biased however many particles it has, if it is."""
    known_log_z: float | None = None
    """The right answer, where the path can work it out."""
    model: Model | None = None
    """The Hamiltonian of its last law, if it has one. Checks then sweep the result."""
    log_offset: float = 0.0
    """By how much its log Z exceeds that of `model`."""
    packed: tuple[str, ...] = ()
    """The arrays of its state that are [block, site, lane], and live on the workers' device."""
    remedy = "particles or steps"
    """What a user may raise for a more precise run."""
    if_extinct = "soften the reward or raise particles"
    resamples: bool = True
    memory: int = 0
    """The bytes that it needs besides its particles."""
    thread_safe: bool = False
    """Whether two threads may advance different chains at once. A user's function may forbid it."""
    cost: float = 0.0
    """Of one particle's whole way, in nominal nanoseconds; 0 if a GPU would not shorten it."""

    @property
    def legs(self) -> list["Path"]:
        """The paths that it is made of."""
        return [self]

    def leg_at(self, state: State) -> "Path":
        """Which of them has laid out this `state`."""
        return self

    @abstractmethod
    def start(self, context: RunContext) -> Transition:
        """Draw the first particles, with their log-weights."""

    @abstractmethod
    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        """Take step `step`, counted from 0, in place. Each chain's row of `weight` sums to 1."""

    def take(self, packed: Any, ancestors: NDArray[np.intp], context: RunContext) -> None:
        """`select` for one of the `packed` arrays, in place."""
        context.workers.take(packed, ancestors)

    def select(self, state: State, ancestors: NDArray[np.intp]) -> State:
        """Make flat particle i a copy of `ancestors[i]`, in the arrays that are not `packed`."""
        return selected(state, ancestors)

    def failed_checks(self, history: Mapping[str, NDArray[Any]]) -> list[str]:
        """Reasons of its own to distrust a run, from the history [chain, step, ...]."""
        return []

    def least_error(self, history: Mapping[str, NDArray[Any]]) -> float:
        """A floor under the error of log Z, for what all chains may lack."""
        return 0.0

    @abstractmethod
    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        """The particles as [particle, site], in the values that the result holds."""

    @abstractmethod
    def describe(self, values: NDArray[Any]) -> Contents:
        """Final particles [chain, draw, site] as a Dataset of samples."""

    @abstractmethod
    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        """Variables along `step`, made from the history [chain, step, ...] of its diagnostics."""
