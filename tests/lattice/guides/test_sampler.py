"""Guides against elimination, Kac–Ward and enumeration."""

import numpy as np
import pytest
from scipy.special import logsumexp

import lattice
from lattice.guides import guide
from lattice.guides.checks import Evidence, spread
from lattice.guides.design import Design
from lattice.guides.sampler import Sampler, with_best_model
from lattice.runtime.threads import Workers
from tests import truth
from tests.glasses import cylinder, glass, open_square, shuffled

ONE = Workers(1)


def draw(model, chains=16, particles=16, own=None, threads=1, bond=8):
    design = with_best_model(Design.of(model), 0, ONE)._replace(bond=bond)
    with Workers(threads) as workers:
        sampler = Sampler(design, 0, chains, particles, own or range(chains))
        spins, log_weight = sampler.draw(workers, lambda: None)
    return spins, log_weight.reshape(sampler.shape)


def assert_right(model, log_z, most_error, **options):
    """Within four errors between the chains, which are small."""
    ratios = np.exp(draw(model, **options)[1] - log_z).mean(axis=1)
    error = ratios.std(ddof=1) / len(ratios) ** 0.5
    assert error < most_error
    assert abs(ratios.mean() - 1) < 4 * error + 1e-12 * abs(log_z)


def with_vacancies(graph):
    kept = np.random.default_rng(0).random(graph.n_sites) > 0.1
    edges = graph.edges[kept[graph.edges].all(axis=1)]
    return lattice.Graph((np.cumsum(kept) - 1)[edges], int(kept.sum()))


@pytest.mark.parametrize("states", [None, 3])
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("build", [lattice.square, lattice.triangular, lattice.honeycomb])
def test_each_lattice_in_random_fields(build, periodic, states):
    model = glass(build(6, 4, periodic=periodic), 1, field=0.5, states=states)
    assert_right(model, lattice.exact_log_z(model), 0.05 if periodic else 1e-6, particles=64)


@pytest.mark.parametrize(
    ("graph", "most_error"),
    [
        (cylinder(80, 9), 0.02),
        (shuffled(cylinder(7, 30)), 1e-3),
        (shuffled(lattice.triangular(9, 14, periodic=False)), 1e-3),
        (shuffled(with_vacancies(open_square(14))), 1e-3),
        (lattice.square(8, 90), 0.05),
        (lattice.square(2, 3), 0.1),
        (open_square(1, 5), 1e-9),
    ],
    ids=str,
)
def test_other_shapes(graph, most_error):
    model = glass(graph, 1, field=0.2)
    assert_right(model, lattice.exact_log_z(model), most_error)


@pytest.mark.parametrize(
    ("couplings", "beta"), [("gaussian", 5), ("±J", 5), ("diluted", 5), ("six decades", 1)]
)
@pytest.mark.parametrize("seed", range(2))
def test_cold_and_extreme_couplings(couplings, beta, seed):
    model = glass(open_square(15, 24), beta, couplings, seed=seed)
    assert_right(model, lattice.exact_log_z(model), 0.01, bond=16)


def test_a_torus_with_vacancies_in_no_field():
    model = glass(shuffled(with_vacancies(lattice.square(16))), 0.3)
    assert_right(model, lattice.exact_log_z(model), 1e-4)


def test_the_triangular_antiferromagnet():
    """Its rows below, without half of the row's own bonds, favour just what the whole forbids."""
    model = glass(lattice.triangular(24, periodic=False), 2, "antiferromagnet")
    assert_right(model, lattice.exact_log_z(model), 0.02)


def test_a_phase_that_every_border_is_against():
    """Each side starts in the phase of the borders, and the bulk's wins only by its whole area."""
    field = np.pad(np.full((14, 58), -0.75), 1, constant_values=1.5)
    model = lattice.Ising(open_square(16, 60), 3, field=field)
    assert_right(model, lattice.exact_log_z(model), 1e-6)


def test_all_sides_agree_on_cold_random_fields():
    log_weight = draw(glass(open_square(48), 2, "ferromagnet", field=0.5, seed=2))[1]
    assert np.ptp(log_weight) < 1e-6


def test_every_ordered_phase_of_many_states_is_counted():
    model = lattice.Potts(open_square(4, 5), 8, states=10)
    assert_right(model, lattice.exact_log_z(model), 1e-6, chains=4)


