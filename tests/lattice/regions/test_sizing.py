"""How the legs are planned, sized and extended."""

from unittest import mock

import numpy as np
import pytest
from scipy import optimize

import lattice
from lattice.regions import pilots, trials
from lattice.regions.finder import RegionFinder
from lattice.regions.planning import MOST_MISSES, Allowance, LegPlanner
from lattice.regions.pooling import Regions
from lattice.regions.profiles import quantile
from lattice.regions.sweeps import Sweeper
from lattice.regions.terms import as_states
from lattice.regions.weighing import Goal, neyman
from lattice.resampling import normalise
from lattice.runtime.budget import Budget, growth
from lattice.runtime.checkpointing import Checkpoints
from lattice.runtime.threads import Workers

POTTS = lattice.Potts(lattice.square(12), np.log(1 + np.sqrt(20)), 20)
LOG_Z = 144 * 3.4298616976 + np.log(21)  # Baxter's
ORDERED = np.zeros((1, 144), np.int16)


@pytest.mark.parametrize("least", [(1, 1, 1), (1, 300, 1), (900, 900, 900)])
def test_particles_are_allocated_as_a_numerical_optimum_has_them(least):
    spread, cost = np.array([1, 0.2, 0.5]), np.array([1, 4, 0.5])
    best = optimize.minimize(
        lambda n: n @ cost / 1e3,
        np.full(3, 1e3),
        bounds=[(each, None) for each in least],
        constraints={"type": "ineq", "fun": lambda n: 1 - np.sum(spread**2 / n) / 0.01},
        tol=1e-12,
    )
    np.testing.assert_allclose(neyman(spread, cost, 0.01, np.array(least)), best.x, rtol=1e-2)


def test_growth_follows_the_error_within_its_bounds():
    assert [growth(error, 1) for error in (0.5, 2, 100, np.nan)] == [3, 4, 9, 3]
    assert growth(1.5, 1, least=1.5) == 2.25


def test_a_run_that_was_only_too_small_is_extended_where_that_helps():
    regions = Regions(Sweeper(POTTS, Workers(1)), ORDERED, Goal(16, 0.08, Budget()), 0)
    attempts = regions.attempts((), Checkpoints())
    first, spent = next(attempts), regions.budget.spent
    regions.goal = regions.goal._replace(error=np.sqrt(first.variance / 16 / 1.6))
    second = next(attempts)
    assert regions.budget.spent - spent < spent
    assert second.variance < first.variance / 1.3
    for old, new in zip(first.energy[-1], second.energy[-1], strict=True):
        assert set(old) <= set(new)
    log_z = normalise(second.log_weight[-1].ravel())[1] - np.log(16)
    assert abs(log_z - LOG_Z) < 4 * np.sqrt(second.variance / 16)


@pytest.fixture
def planner():
    levels = trials.temperatures(POTTS, 64)[1:]
    planner = LegPlanner(Sweeper(POTTS, Workers(1)), levels, levels > 0, 0, False)
    planner.plan(ORDERED, Allowance(np.inf, np.inf))
    return planner


def test_a_relabelled_copy_of_an_anchor_costs_no_pilot(planner):
    before = planner.work
    assert planner._released(ORDERED[0] + 7, None) is None
    assert planner.work == before


@pytest.mark.parametrize(("far", "count"), [(0, 1), (2, MOST_MISSES)])
def test_escaping_particles_are_followed_only_while_they_are_far_from_known_valleys(
    planner, far, count
):
    stripes = np.repeat(np.arange(4, dtype=np.int16), 36)
    with mock.patch.object(pilots, "escaped", return_value=np.ones(planner.particles)) as escaped:
        pilot = planner._released(stripes, lambda window: np.full(len(window.totals), far))
    assert (escaped.call_count, pilot is not None) == (count, bool(far))


def test_pilots_with_no_allowance_take_about_their_least_work():
    grid, budget = lattice.square(24), Budget()
    glass = lattice.Ising(grid, 2, np.random.default_rng(0).choice([-1, 1], grid.n_edges))
    finder = RegionFinder(Sweeper(glass, Workers(1)), Goal(16, 0.08, budget))
    finder.by_pilots(0, 1)
    assert budget.spent == pytest.approx(finder.least_work, rel=0.1)


@pytest.mark.parametrize(
    "model", [POTTS, lattice.Ising(lattice.square(3), 1, -0.7, np.linspace(-1, 2, 9))], ids=str
)
def test_packed_states_measure_as_the_model_does(model):
    sweeper = Sweeper(model, Workers(1))
    spins = np.random.default_rng(0).choice(model.values, (32, model.graph.n_sites))
    found = sweeper.measure(sweeper.terms.pack(as_states(spins)))
    np.testing.assert_allclose(found, [model.energy(spins), model.magnetization(spins)], atol=1e-9)


@pytest.mark.parametrize("count", [1, 8, 17])
@pytest.mark.parametrize("share", [0.16, 0.5, 1])
def test_quantiles_are_those_of_numpy(count, share):
    ranked = np.sort(np.random.default_rng(0).normal(size=(count, 3)), axis=0)
    np.testing.assert_allclose(quantile(ranked, share), np.quantile(ranked, share, axis=0))
