import networkx as nx
import numpy as np
import pytest

import lattice
from lattice import Graph
from lattice.graphs import per_graph


def as_networkx(graph):
    return nx.MultiGraph(graph.edges.tolist())


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(
    ("make", "sides"), [(lattice.chain, (5,)), (lattice.square, (3, 4)), (lattice.cubic, (3, 4, 5))]
)
def test_grids_match_networkx_row_by_row(make, sides, periodic):
    expected = nx.grid_graph(sides[::-1], periodic)
    expected = nx.convert_node_labels_to_integers(expected, ordering="sorted")
    assert nx.utils.edges_equal(map(tuple, make(*sides, periodic=periodic).edges), expected.edges)


@pytest.mark.parametrize(
    ("make", "degree", "girth", "open_edges"),
    [(lattice.triangular, 6, 3, 16 + 15 + 12), (lattice.honeycomb, 3, 6, 4 * 9 + 3 * 5)],
)
def test_degree_and_shortest_loop(make, degree, girth, open_edges):
    torus, patch = make(4, 5), make(4, 5, periodic=False)
    assert {d for _, d in as_networkx(torus).degree} == {degree}
    assert nx.girth(nx.Graph(as_networkx(torus))) == girth
    assert nx.is_planar(as_networkx(patch))
    assert patch.n_edges == len(patch.edges) == open_edges


@pytest.mark.parametrize(
    "make", [lattice.square, lattice.triangular, lattice.honeycomb, lattice.cubic]
)
@pytest.mark.parametrize("sides", [(1, 1), (1, 3), (3, 1), (2, 2)])
def test_thin_open_lattices_are_connected(make, sides):
    graph = make(*sides, periodic=False)
    joined = as_networkx(graph)
    joined.add_nodes_from(range(graph.n_sites))
    assert nx.is_connected(joined)
    assert graph.edges.shape == (graph.n_edges, 2)


def test_adjacency_lists_each_edge_from_both_ends():
    graph = Graph([(0, 2), (3, 0), (2, 0)], 5)
    start, neighbours, edge = graph.adjacency
    assert start.tolist() == [0, 3, 3, 5, 6, 6]
    assert neighbours.tolist() == [2, 3, 2, 0, 0, 0]
    assert edge.tolist() == [0, 1, 2, 0, 2, 1]


def test_equality():
    assert len({lattice.square(3), lattice.square(3, 3), lattice.square(np.int64(3))}) == 1
    assert lattice.square(3) != lattice.square(3, periodic=False) != lattice.triangular(3)
    assert Graph(lattice.chain(4).edges, 4) == lattice.chain(4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lattice.square(4, 1), "length 1 .* cols"),
        (lambda: lattice.chain(1), "length 1 .* length"),
        (lambda: lattice.square(0), "rows must"),
        (lambda: lattice.square(2.5), "rows must"),
        (lambda: lattice.square(4, periodic="no"), "periodic must"),
        (lambda: lattice.cubic(10_000), "may have"),
        (lambda: Graph([(0, 1), (1, 2)], 2), r"edge 1 is \(1, 2\)"),
        (lambda: Graph([(0, -1)], 2), "from 0 to 1"),
        (lambda: Graph([(0, 0.5)], 2), "whole numbers"),
        (lambda: Graph([(1, 1)], 2), "itself"),
        (lambda: Graph([0, 1, 2], 3), "shape"),
    ],
)
def test_bad_graphs(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_table_of_none_is_cached_too():
    calls, graph = [], lattice.chain(3)
    table = per_graph(calls.append)
    assert table(graph) is table(graph) is None
    assert calls == [graph]
