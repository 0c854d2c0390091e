import networkx
import numpy as np
import pytest

import lattice
from lattice import Graph, Ising, Potts, exact_log_z, square
from lattice.exact import elimination
from lattice.guides import softening
from lattice.guides.softening import softened
from lattice.runtime import streams
from lattice.runtime.threads import Workers

STRONGEST = 12


def six_decades(rng, size):
    return rng.choice([-1, 1], size) * 10 ** rng.uniform(-3, 3, size)


def has_strong_frustrated_loop(model):
    """Whether strong bonds lead from a spin to its own opposite."""
    n = model.graph.n_sites
    fields = np.broadcast_to(np.diff(model.field_table)[:, 0], n)
    bonds = [
        *zip(model.graph.edges, np.broadcast_to(model.agreement, model.graph.n_edges), strict=True),
        *(((site, n), field) for site, field in enumerate(fields)),
    ]
    cover = networkx.Graph(
        ((one, spin), (other, spin * np.sign(strength)))
        for (one, other), strength in bonds
        for spin in (-1, 1)
        if model.beta * abs(strength) > STRONGEST + 1e-6
    )
    return any(len(dict(part)) < len(part) for part in networkx.connected_components(cover))


def test_a_loop_loses_the_excess_of_its_weakest_bond():
    soft = softened(Ising(lattice.chain(4), 2, [50, -10, 20, 30]), STRONGEST)
    np.testing.assert_allclose(soft.coupling, [43, -3, 13, 23])
    soft = softened(Ising(lattice.chain(2, periodic=False), 1, 40, [30, -100]), STRONGEST)
    np.testing.assert_allclose([soft.coupling, *soft.field], [16, 6, -76])
    soft = softened(Potts(Graph([(0, 1), (1, 0)], 2), 1, 2, [100, -30]), STRONGEST)
    np.testing.assert_allclose(soft.coupling, [82, -12])


def test_a_model_with_no_such_loop_is_returned_itself():
    rng, torus = np.random.default_rng(0), square(8)
    gauge = rng.choice([-1, 1], torus.n_sites)
    for model in (
        Ising(torus, 100, field=1),
        Ising(torus, 100, gauge[torus.edges].prod(axis=1), gauge),
        Ising(torus, 5, rng.choice([-1, 1], torus.n_edges)),
        Ising(lattice.chain(3), 1, [100, -100, 1]),
        Ising(Graph([], 2), 100, field=[1, -1]),
        Potts(lattice.triangular(4), 100, 3, coupling=-1),
    ):
        assert softened(model, STRONGEST) is model


@pytest.mark.parametrize("graph", [square(24), lattice.triangular(15), lattice.cubic(5)], ids=str)
def test_no_strong_frustrated_loop_is_left(graph):
    rng, n, m = np.random.default_rng(0), graph.n_sites, graph.n_edges
    for model in (
        Ising(graph, 10, six_decades(rng, m)),
        Ising(graph, 10, rng.choice([-1, 1], m)),
        Ising(graph, 10, rng.normal(size=m), rng.normal(size=n)),
        Ising(graph, 10, -1, 1),
        Potts(graph, 1, 2, six_decades(rng, m), six_decades(rng, (n, 2))),
    ):
        soft = softened(model, STRONGEST)
        assert has_strong_frustrated_loop(model)
        assert not has_strong_frustrated_loop(soft)
        assert softened(soft, STRONGEST) is soft
        ratios = soft.coupling / model.coupling
        assert ((ratios > 0) & (ratios <= 1)).all()


@pytest.mark.parametrize("graph", [square(10, 400, False), lattice.triangular(10, 100, False)])
def test_the_weights_hardly_vary_for_six_decades_of_couplings(graph):
    model = Ising(graph, 1, six_decades(np.random.default_rng(0), graph.n_edges))
    soft = softened(model, STRONGEST)
    laws = elimination.Conditionals(soft, elimination.plan(soft))
    with Workers(1) as workers:
        spins = laws.draw(streams.derive(0, np.arange(256)), workers)
    log_weights = soft.energy(spins) - model.energy(spins)
    assert log_weights.mean() > 100  # much was taken off
    assert log_weights.std() < 1e-6
    assert laws.log_z + log_weights.mean() == pytest.approx(exact_log_z(model), abs=1e-4, rel=0)


def test_the_search_stops_when_its_budget_is_spent(monkeypatch):
    monkeypatch.setattr(softening, "LEAST_VISITS", 100)
    monkeypatch.setattr(softening, "VISITS_PER_BOND", 0)
    soft = softened(Ising(lattice.triangular(20), 10, -1), STRONGEST)
    assert 0 < np.count_nonzero(soft.coupling != -1) <= 100
