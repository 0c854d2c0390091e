"""The record of one leg's pilot run."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..resampling import Floats, evened, systematic
from .escapes import escaped
from .legs import NO_LEVEL, Knot, Leg
from .profiles import Profile
from .sweeps import Sweeper
from .terms import States, unpacked_bits
from .walls import Walls


class LegPilot(NamedTuple):
    """Arrays have an axis for the levels, and then one for the particles or the terms."""

    leg: Leg
    increments: Floats
    """[segment, particle]: the log-weight increments."""
    log_weight: Floats
    energy: Floats
    rejected: Floats
    """The share of the sweeps that a wall undid, over all particles."""
    satisfied: NDArray[np.uint8]
    """[term, level, particle], 8 particles to a byte."""
    states: States
    """At the target."""
    typical: Floats
    """Equal weights for the live particles that have stayed in the leg's own valley."""
    frequency: NDArray[np.float32]
    """How often those satisfy each term."""
    profile: Profile
    """Of those, at the target."""
    escapes: Floats
    """How far each particle has left the anchor's valley by the target, or 0."""
    earlier: tuple[float, ...] = ()
    """The variances of the leg's last pilots, while each called for the greatest growth."""
    probed: bool = False
    """Whether one of its particles has been tried as an anchor."""

    @classmethod
    def of(
        cls, sweeper: Sweeper, leg: Leg, particles: int, knots: Iterable[Knot], key: Any
    ) -> Self:
        levels, terms, history = leg.level.max() + 1, len(sweeper.terms.pairs), []
        (log_weight, energy), rejected = np.empty((2, levels, particles)), np.empty(levels)
        satisfied = np.empty((terms, levels, particles // 8), np.uint8)
        for level, spins, so_far, now, undone in knots:
            history.append(so_far)
            if level != NO_LEVEL:
                log_weight[level], energy[level], rejected[level] = so_far, now, undone.mean()
                satisfied[:, level] = sweeper.satisfied(spins)
            if level == levels - 1:
                states = sweeper.terms.unpack(spins, particles).copy()
        with np.errstate(invalid="ignore"):  # once a particle has lost its weight
            increments = np.diff(history, axis=0, prepend=0)
        escapes = np.zeros(particles)
        if leg.anchor is not None:
            escapes = escaped(sweeper, leg.anchor, states, key)
        typical = evened(np.where(escapes > 0, -np.inf, log_weight))
        frequency = np.array(
            [
                unpacked_bits(satisfied[:, level], particles) @ weight
                for level, weight in enumerate(typical.astype(np.float32))
            ]
        )
        profile = Profile.of(sweeper, states[systematic(typical[-1], 0.5, particles)])
        along = increments, log_weight, energy, rejected, satisfied
        return cls(leg, *along, states, typical, frequency, profile, escapes)

    def regions(self, walls: Walls) -> NDArray[np.intp]:
        """[level, particle]: where the `walls` put each."""
        satisfied = self.satisfied.reshape(len(self.satisfied), -1)
        return walls.region(satisfied, self.energy.ravel()).reshape(self.energy.shape)
