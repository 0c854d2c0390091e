"""Ising spins under the patch score, on the compiled kernels."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lattice import datasets
from lattice.datasets import Contents
from lattice.moves.noise import SPINS, random_spins
from lattice.runtime import streams
from lattice.runtime.blocks import LANES, aligned, on_host, pack, unpack
from lattice.runtime.jit import small_kernel

from ...controls.bases import compiling
from ...kernels.couplings import couple
from ...kernels.flips import FlipKernels, Neighbourhood, Step, flip_kernels
from ...kernels.gibbs import Target, sweep
from ...kernels.patches import Polynomials
from ...scores import patch
from ...scores.families import log_odds, polynomials
from ...scores.layout import layout
from ...smc.path import GIBBS, START, Floats, RunContext, State
from ...targets.binding import bind
from ...targets.rewards import soften
from ...targets.samples import from_tilted, with_reward
from ...targets.tilt import Tilt
from .proposal import Level, Proposal, Rates
from .spin_law import split

STEP_COST = 10.0  # nominal nanoseconds a site


class Tables(NamedTuple):
    """The score at one noise level, as the kernels read it."""

    score: Polynomials
    log_odds: NDArray[np.float32]
    odd: bool


class SpinProposal(Proposal):
    """Steers a patch score to an Ising model, or to a tilt of its own law. See `split`.

    A reward that is a sum over sites is compiled in as a field. Any other is a `black_box`, and is
    called from Python at every step.
    """

    states = 2
    packed = ("spins", "score", "reward", "energy", "score_rate")

    def __init__(
        self, target: Any, score: patch.PatchScore, cautious: bool = False, exact: bool = True
    ) -> None:
        self.target = target
        self.graph = getattr(target, "graph", score.graph)
        self.sites, self.normalised = self.graph.n_sites, score.trained_on is not None
        self.reward = bind(target, self.sites, SPINS, exact)
        table = self.reward.table if self.reward.additive else None
        self.black_box = self.reward.fn is not None and table is None
        down, up = np.zeros((2, self.sites)) if table is None else table.astype(float).T
        self.field, self.constant = (up - down) / 2, (up + down).sum() / 2

        law = split(target, score, None if self.black_box else self.field, cautious)
        self.score, self.gamma, self.couplings, model = law
        self.model = model if self.normalised and self.reward.known else None
        self.regime, self.trained_on = law.regime(black_box=self.black_box), score.trained_on
        self.thread_safe = self.reward.known
        self.step_cost, self.compiled = STEP_COST * self.sites, not self.black_box
        self._tables: dict[float, Tables] = {}
        self.attrs = {"gamma": self.gamma, "score": repr(score)}

    def prepare(self, levels: Sequence[Level]) -> None:
        sigmas = [level.sigma for level in levels]
        models = polynomials(self.graph.shape, *self.score.coefficients(sigmas))
        odds = log_odds(self.gamma * np.array([model.f for model in models]))
        tables = map(Tables, models, odds, map(bool, np.count_nonzero(odds[..., ::2], axis=(1, 2))))
        self._tables.update(zip(sigmas, tables, strict=True))

    def _tables_at(self, level: Level) -> Tables:
        if level.sigma not in self._tables:
            self.prepare([level])
        return self._tables[level.sigma]

    def draw(self, context: RunContext) -> State:
        spins = random_spins(context.keys(0, START), self.sites, context.workers)
        zeros = partial(context.workers.zeros, spins.shape, np.float32)
        return {"spins": spins, "score": zeros(), "reward": zeros(), "energy": zeros()}

    def evaluate(self, state: State, level: Level, drift: bool, context: RunContext) -> None:
        spins, workers = state["spins"], context.workers
        totals = patch.evaluate(
            self.graph, self._tables_at(level).score, spins, state["score"], workers
        )
        if drift:
            if "score_rate" not in state:
                state["score_rate"] = workers.zeros(spins.shape, np.float32)
            rate = self.score.coefficients([level.sigma])[1]
            (model,) = polynomials(self.graph.shape, rate, 0 * rate)
            patch.evaluate(self.graph, model, spins, state["score_rate"], workers)
        reward = strict = self._launch(couple, state, context, self.couplings)
        if self._calls_reward(level):
            strict = strict + self._call_reward(state, context)
            reward = soften(strict + self.constant, context.particles) - self.constant
        terms = state["log_q"], state["reward_rate"], state["source"] = np.empty((3, context.size))
        numbers = self.gamma, self.constant, level.ramp, level.ramp_rate
        _add_reward(totals, reward, reward if level.sigma else strict, *numbers, terms)

    def _calls_reward(self, level: Level) -> bool:
        """Whether the user's reward is called. At the end it overrides a probed table."""
        return self.black_box or (not (self.reward.known or level.sigma))

    def _call_reward(self, state: State, context: RunContext) -> Floats:
        """What the compiled terms leave out of the reward. Its changes are added to theirs."""
        x = self.values(state, context)
        if self.black_box:
            changes = on_host(state["reward"]) + pack(self.reward.flips(x), np.float32)
            state["reward"] = context.workers.put(changes)
        rewards = self.reward(x)
        if self.black_box:
            state["rewards"] = rewards
        return rewards - x @ self.field - self.constant

    def propose(self, state: State, rates: Rates, step: int, context: RunContext) -> Floats:
        keys = streams.pack_keys(context.keys(step))
        loop = _loops(rates, context).propose
        return self._launch(loop, state, context, self._step(state, rates, context), keys)

    def weigh(self, state: State, rates: Rates, context: RunContext) -> Floats:
        return self._launch_with_divergence(_loops(rates, context).weigh, state, rates, context)

    def balance(self, state: State, rates: Rates, context: RunContext) -> Floats:
        source = self._launch_with_divergence(_loops(rates, context).balance, state, rates, context)
        return source + state["reward_rate"]

    def sweep(self, state: State, level: Level, step: int, context: RunContext) -> bool:
        if self._calls_reward(level):
            return False  # it would have to be called after every site
        tables, spins = layout(self.graph.shape), state["spins"]
        law = Target(
            tables.network, tables.membership, *self._tables_at(level)[1:], np.float32(level.ramp)
        )
        keys = streams.pack_keys(context.keys(step, GIBBS))
        context.workers.launch(
            sweep, len(spins), self.sites * LANES, spins, law, self.couplings, keys
        )
        return True

    def _launch_with_divergence(
        self, loop: Any, state: State, rates: Rates, context: RunContext
    ) -> Floats:
        sums = aligned((len(state["spins"]), len(rates.bases), LANES), np.float32)
        with compiling(rates.bases):  # a run's first launch with its bases is here
            totals = self._launch(loop, state, context, self._step(state, rates, context), sums)
        state["divergence"] = unpack(sums, context.size).astype(float)
        return totals

    def _step(self, state: State, rates: Rates, context: RunContext) -> Step:
        lanes = np.empty((len(rates.bases) + 1, len(state["spins"]), LANES), np.float32)
        _spread(rates.theta, rates.centre, state["source"], lanes)
        numbers = self.gamma, rates.level.ramp, rates.level.ramp_rate, rates.mixing, rates.dt
        return Step(lanes[:-1], lanes[-1], *map(np.float32, numbers))

    def _launch(self, loop: Any, state: State, context: RunContext, *args: Any) -> Floats:
        """Run a loop over the neighbourhood whose last argument takes one total a particle."""
        spins, score = state["spins"], state["score"]
        flipped = context.workers.scratch("flipped", spins.shape, np.int8)
        rate = state.get("score_rate", score)  # any array serves where no basis reads it
        near = Neighbourhood(spins, flipped, score, state["reward"], state["energy"], rate)
        totals = np.empty((len(spins), LANES))
        context.workers.launch(loop, len(totals), self.sites * LANES, near, *args, totals)
        return totals.ravel()[: context.size]

    def values(self, state: State, context: RunContext) -> NDArray[np.int8]:
        return unpack(state["spins"], context.size)

    def describe(self, values: NDArray[Any]) -> Contents:
        if not isinstance(self.target, Tilt):
            return datasets.describe_spins(values, self.target)
        known = self.trained_on
        dataset = (
            from_tilted(values, known) if known else datasets.describe_spins(values, self.graph)
        )
        return with_reward(dataset, values, self.reward.fn)


