"""The planning rule on a path whose variance is known, and the budget on real jobs."""

import itertools
import json
import logging
import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import fluxlite_nb as fl
import lattice
from fluxlite_nb.options import Options
from fluxlite_nb.smc.planning import Forecast, Planner
from lattice.runtime.budget import Budget
from lattice.runtime.threads import Workers
from tests import cuts, scores, small

CRITICAL = lattice.Ising(lattice.square(32), 0.44)
FIRST_ORDER = lattice.Potts(lattice.square(16), np.log(1 + np.sqrt(20)), 20)


@dataclass
class Known(Forecast):
    """N·Var log Z is 1000/steps, and a step costs a microsecond."""

    sites, lengths, fewest, good_variance, lengthening = 1, range(1, 10**9), 32, 1.0, 1.0
    step_cost = 1000.0
    allowance: float = math.inf

    def variance(self, length):
        return 1000 / length

    def path(self, size):
        return SimpleNamespace(steps=size.length, caveat=None)


def failing(error=math.nan, budget=None, allowance=math.inf, **options):
    """The steps and particles of each plan if all fail with this `error`, and the budget."""
    planner, sizes = Planner(Options(**options), Workers(1), Budget(budget)), []
    for plan in planner.plans(Known(allowance)):
        planner.budget.spend(plan.work, plan.summary)
        planner.error = error
        sizes.append((plan.path.steps, plan.particles))
    return sizes, planner.budget


def test_a_run_is_lengthened_while_that_pays_and_then_gets_particles():
    assert failing()[0][0] == (math.ceil(1000 / (16 * 32 * 0.06**2)), 32)
    assert failing(tolerance=0.01)[0][0] == (1000, math.ceil(1 / (16 * 0.006**2)))


def test_a_failed_run_is_the_pilot_of_the_next():
    assert [steps for steps, _ in failing(error=0.01)[0][:3]] == [543, 3 * 543, 9 * 543]
    assert failing(error=0.15)[0][1] == (math.ceil(543 * (0.15 / 0.06) ** 2), 32)


def test_only_a_given_budget_buys_more_than_five_attempts():
    sizes, budget = failing()
    assert len(sizes) == 5
    assert "give a budget" in budget.shortage
    assert len(failing(budget=1000)[0]) > 5


@pytest.mark.parametrize("seconds", [0.01, 0.3, 1, 7, 100])
def test_all_attempts_together_keep_to_the_budget_and_use_a_third_of_it(seconds):
    sizes, budget = failing(budget=seconds)
    work = [16e-6 * steps * particles for steps, particles in sizes]
    assert seconds / 3 < sum(work) <= seconds
    assert all(later >= 1.5 * earlier for earlier, later in itertools.pairwise(work))
    assert budget.shortage.endswith("raise budget")


def test_a_path_that_would_take_too_long_leaves_the_job_to_another():
    assert failing(allowance=0.2e9)[0] == []
    assert failing(allowance=0.3e9)[0] == [(543, 32)]


def test_a_run_that_the_budget_leaves_too_short_for_its_errors_to_hold_is_undersized():
    def first(budget):
        forecast = Known()
        forecast.most_variance = 4.0  # 250 steps, which take 0.128 s
        return next(Planner(Options(), Workers(1), Budget(budget)).plans(forecast))

    assert (first(0.12).undersized, first(0.13).undersized) == (True, False)
    assert first(0.13).summary.endswith("as the budget affords no more")
    assert "budget" not in first(1).summary


