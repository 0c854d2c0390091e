"""The pilot run, which chooses the moves, the burn-in and the thinning."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import datasets
from ..models import Model
from ..moves import Move, NativeMove, SwendsenWang
from ..moves.choosing import for_chains
from ..runtime.budget import PILOT_SHARE, Budget
from ..runtime.threads import Workers
from . import mixing
from .chains import Chains, Schedule, State
from .series import Observables, Series

# With no budget, the pilot and the thinning may each take this work. It is a choice: 2³⁵ visits to
# sites and edges, or 103 nominal seconds. The short pilot takes under one.
EFFORT, SHORT_EFFORT = 3 * 2**35, 3 * 2**28
# A round has measured τ if it lasts this many of them. The relative variance of an estimate that is
# summed to 3τ is 12τ/N, which for 8 chains is (25%)². Each half chain is then worth 12.5 draws, so
# R-hat² − 1 is about 1/12.5, and mixed chains exceed 2.6 times that once in a thousand rounds.
WINDOW_TIMES, WINDOW_R_HAT = 25, 1.1
WINDOW_DRAWS = 512  # measured in each round, at most: 20 to the longest τ that it can accept
THIN_TIMES = 2  # draws this many autocorrelation times apart have a correlation near e⁻⁴
# Whatever the cap, a large lattice gets enough sweeps to measure a τ of 1024/25 = 41, and the
# thinning that such a τ needs, rounded up to a power of two.
LEAST_SWEEPS, LEAST_THIN = 2048, 128
WEAKER_SHARE = 1 / 4  # of the cap, for each of the two weaker mixtures: together they add a half
KEPT_SITES = 2**22  # 4 MB of the last round's draws, for the search for missed regions


class Request(NamedTuple):
    """What the user asked for. `burn_in` and `thin` are None where the pilot is to choose."""

    chains: int
    draws: int
    burn_in: int | None
    thin: int | None
    seed: int
    moves: str | Move | None = None
    budget: float | None = None

    @property
    def chosen(self) -> str:
        return " ".join(name for name in ("burn_in", "thin") if getattr(self, name) is None)


class Plan(NamedTuple):
    """With the model, all that decides the samples."""

    chains: int
    schedule: Schedule
    moves: NativeMove
    seed: int
    chosen: str  # which of "burn_in" and "thin" the pilot chose
    failed_check: str  # what is known against the samples before they are drawn, or ""

    def describe(self, model: Model, spins: NDArray[Any], series: Series) -> datasets.Contents:
        """The Dataset of `spins` [chain, draw, site], with these settings."""
        return datasets.describe_spins(spins, model, series).assign_attrs(
            samples=self.chains * self.schedule.draws,
            chains=self.chains,
            burn_in=self.schedule.burn_in,
            thin=self.schedule.thin,
            chosen=self.chosen,
            seed=self.seed,
            **self.moves.attrs,
        )


def usual_chains(model: Model) -> int:
    """Eight chains, or as few as two where each takes much memory."""
    return int(np.clip(2**24 // model.graph.n_sites, 2, 8))


def excitation_time(model: Model) -> float:
    """The cluster sweeps in which the most tightly bound spin forgets whether it is excited.

    It breaks loose at the rate e^(−β·ΔE), and finds its way back at 1/q. Among many states that
    excitation holds weight and yet comes too seldom for a pilot run to measure.
    """
    graph = model.graph
    bonds = np.broadcast_to(model.agreement, graph.n_edges).clip(0).repeat(2)
    binding = np.bincount(graph.edges.ravel(), bonds, graph.n_sites)
    binding = binding + np.ptp(model.field_table, axis=1)
    return 1 / (math.exp(-model.beta * binding.max()) + 1 / model.states)


class Trial:
    """Chains with one kind of moves, run in rounds that each double their length."""

    def __init__(self, model: Model, moves: NativeMove, seed: int, workers: Workers) -> None:
        self.model, self.moves, self.seed, self.workers = model, moves, seed, workers
        self.count = usual_chains(model)
        self.work = self.count * moves.cost
        self.state = State({})
        self.tau = math.inf  # in sweeps
        self.measured = False
        self.draws = np.empty((0, model.graph.n_sites), model.values.dtype)
        # The first window takes 25 nominal ms, so small models show rarer events.
        self.window = 2 ** int(np.clip(math.log2(3 * 2**23 / self.work), 5, 10))

    @property
    def next_cost(self) -> float:
        """The work that the trial will have taken after one more round."""
        return 2 * self.window * self.work

    def run_round(self, tick: Callable[[int], object]) -> None:
        """Double the length, and measure the second half. `tick` is told of the sweeps done."""
        chains = Chains(self.model, self.moves, self.seed, self.workers)
        if not self.state.arrays:
            self.state = chains.start(self.count)
        observables = Observables(self.model, self.workers)
        stride = max(1, self.window // WINDOW_DRAWS)
        schedule = Schedule(self.window, stride, self.window // stride)
        every = math.ceil(self.state.arrays["spins"].size * schedule.draws / KEPT_SITES)
        parts, kept, told = [], [], self.state.sweeps
        for spins in chains.batches(self.state, schedule):
            first = -schedule.drawn(told) % every
            kept.append(spins[:, first::every].reshape(-1, spins.shape[2]).copy())
            parts.append(observables.observe(spins))
            tick(self.state.sweeps - told)
            told = self.state.sweeps
        tau, spread = mixing.slowest(mixing.join(parts))
        self.tau, self.draws = tau * stride, np.concatenate(kept)
        self.measured = self.window >= WINDOW_TIMES * self.tau and spread <= WINDOW_R_HAT
        self.window *= 2


def make_trials(model: Model, request: Request, workers: Workers) -> list[Trial]:
    return [Trial(model, move, request.seed, workers) for move in for_chains(model, request.moves)]


def short_pilot(trials: list[Trial], budget: Budget, tick: Callable[[int], object]) -> Trial:
    """The best of the `trials` after a pilot run that is long enough for most models."""
    return best_trial(trials, max(SHORT_EFFORT, LEAST_SWEEPS / 2 * trials[0].work), budget, tick)


def make_plan(
    trials: list[Trial], request: Request, budget: Budget, tick: Callable[[int], object]
) -> tuple[Plan, State | None]:
    """The plan for a `request`, and its chains after burn-in if the pilot has run just those."""
    chains, draws, burn_in, thin, seed = request[:5]
    chosen = request.chosen
    if burn_in is not None and thin is not None:
        schedule = Schedule(burn_in, thin, draws)
        cap = chains * schedule.sweeps * trials[0].moves.cost * PILOT_SHARE
        moves = best_trial(trials, cap if len(trials) > 1 else 0, budget, tick).moves
        failed_check = "" if mixing.can_judge(chains, draws) else _too_few(chains, draws)
        return Plan(chains, schedule, moves, seed, chosen, failed_check), None

    cheapest, strongest = trials[0].work, trials[-1].work
    least = LEAST_SWEEPS * min(cheapest / WEAKER_SHARE, strongest)
    cap = math.inf if budget.given else max(EFFORT, least, (burn_in or 0) * strongest)
    best = best_trial(trials, cap, budget, tick)
    if thin is None:
        affordable = (budget.left if budget.given else EFFORT) / (chains * draws * best.moves.cost)
        most = max(affordable, LEAST_THIN if best.measured and not budget.given else 1)
        many = best.model.states > 2 and isinstance(best.moves, SwendsenWang)
        unseen = excitation_time(best.model) if many else 0
        thin = math.ceil(min(max(THIN_TIMES * best.tau, unseen), int(most)))
    schedule = Schedule(best.state.sweeps if burn_in is None else burn_in, thin, draws)
    plan = Plan(chains, schedule, best.moves, seed, chosen, _failed_check(best, schedule, budget))
    tau = f"τ = {best.tau:.3g} sweeps" if best.measured else "chains that have not mixed"
    sweeps = f"{schedule.burn_in:,} + {thin:,} × {draws:,} {best.moves.name} sweeps"
    work = chains * thin * draws * best.moves.cost
    budget.spend(work, f"the pilot shows {tau}, so {chains} chains get {sweeps}", budget.given)
    if chains > best.count or not 0 < best.state.sweeps <= schedule.burn_in:
        return plan, None
    return plan, State({k: a[:chains] for k, a in best.state.arrays.items()}, best.state.sweeps)


def best_trial(
    trials: list[Trial], cap: float, budget: Budget, tick: Callable[[int], object]
) -> Trial:
    """The trial with the cheapest independent draw, or else the strongest that `cap` let run.

    They take turns so as to spend alike, but only the last and strongest may spend all of `cap`.
    Once one is measured, a rival goes on only while it has taken under three times the work.
    """
    cap = min(cap, PILOT_SHARE * budget.limit) if budget.given else cap
    while True:
        measured = [trial for trial in trials if trial.measured]
        best = min(measured, key=lambda trial: trial.tau * trial.work, default=None)
        limit = cap if best is None else min(cap, 3 * best.state.sweeps * best.work)
        waiting = [
            trial
            for trial in trials
            if not trial.measured
            and trial.next_cost
            <= (limit if trial is trials[-1] else min(limit, cap * WEAKER_SHARE))
        ]
        if not waiting:
            return best or [trials[0], *(trial for trial in trials if trial.state.sweeps)][-1]
        trial = min(waiting, key=lambda trial: trial.next_cost)
        sweeps = 2 * trial.window - trial.state.sweeps
        what = f"pilot, {trial.count} chains × {sweeps:,} more {trial.moves.name} sweeps"
        budget.spend(sweeps * trial.work, what, budget.given)
        trial.run_round(tick)


def _failed_check(trial: Trial, schedule: Schedule, budget: Budget) -> str:
    if not trial.measured:
        sweeps = trial.state.sweeps
        advice = "budget" if budget.given else f"burn_in to {8 * sweeps} or more, or give a budget"
        return (
            f"the chains had not mixed after {sweeps} sweeps, where the pilot run stops: "
            f"raise {advice}"
        )
    needed = mixing.least_burn_in(trial.tau, schedule.thin)
    if schedule.burn_in < needed:
        return f"the autocorrelation time is {trial.tau:.0f} sweeps: raise burn_in to {needed}"
    return ""


def _too_few(chains: int, draws: int) -> str:
    return (
        f"{chains} chains of {draws} draws are too few to check: raise samples to "
        f"{max(mixing.MIN_SAMPLES, mixing.MIN_DRAWS * chains)}, or leave burn_in or thin unset"
    )
