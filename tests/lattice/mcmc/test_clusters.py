import numpy as np
import pytest

from lattice.mcmc import clusters
from lattice.runtime.streams import derive
from lattice.runtime.threads import Workers
from tests import truth
from tests.lattice.mcmc import twins
from tests.lattice.mcmc.cases import CASES, LARGER


def swept(model, spins, step, threads=1):
    spins = spins.copy()
    with Workers(threads) as workers:
        clusters.sweep(model, spins, derive(7, np.arange(len(spins)), step), workers)
    return spins


@pytest.mark.parametrize("name", CASES | LARGER)
def test_the_sweep_equals_its_twin(name):
    model = (CASES | LARGER)[name]
    spins = np.random.default_rng(2).choice(model.values, (3, model.graph.n_sites))
    for step in range(8):
        expected = [twins.cluster_sweep(model, s, derive(7, p, step)) for p, s in enumerate(spins)]
        spins = swept(model, spins, step)
        np.testing.assert_array_equal(spins, expected)


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name].states <= 127])
def test_sweeps_keep_the_law(name):
    model = CASES[name]
    start = spins = truth.draw(model, (40_000,), rng=3)
    for step in range(3):
        spins = swept(model, spins, step)
    assert (spins != start).any()
    assert truth.chi_square_p(model, spins) > 1e-4


def test_threads_do_not_change_a_sweep():
    model = LARGER["large glass"]
    spins = np.ones((101, model.graph.n_sites), np.int8)
    np.testing.assert_array_equal(swept(model, spins, 0), swept(model, spins, 0, threads=4))


@pytest.mark.parametrize("spins", [np.ones((2, 8), np.int8), np.ones((2, 9), np.int64)])
def test_spins_of_another_shape_or_type_are_refused(spins):
    with pytest.raises(ValueError, match=r"spins must be int8 of the shape \(2, 9\)"):
        swept(CASES["square"], spins, 0)
