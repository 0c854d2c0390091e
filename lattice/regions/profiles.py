"""What samples look like, and whether other states stay far from them under sweeps."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, normalise
from ..runtime import streams
from ..runtime.blocks import LANES
from .sweeps import PERIOD, Sweeper
from .terms import States, unpacked_bits

SNAPSHOTS = 4  # in each window of sweeps
FIRST_WINDOW, VERDICT_WINDOW, LAST_WINDOW = 8, 32, 512  # sweeps; each window is twice the last
LASTING = 0.7  # of a gap, after four times the sweeps; a power law t^(−¼) leaves as much
FAR = 4.0  # standard deviations
SHIFTED = 1.25  # standard deviations: four errors of the median of 16
RARE = 0.003  # a term that is so seldom satisfied, or so seldom not, marks another valley
LEAST_SHARE = 0.05  # that a valley must promise if it has the samples' own energy and order
LEAST_IMPACT = 0.1  # on a variance, relative to it: about four errors of a few thousand samples


class Profile(NamedTuple):
    """What some samples look like, in ways that no relabelling changes."""

    frequency: Floats
    """How often each term is satisfied."""
    mean: Floats
    """Of βH and of |M|."""
    spread: Floats
    """Their standard deviations, but no less than a small excitation."""
    energies: Floats
    """βH of each."""

    @classmethod
    def of(cls, sweeper: Sweeper, states: States) -> Self:
        """Of equally weighted `states` [particle, site], fewer than 2¹⁶."""
        spins, count = sweeper.terms.pack(states), len(states)
        satisfied = unpacked_bits(sweeper.satisfied(spins), count).sum(axis=1, dtype=np.uint16)
        totals = _totals(sweeper, spins, sweeper.model.beta)[:, :count]
        spread = np.hypot(totals.std(axis=1), [1, 2])
        return cls(satisfied / count, totals.mean(axis=1), spread, totals[0])


class Window(NamedTuple):
    """What particles did over a stretch of sweeps."""

    always: NDArray[np.uint8]
    """The terms that were satisfied in every snapshot, as `Sweeper.satisfied` gives them."""
    ever: NDArray[np.uint8]
    totals: Floats
    """[particle, 2]: the means of βH and of |M|."""
    spins: States

    def distance(self, profile: Profile, ceiling: float, rare: float = RARE) -> Floats:
        """How far each particle is from `profile`: over 1 if it is far, and could matter.

        Its valley's share of Z is guessed as e^(−β·ΔH), with βH counted from `ceiling`.
        """
        marks = [self.always[profile.frequency < rare], ~self.ever[profile.frequency > 1 - rare]]
        marked = np.bitwise_or.reduce(np.vstack(marks), axis=0, keepdims=True)
        share = np.exp(np.minimum(ceiling - self.totals[:, 0], 0))
        elsewhere = unpacked_bits(marked, len(share))[0]
        energy, order = (abs(self.totals - profile.mean) / profile.spread).T
        # With no rare term, an unusual |M| is only the tail of many frozen valleys that are alike.
        deviations = np.maximum(energy, order * elsewhere)
        matters = share * deviations**2 > LEAST_IMPACT
        return np.maximum(2 * elsewhere * (share > LEAST_SHARE), deviations / FAR * matters)


Distance = Callable[[Window], Floats]


def quantile(ranked: Floats, share: float) -> Floats:
    """Along the sorted first axis. On a few numbers `np.quantile` takes ten times as long."""
    below, part = divmod(share * (len(ranked) - 1), 1)
    return np.asarray((1 - part) * ranked[int(below)] + part * ranked[math.ceil(below + part)])


def shift(low: Floats, centre: Any, spread: Any) -> Floats:
    """A distance for the `low` βH of particles that, taken together, lie below `centre`.

    It sees the broad phases of a weak first-order transition, where no one particle stands out.
    """
    middle = quantile(np.sort(low, axis=0), 0.5)
    return (low < centre) * (centre - middle) / (SHIFTED * math.sqrt(LANES / len(low)) * spread)


def persisting(
    sweeper: Sweeper, spins: States, beta: float, distance: Distance, key: Any
) -> tuple[NDArray[np.bool_], Window]:
    """Sweep at `beta` until the particles that keep a `distance` over 1 have stopped closing in.

    Gives which those are, and the last window.
    """
    sweeps, far = FIRST_WINDOW, np.ones(len(spins) * LANES, bool)
    distances = []
    while True:
        window = observe(sweeper, spins, beta, sweeps, streams.derive(key, sweeps))
        distances.append(distance(window))
        far &= distances[-1] > 1
        lasting = far & (sweeps >= VERDICT_WINDOW) & (distances[-1] > LASTING * distances[-3:][0])
        if lasting.any() or not far.any() or sweeps >= LAST_WINDOW:
            return lasting, window
        sweeps *= 2


def observe(sweeper: Sweeper, spins: States, beta: float, sweeps: int, key: Any) -> Window:
    """Make so many `sweeps` at `beta`, in place."""
    schedule, snapshots = sweeper.isothermal(beta, sweeps // SNAPSHOTS, PERIOD), []
    for snapshot in range(SNAPSHOTS):
        sweeper.run(spins, schedule, streams.derive(key, snapshot))
        snapshots.append(spins.copy())
    together = np.concatenate(snapshots)
    bits = (
        sweeper.satisfied(together).reshape(-1, SNAPSHOTS, len(spins) * LANES // 8).swapaxes(0, 1)
    )
    totals = _totals(sweeper, together, beta).reshape(2, SNAPSHOTS, -1).mean(axis=1).T
    always, ever = (functools.reduce(f, bits) for f in (np.bitwise_and, np.bitwise_or))
    return Window(always, ever, totals, spins)


def _totals(sweeper: Sweeper, spins: States, beta: float) -> Floats:
    """βH and |M|, as [2, lane]."""
    energy, magnetization = sweeper.measure(spins)
    return np.array([beta * energy, abs(magnetization)])


def valley_log_z(sweeper: Sweeper, state: States) -> float:
    """−βH less the log pseudo-likelihood: on average, a lower bound on log Z of the state's valley.

    It is exact where the spins are independent within the valley, whatever their entropy.
    """
    model = sweeper.model
    own = log_conditionals(sweeper, state).sum()
    return float(-model.beta * model.energy(model.values[state]) - own)


def log_conditionals(sweeper: Sweeper, state: States) -> Floats:
    """The log probability of each spin of `state`, given all others."""
    terms, model = sweeper.terms, sweeper.model
    site = np.arange(terms.sites).repeat(np.diff(terms.start))
    met = np.append(state, np.arange(terms.states)).astype(np.intp)[terms.neighbours]
    votes = np.bincount(site * terms.states + met, terms.strength, terms.sites * terms.states)
    conditional = normalise(model.beta * votes.astype(float).reshape(terms.sites, -1))[0]
    return np.asarray(conditional[np.arange(terms.sites), state])
