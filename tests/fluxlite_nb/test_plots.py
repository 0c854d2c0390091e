import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot as plt

import fluxlite_nb as fl
from tests import small


@pytest.fixture
def ax():
    yield plt.figure().add_subplot()
    plt.close("all")


@pytest.mark.parametrize("shape", [(1, 2), (2, 1)])
def test_pictures_and_histograms_follow_the_weights(shape, ax):
    result = small.lopsided(shape)
    assert fl.plot_distribution(result, "magnetization", ax=ax) is ax
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ (edges[:-1] + edges[1:]) / 2 == pytest.approx(-0.8)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(-0.8)
    assert fl.plot_samples(result, 10).images[0].get_array().mean() == pytest.approx(-0.8)


def test_ess_and_theta_show_the_history(ax):
    run = small.steered()
    *chains, marks, _ = fl.plot_ess(run, ax).lines
    np.testing.assert_array_equal([line.get_ydata() for line in chains], run.ess)
    assert len(marks.get_xdata()) == run.resampled.sum() > 0
    curves = [line.get_ydata() for line in fl.plot_theta(run).lines]
    np.testing.assert_allclose(curves, run.theta.median("chain").T)


def test_a_film_follows_one_line_of_descent(ax):
    run = small.steered(record=4)
    run["weight"] = 1.0 * (run.weight == run.weight.max())
    line = fl.trace_back(run).isel(run.weight.argmax(...))
    picture = fl.plot_film(run, count=1, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(picture.compressed(), np.hstack(line.values).ravel())


def test_sweep_bands_are_two_errors_wide(ax):
    values = xr.DataArray([[4.0, 6], [1, 1]], {"beta": [0.2, 0.1], "seed": [0, 1]})
    sweep = xr.Dataset({"y": values, "y_error": values / 4})
    for shown, mean, top in ((sweep, [1, 5], 7), (sweep.sel(seed=[0]), [1, 4], 6)):
        fl.plot_sweep(shown, "y", ax=ax)
        assert list(ax.lines[-1].get_ydata()) == mean
        assert ax.collections[-1].get_paths()[0].vertices[:, 1].max() == top


@pytest.mark.parametrize(
    ("job", "labels"),
    [
        (small.steered, ["ESS / particles", "θ", "probability", "probability"]),
        (small.masked, ["ESS / particles", "probability"]),
        (small.reference, ["energy", "|magnetization|", "probability", "probability"]),
        (
            lambda: fl.sweep(
                {"lattice": ["2x2x2", "3x3x3"]}, beta=0.2, particles=8, steps=2, control="pr"
            ).isel(lattice=0),
            ["ESS / particles", "path_energy", "probability", "probability"],
        ),
    ],
)
def test_a_report_has_the_panels_that_its_result_allows(job, labels, ax):
    samples, *panels = fl.plot_report(job(), small.reference())
    assert len(samples.images) == 1
    assert [panel.get_ylabel() for panel in panels] == labels


def test_what_is_missing_is_named(ax):
    with pytest.raises(ValueError, match="record="):
        fl.plot_film(small.annealed(), ax=ax)
    with pytest.raises(ValueError, match="no 'ess' to plot"):
        fl.plot_ess(small.reference(), ax)


def test_a_cell_of_a_ragged_sweep_is_drawn_as_its_own_run(ax):
    sizes = {"own": {}, "larger": {"lattice": 6, "particles": 30, "steps": 15, "record": 5}}
    fixed = {"lattice": 4, "beta": 0.45, "field": 0.1, "ess_threshold": 0.8, "record": 3}
    cell = fl.sweep({"size": sizes}, **fixed, **small.SIZE).sel(size="own")
    for plot in (fl.plot_film, fl.plot_samples):
        one, other = (plot(r).images[0].get_array() for r in (cell, small.annealed(record=3)))
        np.testing.assert_array_equal(one.filled(0), other.filled(0))
