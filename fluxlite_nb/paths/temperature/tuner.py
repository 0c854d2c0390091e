"""The schedule tuner: pilot runs of the temperature path find where its weights spread.

The sweeps are then spaced by equal variance for equal work, which is constant thermodynamic speed.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lattice.moves import NativeMove
from lattice.observables import MOMENTS

from ...options import Options
from ...smc.path import Floats
from ...smc.planning import TRUSTED, Forecast, Planner, Size
from .annealing import TemperaturePath
from .steered import WOLFF_PERIOD, PilotFit, SteeredPath, regress

STEPS = 64  # at which the path is reported, and may be resampled
PILOT = Size(length=64, particles=64)  # the first. So many particles give a variance to √(2/64)
SEGMENTS = 32  # of a pilot, each with a variance of its own
REACH = 5  # a run has at most this many times the sweeps of its last pilot
MOST_CORRELATION, MOST_EXPONENT = 0.75, 0.6  # bounds on two noisy estimates, defined below
FLOOR = 0.1  # of the mean share of the sweeps, for segments where the pilot saw nothing
# Variances V of a particle's log-weight over the whole path. The work for a given error goes as
# (e^V − 1)/V, which at the first is within 30% of its least. The second is for two states, and the
# third for more, whose weak transitions give heavy tails.
GOOD_VARIANCE, MOST_VARIANCE, POTTS_VARIANCE = 0.5, 4.0, 1.5

History = Mapping[str, NDArray[Any]]


@dataclass
class ScheduleTuner(Forecast):
    """A move and a schedule of β, and what pilots have shown of them. Its length is in sweeps."""

    options: Options
    move: NativeMove
    knots: Floats
    """The β at even shares of the sweeps."""
    initial: NDArray[Any] | None
    start_cost: float = 0.0
    fluxes: bool = False
    wolff: bool = False
    fit: PilotFit | None = None
    pilots: int = 0
    sweeps: int = 0
    """Of the last pilot."""
    friction: float = 0.0
    """T sweeps leave a particle's log-weight with the variance friction/T."""
    exponent: float = 0.0
    """Friction grows as this power of T while there are modes too slow for a pilot to see."""
    extra_cost: float = 0.0
    """Of fluxes and Wolff flips, in the mean sweep."""
    least_friction: float = 0.0
    """Half that of independent samples: a safe floor for cluster moves."""
    most_price: float = math.inf
    """That of a rival. Above it, no more pilots are run."""

    lengthening = 1.0  # its runs fail by lagging, which no number of particles mends
    free_work, ample = 2e9, 4096

    def __post_init__(self) -> None:
        model, self.steps = self.move.model, self.options.steps or STEPS
        self.sites, self.lengths = model.graph.n_sites, range(self.steps, 2**40)
        self.unit, self.step_cost = f"{self.move.name} sweeps", self.move.cost + self.extra_cost
        self.fewest = max(TRUSTED, math.ceil(self.ample / 8 / self.options.chains))
        self.good_variance = self.variance(max(int(self.friction / GOOD_VARIANCE), 1))
        self.most_variance = self._resampled(MOST_VARIANCE if model.states == 2 else POTTS_VARIANCE)

    @property
    def price(self) -> float:
        """Work times variance."""
        return self.step_cost * self.friction

    def variance(self, length: int) -> float:
        beyond = min(max(length / (self.sweeps or length), 1), REACH)
        return self._resampled(self.friction * beyond**self.exponent / length)

    def path(self, size: Size) -> TemperaturePath:
        return self._path(size.length, self.steps)

    def pilot_for(self, length: int) -> Size | None:
        """The first only spaces the sweeps. Later ones grow fourfold, to half again what is due."""
        if self.price > self.most_price or (self.pilots >= 2 and length <= REACH * self.sweeps):
            return None
        sweeps = min(4 * self.sweeps, max(self.sweeps, int(1.5 * length / REACH)))
        return PILOT._replace(length=sweeps or PILOT.length)

    def refined(self, pilot: Size, planner: Planner) -> Self:
        """`control="auto"` gives up fluxes that do not pay."""
        sweeps, path = pilot.length, self._path(pilot.length, SEGMENTS, probing=True)
        outcome = planner.pilot(path, pilot, self.cost(sweeps) - self.start_cost, self.unit)
        history = {name: array[0] for name, array in outcome.history.items()}
        history |= {name: history[name].sum(axis=1) for name in MOMENTS}  # over the families
        variance = _variance(history)
        delta_beta = np.diff(self.knots) * SEGMENTS / sweeps
        fit, least = self._fit(history, delta_beta), self._least_friction(history)
        found = replace(self, pilots=self.pilots + 1, sweeps=sweeps, fit=fit, least_friction=least)
        best = found._spaced(variance, history)
        if self.fluxes and self.fit and self.options.steering.automatic:
            unsteered = np.maximum(variance + _saved_variance(history), variance / 4)
            plain = replace(found, fluxes=False)._spaced(unsteered, history)
            best = min(plain, best, key=lambda tuner: tuner.price)
        if self.friction and best.friction and sweeps >= 2 * self.sweeps:
            exponent = np.log(best.friction / self.friction) / np.log(sweeps / self.sweeps)
            best = replace(best, exponent=np.clip(exponent, 0, MOST_EXPONENT))
        return best

    def _path(self, sweeps: int, steps: int, probing: bool = False) -> TemperaturePath:
        betas = np.interp(np.linspace(0, SEGMENTS, sweeps + 1), range(SEGMENTS + 1), self.knots)
        # With no pilot, chains time their own Wolff flips, which takes one sweep a step.
        wolff = self.wolff and bool(self.fit or probing or sweeps == steps)
        if self.fluxes or wolff:
            aids = self.fluxes, wolff, self.fit
            return SteeredPath(self.move, betas, steps, self.initial, probing, *aids)
        return TemperaturePath(self.move, betas, steps, self.initial, probing)

    def _resampled(self, variance: float) -> float:
        """N·Var log Z, if the log-weights would have this `variance` with no resampling.

        It is e^variance − 1, but that starts afresh at each resampling.
        """
        share = min(max(self.options.ess_threshold, 1e-9), 0.5)
        rounds, rest = divmod(variance, -math.log(share))
        return rounds * (1 / share - 1) + math.expm1(rest)

    def _least_friction(self, history: History) -> float:
        spread = np.sqrt(np.maximum(history["e2"] - history["e"] ** 2, 0))
        return (np.abs(np.diff(self.knots)) @ spread * self.sites) ** 2 / 2

    def _fit(self, history: History, delta_beta: Floats) -> PilotFit:
        slope = np.zeros((SEGMENTS, 0))
        if self.fluxes:
            smoother, fisher = _smoother(1.5), history["fisher"]
            theta = regress(np.tensordot(smoother, fisher, 1), smoother @ history["covariance"])
            column = delta_beta[:, None]
            slope = np.divide(theta, column, where=column != 0, out=0 * theta)
        moments = (_smoother(0.8) @ history[name] for name in ("abs_m", "m2"))
        return PilotFit((self.knots[:-1] + self.knots[1:]) / 2, slope, *moments)

    def _spaced(self, variance: Floats, history: History) -> Self:
        """Share out the sweeps for the least work times variance, given each segment's."""
        move, extra = self.move, np.zeros(SEGMENTS)
        if self.fluxes and move.fluxes:
            extra += move.fluxes.cost
        if self.wolff and move.wolff:
            extra += (history["seeds"] > 0) * move.wolff.cost / WOLFF_PERIOD
        shares = np.sqrt(variance / (move.cost + extra))
        shares += FLOOR * shares.mean() if shares.any() else 1
        shares /= shares.sum()
        reach = np.append(0, np.cumsum(shares))
        knots = np.interp(np.linspace(0, reach[-1], SEGMENTS + 1), reach, self.knots)
        friction = self.sweeps / SEGMENTS * (variance / shares).sum()
        return replace(self, knots=knots, friction=friction, extra_cost=float(extra @ shares))


def _variance(history: History) -> Floats:
    """What each segment adds to the variance of the log-weights.

    Increments that correlate between segments add up faster, as in an autoregressive series.
    """
    variance, lagged = history["variance"], np.append(history["lag_covariance"], 0)
    correlation = _smoother(1) @ (lagged[1:] + lagged[:-1]) / (2 * _smoother(1) @ variance + 1e-300)
    correlation = correlation.clip(0, MOST_CORRELATION)
    return variance * (1 + correlation) / (1 - correlation)


def _saved_variance(history: History) -> Floats:
    """What steering took off each segment's variance: 2θ·covariance − θ·fisher·θ."""
    theta, fisher, covariance = (history[name] for name in ("flux", "fisher", "covariance"))
    saved = theta * (2 * covariance - (fisher * theta[:, None]).sum(axis=2))
    return _smoother(1) @ saved.sum(axis=1)


def _smoother(width: float) -> Floats:
    """The matrix that averages each segment with its neighbours."""
    distance = np.subtract.outer(*[np.arange(SEGMENTS)] * 2)
    weights = np.exp(-0.5 * (distance / width) ** 2) * (abs(distance) < 3 * width)
    return weights / weights.sum(axis=1, keepdims=True)
