import numpy as np
import pytest
import xarray as xr

import lattice
from lattice import datasets
from tests.lattice import results

MODELS = [
    lattice.Ising(lattice.chain(5), 1),
    lattice.Ising(lattice.square(3, 4), 1),
    lattice.Ising(lattice.cubic(2, 1, 3, periodic=False), 1),
    lattice.Potts(lattice.triangular(4, 3), 1, 3),
    lattice.Potts(lattice.honeycomb(3, 2, periodic=False), 1, 200),
]


def noise(model):
    spins = np.random.default_rng(0).choice(model.values[-3:], (2, 7, model.graph.n_sites))
    return results.reweighted(datasets.from_spins(spins, model))


def all_pairs(model, result):
    """The mean overlap of every two sites, and the displacement between them."""
    spins = model.graph.flatten(result.spins).reshape(14, -1)
    equal = np.average(spins[:, :, None] == spins[:, None], 0, result.weight.values.ravel())
    place = np.indices(model.graph.shape).reshape(-1, model.graph.n_sites).T
    return (model.states * equal - 1) / (model.states - 1), place[None] - place[:, None]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_correlation_matches_a_sum_over_pairs(model):
    result = noise(model)
    overlap, step = all_pairs(model, result)
    step = step % model.graph.shape if model.graph.periodic else step
    found = lattice.correlation(result).sel(statistic="mean", drop=True).to_series()
    assert len(found) == len(np.unique(step.reshape(overlap.size, -1), axis=0))
    for displacement, value in found.items():
        assert value == pytest.approx(overlap[(step == displacement).all(axis=-1)].mean())


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_structure_factor_matches_a_sum_over_pairs(model):
    result = noise(model)
    overlap, step = all_pairs(model, result)
    found = lattice.structure_factor(result).sel(statistic="mean", drop=True).to_series()
    for k, value in found.items():
        expected = np.sum(overlap * np.cos(step @ np.atleast_1d(k))) / model.graph.n_sites
        assert value == pytest.approx(expected)


@pytest.mark.parametrize("chains", [1, 2, 5])
@pytest.mark.parametrize("make", [results.independent, results.particles])
def test_neighbours_on_a_ring_repeat_the_energy_and_its_error(make, chains):
    result = results.reweighted(make(lattice.Ising(lattice.chain(6), 0.5), chains, 80, 0))
    energy, error = lattice.summary(result).energy_per_site.values[:2]
    assert lattice.correlation(result).sel(d_site=1).values == pytest.approx([-energy, error])


def test_large_lattices_in_files_do_not_overflow(tmp_path):
    datasets.from_spins(np.ones((2, 5, 600**2), np.int8), lattice.square(600)).to_netcdf(
        tmp_path / "up.nc"
    )
    with xr.open_dataset(tmp_path / "up.nc") as result:
        assert lattice.structure_factor(result)[:, 0, 0].values == pytest.approx(
            [600**2, 0.8 / 600**2]
        )
        assert not result.spins.variable._in_memory


def test_sweeps():
    cells = [results.independent(MODELS[0], 2, 9), results.independent(MODELS[0].at(2), 3, 4)]
    found = lattice.correlation(results.swept(cells))
    xr.testing.assert_allclose(found.sel(beta=2, drop=True), lattice.correlation(cells[1]))
    assert found.sel(beta=9).isnull().all()


def test_a_general_graph_has_no_displacements():
    with pytest.raises(ValueError, match="regular lattice"):
        lattice.correlation(noise(lattice.Ising(lattice.Graph([(0, 1)], 2), 1)))
