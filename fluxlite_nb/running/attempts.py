"""Ever stronger runs, until one passes its checks or the budget is spent."""

import functools
import json
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from lattice import datasets
from lattice.regions.pooling import Regions
from lattice.runtime import devices, streams
from lattice.runtime.budget import SECOND, Budget
from lattice.runtime.checkpointing import Checkpoints
from lattice.runtime.jobs import Execution
from lattice.runtime.threads import Workers

from ..paths.temperature.pooled import PooledPath
from ..smc import convergence
from ..smc.outcome import Outcome
from ..smc.path import Path
from ..smc.planning import CHECK, FINAL, Plan, Planner
from . import equilibrium
from .recording import Trajectory, frame_steps
from .runner import Runner, RunSpec
from .searching import RegionSearch

if TYPE_CHECKING:
    from .jobs import SampleJob

UNDERSIZED = "the budget leaves too small a run for the checks to be trusted"


class Attempt(NamedTuple):
    plan: Plan
    outcome: Outcome
    trajectory: Trajectory
    device: str
    failed_checks: list[str]
    """The checks that it failed, which a stronger run might pass."""

    @property
    def reasons(self) -> list[str]:
        """Why it has not converged."""
        return [*filter(None, [self.plan.path.caveat]), *self.failed_checks]

    def entry(self) -> dict[str, Any]:
        """Its place in the result's record of attempts."""
        path, outcome = self.plan.path, self.outcome
        estimate = {"log_z": outcome.log_z, "log_z_error": outcome.log_z_error}
        return {
            "particles": self.plan.particles,
            "steps": path.steps,
            "regions": self.plan.regions,
            **{k: v for k, v in estimate.items() if path.normalised and math.isfinite(v)},
            "reason": "; ".join(self.reasons),
        }


class Failure(NamedTuple):
    """All that a resumed job needs of a failed attempt, to plan on as if it had made it again."""

    entry: dict[str, Any]
    error: float
    path_failed: list[str]
    spent: float