JOBS = {
    "temperature": lambda **given: fl.sample(CRITICAL, **given),
    "regions": lambda **given: fl.sample(FIRST_ORDER, **given),
    "handover": lambda **given: fl.sample(CRITICAL, scores.fitted(), **given),
    "diffusion": lambda **given: fl.sample(CRITICAL, scores.fitted(), control="vcg", **given),
    "masked": lambda **given: fl.sample(small.TILT, small.MASKED, **given),
    "reference": lambda **given: lattice.reference(CRITICAL, 64, **given),
    "reference by regions": lambda **given: lattice.reference(FIRST_ORDER, 64, **given),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_tiny_budget_gives_a_result_whose_reason_names_it(name):
    with pytest.warns(lattice.ConvergenceWarning, match="raise budget"):
        result = JOBS[name](budget=1e-4, rng=0)
    assert not result.converged
    assert result.weight.sum() == pytest.approx(1)
    assert result.attrs.get("budget_spent", 0) < 1


def test_a_small_budget_is_enough_for_a_loose_tolerance():
    run = fl.sample(CRITICAL, budget=0.5, tolerance=0.3, rng=0)
    assert run.converged
    assert run.budget_spent <= run.budget == 0.5
    assert abs(run.log_z - lattice.exact_log_z(CRITICAL)) < 4 * run.log_z_error
    xr.testing.assert_identical(fl.repeat(run), run)


def test_steering_whose_pilot_the_budget_cut_is_not_converged():
    run = fl.sample(small.TARGET, small.score(), control="vcg", budget=0.004, tolerance=1, rng=0)
    assert run.particles >= 32
    assert run.reason.startswith("the budget leaves too small a run")


@pytest.mark.parametrize(("control", "seconds"), [("auto", 0.3 * 24**2), ("vcg", 120)])
def test_the_default_budget_grows_only_for_a_job_that_may_anneal(control, seconds):
    model = lattice.Ising(lattice.square(24), 0.02)
    run = fl.sample(
        model, scores.fitted(), control=control, chains=2, particles=16, tolerance=1e3, rng=0
    )
    assert run.budget == pytest.approx(seconds)


def test_a_large_finite_chain_is_charged_for_moving_its_whole_law():
    chain = fl.FiniteChain.random(2, 12, rng=0)  # 49,152 edges: 0.31 s for 32 steps
    run = fl.sample(fl.Tilt(2.0), chain, tolerance=1e-4, budget=0.7, rng=0)
    assert run.steps == 32
    assert 0.31 < run.budget_spent <= 0.7


def test_regions_whose_pilots_were_cut_short_are_still_weighed():
    run = fl.sample(FIRST_ORDER, budget=0.2, rng=0)
    assert (run.regions, bool(run.converged)) == (2, False)
    assert run.budget_spent < 1.1 * run.budget  # particles are rounded up to whole chains
    assert abs(run.log_z - (256 * 3.4298616976 + np.log(21))) < 4 * run.log_z_error  # Baxter's


def test_a_size_that_was_given_is_run_whatever_the_budget():
    xr.testing.assert_equal(small.annealed(budget=1e-9), small.annealed())


def test_a_resumed_job_knows_what_its_failed_attempts_spent(tmp_path):
    chain = fl.FiniteChain(np.arange(1.0, 10).reshape(3, 3) / 45)

    def job(**given):
        return fl.sample(fl.Tilt(2.0), chain, steps=4, tolerance=1e-5, budget=0.03, rng=0, **given)

    uncut = job()
    assert len(json.loads(uncut.attempts)) > 2
    cuts.interrupt(lambda: job(output=tmp_path / "run.nc"), after=12)
    xr.testing.assert_identical(fl.resume(tmp_path / "run.nc"), uncut)


def test_the_log_says_what_was_planned_and_why(caplog):
    with caplog.at_level(logging.INFO, "lattice"):
        run = fl.sample(CRITICAL, path="temperature", tolerance=0.001, budget=0.2, rng=0)
    assert caplog.messages[0].startswith("pilot 1, 64 particles × 64 local sweeps: ")
    assert caplog.messages[1].startswith("pilot 1 shows N·Var log Z = ")
    size = f"attempt 1, 16 chains of {run.particles} particles × {run.sweeps} local sweeps"
    assert caplog.messages[-2].startswith(size)
    assert caplog.messages[-1].startswith("attempt 1 failed: the error of log Z is")


@pytest.mark.parametrize("budget", [0, -1, math.inf, "long"])
@pytest.mark.parametrize("name", ["temperature", "reference"])
def test_a_bad_budget_is_refused(name, budget):
    with pytest.raises(ValueError, match="budget must be"):
        JOBS[name](budget=budget)


def test_a_sweep_takes_a_budget():
    swept = fl.sweep({"budget": [1e-4, 1.0]}, lattice=8, beta=0.4, keep="summary", seed=0)
    assert swept.converged.values.tolist() == [False, True]
