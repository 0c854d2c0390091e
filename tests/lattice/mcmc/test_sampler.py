import math
import re

import numpy as np
import pytest
import xarray as xr

import lattice
from lattice import Ising, Potts
from lattice.mcmc import pilot
from tests import truth

MODEL = Ising(lattice.square(6, 8), 0.4)
GLASS = Ising(lattice.square(12), 0.8, np.random.default_rng(0).choice([-1, 1], 288))
CRITICAL = Ising(lattice.square(48), 0.4407)


def test_the_layout():
    result = lattice.reference(MODEL, 100, chains=3, rng=4)
    assert dict(result.spins.sizes) == {"chain": 3, "draw": 34, "row": 6, "col": 8}
    spins = result.spins.values.reshape(102, 48)
    np.testing.assert_array_equal(result.energy.values.ravel(), truth.energies(MODEL, spins))
    np.testing.assert_array_equal(result.magnetization.values.ravel(), spins.sum(axis=1))
    assert result.weight.sum() == pytest.approx(1)
    assert lattice.model_of(result) == MODEL


@pytest.mark.parametrize("samples", [1, 5, 9])
def test_a_few_default_samples_rest_on_the_pilot(samples):
    result = lattice.reference(MODEL, samples, rng=0)
    assert samples <= result.energy.size < 2 * samples
    assert result.converged


@pytest.mark.parametrize("model", [MODEL, GLASS], ids=str)
def test_threads_do_not_change_the_result(model):
    one, two, four = (lattice.reference(model, 400, rng=1, threads=t) for t in (1, 2, 4))
    xr.testing.assert_identical(one, two)
    xr.testing.assert_identical(one, four)


@pytest.mark.parametrize("count", [2, 8, 11])
def test_the_attributes_repeat_a_run(count):
    first = lattice.reference(MODEL, 64, chains=count)
    assert first.chosen == "burn_in thin"
    settings = {name: first.attrs[name] for name in ("samples", "chains", "burn_in", "thin")}
    xr.testing.assert_equal(lattice.reference(MODEL, rng=first.seed, **settings).spins, first.spins)
    assert not lattice.reference(MODEL, rng=first.seed + 1, **settings).spins.equals(first.spins)


def test_given_settings_are_all_the_sweeps_that_are_made(monkeypatch):
    made, run_chains = [], lattice.moves.SwendsenWang.run_chains

    def counted(move, state, keys, span, *rest):
        made.append(len(keys) * (span.last - span.first))
        run_chains(move, state, keys, span, *rest)

    monkeypatch.setattr(lattice.moves.SwendsenWang, "run_chains", counted)
    lattice.reference(MODEL, 40_000, chains=4, burn_in=7, thin=3, rng=0)
    assert sum(made) == 4 * 7 + 40_000 * 3


def test_correlated_draws_pass_if_there_are_enough():
    assert lattice.reference(MODEL, 8000, burn_in=200, thin=1, rng=0).converged


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        (CRITICAL, {"samples": 80, "burn_in": 0, "thin": 1}, "disagree.*raise burn_in and thin"),
        (CRITICAL, {"samples": 800, "burn_in": 500, "thin": 1}, "raise thin or samples"),
        (CRITICAL, {"samples": 2000, "chains": 1, "burn_in": 0, "thin": 1}, "raise burn_in$"),
        (CRITICAL, {"samples": 8, "burn_in": 1}, r"raise burn_in to \d+"),
        (MODEL, {"samples": 8, "burn_in": 100, "thin": 10}, "too few.*raise samples to 32"),
        (GLASS.at(4), {"samples": 200, "burn_in": 20, "thin": 1}, "disagree"),
        (
            Potts(lattice.square(32), 1.426, 10),
            {"samples": 200, "burn_in": 200, "thin": 5},
            "R-hat",
        ),
    ],
)
def test_undersized_runs_say_what_to_raise(model, settings, reason):
    result = lattice.reference(model, rng=0, **settings)
    assert not result.converged
    assert re.search(reason, result.reason), result.reason


def test_the_pilot_stops_at_its_cap_unless_burn_in_lifts_it(monkeypatch):
    monkeypatch.setattr(pilot, "EFFORT", 3 * 2**20)
    monkeypatch.setattr("lattice.mcmc.sampler.may_hide_regions", lambda _: False)
    model = Potts(lattice.square(10), math.log(1 + math.sqrt(10)), 10)
    capped = lattice.reference(model, 16, rng=0)
    assert not capped.converged
    assert "after 2048 sweeps, where the pilot run stops: raise burn_in" in capped.reason
    assert capped.attrs["thin"] * 16 * lattice.moves.SwendsenWang().on(model).cost < 3.03 * 2**20
    assert lattice.reference(model, 16, burn_in=2**16, rng=0).converged


def test_the_output_is_saved_and_never_replaced_unasked(tmp_path):
    path = tmp_path / "reference.nc"
    result = lattice.reference(GLASS, 40, output=path, rng=0)
    with pytest.raises(FileExistsError):
        lattice.reference(MODEL, 40, output=path)
    xr.testing.assert_equal(xr.load_dataset(path), result)
    lattice.reference(MODEL, 40, output=path, overwrite=True)
    assert lattice.model_of(xr.load_dataset(path)) == MODEL


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_the_bar_needs_a_terminal_or_a_request(progress, shown, capsys):
    lattice.reference(MODEL, 8, progress=progress)
    assert ("sweeps" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("samples", 0),
        ("samples", 2.5),
        ("chains", 0),
        ("burn_in", -1),
        ("thin", 0),
        ("thin", 10**30),
        ("threads", 0),
        ("rng", -1),
        ("device", "gpu"),
    ],
)
def test_bad_settings_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=name):
        lattice.reference(MODEL, **{"samples": 8, name: value})


def test_a_graph_is_no_model():
    with pytest.raises(TypeError, match="model must be"):
        lattice.reference(MODEL.graph, 8)
