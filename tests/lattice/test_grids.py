import itertools
from collections import Counter

import networkx
import numpy as np
import pytest

import lattice
from lattice import Graph, grids
from tests import truth

STEPS = {
    "square": [(0, 1), (1, 0)],
    "triangular": [(0, 1), (1, 0), (1, 1)],
    "honeycomb": [(0, 1), (1, -1)],
}
BOUNDARIES = list(itertools.product([False, True], repeat=2))


def bonds(kind, shape, periodic):
    """Each bond of a lattice as (direction, the place where it starts, the one where it ends)."""
    for (k, step), place in itertools.product(enumerate(STEPS[kind]), np.ndindex(shape)):
        ahead = np.add(place, step)
        if (step[1] >= 0 or place[1] % 2) and ((ahead < shape) | periodic).all():
            yield k, place, tuple(ahead % shape)


def shuffled(edges, n_sites):
    rng = np.random.default_rng(0)
    edges = rng.permutation(n_sites)[np.array(edges, int).reshape(-1, 2)]
    return Graph(rng.permuted(rng.permutation(edges), axis=1), n_sites)


def assert_lays_out(grid, graph):
    assert sorted(grid.sites.ravel()) == list(range(graph.n_sites))
    assert sorted(grid.edges[grid.edges >= 0]) == list(range(graph.n_edges))
    np.testing.assert_array_equal(grid.sites[tuple(grid.positions.T)], range(graph.n_sites))
    expected = list(bonds(grid.kind, grid.sites.shape, grid.periodic))
    assert len(expected) == graph.n_edges
    for k, start, end in expected:
        assert set(graph.edges[grid.edges[k][start]]) == {grid.sites[start], grid.sites[end]}


def assert_embeds(grid, graph):
    """Each site has one place, and each edge is one bond."""
    assert sorted(grid.sites[grid.sites >= 0]) == list(range(graph.n_sites))
    np.testing.assert_array_equal(grid.sites[tuple(grid.positions.T)], range(graph.n_sites))
    found = {
        grid.edges[k][start]: {grid.sites[start], grid.sites[end]}
        for k, start, end in bonds(grid.kind, grid.sites.shape, grid.periodic)
    }
    assert (grid.edges >= 0).sum() == graph.n_edges
    assert [found[edge] for edge in range(graph.n_edges)] == list(map(set, graph.edges))


@pytest.mark.parametrize("periodic", BOUNDARIES, ids=str)
@pytest.mark.parametrize("kind", STEPS)
def test_shuffled_lattices_are_recognised(kind, periodic):
    for rows, cells in [*itertools.product(range(2, 7), repeat=2), (9, 14), (15, 8)]:
        shape = (rows, 2 * cells if kind == "honeycomb" else cells)
        sites = np.arange(np.prod(shape)).reshape(shape)
        edges = [(sites[a], sites[b]) for _, a, b in bonds(kind, shape, periodic)]
        graph = shuffled(edges, sites.size)
        grid = grids.recognise(graph)
        assert_lays_out(grid, graph)
        if min(rows, cells) > 6:  # a small one may be two lattices at once
            assert (grid.kind, len(grid.sites)) == (kind, max(rows, cells))
            assert grid.periodic == (periodic if rows > cells else periodic[::-1])


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("kind", STEPS)
def test_a_built_in_lattice_keeps_its_layout(kind, periodic):
    graph = getattr(lattice, kind)(2, 5, periodic)
    grid = grids.recognise(graph)
    assert_lays_out(grid, graph)
    np.testing.assert_array_equal(grid.sites.ravel(), range(graph.n_sites))
    np.testing.assert_array_equal(grid.ends, graph.edges)


@pytest.mark.parametrize("periodic", BOUNDARIES, ids=str)
@pytest.mark.parametrize("kind", STEPS)
def test_a_diluted_lattice_is_recognised_if_numbered_row_by_row(kind, periodic):
    rng, sites = np.random.default_rng(0), np.arange(180).reshape(10, 18)
    kept = [bond for bond in bonds(kind, sites.shape, periodic) if rng.random() < 0.7]
    edges = rng.permuted([(sites[a], sites[b]) for _, a, b in kept], axis=1)
    grid = grids.recognise(Graph(edges, 180))
    assert (grid.kind, grid.sites.shape, grid.periodic) == (kind, (10, 18), periodic)
    assert [grid.edges[k][start] for k, start, _ in kept] == list(range(len(kept)))
    assert (grid.edges >= 0).sum() == len(kept)
    for extra in (0, 95), edges[0]:
        assert grids.recognise(Graph([*edges[:5], extra, *edges[5:]], 180)) is None


