"""The paths of a finite chain: diffusion in two schemes, and plain importance sampling."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice.datasets import Contents
from lattice.resampling import normalise, probabilities
from lattice.runtime import streams

from ..options import Control
from ..paths.diffusion.proposal import Level
from ..paths.diffusion.schemes import exact_level, noise_report
from ..smc.path import START, Floats, Path, RunContext, State, Transition
from .chain import floored_log
from .enumeration import Enumeration, View
from .jumps import Jumps, draw
from .steering import Flows, Steering, steering_for

PAPER_HORIZON = 5.0
PAPER_STEPS = 80
MOST_RATE = 16.0  # in a step: a particle this fast has left anyway, and a faster one costs time
UNMASKING_RATE = 80.0  # at which 16 masks are all lifted, but for a probability of 10⁻¹⁸


class Stage(NamedTuple):
    """One step: the `legs`, with log-weight increments at the state `before` and `after` them."""

    before: Floats
    legs: list[Jumps]
    after: Floats
    theta: Floats


@dataclass
class EnumeratedPath(Path):
    """A path whose particles are row numbers of an enumeration."""

    enumeration: Enumeration
    steps: int

    def __post_init__(self) -> None:
        self.sites = self.enumeration.chain.length
        self.known_log_z = self.enumeration.log_z

    @abstractmethod
    def origin(self) -> tuple[Floats, float]:
        """The first law, and the log of its normaliser."""

    def start(self, context: RunContext) -> Transition:
        law, log_z = self.origin()
        index = draw(law, context.keys(0, START))
        return Transition({"index": index}, np.full(context.size, log_z))

    def values(self, state: State, context: RunContext) -> NDArray[Any]:
        return self.enumeration.tokens[state["index"]]

    def describe(self, values: NDArray[Any]) -> Contents:
        return self.enumeration.describe(values)

    def _replace_ruled_out(self, state: State) -> None:
        """Move those that the target rules out to its mode, so that the result holds no mask."""
        log_target = self.enumeration.log_target
        state["index"][log_target[state["index"]] == -np.inf] = log_target.argmax()


@dataclass
class ImportanceSampling(EnumeratedPath):
    """Draws from `proposal`, and in its one step weighs by the target over the proposal."""

    proposal: Floats

    def origin(self) -> tuple[Floats, float]:
        return self.proposal, 0.0

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        log_increment = (self.enumeration.log_target - floored_log(self.proposal))[state["index"]]
        self._replace_ruled_out(state)
        return Transition(state, log_increment)

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        return Contents({}, {"path": "importance"})


@dataclass
class EnumeratedDiffusion(EnumeratedPath):
    """What both schemes share. Rates are frozen at the middle of each step."""

    steering: Steering

    def __post_init__(self) -> None:
        super().__post_init__()
        self.normalised, self.caveat = self.steering.rule.weighted, self.steering.rule.caveat
        if not self.normalised:
            self.known_log_z = None

    @abstractmethod
    def level(self, step: float) -> Level:
        """Where the path is after `step` steps."""

    @abstractmethod
    def _weighted(self, step: int, laws: Floats) -> list[Stage]:
        """`stages`, for a control that carries weights."""

    def stages(self, step: int, laws: Floats) -> list[Stage]:
        """Step `step` for each of the empirical `laws` [chain, state], or one step for them all."""
        stages = self._weighted(step, laws)
        if not self.steering.rule.weighted:
            none = np.zeros(laws.shape[1])
            stages = [stage._replace(before=none, after=none) for stage in stages]
        if step + 1 < self.steps:
            return stages
        possible = self.enumeration.log_target > -np.inf
        return [stage._replace(after=np.where(possible, stage.after, -np.inf)) for stage in stages]

    def origin(self) -> tuple[Floats, float]:
        log_law, log_z = normalise(self.enumeration.log_q(self.level(0)))
        return np.exp(log_law), float(log_z)

    def advance(self, state: State, step: int, weight: Floats, context: RunContext) -> Transition:
        size, rows = len(self.enumeration.tokens), state["index"].reshape(weight.shape)
        pairs = zip(rows, weight, strict=True)
        stages = self.stages(step, np.array([np.bincount(*pair, size) for pair in pairs], float))
        groups = state["index"].reshape(len(stages), -1)
        keys = context.keys(step).reshape(groups.shape)
        log_increment = np.empty(groups.shape)
        for group, (index, stage) in enumerate(zip(groups, stages, strict=True)):
            log_increment[group] = stage.before[index]
            for leg, jumps in enumerate(stage.legs):
                jumps.move(index, streams.derive(keys[group], leg), context.workers)
            log_increment[group] += stage.after[index]
        if step + 1 == self.steps:
            self._replace_ruled_out(state)
        theta = np.repeat([stage.theta for stage in stages], len(rows) // len(groups), axis=0)
        return Transition(state, log_increment.ravel(), {"theta": theta})

    def report(self, history: Mapping[str, NDArray[Any]]) -> Contents:
        sigma = [self.level(step + 1).sigma for step in range(self.steps)]
        return noise_report("finite", sigma, history["theta"], self.steering.names)

    def _steer(self, level: Level, laws: Floats | None) -> tuple[View, Flows, Floats]:
        """The flows at `level`, with θ for each of `laws`, or else for the path's own law."""
        view, rule = self.enumeration.view(level), self.steering.rule
        flows = self.steering.flows(view)
        weight = view.law[None]
        if laws is not None and rule.fixed is None:
            # A chain in one state, such as all masks, would choose θ = 0 and never leave it.
            weight = np.where(np.count_nonzero(laws, axis=1, keepdims=True) > 1, laws, weight)
        source = np.broadcast_to(view.source, weight.shape)
        divergence = np.broadcast_to(flows.divergence, (len(weight), *flows.divergence.shape))
        return view, flows, rule.choose(source, divergence, weight, level.ramp)

    def _jumps(self, flows: Flows, theta: Floats, dt: float) -> Jumps:
        return Jumps(self.steering.graph, np.tensordot(dt * theta, flows.rates, 1))


