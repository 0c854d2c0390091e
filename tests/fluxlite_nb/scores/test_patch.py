import numpy as np
import pytest
import xarray as xr

import fluxlite_nb as fl
import lattice
from fluxlite_nb.scores.families import ODD
from tests import scores, twins

SHAPES = [(2, 2), (2, 5), (3, 3), (4, 7), (10, 10), (11, 12), (13, 15), (24, 18)]


def random_spins(graph, count=19):
    return np.random.default_rng(0).choice(np.int8([-1, 1]), (count, *graph.shape), p=[0.3, 0.7])


@pytest.mark.parametrize("odd", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_kernel_matches_numpy_twin(shape, odd):
    score = scores.wrong(lattice.square(*shape), odd)
    x = random_spins(score.graph)
    log_p, ratios = score.log_density(x, 0.5)
    expected, _, expected_ratios = twins.patch_model(x, *score.coefficients(0.5))
    np.testing.assert_allclose(log_p, expected, atol=1e-4)
    np.testing.assert_allclose(ratios, expected_ratios.reshape(len(x), -1), atol=1e-4)


@pytest.mark.parametrize("shape", [(130, 132), (101, 205), (3, 5503), (1700, 10)])
def test_a_large_torus_is_the_sum_of_its_tiles(shape):
    score = scores.wrong(lattice.square(*shape), odd=True)
    x = random_spins(score.graph)
    log_p, ratios = score.log_density(x, 0.5)
    expected, _, expected_ratios = twins.patch_model(x, *score.coefficients(0.5))
    np.testing.assert_allclose(log_p, expected, atol=np.finfo("f").eps * x[0].size)
    np.testing.assert_allclose(ratios, expected_ratios.reshape(len(x), -1), atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_ratios_are_differences_of_the_density(shape):
    score = scores.wrong(lattice.square(*shape), odd=True)
    x = random_spins(score.graph, 1).ravel()
    log_p, ratios = score.log_density(np.vstack([x, x * (1 - 2 * np.eye(len(x), dtype=int))]), 0.5)
    np.testing.assert_allclose(ratios[0], log_p[1:] - log_p[0], atol=1e-4)


@pytest.mark.parametrize("shape", [*SHAPES, (256, 256)])
def test_clean_end_is_the_hamiltonian(shape):
    score = scores.wrong(lattice.square(*shape), odd=True)
    x = random_spins(score.graph)
    expected = -0.4 * score.trained_on.energy(x)
    np.testing.assert_allclose(score.log_density(x, 0)[0], expected, atol=1e-14 * x[0].size, rtol=0)


@pytest.mark.parametrize("sigma", [0.01, 0.3, 3])
def test_rate_is_the_derivative_in_time(sigma):
    score = scores.wrong(lattice.square(4), odd=True)
    earlier, later = (score.coefficients(sigma + shift)[0] for shift in (1e-6, -1e-6))
    np.testing.assert_allclose(score.coefficients(sigma)[1], (later - earlier) / 2e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("a", [0.05, 0.15, 0.3, 0.5, 0.75, 0.99])
def test_ordered_states_do_not_blow_up(a, seed):
    score, sigma = scores.fitted(seed), -np.log(a)
    clean = lattice.reference(score.trained_on, 1000, rng=1).spins.values.reshape(-1, 256)
    noisy = np.where(np.random.default_rng(0).random(clean.shape) < (1 - a) / 2, -clean, clean)
    # No noised state is likelier than (1 + a)ⁿ times uniform, and typical ones are likelier than
    # uniform, so this bounds the gap between the two.
    ordered, typical = (score.log_density(x, sigma)[0].mean() for x in (clean[:1] ** 2, noisy))
    assert ordered - typical < 256 * np.log(1 + a)


def test_fit_recovers_the_noised_law_of_free_spins_in_a_field():
    free, a = lattice.Ising(lattice.square(16), 1.0, coupling=0.0, field=0.3), 0.6
    score = fl.fit(lattice.reference(free, 2000, rng=0))
    x = np.random.default_rng(0).choice([-1, 1], (50, 256), p=[0.41, 0.59])
    expected = -2 * x * np.arctanh(a * np.tanh(0.3))
    # 17 coefficients from 2¹⁹ sites leave an error near 2·√(17/2¹⁹) = 0.011.
    assert np.sqrt(np.mean((score.log_density(x, -np.log(a))[1] - expected) ** 2)) < 0.03


def test_ordered_states_are_as_likely_as_they_should_be():
    # p(all up)/uniform = E Π(1 + a·x₀), which is the model's Z in the field artanh(a), rescaled.
    a, model = 0.3, lattice.Ising(lattice.square(12), 0.4)
    pulled = lattice.Ising(model.graph, 0.4, field=np.arctanh(a) / 0.4)
    exact = lattice.exact_log_z(pulled) - lattice.exact_log_z(model) + 72 * np.log(1 - a * a)
    score = fl.fit(lattice.reference(model, 4000, rng=0))
    states = np.random.default_rng(0).choice(np.int8([-1, 1]), (20_000, 144))
    states[0] = 1
    log_p = score.log_density(states, -np.log(a))[0]
    assert log_p[0] - np.log(np.exp(log_p[1:]).mean()) == pytest.approx(exact, rel=0.1)


def test_windows_of_a_large_lattice_teach_what_a_small_one_does():
    small, large = (
        fl.fit(lattice.reference(lattice.Ising(grid, 0.3), samples, rng=0))
        for grid, samples in ((lattice.square(32), 1024), (lattice.square(40, 403), 64))
    )
    x = random_spins(small.graph)
    wanted, found = (score.on(small.graph).log_density(x, 0.3)[1] for score in (small, large))
    # 13 coefficients from 2¹⁹ sites leave each log ratio an error of about 2·√(13/2¹⁹) = 0.01.
    assert np.std(found - wanted) < 3 * np.sqrt(2) * 0.01
    assert np.std(wanted) > 0.5


def test_the_fit_is_the_same_on_any_number_of_threads():
    data = lattice.reference(lattice.Ising(lattice.square(4), 0.3), 64, rng=0)
    np.testing.assert_array_equal(fl.fit(data, threads=1).theta, fl.fit(data, threads=3).theta)


def test_data_with_no_model_give_a_score_that_takes_a_tilt_only():
    model = lattice.Ising(lattice.square(8), 0.3)
    data = lattice.as_samples(lattice.reference(model, 4000, rng=0).spins.values, model.graph)
    score = fl.fit(data)
    with pytest.raises(ValueError, match="only a Tilt"):
        fl.sample(model, score)
    run = fl.sample(fl.Tilt(), score, rng=0)
    assert "log_z" not in run
    energy = (model.energy(run.spins) * run.weight).sum() / 64
    assert energy == pytest.approx(lattice.exact_energy(model) / 64, abs=0.03)


def test_fit_takes_a_plain_array_and_respects_weights():
    model = lattice.Ising(lattice.square(8), 0.3)
    data = lattice.reference(model, 512, chains=8, rng=0)
    np.testing.assert_array_equal(fl.fit(data.spins.values, model).theta, fl.fit(data).theta)
    junk = data.assign(spins=data.spins * 0 + 1, weight=data.weight * 0)
    padded = xr.concat([data, junk], "chain", data_vars="minimal")
    np.testing.assert_allclose(fl.fit(padded).theta, fl.fit(data).theta, atol=1e-6)
    assert not fl.fit(data).theta[:, ODD].any()


def test_fit_takes_a_transposed_dataset_and_a_padded_cell_of_a_sweep():
    settings = {"sampler": "reference", "lattice": "4x4", "beta": 0.3, "seed": 0}
    cell = fl.sweep({"samples": [400, 800]}, **settings).sel(samples=400)
    data = lattice.reference(lattice.Ising(lattice.square(4), 0.3), 400, rng=0)
    for other in (cell, data.transpose()):
        np.testing.assert_array_equal(fl.fit(other).theta, fl.fit(data).theta)


@pytest.mark.parametrize("factor", [0, -1])
def test_fit_refuses_bad_weights(factor):
    data = lattice.as_samples(np.ones((8, 4, 4)), lattice.square(4))
    with pytest.raises(ValueError, match="weight must"):
        fl.fit(data.assign(weight=data.weight * factor))


def test_saved_score_loads_whole(tmp_path):
    score = scores.wrong(lattice.square(5, 6), odd=True)
    score.save(tmp_path / "score.nc")
    loaded = fl.load_score(tmp_path / "score.nc")
    assert loaded.trained_on == score.trained_on
    np.testing.assert_array_equal(loaded.theta, score.theta)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lattice.Ising(lattice.triangular(4), 0.1), "periodic square"),
        (lattice.Ising(lattice.square(4, periodic=False), 0.1), "periodic square"),
        (lattice.Potts(lattice.square(4), 0.1, 3), "Ising data only"),
        (lattice.Ising(lattice.square(4), 0.1, field=np.arange(16) / 16), "vary"),
    ],
)
def test_other_data_are_refused(model, message):
    with pytest.raises(ValueError, match=message):
        fl.fit(lattice.reference(model, 64, burn_in=1, thin=1, rng=0))


def test_bare_data_too_cold_to_show_a_flip_give_an_ordered_law():
    data = lattice.reference(lattice.Ising(lattice.square(6), 3), 200, rng=0)
    run = fl.sample(fl.Tilt(), fl.fit(data.spins.values), steps=64, particles=128, rng=0)
    assert abs(run.magnetization).weighted(run.weight).mean() == pytest.approx(36, abs=0.1)
