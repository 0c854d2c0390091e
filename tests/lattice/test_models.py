import pickle

import numpy as np
import pytest
import xarray as xr

import lattice
from lattice import Graph, Ising, Potts, datasets, square
from lattice.runtime import store
from tests import truth

GRAPHS = [
    lattice.chain(300),
    square(13, 12),
    square(1, periodic=False),
    lattice.triangular(3, 4, periodic=False),
    lattice.honeycomb(2, 3),
    lattice.honeycomb(3, 2, periodic=False),
    lattice.cubic(2, 3, 4),
    Graph([(0, 1), (1, 0), (3, 1)], 5),
    Graph([], 3),
]


def models_on(graph):
    rng = np.random.default_rng(0)
    coupling = rng.normal(size=graph.n_edges)
    return [
        Ising(graph, 0.4, -0.5, 0.25),
        Ising(graph, 0.4, coupling, rng.normal(size=graph.shape)),
        Potts(graph, 1, 3, 2, 0.5),
        Potts(graph, 1, 128, coupling, rng.normal(size=128)),
        Potts(graph, 1, 4, coupling, rng.normal(size=(*graph.shape, 4))),
    ]


def noise(model):
    return np.random.default_rng(1).choice(model.values, (2, 3, model.graph.n_sites))


@pytest.mark.parametrize("graph", GRAPHS, ids=str)
def test_energy_and_magnetization_match_plain_sums(graph):
    for model in models_on(graph):
        spins = noise(model)
        spins[0, 0] = model.values[-1]  # sums that would overflow 8 bits
        rows = spins.reshape(6, -1)
        for given in (spins, spins.reshape(2, 3, *graph.shape).astype(float).tolist()):
            np.testing.assert_allclose(
                model.energy(given), truth.energies(model, rows).reshape(2, 3), atol=1e-12
            )
            order = truth.order_parameter(model, rows).reshape(2, 3)
            np.testing.assert_allclose(
                model.magnetization(given) / graph.n_sites, order, atol=1e-12
            )


def test_many_samples_span_batches():
    model = Ising(square(64), 1, field=0.5)
    spins = np.random.default_rng(0).choice(model.values, (300, 4096))
    np.testing.assert_array_equal(model.energy(spins), truth.energies(model, spins))
    assert model.energy(spins[:0]).shape == (0,)


def test_a_2x2_torus_is_bonded_twice():
    model = Ising(square(2), 1)
    levels, counts = np.unique(model.energy(truth.all_states(model)), return_counts=True)
    assert (levels.tolist(), counts.tolist()) == ([-8, 0, 8], [2, 12, 2])


def test_all_up_in_a_field():
    assert Ising(square(3), 1, field=0.5).energy(np.ones((3, 3))) == -22.5


def test_labelled_spins_are_read_by_their_names():
    model = models_on(square(3))[1]
    result = datasets.from_spins(noise(model), model)
    np.testing.assert_allclose(
        model.energy(result.spins.transpose("col", "chain", "row", "draw")), result.energy
    )


def test_a_model_keeps_its_own_arrays():
    field = np.arange(4.0)
    model = Ising(square(2), 1, field=field)
    field[:] = 0
    assert model.field.tolist() == [0, 1, 2, 3]
    assert pickle.loads(pickle.dumps(model)) == model == model.at(2).at(1) != model.at(2)


@pytest.mark.parametrize("graph", GRAPHS, ids=str)
def test_a_saved_dataset_keeps_its_model_and_spins(graph, tmp_path):
    for model in models_on(graph):
        result = datasets.with_verdict(datasets.from_spins(noise(model), model), [])
        store.save(result, tmp_path / "result.nc", overwrite=True)
        loaded = store.load(tmp_path / "result.nc", "samples")
        xr.testing.assert_equal(loaded, result)
        assert loaded.spins.dtype == model.values.dtype
        assert lattice.model_of(loaded) == model


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ising(square(2), -1), "beta must be at least 0"),
        (lambda: Ising(square(2), np.nan), "beta must be a finite"),
        (lambda: Ising(square(2), 1, coupling=[1, 2]), "8 edges"),
        (lambda: Ising(square(2), 1, coupling=np.inf), "coupling must be finite"),
        (lambda: Ising(square(2), 1, field=[1, 2]), "4 sites"),
        (lambda: Potts(square(2), 1, 1), "states must"),
        (lambda: Potts(square(2), 1, 3, field=[1, 2, 3, 4]), "field must"),
        (lambda: Ising(square(2), 1).energy([0, 1, 1, 1]), "-1 or 1, got 0"),
        (lambda: Ising(square(2), 1).energy([1, 1, 1]), "must end in"),
        (lambda: Ising(square(2), 1).energy(list("1111")), "must be numbers"),
        (lambda: Potts(square(2), 1, 3).energy([0, 1, 2, 3]), "0 to 2, got 3"),
        (lambda: Potts(square(2), 1, 3).energy([0, 1, 2, 0.5]), "got 0.5"),
        (lambda: lattice.model_of(xr.Dataset()), "names no model"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("name", ["beta", "coupling", "field"])
@pytest.mark.parametrize("value", [1e40, 10**400], ids=["float", "int"])
def test_a_number_that_no_kernel_could_hold_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        lattice.Ising(lattice.square(4), **{"beta": 1, name: value})


def test_units_and_terms_may_span_many_decades():
    graph, couplings = lattice.chain(4, periodic=False), np.array([1e-300, 1e-21, -1e-9])
    log_z = np.log(2) + np.logaddexp(1e21 * couplings[:2], -1e21 * couplings[:2]).sum() + 1e12
    assert lattice.exact_log_z(lattice.Ising(graph, 1e21, couplings)) == pytest.approx(log_z, 1e-15)
    assert lattice.reference(lattice.Ising(graph, 1, 1e-300), 64, rng=0).converged