class ExactEnumerated(EnumeratedDiffusion):
    """Weighs a particle by the next law over the present one after the move, so Z is unbiased.

    This is the weight q'(x')·B(x | x')/(q(x)·F(x' | x)) with the best backward kernel B, which
    only a finite chain can afford. It holds for one-way rates, and tends to exp(dt·(g⁰ + div Q)).
    θ comes from the enumerated law, never from the particles.
    """

    def level(self, step: float) -> Level:
        return exact_level(step / self.steps)

    def _weighted(self, step: int, laws: Floats) -> list[Stage]:
        middle, last = self.level(step + 0.5), step + 1 == self.steps
        view, flows, (theta,) = self._steer(middle, None)
        legs = [self._jumps(flows, theta, 1 / (self.steps * middle.ramp_rate)).capped(MOST_RATE)]
        if last and self.enumeration.chain.masked:
            legs.append(self._unmasking(view))
        log_q = self.enumeration.log_q(self.level(step))
        law = probabilities(log_q)
        for jumps in legs:
            law = jumps.evolve(law)
        goal = self.enumeration.log_target if last else self.enumeration.log_q(self.level(step + 1))
        after = goal - floored_log(law) - normalise(log_q)[1]
        return [Stage(np.zeros_like(after), legs, after, theta)]

    def _unmasking(self, view: View) -> Jumps:
        """Lift every mask that is left, at the guided odds."""
        graph = self.enumeration.graph
        odds = graph.passable * view.edge.ratio
        total = np.maximum(odds.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        return Jumps(graph, odds / total * UNMASKING_RATE)


class PaperEnumerated(EnumeratedDiffusion):
    """The paper's splitting: half the weight exp(dt·g), the move, and the other half.

    It is biased by the time step and by the score's error, so it has no log Z; the checks still
    hold its mean weight against the exact one. θ comes from each chain's particles.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self.normalised = False
        if not self.caveat and np.any(self.enumeration.chain.error):
            self.caveat = "a wrong score biases the paper's weights: use scheme='exact'"

    def level(self, step: float) -> Level:
        sigma = PAPER_HORIZON * (1 - step / self.steps) ** 2
        return Level(sigma, 1 - sigma / PAPER_HORIZON, 1 / PAPER_HORIZON)

    def _weighted(self, step: int, laws: Floats) -> list[Stage]:
        here, there = self.level(step), self.level(step + 1)
        dt = here.sigma - there.sigma
        view, flows, thetas = self._steer(Level(*np.mean([here, there], axis=0)), laws)
        halves = dt / 2 * (view.growth + view.source + thetas @ flows.divergence.T)
        return [
            Stage(half, [self._jumps(flows, theta, dt)], half, theta)
            for half, theta in zip(halves, thetas, strict=True)
        ]


def diffusion(
    enumeration: Enumeration, control: Control, exact: bool, steps: int
) -> EnumeratedDiffusion:
    """The path that these options of `sample` name."""
    scheme = ExactEnumerated if exact else PaperEnumerated
    return scheme(enumeration, steps, steering_for(control, enumeration))
