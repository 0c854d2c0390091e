"""Pilot runs of the temperature path, which find where its weights spread."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lattice.models import Model

from ..smc.path import Floats, Move, State, Swarm
from ..smc.planning import Pilot
from .moves import Moves
from .temperature import TemperaturePath

PARTICLES = 64
SEGMENTS = 16
MOST_ECHO = 0.7
FLOOR = 0.1  # of the mean share of the sweeps, for segments where the pilot saw nothing


@dataclass(frozen=True)
class Survey:
    """What is known of some moves along the path."""

    moves: Moves
    knots: Floats
    """The β at even shares of the sweeps."""
    initial: NDArray[Any] | None
    sweeps: int = 0
    """Of the last pilot."""
    friction: float = 0.0
    """T sweeps leave a particle's log-weight with the variance friction/T."""
    static: float = 0.0
    """The friction of sweeps that would give independent samples."""

    @property
    def price(self) -> float:
        """Work times variance."""
        return self.moves.cost * self.friction

    def path(self, sweeps: int, steps: int) -> TemperaturePath:
        return TemperaturePath(self.moves, spread_out(self.knots, sweeps), steps, self.initial)


def first_knots(model: Model, beta: float) -> Floats:
    """From `beta` to the model's own: evenly while the strongest term is hot, then geometrically."""
    scale = 2 * max(np.abs(model.coupling).max(initial=0), np.abs(model.field).max()) or 1.0
    ends = np.arcsinh(scale * np.array([beta, model.beta]))
    knots = np.sinh(np.linspace(*ends, SEGMENTS + 1)) / scale
    knots[[0, -1]] = beta, model.beta
    return knots


def spread_out(knots: Floats, sweeps: int) -> Floats:
    """The first β, and then that of each sweep."""
    return np.interp(np.linspace(0, 1, sweeps + 1), np.linspace(0, 1, len(knots)), knots)


def survey(known: Survey, sweeps: int, pilot: Pilot) -> Survey:
    """Run a pilot, and move the knots so that every segment adds the same variance."""
    path = _Probe(known.moves, spread_out(known.knots, sweeps), SEGMENTS, known.initial)
    history = {name: a[0] for name, a in pilot.run(path, PARTICLES).history.items()}
    spread, echo = history["spread"], np.append(history["echo"], 0)
    # Gains that echo from one segment to the next add up faster, as in an AR(1) series.
    with np.errstate(invalid="ignore", divide="ignore"):
        likeness = np.nan_to_num((echo[1:] + echo[:-1]) / (2 * spread)).clip(0, MOST_ECHO)
    lengths = np.sqrt(spread * (1 + likeness) / (1 - likeness))
    energy_spread = np.sqrt(np.maximum(history["e2"] - history["e"] ** 2, 0)) * path.sites
    static = np.abs(np.diff(known.knots)) @ energy_spread
    shares = lengths + FLOOR * lengths.mean() + np.finfo(float).tiny
    reach = np.append(0, np.cumsum(shares))
    knots = np.interp(np.linspace(0, reach[-1], SEGMENTS + 1), reach, known.knots)
    friction = sweeps * lengths.sum() ** 2 / SEGMENTS
    return replace(known, knots=knots, sweeps=sweeps, friction=friction, static=static**2)


class _Probe(TemperaturePath):
    """Notes the variance of each step's gain, and its covariance with the step before."""

    def advance(self, state: State, step: int, weight: Floats, swarm: Swarm) -> Move:
        move = super().advance(state, step, weight, swarm)
        gain = move.log_gain - move.log_gain.mean()
        observed = {"spread": gain * gain, "echo": gain * state.get("gain", 0)}
        state["gain"] = gain
        return move._replace(notes={name: a.mean(keepdims=True) for name, a in observed.items()})
