"""The scripts that repeat the paper's experiments, at their quick setting."""

import runpy
import sys

import numpy as np
import pytest
import xarray as xr
from matplotlib.image import imread


@pytest.fixture
def results_of(tmp_path, monkeypatch):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, "--quick", "-o", str(tmp_path / "new")])
        runpy.run_module(f"runs.{name}", run_name="__main__")
        assert imread(tmp_path / "new" / f"{name}.png").std() > 0
        return xr.load_dataset(tmp_path / "new" / f"{name}.nc")

    return run


def test_steering_beats_fkc_in_the_benchmark(results_of):
    errors = results_of("finite_benchmark").total_variation.mean("seed")
    uniform = errors.sel(regime=["uniform reward", "uniform annealing"])
    assert (uniform.sel(sampler=["vcg", "den", "auto"]) < uniform.sel(sampler="fkc")).all()
    assert errors.drop_sel(sampler="pr").notnull().all()


def test_the_sweeps_cover_tilts_and_particles(results_of):
    results = results_of("finite_sweeps").sel(sampler="vcg")
    np.testing.assert_allclose(results.tilt.squeeze(), [1, 5 / 3, 1 / 3, 1.1])
    assert results.sized_kl.notnull().all()


def test_bias_grows_as_the_root_of_the_loss_and_exact_weights_have_none(results_of):
    results = results_of("score_bias").isel(seed=0)
    paper = results.sel(scheme="paper")
    slope = np.polyfit(np.log(paper.root_loss), np.log(paper.bias), 1)[0]
    assert slope == pytest.approx(1, abs=0.05)
    assert results.bias.sel(scheme="exact").max() < 1e-12


def test_error_halves_with_four_times_the_particles(results_of):
    results = results_of("particle_error")
    relative = results.standard_error / results.total_variation
    error = np.sqrt((relative**2).sum("particles")) / np.log(4)
    assert (abs(results.slope + 0.5) < 4 * error).all()


def test_every_ising_variant_runs_and_the_default_nears_the_floor(results_of):
    errors = results_of("ising_benchmark").w2_energy.mean(["setting", "seed"])
    assert errors.notnull().all()
    typical = errors.median("configuration")
    assert typical.sel(variant="auto") < 3 * typical.sel(variant="independent")
    assert typical.sel(variant="auto") < typical.sel(variant="pg")