class Attempts:
    """The runs of one job."""

    def __init__(
        self, job: "SampleJob", checkpoints: Checkpoints, execution: Execution, workers: Workers
    ) -> None:
        self.job, self.checkpoints, self.execution = job, checkpoints, execution
        graph = job.source.graph_for(job.target)
        self.budget = Budget(job.options.budget, graph.n_sites if graph else 1, execution.progress)
        self.planner = Planner(job.options, workers, self.budget, checkpoints)
        self.failures: list[Failure] = []
        self.last: Attempt | None = None
        """The attempt behind the last of the `failures`, until the next needs its memory."""
        saved = checkpoints.load("attempts")
        self.saved = [Failure(*row) for row in json.loads(str(saved["failures"]))] if saved else []

    def until_one_passes(self) -> Attempt:
        """The first attempt that passes its checks, or else the strongest."""
        job, search = self.job, RegionSearch(self.planner, steered=self.job.score is not None)
        route = job.source.route(job.target, self.planner)
        if route.anneals_first and (regions := search.before_annealing(job.target)):
            passed = self._by_regions(regions)
        else:
            passed = self._first_to_pass(route.plans, search)
        return passed or self._first_to_pass(route.last_resort, search) or self._give_up()

    def _first_to_pass(self, plans: Iterable[Plan], search: RegionSearch) -> Attempt | None:
        for plan in plans:
            if regions := search.instead_of(plan, len(self.failures)):
                return self._by_regions(regions, plan.path)
            if plan.tentative or self._failed_before():
                continue
            if not (attempt := self._attempt(plan)):
                break
            regions = search.missed(
                plan, attempt.outcome, attempt.failed_checks, len(self.failures)
            )
            if not attempt.failed_checks:
                return attempt
            self._fail(attempt)
            del attempt  # its arrays are to make room for the next
            if regions:
                weigh = search.free and self.budget.allows()
                return self._by_regions(regions, plan.path) if weigh else None
        return None

    def attrs(self, last: Attempt) -> dict[str, Any]:
        """What the result records of how it was reached."""
        entries = [failure.entry for failure in self.failures]
        return {
            "attempts": json.dumps([*entries, last.entry()]),
            "budget": self.budget.limit / SECOND,
            "budget_spent": self.budget.spent / SECOND,
        }

    def _attempt(self, plan: Plan) -> Attempt | None:
        """Run `plan`, unless it is a stronger run that does not fit the machine."""
        number, execution = len(self.failures), self.execution
        try:
            spec = self._spec(plan, number)
            demand = self.job.gpu_demand(plan, execution.threads)
            device = execution.device if plan.path.packed else "cpu"
            workers = devices.choose_workers(device, execution.threads, demand)
        except (ValueError, OSError) as error:
            if self.last is None:
                raise
            self.last.failed_checks.append(f"a stronger run does not fit, as {error}")
            return None
        if self.last:
            self.checkpoints.save("attempts", {"failures": json.dumps(self.failures)})
            self.checkpoints.forget(f"{number - 1}-")
            self.last = None
        if plan.work:
            self.budget.spend(plan.work, f"attempt {number + 1}, {plan.summary}")
        with workers:
            return self._run(plan, Runner(spec, self.checkpoints, f"{number}-", workers), execution)

    def _by_regions(self, regions: Regions, replaced: Path | None = None) -> Attempt | None:
        """Ever stronger runs of the legs. They need no executor, and are never resampled."""
        job, execution = self.job, self.execution._replace(executor=None, progress=False)
        plain = functools.partial(datasets.describe_spins, origin=job.target)
        describe, log_offset = (replaced.describe, replaced.log_offset) if replaced else (plain, 0)
        frames = frame_steps(job.record, len(regions.betas)) - 1
        self.budget.tell(f"weighing {1 + regions.count} regions apart")
        self.last = None
        for number, pooled in enumerate(regions.attempts(frames.tolist(), self.checkpoints)):
            self.checkpoints.forget("pooled-")
            path = PooledPath(regions, pooled, describe, log_offset)
            plan = Plan(path, path.particles, regions=1 + regions.count)
            spec = self._spec(plan, 2**32 + number)
            runner = Runner(spec, self.checkpoints, "pooled-", self.planner.workers)
            if not (attempt := self._run(plan, runner, execution)).failed_checks:
                return attempt
            self._fail(attempt)
        return None

    def _spec(self, plan: Plan, number: int) -> RunSpec:
        """The run to make of `plan`, if there is room for it."""
        job, path = self.job, plan.path
        frames = min(job.record, path.steps)
        footprint = job.footprint(plan.particles, path.steps, path.sites, frames)
        footprint._replace(memory=footprint.memory + path.memory).require(self.checkpoints.output)
        key = int(streams.derive(job.options.seed, FINAL, number))
        threshold = job.options.ess_threshold * path.resamples
        return RunSpec(path, key, range(job.options.chains), plan.particles, threshold, frames)

    def _run(self, plan: Plan, runner: Runner, execution: Execution) -> Attempt:
        """The run, and its checks. Those stay on the CPU: they have too few particles for a GPU."""
        path, options = plan.path, self.job.options
        outcome = runner.run(execution.executor, execution.task_threads, execution.progress)
        outcome = replace(outcome, least_error=path.least_error(outcome.history))
        failed = convergence.failed_checks(outcome, path, options) + [UNDERSIZED] * plan.undersized
        if path.model and not (failed or path.caveat):
            seed = int(streams.derive(options.seed, CHECK, runner.spec.key))
            failed = equilibrium.failed_checks(path.model, outcome, seed, self.planner.workers)
        return Attempt(plan, outcome, runner.trajectory, runner.workers.device, failed)

    def _fail(self, attempt: Attempt) -> None:
        self.last = attempt
        outcome, spent = attempt.outcome, self.budget.spent
        path_failed = attempt.plan.path.failed_checks(outcome.history)
        self._note(Failure(attempt.entry(), outcome.log_z_error, path_failed, spent))

    def _failed_before(self) -> bool:
        """Whether the next attempt failed before the job was cut. If so, it counts as made."""
        if known := len(self.failures) < len(self.saved):
            self._note(self.saved[len(self.failures)])
        return known

    def _note(self, failure: Failure) -> None:
        self.failures.append(failure)
        _, self.planner.error, self.planner.path_failed, self.budget.spent = failure
        self.budget.tell(f"attempt {len(self.failures)} failed: {failure.entry['reason']}")

    def _give_up(self) -> Attempt:
        """The last failure becomes the result."""
        assert self.last is not None
        self.failures.pop()
        self.last.failed_checks.extend(filter(None, [self.budget.shortage]))
        return self.last
