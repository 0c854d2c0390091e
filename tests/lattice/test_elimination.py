import itertools
import pickle

import numpy as np
import pytest
from scipy import special

import lattice
from lattice import Graph, Ising, Potts, exact_energy, exact_log_z, square
from lattice.exact import elimination, ordering, tables
from lattice.runtime import streams
from lattice.runtime.threads import Workers
from tests import truth

GRAPHS = [
    lattice.chain(7),
    square(2, 3),
    lattice.triangular(2, 3, periodic=False),
    Graph(list(itertools.combinations(range(6), 2)), 6),
    Graph([(0, 1), (1, 0), (4, 2), (5, 2), (2, 6)], 7),
    Graph([], 2),
]


def conditionals(model):
    return elimination.Conditionals(model, elimination.plan(model))


def draw(model, count):
    with Workers(1) as workers:
        return conditionals(model).draw(streams.derive(0, np.arange(count)), workers)


def shuffled(edges, n_sites):
    return Graph(np.random.default_rng(0).permutation(n_sites)[np.array(edges)], n_sites)


@pytest.mark.parametrize("graph", GRAPHS, ids=str)
def test_samples_match_enumeration(graph):
    rng = np.random.default_rng(0)
    coupling, field = rng.normal(size=graph.n_edges), rng.normal(size=(graph.n_sites, 4))
    for model in (
        Ising(graph, 0.7, coupling, field[:, 0]),
        Potts(graph, 1.3, 3, coupling, field[:, :3]),
        Potts(graph, 1, 4, -1, field[0]),
    ):
        spins = draw(model, 50_000)
        assert spins.dtype == model.values.dtype
        assert truth.chi_square_p(model, spins) > 1e-4
        assert conditionals(model).log_z == pytest.approx(truth.log_z(model), rel=1e-13)


@pytest.mark.parametrize("states", [5, 200, 600])
def test_many_states(states):
    field = np.random.default_rng(0).normal(size=(2, states))
    model = Potts(lattice.chain(2, periodic=False), 1, states, 5, field)
    log_weights = (field[0][:, None] + field[1] + 5 * np.eye(states)).ravel()
    assert exact_log_z(model) == pytest.approx(special.logsumexp(log_weights), rel=1e-13)
    counts = np.bincount(draw(model, 10**5).astype(int) @ (states, 1), minlength=states**2)
    # The mean log-probability of the draws, against its exact mean and error.
    p = special.softmax(log_weights)
    error = np.sqrt(p @ (log_weights - p @ log_weights) ** 2 / 10**5)
    assert counts @ log_weights / 10**5 == pytest.approx(p @ log_weights, abs=4 * error)


def test_random_graphs_match_enumeration():
    """Tables of several blocks, and sites with several children."""
    rng = np.random.default_rng(0)
    pairs = np.array(list(itertools.combinations(range(13), 2)))
    for n_edges in range(5, 150, 8):
        graph = Graph(rng.permuted(rng.choice(pairs, n_edges), axis=1), 13)
        coupling = rng.normal(size=n_edges) * (rng.random(n_edges) < 0.9)
        model = Ising(graph, 0.4, coupling, rng.normal(size=13))
        energy = truth.probabilities(model) @ truth.energies(model, truth.all_states(model))
        assert exact_log_z(model) == pytest.approx(truth.log_z(model), rel=1e-13)
        assert exact_energy(model) == pytest.approx(energy, rel=1e-12)
        assert truth.chi_square_p(model, draw(model, 20_000)) > 1e-4


def test_degenerate_ground_states_are_equally_likely():
    model = Ising(lattice.triangular(3), 1e9, coupling=-1)
    assert truth.chi_square_p(model.at(30), draw(model, 20_000)) > 1e-4


def test_a_huge_coupling_hides_no_weak_term():
    ring, field = lattice.chain(5), [0.3, -0.2, 0.5, 0, 0.1]
    huge, large = (Ising(ring, 1, [strong, 0.5, -strong, 1, 1], field) for strong in (1e30, 30))
    assert truth.chi_square_p(large, draw(huge, 20_000)) > 1e-4


