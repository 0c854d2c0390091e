"""Models in which cooling misses a region, by both samplers and against exact values."""

import itertools
import json
import warnings

import numpy as np
import pytest
import xarray as xr

import fluxlite_nb as fl
import lattice
from runs.traps import exact, spins
from runs.traps.judging import exact_values
from tests import truth

STAR = spins.build([(0, leaf) for leaf in range(1, 51)], -3, [120] + [3] * 50)
EVEN_STAR = spins.build([(0, leaf) for leaf in range(1, 31)], -2, [49] + [2] * 30)


def clique_beside_a_pair():
    edges = list(itertools.combinations(range(30), 2))
    clique = spins.build(
        edges, 1 / 3, np.zeros((30, 50)), lambda b: exact.potts_clique(30, 1 / 3, np.zeros(50), b)
    )
    return spins.side_by_side([clique, spins.build([(0, 1)], -150, np.zeros((2, 50)))])


def two_groups():
    edges, coupling = np.array(list(itertools.combinations(range(64), 2))), (2 * np.eye(2) - 1) / 8
    sizes, fields = np.array([32, 32]), np.full(2, 3.92)
    log_z = lambda beta: exact.ising_groups(sizes, coupling, fields, beta)  # noqa: E731
    return spins.build(edges, coupling[*edges.T // 32], np.full(64, 3.92), log_z)


def many_states(field=0.0):
    fields = np.zeros((16, 200))
    fields[:, 0] = field
    edges = lattice.square(4).edges
    return spins.build(edges, 2.52, fields, lambda beta: exact.potts_torus(4, 4, 200, 2.52 * beta))


TRAPS = {
    "star": lambda: STAR,
    "many states": many_states,
    "many states in a faint field": lambda: many_states(1e-6),
    "a clique beside a pair": clique_beside_a_pair,
    "two groups": two_groups,
    "three stars": lambda: spins.side_by_side([EVEN_STAR] * 3),
}


def assert_right(result, values):
    table = lattice.summary(result)
    assert table.converged, result.reason
    for name in values.keys() & table.keys():
        mean, error = table[name].values[:2]
        assert abs(mean - values[name]) < 4 * error + 1e-9, name  # an exact result still rounds


@pytest.mark.parametrize("name", TRAPS)
def test_both_samplers_are_right_under_any_labels(name):
    trap = TRAPS[name]()
    model = spins.disguised(trap, np.random.default_rng(0))
    run, reference = fl.sample(model, rng=0), lattice.reference(model, 2000, rng=0)
    assert run.log_z_error < 0.1
    assert np.ptp(reference.weight.values) == 0
    for result in (run, reference):
        assert_right(result, exact_values(trap, model))
        np.testing.assert_allclose(result.energy, model.energy(result.spins))


def test_the_exact_values_of_the_traps_are_those_of_enumeration():
    small = lattice.Potts(lattice.square(3, 2), 0.7, 4)
    assert exact.potts_torus(3, 2, 4, 0.7).real == pytest.approx(truth.log_z(small))
    complete = lattice.Graph(list(itertools.combinations(range(5), 2)), 5)
    clique = lattice.Potts(complete, 0.7, 3, 0.4, [0.1, 0, -0.5])
    assert exact.potts_clique(5, 0.4, [0.1, 0, -0.5], 0.7) == pytest.approx(truth.log_z(clique))
    coupling, group = np.array([[0.3, -0.6], [-0.6, 0.9]]), np.array([0, 0, 1, 1, 1])
    fields = np.array([0.2, -0.1])
    groups = lattice.Ising(complete, 0.7, coupling[*group[complete.edges.T]], fields[group])
    found = exact.ising_groups(np.array([2, 3]), coupling, fields, 0.7)
    assert found == pytest.approx(truth.log_z(groups))


def test_the_reference_sees_a_rare_valley_in_the_susceptibility():
    model = lattice.Ising(two_groups().model.graph, 4, two_groups().model.coupling / 4, 0.98)
    for seed in range(3):
        assert_right(lattice.reference(model, 4000, rng=seed), {"susceptibility": 0.777})


def test_vacancies_give_way_to_order():
    grid = lattice.square(6)
    edges = [grid.edges + 36 * np.array(pair) for pair in itertools.product((0, 1), repeat=2)]
    edges = np.vstack([*edges, np.arange(36)[:, None] + [0, 36]])
    coupling = [0.25] * 288 + [-(1.95 - 0.2 * np.log(2)) / 2] * 36
    model = lattice.Ising(lattice.Graph(edges, 72), 5, coupling)
    assert_right(fl.sample(model, rng=0), {"log_z": 197.671})


def test_a_first_order_transition_has_baxters_free_energy():
    run = fl.sample(lattice.Potts(lattice.square(16), np.log(1 + np.sqrt(20)), 20), rng=0)
    assert_right(run, {"log_z": 256 * 3.4298616976 + np.log(21)})
    ordered = run.weight.where(run.energy < -1.2 * 256).sum()
    assert ordered == pytest.approx(20 / 21, abs=0.03)


def test_a_score_that_misses_a_region_hands_over_to_its_leg():
    grid, (row, col) = lattice.square(8), np.indices((8, 8))
    hub, (one, other) = ((row % 2 == 0) | (col == 0)).ravel(), grid.edges.T
    hangs = (one % 8 == other % 8) & (hub[one] != hub[other])
    coupling = np.where(hub[one] & hub[other], 3, -0.5 * hangs)
    model = lattice.Ising(grid, 3, coupling, np.where(hub, 0.8 * 28 / 36, 1))
    score = fl.fit(lattice.reference(lattice.Ising(grid, 0.4), 1000, rng=0))
    run = fl.sample(model, score, rng=0)
    assert_right(run, {"log_z": lattice.exact_log_z(model)})
    attempts = json.loads(run.attempts)
    assert attempts[-1] == {
        "particles": run.particles,
        "steps": 64,
        "regions": 2,
        "log_z": run.log_z,
        "log_z_error": run.log_z_error,
        "reason": "",
    }
    assert all(attempt["reason"] for attempt in attempts[:-1])


@pytest.mark.parametrize("trap", [EVEN_STAR, spins.side_by_side([EVEN_STAR] * 2)], ids=["1", "2"])
def test_curves_and_frames_pool_the_regions_at_every_beta(trap):
    run = fl.sample(trap.model, steps=16, record=4, rng=0)
    at_each = [trap.model.at(beta) for beta in run.path_beta.values]
    for name, function in (("log_z", lattice.exact_log_z), ("energy", lattice.exact_energy)):
        miss = run[f"path_{name}"] - list(map(function, at_each))
        assert (abs(miss) < 4 * run[f"path_{name}_error"]).all()
    energy = (trap.model.energy(run.trajectory) * run.trajectory_weight).sum(["chain", "draw"])
    np.testing.assert_allclose(energy, run.path_energy[run.frame_step - 1])


def test_one_seed_gives_one_result_on_any_threads_and_in_a_file(tmp_path):
    run = fl.sample(EVEN_STAR.model, particles=50, record=2, rng=3, threads=1)
    stored = fl.sample(
        EVEN_STAR.model, particles=50, record=2, rng=3, threads=3, output=tmp_path / "run.nc"
    )
    xr.testing.assert_identical(run, stored.load())
    assert run.sizes["draw"] == 50
    data = lattice.reference(EVEN_STAR.model, 100, chains=3, rng=3, threads=1)
    stored = lattice.reference(EVEN_STAR.model, 100, chains=3, rng=3, output=tmp_path / "data.nc")
    xr.testing.assert_identical(data, stored.load())


@pytest.mark.parametrize("chains", [1, 3])
def test_few_chains_still_know_the_error_of_the_proportions(chains):
    values = exact_values(EVEN_STAR, EVEN_STAR.model)
    assert_right(fl.sample(EVEN_STAR.model, chains=chains, rng=0), values)
    assert_right(lattice.reference(EVEN_STAR.model, 2000, chains=chains, rng=0), values)


def test_a_run_of_fixed_size_that_misses_a_region_warns():
    with pytest.warns(lattice.ConvergenceWarning, match="missed a region") as caught:
        run = fl.sample(STAR.model, steps=400, particles=256, control="pr", rng=0)
    assert caught[0].filename == __file__
    assert not lattice.summary(run).converged
    assert len(json.loads(run.attempts)) == 1


def test_a_healthy_glass_is_annealed_as_one_region_and_in_silence():
    grid = lattice.square(6)
    model = lattice.Ising(grid, 1.5, np.random.default_rng(0).normal(size=grid.n_edges))
    with warnings.catch_warnings(action="error"):
        results = fl.sample(model, rng=0), lattice.reference(model, 1000, rng=0)
    assert not any("regions" in result.attrs for result in results)


@pytest.mark.parametrize("beta", [0.1, 0.9, 2])
def test_relabellings_that_overlap_are_not_taken_for_missed_weight(beta):
    run = fl.sample(lattice.Potts(lattice.square(4), beta, 5), control="pr", rng=0)
    assert "regions" not in run.attrs


@pytest.mark.parametrize(
    "model",
    [
        lattice.Potts(lattice.square(2), 1, 3, coupling=0),
        lattice.Potts(lattice.Graph([], 1), 1, 3, field=1),
        lattice.Potts(lattice.chain(2, periodic=False), 1e-9, 300),
        lattice.Ising(lattice.Graph([(0, 1)], 4), 50, -1, [1, 0.99, 0, -2]),
    ],
    ids=str,
)
def test_the_search_takes_the_plainest_models(model):
    assert_right(fl.sample(model, rng=0), {"log_z": truth.log_z(model)})
    assert lattice.reference(model, 64, rng=0).converged
