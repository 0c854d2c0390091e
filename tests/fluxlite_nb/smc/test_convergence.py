"""Each check fails the run that only it can see, and passes healthy ones."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fluxlite_nb as fl
import lattice
from fluxlite_nb.running import equilibrium
from fluxlite_nb.smc.outcome import Outcome
from lattice.runtime.threads import Workers
from tests import truth

SMALL = lattice.Ising(lattice.square(4), 0.45)
CRITICAL = lattice.Ising(lattice.square(16), 0.44)


def even_outcome(spins, log_z=0.0):
    """A run whose weights and genealogy look perfect."""
    shape = spins.shape[:2]
    origin = np.indices(shape)[1]
    return Outcome(spins, np.full(shape, 1 / shape[1]), np.full(shape[0], log_z), origin, {})


def doubts(model, outcome, seed=0):
    return "; ".join(equilibrium.failed_checks(model, outcome, seed, Workers(1)))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"steps": 40, "particles": 8}, "over the tolerance of 0.1"),
        ({"steps": 4, "particles": 8, "tolerance": 100}, "chains disagree"),
        ({"steps": 8, "particles": 256, "chains": 1, "tolerance": 100}, "ancestors"),
    ],
)
def test_a_undersized_run_says_why_and_what_to_raise(options, reason):
    with pytest.warns(lattice.ConvergenceWarning, match=reason):
        run = fl.sample(CRITICAL, control="pr", rng=0, **options)
    assert not run.converged
    assert reason in run.reason
    assert "raise" in run.reason


@pytest.mark.parametrize(
    "options",
    [
        {"particles": 8},
        {"particles": 8, "ess_threshold": 1},
        {"particles": 1, "chains": 128},
        {"particles": 256, "chains": 1},
    ],
)
def test_small_healthy_runs_pass(options):
    run = fl.sample(SMALL, steps=100, rng=0, **options)
    assert run.converged, run.reason


def test_two_chains_that_agree_by_luck_keep_an_honest_error():
    outcome = replace(even_outcome(np.ones((2, 100, 1))), origin=np.indices((2, 100))[1] // 10)
    assert outcome.log_z_error == pytest.approx(np.sqrt((1 / 10 - 1 / 100) / 2))


def test_exact_samples_rarely_drift():
    outcomes = (even_outcome(spins) for spins in truth.draw(SMALL, (100, 16, 16), rng=0))
    assert sum(bool(doubts(SMALL, outcome, seed)) for seed, outcome in enumerate(outcomes)) <= 2


def test_samples_that_lag_drift():
    assert "energy" in doubts(SMALL, even_outcome(truth.draw(SMALL.at(0.3), (16, 16), rng=0)))


def test_samples_of_one_magnetised_state_drift():
    spins = truth.draw(SMALL, (16, 16), rng=0)
    spins[spins.sum(axis=2) < 0] *= -1
    assert "the magnetisation" in doubts(SMALL, even_outcome(spins))


@pytest.mark.parametrize(("beta", "steps"), [(2, 30), (0.3, 30), (0.5, 300)])
def test_the_path_ends_on_the_errors_of_the_summary(beta, steps):
    run = fl.sample(SMALL.at(beta), steps=steps, particles=16, rng=0, tolerance=10)
    table = lattice.summary(run).drop_vars("log_z")
    for name in table:
        ends = run[f"path_{name}"][-1], run[f"path_{name}_error"][-1]
        np.testing.assert_allclose(ends, table[name].values[:2], rtol=1e-6, atol=1e-12)


def test_a_run_that_passes_late_keeps_its_attempts(monkeypatch):
    verdicts = iter([["too soon"], []])
    monkeypatch.setattr(equilibrium, "failed_checks", lambda *_: next(verdicts))
    run = fl.sample(CRITICAL, tolerance=0.03, particles=512, control="pr", rng=0)
    assert [attempt["reason"] for attempt in json.loads(run.attempts)] == ["too soon", ""]