@pytest.mark.parametrize("field", [0, 0.3])
def test_first_rows_from_the_mixture(field):
    model = glass(lattice.square(9, 8), 2, "±J", field)
    assert Design.of(model).conditional_laws(16, 1024) > 1
    assert_right(model, lattice.exact_log_z(model), 0.04, particles=1024)


def test_the_samples_have_the_law_of_the_model():
    model = glass(lattice.triangular(3, 4, periodic=False), 0.7, field=0.3)
    spins, log_weight = draw(model, particles=2000)
    np.testing.assert_allclose(log_weight, truth.log_z(model), rtol=1e-12)
    assert truth.chi_square_p(model, spins) > 1e-3


def test_the_weighted_samples_of_a_torus_have_its_correlations():
    model = glass(lattice.square(4), 0.8, field=0.2)
    spins, log_weight = draw(model, particles=1024)
    weight = np.exp(log_weight - logsumexp(log_weight, axis=1, keepdims=True))
    spins, states = spins.reshape(16, -1, 16).astype(float), truth.all_states(model).astype(float)
    found = np.einsum("cp,cpi,cpj->cij", weight, spins, spins)
    expected = states.T * truth.probabilities(model) @ states
    assert (abs(found.mean(axis=0) - expected) <= 5 * found.std(axis=0) / 4 + 1e-12).all()


@pytest.mark.parametrize("graph", [open_square(12, 9), lattice.square(70, 6), lattice.square(9)])
def test_a_chain_is_the_same_alone_on_more_threads_and_in_less_memory(graph, monkeypatch):
    model = glass(graph, 1.5, field=0.1)
    spins, log_weight = draw(model, particles=40)
    alone = draw(model, particles=40, own=range(9, 10))
    np.testing.assert_array_equal(alone[0], spins[360:400])
    np.testing.assert_array_equal(alone[1][0], log_weight[9])
    monkeypatch.setattr(guide, "KEPT_BYTES", 1)
    np.testing.assert_array_equal(draw(model, particles=40, threads=8)[1], log_weight)


def test_an_error_on_one_side_stops_the_others():
    ticks = []

    def tick():
        ticks.append(0)
        if len(ticks) == 5:
            raise MemoryError

    sampler = Sampler(Design.of(glass(open_square(200), 1)), 0, 4, 1, range(4))
    with Workers(2) as workers, pytest.raises(MemoryError):
        sampler.prepare(workers, tick)
    assert len(ticks) < 200


def evidence(log_z, variance=0.0, discarded=0.0, first_rows=0):
    noise = np.tile([-1e-3, 1e-3], 8)
    return Evidence(
        np.repeat(log_z, 4) + noise,
        np.arange(16) // 4,
        np.full(16, variance),
        np.full(16, discarded),
        np.full(16, first_rows),
    )


def test_a_valley_that_some_sides_drop_fails_or_is_in_the_error():
    assert not evidence([0, 0, 0, 0]).failed_checks(0.1)
    assert "different sides" in evidence([0, -0.18, 0, 0]).failed_checks(0.1)[0]
    slight = evidence([0, -0.009, -0.009, -0.009])
    assert not slight.failed_checks(0.1)
    assert 0.005 < slight.least_error() < 0.009


def test_few_first_rows_may_have_missed_a_rare_kind():
    assert evidence([0, 0, 0, 0]).least_error() < 1e-9
    assert evidence([0, 0, 0, 0], first_rows=1).least_error() == pytest.approx(0.01 / 16)


def test_first_rows_that_vary_may_have_a_tail():
    varied = evidence([0, 0, 0, 0], first_rows=1)._replace(log_z=np.tile([-0.08, 0.08], 8))
    assert varied.least_error() == pytest.approx(12 * 0.08 / 16, rel=0.01)


def test_uneven_weights_and_large_truncations_fail():
    assert "spread" in evidence([0, 0, 0, 0], variance=1).failed_checks(10)[0]
    assert "spread" in evidence([0, 0, 0, 0], variance=0.01).failed_checks(0.01)[0]
    assert "truncation" in evidence([0, 0, 0, 0], discarded=0.1).failed_checks(0.1)[0]


def test_the_spread_is_that_behind_each_first_row():
    log_weight = np.array([[0, 1, 50, 51], [0, 0, 7, -np.inf], [-np.inf] * 4])
    found = spread(log_weight, np.array([0, 0, 1, 1]))
    assert found[0] == pytest.approx(0.5)
    assert (found[1:] > 1).all()
