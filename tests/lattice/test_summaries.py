import numpy as np
import pytest
import xarray as xr
from scipy import stats

import lattice
from lattice import datasets
from tests import truth
from tests.lattice import results

ISING = lattice.Ising(lattice.square(2, 3), 0.3, field=0.2)
POTTS = lattice.Potts(lattice.square(2), 0.5, 3, field=0.1)


def mean_and_error(result, name):
    return lattice.summary(result)[name].sel(statistic=["mean", "error"]).values


@pytest.mark.parametrize("model", [ISING, POTTS], ids=str)
def test_all_states_with_their_probabilities_give_the_exact_values(model):
    listed = datasets.from_spins(truth.all_states(model)[None], model)
    listed["weight"][:] = truth.probabilities(model)
    means = lattice.summary(listed).sel(statistic="mean")
    assert {name: float(means[name]) for name in means} == pytest.approx(truth.observables(model))


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: results.sticky(ISING, 1, 4000, 0.8, seed),
        lambda seed: results.sticky(ISING, 4, 600, 0.8, seed),
        lambda seed: results.sticky(ISING, 32, 40, 0.8, seed),
        lambda seed: results.particles(ISING, 1, 1000, seed),
        lambda seed: results.particles(ISING, 3, 300, seed),
        lambda seed: results.particles(ISING, 16, 100, seed),
    ],
    ids=["1 chain", "4 chains", "short chains", "run of 1", "run of 3", "run of 16"],
)
def test_two_errors_cover_95_percent(make):
    trials = 200
    tables = [lattice.summary(make(seed)) for seed in range(trials)]
    least, most = stats.binom.interval(0.9995, trials, 0.95)  # 36 counts are checked in all
    for name, exact in truth.observables(ISING).items():
        mean, error = np.array([table[name].values[:2] for table in tables]).T
        assert least <= np.sum(abs(mean - exact) < 2 * error) <= most, name


def test_tau_and_r_hat_are_for_markov_chains_only():
    mixing = lattice.summary(results.sticky(ISING, 8, 20_000, 0.8, rng=0)).to_dataarray()
    np.testing.assert_allclose(mixing.sel(statistic="tau"), 9, rtol=3 * np.sqrt(2 * 91 / 160_000))
    np.testing.assert_allclose(mixing.sel(statistic="r_hat"), 1, atol=0.005)
    run = lattice.summary(results.particles(ISING, 4, 50, rng=0)).to_dataarray()
    assert run.sel(statistic=["tau", "r_hat"]).isnull().all()


def test_equal_chains_of_a_run_give_students_interval():
    run = results.independent(ISING, 5, 20).assign(chain_log_z=("chain", np.zeros(5)))
    by_chain = run.energy.mean("draw") / 6
    expected = stats.sem(by_chain) * stats.t.ppf(stats.norm.cdf(2), 4) / 2
    assert mean_and_error(run, "energy_per_site")[1] == pytest.approx(expected)


def test_chains_that_agree_by_accident_keep_the_error_of_their_families():
    rng = np.random.default_rng(0)
    spins = truth.draw(ISING, (1600,), rng)
    dealt = np.argsort(ISING.energy(spins)).reshape(100, 16).T  # the same energies in every chain
    run = datasets.from_spins(spins[rng.permuted(dealt, axis=1)], ISING).assign(
        chain_log_z=("chain", np.zeros(16)), origin=(datasets.SAMPLE_DIMS, np.indices((16, 100))[1])
    )
    expected = stats.sem(run.energy.values.ravel()) / 6  # to 1/√254 from 128 groups
    assert mean_and_error(run, "energy_per_site")[1] == pytest.approx(expected, rel=0.2)
    assert mean_and_error(run.assign(reward=run.energy / 6), "reward")[1] == pytest.approx(
        expected, rel=0.2
    )


def test_chains_that_share_a_group_keep_the_variance_of_the_energy():
    result = results.independent(ISING, 1000, 2)
    expected = ISING.beta**2 * result.energy.values.var() / 6
    assert mean_and_error(result, "specific_heat")[0] == pytest.approx(expected)


@pytest.mark.parametrize("weight", [[0.9, 0.1], [9, 1]])
def test_weights_count_also_after_reloading(weight, tmp_path):
    pair = datasets.from_spins(np.array([[[-1], [1]]], np.int8), lattice.Graph([], 1))
    pair["weight"][:] = weight
    pair.to_netcdf(tmp_path / "pair.nc")
    with xr.open_dataset(tmp_path / "pair.nc") as reopened:
        for result in (pair, reopened):
            assert mean_and_error(result, "magnetization_per_site")[0] == pytest.approx(-0.8)
        assert not reopened.spins.variable._in_memory


