"""References behind a guide, and by elimination."""

import numpy as np
import pytest
import xarray as xr

import fluxlite_nb as fl
import lattice
from lattice.guides.checks import Evidence
from lattice.guides.sampler import Sampler
from lattice.mcmc import guided
from tests import cuts, truth
from tests.glasses import glass, open_square

COLD = glass(open_square(32), 2)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    """So that small models stand for large ones."""
    monkeypatch.setattr(guided, "SHORT_EFFORT", 0)


@pytest.mark.parametrize("model", [COLD, glass(lattice.square(20), 2)], ids=str)
def test_a_cold_glass_has_its_exact_energy(model):
    data = lattice.reference(model, 1000, rng=0)
    assert (data.moves, data.bond_dimension, bool(data.converged)) == ("guided", 8, True)
    assert np.ptp(data.weight.values) == 0
    assert len(np.unique(data.spins.values.reshape(1000, -1), axis=0)) == 1000
    np.testing.assert_allclose(data.energy, model.energy(data.spins))
    energy, error = lattice.summary(data).energy_per_site.values[:2] * model.graph.n_sites
    assert abs(energy - lattice.exact_energy(model)) < 4 * error


def test_a_narrow_graph_is_drawn_exactly():
    model = glass(lattice.triangular(3), 2, field=0.2)
    data = lattice.reference(model, 20_000, rng=0)
    assert (data.moves, data.bond_dimension) == ("guided", 0)
    assert truth.chi_square_p(model, data.spins) > 1e-3


def test_rejection_undoes_a_guide_of_the_wrong_temperature(monkeypatch):
    model = glass(open_square(3, 4), 1, field=0.2)
    design = (
        guided.Methods.of(COLD)
        .design.of(model)
        ._replace(softened=glass(model.graph, 1, field=0.45))
    )
    monkeypatch.setattr(guided.Methods, "of", lambda *_: guided.Methods(model, None, design))
    monkeypatch.setattr(Evidence, "failed_checks", lambda *_: [])
    monkeypatch.setattr(guided, "LEAST_KEPT", 0)
    raw, _ = Sampler(design, 0, 16, 1250, range(16)).draw(guided.Workers(1), lambda: None)
    assert truth.chi_square_p(model, raw) < 1e-6
    data = lattice.reference(model, 20_000, rng=0)
    assert data.moves == "guided"
    assert truth.chi_square_p(model, data.spins) > 1e-3


def test_batches_resume_and_ignore_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(guided, "BATCH_SITES", 1)
    uncut, path = lattice.reference(COLD, 700, rng=0, threads=1), tmp_path / "data.nc"
    assert uncut.moves == "guided"
    cuts.interrupt(lambda: lattice.reference(COLD, 700, rng=0, output=path), after=2)
    xr.testing.assert_identical(fl.resume(path, threads=2), uncut)


@pytest.mark.filterwarnings("ignore::lattice.ConvergenceWarning")
def test_chains_serve_if_they_are_asked_for_or_the_guides_fail(monkeypatch):
    assert lattice.reference(COLD, 16, burn_in=4, thin=1, rng=0).moves != "guided"
    monkeypatch.setattr(Evidence, "failed_checks", lambda *_: ["they disagree"])
    assert lattice.reference(COLD, 16, budget=0.5, rng=0).moves == "tempering"