def test_an_edge_may_have_any_table(monkeypatch):
    rng, graph = np.random.default_rng(0), Graph([(0, 1), (2, 1), (0, 2), (3, 0), (1, 0)], 4)
    model, pairwise, of_model = Potts(graph, 0.8, 3), rng.normal(size=(5, 3, 3)), tables._terms
    general = {"strengths": np.ones(5), "kinds": np.arange(5, dtype=np.int32), "tables": pairwise}
    monkeypatch.setattr(tables, "_terms", lambda *args: (of_model(*args)[0]._replace(**general), 0))
    one, other = truth.all_states(model)[:, graph.edges].transpose(2, 0, 1)
    expected = special.logsumexp(0.8 * pairwise[np.arange(5), one, other].sum(axis=1))
    assert exact_log_z(model) == pytest.approx(expected, rel=1e-13)


def test_a_sample_depends_on_its_key_alone():
    model = Ising(square(5, 300), 0.5, field=0.1)
    laws, keys = conditionals(model), streams.derive(1, np.arange(150))
    with Workers(1) as one, Workers(2) as two:
        spins = laws.draw(keys, one)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(laws)).draw(keys, two), spins)
        np.testing.assert_array_equal(laws.draw(keys[::-7], one), spins[::-7])
        assert laws.draw(keys[:0], one).shape == (0, 1500)
    energies = model.energy(spins)
    assert energies.mean() == pytest.approx(exact_energy(model), abs=4 * energies.std() / 150**0.5)


def test_narrow_graphs_are_cheap_in_any_numbering():
    n, rng = 40_000, np.random.default_rng(0)
    later = np.arange(1, n)
    path, star = np.column_stack([later, later - 1]), np.column_stack([later, 0 * later])
    for edges, entries in [
        (np.column_stack([later, rng.integers(later)]), 4),
        (star, 4),
        (np.vstack([path, star]), 16),
        (lattice.chain(n).edges, 8),
        (square(8, n // 8, periodic=False).edges, 2**10),
    ]:
        assert elimination.plan(Ising(shuffled(edges, n), 1)).work <= entries * n


def test_minimum_degree_takes_a_site_of_least_degree():
    rng = np.random.default_rng(0)
    edges = rng.integers(60, size=(110, 2))
    edges = edges[edges[:, 0] != edges[:, 1]]
    order = ordering._follow(*lattice.traversal.by_site(edges, 60)[:2], True, 2, 2**32)
    bonded = np.zeros((60, 60), bool)
    bonded[tuple(edges.T)] = bonded[tuple(edges.T[::-1])] = True
    for step, site in enumerate(order.sites):
        scope = order.sites[order.scopes[order.start[step] : order.start[step + 1]]]
        assert sorted(scope) == list(np.flatnonzero(bonded[site]))
        assert len(scope) == bonded[order.sites[step:]].sum(axis=1).min()
        bonded[np.ix_(scope, scope)] = True
        bonded[scope, scope] = bonded[:, site] = False


def test_a_plan_keeps_its_limits():
    model = Ising(square(16, periodic=False), 1)
    plan = elimination.plan(model)
    assert elimination.plan(model, most_work=plan.work).work == plan.work
    assert elimination.plan(model, most_work=plan.work - 1) is None
    assert elimination.plan(model, most_memory=plan.memory - 1) is None
    assert 4 * plan.work < plan.memory < 5 * plan.work
    wide = Ising(square(20, 100, periodic=False), 1)
    assert elimination.plan(wide) is None
    assert elimination.plan(wide, most_memory=np.inf).memory > 2**30
    for graph in square(1024), shuffled(square(200).edges, 200**2):
        assert elimination.plan(Ising(graph, 1)) is None


def test_absent_and_repeated_bonds_do_not_widen_a_graph():
    rows_only = np.repeat([1.0, 0.0], 200**2)
    assert elimination.plan(Ising(square(200), 1, rows_only)).work <= 8 * 200**2
    assert exact_log_z(Potts(square(200), 1, 3, coupling=0)) == pytest.approx(200**2 * np.log(3))
    assert elimination.plan(Ising(Graph([(0, 1), (1, 0)] * 500, 2), 1)).work == 6


def test_exp_and_log_are_right_to_rounding():
    rng = np.random.default_rng(0)
    for x in -(10 ** rng.uniform(-18, 2.7, 500)):
        assert tables._exp(x) == pytest.approx(np.exp(x), rel=4e-16, abs=0)
    for x in 1 + 10 ** rng.uniform(-16, 4, 500):
        assert tables._log(x) == pytest.approx(np.log(x), rel=4e-16, abs=0)