def test_one_chain_that_dwarfs_the_other_keeps_their_distance_as_error():
    run = results.particles(ISING, 2, 10, rng=0)
    run["weight"][:] = [[1], [1e-250]]
    heavy, light = run.energy.mean("draw").values / 6
    widening = stats.t.ppf(stats.norm.cdf(2), 1) / 2
    expected = heavy, widening * abs(heavy - light) / np.sqrt(2)
    assert mean_and_error(run, "energy_per_site") == pytest.approx(expected)


def test_results_without_a_model_give_what_they_can():
    bare = datasets.from_spins(truth.draw(ISING, (1, 50), 0), ISING.graph)
    names = ["magnetization_per_site", "abs_magnetization_per_site", "binder"]
    assert list(lattice.summary(bare)) == names
    run = results.particles(ISING, 4, 10, rng=0)
    tokens = xr.Dataset({name: run[name] for name in ("weight", "chain_log_z")})
    tokens = tokens.assign(log_z=1.5, log_z_error=0.25, reward=run.energy)
    assert list(lattice.summary(tokens)) == ["reward", "log_z"]
    assert mean_and_error(tokens, "log_z").tolist() == [1.5, 0.25]
    assert mean_and_error(tokens, "reward") == pytest.approx(
        6 * mean_and_error(run, "energy_per_site")
    )


@pytest.mark.parametrize("make", [results.independent, results.particles])
def test_each_cell_of_a_ragged_sweep_is_summarised_alone(make):
    cells = [make(ISING, 4, 60, 0), make(ISING.at(0.5), 1, 200, 1)]
    table = lattice.summary(results.swept(cells))
    for cell in cells:
        xr.testing.assert_allclose(table.sel(beta=cell.beta, drop=True), lattice.summary(cell))
    assert table.sel(beta=9).to_dataarray().isnull().all()


@pytest.mark.parametrize("chains", [1, 4])
def test_a_reference_beside_a_run_in_a_sweep_is_still_a_markov_chain(chains):
    cells = [results.particles(ISING, 4, 60, 0), results.sticky(ISING.at(0.5), chains, 400, 0.5, 1)]
    table = lattice.summary(results.swept(cells))
    xr.testing.assert_allclose(table.sel(beta=0.5, drop=True), lattice.summary(cells[1]))


def test_a_sweep_over_sizes_gives_each_cell_its_own():
    cells = [results.independent(m, 2, 30) for m in (ISING, lattice.Ising(lattice.square(2), 0.5))]
    sweep = results.swept([cell.drop_vars("spins") for cell in cells])
    table = lattice.summary(sweep.assign_coords(n_sites=("beta", [6, 4, 6])))
    xr.testing.assert_allclose(table.sel(beta=0.5, drop=True), lattice.summary(cells[1]))


def test_selections_and_transposes():
    result = results.reweighted(results.independent(ISING, 3, 100))
    one = lattice.summary(result.isel(chain=[1]))
    xr.testing.assert_allclose(lattice.summary(result.isel(chain=1)), one)
    xr.testing.assert_allclose(lattice.summary(result.transpose()), lattice.summary(result))


def test_a_single_sample_has_no_error():
    result = results.independent(ISING, 1, 1)
    mean, error = mean_and_error(result, "energy_per_site")
    assert mean == result.energy.item() / 6
    assert np.isnan(error)


@pytest.mark.parametrize("weight", [0, -1, np.inf])
def test_bad_weights(weight):
    result = results.independent(ISING, 2, 5)
    with pytest.raises(ValueError, match="weight must"):
        lattice.summary(result.assign(weight=result.weight * weight))


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match="result must be a Dataset"):
        lattice.summary(ISING)
    with pytest.raises(ValueError, match="no samples"):
        lattice.summary(xr.Dataset())


@pytest.mark.parametrize(
    "model",
    [
        lattice.Potts(lattice.square(3, 5), 5, 2, coupling=-1),  # too cold to show an excitation
        lattice.Ising(lattice.square(4), 1e6, field=1e-7),  # Var e is 10⁻¹⁵ of e²
        lattice.Ising(lattice.square(4), 0.3, field=1e9),
    ],
    ids=str,
)
def test_a_frozen_model_keeps_an_error_that_covers_it(model):
    states, p = truth.all_states(model), truth.probabilities(model)
    energy = model.beta * truth.energies(model, states)
    exact = p @ (energy - p @ (energy - energy.min()) - energy.min()) ** 2 / model.graph.n_sites
    mean, error = mean_and_error(lattice.reference(model, 4000, rng=0), "specific_heat")
    assert 0 < error < 0.01
    assert abs(mean - exact) < 3 * error