@small_kernel
def _add_reward(
    totals: Floats,
    reward: Floats,
    in_law: Floats,
    gamma: float,
    constant: float,
    ramp: float,
    ramp_rate: float,
    terms: Floats,
) -> None:
    """Fill in log q, the reward's share of g⁰, and g⁰, from the `totals` log p and its rate."""
    for i in range(len(reward)):
        terms[0, i] = gamma * totals[0, i] + ramp * (in_law[i] + constant)
        terms[1, i] = ramp_rate * (reward[i] + constant)
        terms[2, i] = gamma * totals[1, i] + terms[1, i]


@small_kernel
def _spread(theta: Floats, centre: Floats, source: Floats, lanes: NDArray[np.float32]) -> None:
    """Fill in `lanes` [row, block, lane] with each particle's θ, and last its g⁰ less the mean."""
    particles, chain = len(source) // len(theta), 0
    for place in range(lanes.shape[1] * LANES):
        block, lane, i = place // LANES, place % LANES, min(place, len(source) - 1)
        chain += i == (chain + 1) * particles
        for basis in range(theta.shape[1]):
            lanes[basis, block, lane] = theta[chain, basis]
        lanes[-1, block, lane] = source[i] - centre[chain]


def _loops(rates: Rates, context: RunContext) -> FlipKernels:
    return context.workers.version(flip_kernels)(rates.bases)