@pytest.mark.parametrize("periodic", BOUNDARIES, ids=str)
@pytest.mark.parametrize(
    ("kind", "missing"), [("square", 0.2), ("triangular", 0.2), ("honeycomb", 0.1)]
)
def test_a_diluted_lattice_is_recognised_in_any_numbering(kind, missing, periodic):
    rng = np.random.default_rng(0)
    for shape in (16, 40), (45, 32):
        edges = grids.Candidate(kind, shape, periodic).grid().ends
        graph = shuffled(edges[rng.random(len(edges)) > missing], np.prod(shape))
        grid = grids.recognise(graph)
        assert_embeds(grid, graph)
        assert (grid.kind, sum(grid.periodic)) == (kind, sum(periodic))
        assert grid.sites.size < 1.3 * graph.n_sites


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("kind", STEPS)
def test_missing_sites_leave_vacancies(kind, periodic):
    rng, full = np.random.default_rng(0), getattr(lattice, kind)(30, periodic=periodic)
    kept = rng.random(full.n_sites) > 0.07
    if not periodic:  # cut to a disc
        kept &= np.hypot(*(np.indices(full.shape).reshape(2, -1).T / full.shape - 0.5).T) < 0.5
    bonded = kept[full.edges].all(axis=1)
    edges = rng.permutation(kept.sum())[(kept.cumsum() - 1)[full.edges[bonded]]]
    graph = Graph(edges, kept.sum())
    assert_embeds(grids.recognise(graph), graph)
    coupling = rng.normal(size=full.n_edges) * bonded
    with_free_sites = lattice.exact_log_z(lattice.Ising(full, 0.7, coupling))
    found = lattice.exact_log_z(lattice.Ising(graph, 0.7, coupling[bonded]))
    assert found == pytest.approx(with_free_sites - (~kept).sum() * np.log(2), abs=1e-8)


def test_small_components_find_their_holes_in_a_torus():
    torus = lattice.square(24)
    parts = np.zeros((24, 24), int)
    parts[3, 3:5], parts[10:12, 8:10], parts[17, 15:18], parts[20, 2] = 1, 2, 3, 4
    graph = shuffled(torus.edges[np.ptp(parts.ravel()[torus.edges], axis=1) == 0], 576)
    assert_embeds(grids.recognise(graph), graph)
    assert grids.recognise(graph) is grids.recognise(graph)


def test_any_answer_is_a_true_layout():
    """Heavy dilution and stray edges may defeat the search, but must not mislead it."""
    rng, answers = np.random.default_rng(0), []
    for kind, periodic, side in itertools.product(STEPS, BOUNDARIES, [2, 4, 6, 8, 12, 20]):
        edges = grids.Candidate(kind, (side + 1, side), periodic).grid().ends
        n_sites = side * (side + 1)
        stray = rng.choice(n_sites, (rng.integers(2), 2), replace=False)
        kept = edges[rng.random(len(edges)) > rng.uniform(0, 0.5)]
        graph = shuffled(np.vstack([kept, stray]), n_sites)
        answers.append(grids.recognise(graph))
        if answers[-1]:
            assert_embeds(answers[-1], graph)
    assert any(answers)
    assert not all(answers)


@truth.needs_g11
def test_g11_is_a_torus():
    graph = lattice.read_ising(truth.G11, beta=1).graph
    grid = grids.recognise(graph)
    assert (grid.kind, grid.sites.shape, grid.periodic) == ("square", (100, 8), (True, True))
    assert_lays_out(grid, graph)


def test_lookalikes_are_not_grids():
    torus = lattice.square(12).edges
    rewired = torus.copy()
    rewired[[0, 77], 1] = rewired[[77, 0], 1]
    assert Counter(rewired.ravel()) == Counter(torus.ravel())
    helical = [(i, (i + step) % 144) for i in range(144) for step in (1, 12)]
    half = lattice.square(12, 6).edges
    random = list(networkx.random_regular_graph(4, 144, seed=0).edges)
    for edges in rewired, helical, np.vstack([half, half + 72]), random, [*torus[2:], (0, 78)]:
        assert grids.recognise(shuffled(edges, 144)) is None
    assert grids.recognise(lattice.cubic(5)) is None


def test_a_false_match_of_colours_is_caught_by_the_edges(monkeypatch):
    graph = shuffled(lattice.square(5, periodic=False).edges, 25)
    monkeypatch.setattr(grids, "_refine", lambda *_: (None, np.arange(25, dtype=np.uint64)))
    assert_embeds(grids.recognise(graph), graph)
