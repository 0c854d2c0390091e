import itertools
from unittest import mock

import numpy as np
import pytest

import lattice
from lattice import Graph, Ising, Potts, exact_energy, exact_log_z, square
from lattice.exact import ordering
from tests import truth

CRITICAL = 0.4406867935
# Model, log Z and energy per site, computed independently to six decimals.
KNOWN = [
    (Ising(square(4), 0.44), 15.504727, -1.562847),
    (Ising(square(16), 0.2), 188.039888, -0.428229),
    (Ising(square(16), 0.3), 202.383232, -0.704533),
    (Ising(square(16), 0.4), 225.228847, -1.131318),
    (Ising(square(16), CRITICAL), 238.642257, -1.453065),
    (Ising(square(16), 0.5), 263.296210, -1.745531),
    (Ising(square(16), 0.6), 310.487039, -1.909086),
    (Ising(square(32), 0.4), 900.478308, -1.107292),
    (Ising(square(32), CRITICAL), 952.648080, -1.433658),
    (Ising(square(64), 0.4), 3601.874269, -1.106083),
    (Ising(square(64), CRITICAL), 3808.672283, -1.423938),
    (Ising(square(64), 0.5), 4202.340508, -1.745565),
    (Ising(square(128), CRITICAL), 15232.769323, -1.419076),
    (Ising(square(256), CRITICAL), 60929.157539, -1.416645),
    (Ising(square(4), 0.45, field=0.2), 16.422140, -1.845093),
    (Ising(square(8), 0.45, field=0.2), 65.356868, -1.888858),
    (Ising(square(8, periodic=False), 0.6), 70.063465, -1.507315),
    (Potts(square(3), 1, 3), 19.609853, -1.736258),
    (Potts(square(3), 1, 4), 20.231566, -1.559719),
]
GRAPHS = [
    lattice.chain(7),
    square(2),
    square(2, 4, periodic=False),
    lattice.triangular(3),
    lattice.honeycomb(2),
    lattice.cubic(2),
    Graph(list(itertools.combinations(range(7), 2)), 7),
    Graph([(0, 1), (1, 0), (4, 2)], 6),
    Graph([], 1),
]


def assert_matches_enumeration(model):
    assert exact_log_z(model) == pytest.approx(truth.log_z(model), rel=1e-12)
    energy = truth.probabilities(model) @ truth.energies(model, truth.all_states(model))
    assert exact_energy(model) == pytest.approx(energy, rel=1e-9, abs=1e-11)


@pytest.mark.parametrize(("model", "log_z", "energy"), KNOWN, ids=str)
def test_known_values(model, log_z, energy):
    # The rounding of CRITICAL, up to 5e-11, moves log Z by that much of the total energy.
    assert exact_log_z(model) == pytest.approx(log_z, abs=5e-7 + 1e-10 * model.graph.n_sites)
    assert exact_energy(model) / model.graph.n_sites == pytest.approx(energy, abs=1e-6)


@pytest.mark.parametrize("beta", [0, 0.7, 500])
@pytest.mark.parametrize("graph", GRAPHS, ids=str)
def test_disordered_models_match_enumeration(graph, beta):
    rng = np.random.default_rng(0)
    coupling, field = rng.normal(size=graph.n_edges), rng.normal(size=(graph.n_sites, 3))
    assert_matches_enumeration(Ising(graph, beta, coupling, field[:, 0]))
    assert_matches_enumeration(Potts(graph, beta, 3, coupling, field))


@pytest.mark.parametrize("beta", [0, 1e-200, 1e-6, 0.3, np.arcsinh(1) / 2, 0.6, 20, 1e4])
@pytest.mark.parametrize("shape", [(2, 2), (2, 5), (3, 3), (4, 3), (4, 2)])
def test_uniform_tori_match_enumeration(shape, beta):
    for coupling in (1, -0.7, 0):
        assert_matches_enumeration(Ising(square(*shape), beta, coupling))
        assert_matches_enumeration(Potts(square(*shape), beta, 2, coupling))


@pytest.mark.parametrize("beta", [0.1, CRITICAL, 0.9])
def test_a_shuffled_strip_matches_kaufman(beta):
    strip = square(4, 300)
    shuffled = Graph(np.random.default_rng(0).permutation(1200)[strip.edges], 1200)
    assert exact_log_z(Ising(shuffled, beta)) == pytest.approx(
        exact_log_z(Ising(strip, beta)), rel=1e-12
    )


def test_a_huge_critical_torus_reaches_onsager():
    catalan = 0.915965594177219
    model = Ising(square(20_000), np.arcsinh(1) / 2)
    assert exact_log_z(model) / 4e8 == pytest.approx(np.log(2) / 2 + 2 * catalan / np.pi, abs=1e-8)
    assert exact_energy(model) / 4e8 == pytest.approx(-np.sqrt(2), abs=1 / 20_000)


def test_a_large_tree_is_a_product_over_its_edges():
    rng = np.random.default_rng(0)
    children = np.arange(1, 6000)
    coupling = rng.normal(size=len(children))
    tree = Graph(np.column_stack([children, rng.integers(children)]), 6000)
    expected = np.log(2) + np.log(2 * np.cosh(0.8 * coupling)).sum()
    assert exact_log_z(Ising(tree, 0.8, coupling)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    "model",
    [
        Ising(square(16), 0.4, field=0.1),
        Ising(square(4096), 0.4, field=0.1),
        Ising(lattice.triangular(4096), 0.4),
        Ising(lattice.cubic(8), 0.2),
        Potts(square(16), 1, 3),
    ],
    ids=str,
)
def test_wide_models_are_refused(model):
    with pytest.raises(ValueError, match="no exact method"):
        exact_log_z(model)


def test_a_refusal_searches_for_an_order_only_once(monkeypatch):
    search = mock.Mock(wraps=ordering.cheapest)
    monkeypatch.setattr(ordering, "cheapest", search)
    with pytest.raises(ValueError, match="no exact method"):
        exact_log_z(Ising(square(16), 0.4, field=0.1))
    assert search.call_count == 1


def test_a_graph_is_no_model():
    with pytest.raises(TypeError, match="model must be"):
        exact_log_z(square(4))
