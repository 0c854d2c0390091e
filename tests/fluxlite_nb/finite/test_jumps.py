import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from fluxlite_nb.finite.graphs import one_site_graph
from fluxlite_nb.finite.jumps import Jumps, draw
from lattice.runtime import streams
from lattice.runtime.threads import Workers

GRAPH = one_site_graph(3, 2)
KEYS = streams.derive(0, np.arange(50_000))


def random_jumps(scale):
    rng = np.random.default_rng(0)
    return Jumps(GRAPH, scale * rng.exponential(size=GRAPH.ends.shape) * [1, 1, 0, 1])


def kernel_of(jumps):
    rates = np.zeros((9, 9))
    np.put_along_axis(rates, GRAPH.ends, jumps.rates, axis=1)
    return expm(rates - np.diag(rates.sum(axis=1)))


def test_each_edge_knows_its_way_back():
    assert (GRAPH.back(GRAPH.ends) == np.arange(9)[:, None]).all()
    assert sorted(GRAPH.ends[0]) == [1, 2, 3, 6]


@pytest.mark.parametrize("scale", [0, 1e-3, 1, 30, 1e4])
def test_a_law_evolves_by_the_matrix_exponential(scale):
    jumps, law = random_jumps(scale), np.eye(9)[4]
    np.testing.assert_allclose(jumps.evolve(law), law @ kernel_of(jumps), rtol=1e-9)


def test_particles_move_by_the_matrix_exponential():
    jumps, index = random_jumps(0.6), np.full(len(KEYS), 4)
    jumps.move(index, KEYS, Workers(1))
    assert stats.chisquare(np.bincount(index), len(index) * kernel_of(jumps)[4]).pvalue > 1e-3


def test_endless_jumping_is_an_error():
    with pytest.raises(FloatingPointError, match="jumps in one step"):
        random_jumps(1e12).move(np.zeros(len(KEYS), np.intp), KEYS, Workers(1))


def test_draws_follow_the_law_and_skip_its_zeros():
    counts = np.bincount(draw(np.array([0, 0.3, 0, 0.7, 0]), KEYS), minlength=5)
    assert not counts[::2].any()
    assert stats.binomtest(counts[1], len(KEYS), 0.3).pvalue > 1e-3
